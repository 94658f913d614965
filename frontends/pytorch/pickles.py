"""Read what `torch.save` wrote, without torch and without running anything that it names."""

from __future__ import annotations

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import onnx_ir as ir

from irconv.files.mapped import map_file
from irconv.graph.read import Array

from .kinds import members

_STORAGE_TYPES = {
    "BFloat16Storage": ir.DataType.BFLOAT16,
    "BoolStorage": ir.DataType.BOOL,
    "ByteStorage": ir.DataType.UINT8,
    "CharStorage": ir.DataType.INT8,
    "ComplexDoubleStorage": ir.DataType.COMPLEX128,
    "ComplexFloatStorage": ir.DataType.COMPLEX64,
    "DoubleStorage": ir.DataType.DOUBLE,
    "FloatStorage": ir.DataType.FLOAT,
    "HalfStorage": ir.DataType.FLOAT16,
    "IntStorage": ir.DataType.INT32,
    "LongStorage": ir.DataType.INT64,
    "ShortStorage": ir.DataType.INT16,
}


class Inert:
    """Stands in for any other class or function: an optimiser's, argparse's, the user's own."""

    origin: ClassVar[str]
    state: object = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def _ignore(self, *args: object) -> None:
        pass

    __setitem__ = append = extend = add = _ignore

    @property
    def is_module(self) -> bool:
        return isinstance(self.state, dict) and {"_modules", "_parameters"} <= self.state.keys()


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype[Any]
    start: int
    contents: Mapping[str, memoryview]
    """Filled once the pickle has been read: in the pre-zip format the bytes come after it."""


@dataclass(frozen=True)
class SavedTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> Array:
        """A view on the file. numpy checks that it stays within its storage."""
        storage, size = self.storage, self.storage.dtype.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, storage.dtype)
        elements = np.frombuffer(storage.contents[storage.key], np.uint8)
        start, strides = (storage.start + self.offset) * size, [s * size for s in self.strides]
        return np.ndarray(self.shape, storage.dtype, elements, start, strides)


def read_zip(path: Path, name: str = "data") -> object:
    """The object in an archive's `name.pkl`, with `SavedTensor`s and `Inert`s in it."""
    data = map_file(path)
    with zipfile.ZipFile(path) as archive:
        files = members(archive)
        if "byteorder" in files and archive.read(files["byteorder"]) != b"little":
            raise ValueError("it was saved on a big-endian machine")
        with archive.open(files[f"{name}.pkl"]) as file:
            unpickler = _Unpickler(file)
            saved = unpickler.load()
        for key in unpickler.item_sizes:
            info = files[f"{name}/{key}"]
            if info.compress_type != zipfile.ZIP_STORED:
                unpickler.contents[key] = memoryview(archive.read(info))
                continue
            name_and_extra = struct.unpack_from("<2H", data, info.header_offset + 26)
            start = info.header_offset + 30 + sum(name_and_extra)
            unpickler.contents[key] = data[start : start + info.file_size]
    return saved


def read_pre_zip(path: Path) -> object:
    """Three pickles of preamble, the object, its storages' keys, and then each storage's bytes."""
    with path.open("rb") as file:
        for _ in range(3):
            _Unpickler(file).load()
        unpickler = _Unpickler(file)
        saved = unpickler.load()
        keys = _Unpickler(file).load()
        data = map_file(path)[file.tell() :]
    for key in keys:
        end = 8 + struct.unpack_from("<q", data)[0] * unpickler.item_sizes[key]
        if end > len(data):
            raise EOFError("it ends within a tensor")
        unpickler.contents[key], data = data[8:end], data[end:]
    return saved


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.item_sizes: dict[str, int] = {}
        self.contents: dict[str, memoryview] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name].numpy()
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *args: SavedTensor(*args[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch.jit._pickle":  # these tag a list or dict with its TorchScript type
            return lambda value, *_: value
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"})

    def persistent_load(self, saved: Any) -> object:
        if saved[0] == "module":  # the pre-zip format keeps a class's source beside it
            return saved[1]
        _, dtype, key, _device, _count, *view = saved
        if not isinstance(dtype, np.dtype):
            raise UnreadableStorageError(dtype.origin)
        self.item_sizes[key] = dtype.itemsize
        return _Storage(key, dtype, view[0][1] if view and view[0] else 0, self.contents)


class UnreadableStorageError(Exception):
    """Tensors of a type that only torch can read, such as quantised ones."""
