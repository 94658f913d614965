"""Read what `torch.save` wrote, without torch and without running anything that it names."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.files.archives import Archive
from irconv.files.mapped import map_file
from irconv.files.pickles import Global, Makers, Unpickler, as_text
from irconv.files.stored import checked_shape, reading
from irconv.graph.read import Array
from irconv.limits import check_arrays, check_expansion

from .kinds import members

KIND = "PyTorch checkpoint"

_STORAGE_TYPES = {
    f"{module}.{name}Storage": dtype.numpy()
    for module in ("torch", "torch.cuda")
    for name, dtype in (
        ("BFloat16", ir.DataType.BFLOAT16),
        ("Bool", ir.DataType.BOOL),
        ("Byte", ir.DataType.UINT8),
        ("Char", ir.DataType.INT8),
        ("ComplexDouble", ir.DataType.COMPLEX128),
        ("ComplexFloat", ir.DataType.COMPLEX64),
        ("Double", ir.DataType.DOUBLE),
        ("Float", ir.DataType.FLOAT),
        ("Half", ir.DataType.FLOAT16),
        ("Int", ir.DataType.INT32),
        ("Long", ir.DataType.INT64),
        ("QInt8", ir.DataType.INT8),
        ("QUInt8", ir.DataType.UINT8),
        ("Short", ir.DataType.INT16),
    )
}
# The types that came after the classes of storage. Their storages are untyped.
_LATER_TYPES = {
    f"torch.{name}": np.dtype(name)
    for name in (
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
        *("uint16", "uint32", "uint64"),
    )
}
_STORAGE_TYPES["torch.storage.UntypedStorage"] = np.dtype(np.uint8)


class UnreadableTensorError(Exception):
    """A tensor that only torch can read, such as one of 4-bit integers."""


@dataclass(eq=False)
class _Storage:
    dtype: np.dtype[Any]
    data: memoryview | None = None
    """Set once the pickle has been read: in the pre-zip format the bytes come after it."""


@dataclass(frozen=True)
class _StorageView:
    storage: _Storage
    start: int


@dataclass(frozen=True)
class SavedTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def array(self) -> Array:
        """A view on the file."""
        dtype, data, size = self.dtype, self.storage.data, self.dtype.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        # numpy's own check overflows, and passes over an empty buffer.
        steps = ((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        if data is None or (self.offset + sum(steps) + 1) * size > len(data):
            raise ValueError("a tensor is outside its storage")
        check_expansion(math.prod(self.shape) * size, len(data))  # a stride may be 0
        strides = [stride * size for stride in self.strides]
        elements = np.frombuffer(data, np.uint8)
        return np.ndarray(self.shape, dtype, elements, self.offset * size, strides)


@dataclass(frozen=True)
class SavedQuantised:
    integers: object
    scale: object
    zero_point: object


def read_zip(path: Path, name: str = "data") -> object:
    """The object in an archive's `name.pkl`, with `SavedTensor`s and `Inert`s in it."""
    with reading(path, KIND), Archive(path) as archive:
        files = members(archive)
        check_arrays(sum(file.startswith(f"{name}/") for file in files))
        if "byteorder" in files and bytes(archive.content(files["byteorder"])) != b"little":
            raise UnreadableTensorError("tensors of a big-endian machine")
        stream = _TorchUnpickler(archive.content(files[f"{name}.pkl"]))
        saved = stream.load()
        for key, storage in stream.storages.items():
            storage.data = archive.content(files[f"{name}/{key}"])
    return saved


def read_pre_zip(path: Path) -> object:
    """Three pickles of preamble, the object, its storages' keys, and then each storage's bytes."""
    with reading(path, KIND):
        stream = _TorchUnpickler(map_file(path))
        *_, saved, keys = (stream.load() for _ in range(5))
        for key in keys:
            storage = stream.storages.pop(as_text(key))
            [count] = struct.unpack("<Q", stream.take(8))
            storage.data = stream.take(count * storage.dtype.itemsize)
    return saved


def _tensor(
    view: object, offset: object, shape: object, strides: object, *more: Any
) -> SavedTensor:
    if not isinstance(view, _StorageView):
        raise TypeError("a tensor has no storage")
    if more[2:] and isinstance(more[2], dict) and any(bit is True for bit in more[2].values()):
        raise UnreadableTensorError("a tensor that is yet to be negated or conjugated")
    start = sum(checked_shape([view.start, offset]))
    storage = view.storage
    return SavedTensor(storage, start, checked_shape(shape), checked_shape(strides), storage.dtype)


def _typed_tensor(*arguments: Any) -> SavedTensor:
    """As `_tensor`, with the type after the hooks."""
    name = arguments[6].name
    if name not in _LATER_TYPES:
        raise UnreadableTensorError(f"a tensor of {name}")
    return replace(_tensor(*arguments[:6], *arguments[7:]), dtype=_LATER_TYPES[name])


def _quantised(*arguments: Any) -> SavedQuantised:
    """As `_tensor`, and then the scheme: a scale and a zero point, or one for each channel."""
    _, scale, zero_point, *axis = arguments[4]
    if axis not in ([], [0]):
        raise UnreadableTensorError("a tensor that is quantised along an inner axis")
    if not axis:
        scale, zero_point = np.array(float(scale)), np.array(int(zero_point), np.int64)
    return SavedQuantised(_tensor(*arguments[:4]), scale, zero_point)


_MAKERS: Makers = {
    "torch._utils._rebuild_qtensor": _quantised,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    # These wrap their first argument as a parameter, or tag it with its TorchScript type.
    **dict.fromkeys(
        (
            "torch._utils._rebuild_parameter",
            "torch._utils._rebuild_parameter_with_state",
            "torch.jit._pickle.restore_type_tag",
            *(f"torch.jit._pickle.build_{k}list" for k in ("bool", "double", "int", "tensor")),
        ),
        lambda value, *_: value,
    ),
}


class _TorchUnpickler(Unpickler):
    skips_unknown_names = True  # an optimiser's classes, argparse's, the user's own

    def __init__(self, data: memoryview) -> None:
        super().__init__(data, _MAKERS)
        self.storages: dict[str, _Storage] = {}

    def persistent(self, saved: Any) -> object:
        if not isinstance(saved, tuple) or len(saved) > 6 or not isinstance(saved[1], Global):
            raise TypeError("it refers to what is no storage")
        if as_text(saved[0]) == "module":  # the pre-zip format keeps a class's source beside it
            return saved[1]
        _, kind, key, _device, _count, *view = saved
        if (dtype := _STORAGE_TYPES.get(kind.name)) is None:
            raise UnreadableTensorError(f"a pickled {kind.name}")
        storage = self.storages.setdefault(as_text(key), _Storage(dtype))
        if storage.dtype != dtype:  # torch allows that only where it is empty
            storage = _Storage(dtype)
        return _StorageView(storage, view[0][1] if view and view[0] else 0)
