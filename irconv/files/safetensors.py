"""Write a safetensors file a piece at a time; the library wants every tensor in memory first."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from irconv.files.mapped import write_array


def write_safetensors(tensors: Mapping[str, ir.TensorProtocol], path: Path) -> None:
    # The widest types go first, so that each tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.bitwidth)
    index: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in ordered:
        index[name] = {
            "dtype": _type_name(tensor.dtype),
            "shape": tensor.shape.numpy(),
            "data_offsets": [offset, offset := offset + tensor.nbytes],
        }
    header = json.dumps(index, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _, tensor in ordered:
            write_array(file, tensor.numpy())


def _type_name(dtype: ir.DataType) -> str:
    return "BOOL" if dtype == ir.DataType.BOOL else dtype.short_name().upper()
