"""Map a safetensors file: the size of a JSON index, that index, and the tensors' bytes."""

from __future__ import annotations

import json
import struct
from pathlib import Path

import onnx_ir as ir

from irconv.files import text
from irconv.files.mapped import map_file
from irconv.files.stored import reading, view
from irconv.graph.read import Array
from irconv.limits import LimitError

_TYPES = {dtype.short_name().upper(): dtype for dtype in list(ir.DataType)[1:]}
_TYPES["BOOL"] = ir.DataType.BOOL


def read_safetensors(path: Path) -> dict[str, Array]:
    data = map_file(path)
    with reading(path, "safetensors file"):
        [size] = struct.unpack_from("<Q", data)
        if text.MAX_BYTES < size < len(data):
            raise LimitError.past("text", f"its index is over {text.MAX_BYTES >> 20} MB")
        index, data = json.loads(bytes(data[8 : 8 + size])), data[8 + size :]
        index.pop("__metadata__", None)
        arrays = {}
        for name, entry in index.items():
            start, end = entry["data_offsets"]
            dtype = _TYPES[entry["dtype"].replace("_", "").replace("E4M3", "E4M3FN")]
            arrays[name] = view(data[start:end], dtype.numpy(), entry["shape"])
            if start < 0 or end - start != arrays[name].nbytes:
                raise ValueError(f"the place of {name} does not fit its shape")
    return arrays
