"""A safetensors file: the size of a JSON index, that index, and the tensors' bytes.

The library copies each tensor that it reads, wants all in memory to write them, and has float8 only
by way of torch.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from irconv.errors import UnsupportedError
from irconv.files import text
from irconv.files.mapped import map_file, write_array
from irconv.files.stored import checked_shape, reading, view
from irconv.limits import LimitError, check_arrays

_T = ir.DataType
_TYPES = {
    "BOOL": _T.BOOL,
    "U8": _T.UINT8,
    "U16": _T.UINT16,
    "U32": _T.UINT32,
    "U64": _T.UINT64,
    "I8": _T.INT8,
    "I16": _T.INT16,
    "I32": _T.INT32,
    "I64": _T.INT64,
    "F4": _T.FLOAT4E2M1,
    "F8_E4M3": _T.FLOAT8E4M3FN,
    "F8_E4M3FNUZ": _T.FLOAT8E4M3FNUZ,
    "F8_E5M2": _T.FLOAT8E5M2,
    "F8_E5M2FNUZ": _T.FLOAT8E5M2FNUZ,
    "F8_E8M0": _T.FLOAT8E8M0,
    "F16": _T.FLOAT16,
    "BF16": _T.BFLOAT16,
    "F32": _T.FLOAT,
    "F64": _T.DOUBLE,
    "C64": _T.COMPLEX64,
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


def read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    """Views on the file, but for F4, whose elements are unpacked to a byte each."""
    data = map_file(path)
    with reading(path, "safetensors file"):
        [size] = struct.unpack_from("<Q", data)
        if 8 + size > len(data):
            raise EOFError(f"its index has {size:,} bytes")
        if size > text.MAX_BYTES:
            raise LimitError.past("text", f"its index is over {text.MAX_BYTES >> 20} MB")
        index, data = json.loads(str(data[8 : 8 + size], "utf-8")), data[8 + size :]
        metadata = index.pop("__metadata__", None) or {}
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata is not all text")
        check_arrays(len(index))
        _check_places(index, len(data))
        return {name: _array(name, entry, data, path) for name, entry in index.items()}


def _check_places(index: Mapping[str, Any], size: int) -> None:
    """Each byte belongs to one tensor. The format has no other guard against shifted data."""
    filled = 0
    for (start, end), name in sorted((e["data_offsets"], name) for name, e in index.items()):
        if start != filled:
            fault = "overlaps another tensor" if start < filled else "follows a gap"
            raise ValueError(f"{name} {fault}")
        filled = end
    if filled > size:
        raise EOFError(f"{filled - size:,} more bytes should follow")
    if filled < size:
        raise ValueError(f"{size - filled:,} surplus bytes follow its last tensor")


def _array(name: str, entry: Mapping[str, Any], data: memoryview, path: Path) -> NDArray[Any]:
    if entry["dtype"] in ("F6_E2M3", "F6_E3M2"):
        raise UnsupportedError(
            f"{path}: {name} is of the type {entry['dtype']}, whose packing safetensors does not "
            "define.\nSave it as float8."
        )
    if (dtype := _TYPES.get(entry["dtype"])) is None:
        raise ValueError(f"{name} is of the unknown type {entry['dtype']!r}")
    (start, end), shape = entry["data_offsets"], checked_shape(entry["shape"])
    if 8 * (end - start) != math.prod(shape) * dtype.bitwidth:
        raise ValueError(f"the place of {name} does not fit its shape")
    if dtype.bitwidth < 8:
        return ir.PackedTensor(np.frombuffer(data[start:end], np.uint8), dtype, shape=shape).numpy()
    return view(data[start:end], dtype.numpy(), shape)


def write_safetensors(tensors: Mapping[str, ir.TensorProtocol], path: Path) -> None:
    """A piece at a time."""
    names = {name: _type_name(name, tensor) for name, tensor in tensors.items()}
    # The widest types go first, so that each tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.bitwidth)
    index: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in ordered:
        index[name] = {
            "dtype": names[name],
            "shape": tensor.shape.numpy(),
            "data_offsets": [offset, offset := offset + tensor.nbytes],
        }
    header = json.dumps(index, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _, tensor in ordered:
            if tensor.dtype.bitwidth < 8:
                file.write(tensor.tobytes())
            else:
                write_array(file, tensor.numpy())


def _type_name(name: str, tensor: ir.TensorProtocol) -> str:
    if tensor.dtype not in _NAMES or tensor.size * tensor.dtype.bitwidth % 8:
        raise UnsupportedError(
            f"safetensors cannot hold {name}: {tensor.size:,} elements of "
            f"{tensor.dtype.numpy().name}.\nChoose another target."
        )
    return _NAMES[tensor.dtype]
