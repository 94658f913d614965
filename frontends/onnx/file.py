"""Read an .onnx file, leaving its weights mapped from disk."""

from __future__ import annotations

import itertools
import math
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.diagnose import head, require_model_file
from irconv.files.mapped import map_file

_IR_VERSION, _GRAPH, _INITIALIZER, _RAW_DATA = 1, 7, 5, 9
_MAPPED_BYTES = 4096


def looks_like_onnx(path: Path) -> bool:
    """A model begins with its IR version, a small number, and goes on with its other fields."""
    start = head(path, 3)
    return len(start) == 3 and start[0] == _IR_VERSION << 3 and start[1] < 64 and start[2] >> 3 < 16


def read_model(path: Path) -> tuple[ir.Model, list[Path]]:
    """The model, and the files that it was read from."""
    try:
        proto, raw = _parse(map_file(path))
    except protobuf.TruncatedError as error:
        raise InputError(f"{path} is cut off: {error}.\nIs the download complete?") from None
    except (protobuf.WireError, DecodeError) as error:
        raise InputError(f"{path} is damaged, or is no ONNX model: {error}.") from None
    if not proto.graph.output:
        raise InputError(f"{path} holds no ONNX graph with outputs.\nIs the download complete?")
    if not proto.opset_import:
        raise InputError(f"{path} names no opset.\nIs the download complete?")
    for sparse in proto.graph.sparse_initializer:
        proto.graph.initializer.append(_dense(sparse))
    del proto.graph.sparse_initializer[:]
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise InputError(f"{path} is no valid ONNX model: {_root_cause(error)}") from None

    for name, data in raw.items():
        value = model.graph.initializers[name]
        assert value.const_value is not None
        value.const_value = _view(value.const_value, data, path)
    companions = _ExternalData(path)
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = companions.tensor(value.const_value)
    for node in itertools.chain(*(graph.all_nodes() for graph in graphs)):
        for name, attribute in list(node.attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                node.attributes[name] = ir.AttrTensor(name, companions.tensor(attribute.value))
    return model, [path, *companions.files]


def borrow(live: onnx.ModelProto | ir.Model) -> ir.Model:
    """A copy of the caller's model that shares its weights, and can rename them."""

    def wrapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING:
            return ir.StringTensor(tensor.numpy())
        return ir.LazyTensor(lambda: tensor, tensor.dtype, ir.Shape(tensor.shape.numpy()))

    model = live.clone() if isinstance(live, ir.Model) else ir.from_proto(live)
    for graph in model.graphs():
        for value in graph.initializers.values():
            value.const_value = value.const_value and wrapped(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, wrapped(attribute.value))
    return model


def _parse(data: memoryview) -> tuple[onnx.ModelProto, dict[str, memoryview]]:
    """The model without the bytes of its large initializers, and those bytes by name."""
    model = onnx.ModelProto()
    raw: dict[str, memoryview] = {}
    for field in protobuf.fields(data):
        if field.number != _GRAPH:
            model.MergeFromString(bytes(field.encoded))
            continue
        for part in protobuf.fields(field.payload):
            if part.number != _INITIALIZER or len(part.payload) < _MAPPED_BYTES:
                model.graph.MergeFromString(bytes(part.encoded))
                continue
            members = list(protobuf.fields(part.payload))
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(b"".join(m.encoded for m in members if m.number != _RAW_DATA))
            for member in members:
                if member.number == _RAW_DATA:
                    raw[tensor.name] = member.payload
    return model, raw


def _view(tensor: ir.TensorProtocol, data: memoryview, path: Path) -> ir.TensorProtocol:
    dtype, shape = tensor.dtype, tensor.shape.numpy()
    if len(data) != tensor.nbytes:
        raise InputError(
            f"{path} has {len(data):,} bytes for {tensor.name}, which needs {tensor.nbytes:,}.\n"
            "Is the download complete?"
        )
    if dtype.bitwidth < 8:
        return ir.PackedTensor(np.frombuffer(data, np.uint8), dtype, shape=shape, name=tensor.name)
    return ir.Tensor(np.frombuffer(data, dtype.numpy()).reshape(shape), dtype, name=tensor.name)


class _ExternalData:
    """The files beside a model that hold its weights."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self.files: dict[Path, memoryview] = {}

    def tensor(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        path = self._locate(str(tensor.location))
        if path not in self.files:
            require_model_file(path)
            self.files[path] = map_file(path)
        start = tensor.offset or 0
        return _view(tensor, self.files[path][start : start + tensor.nbytes], path)

    def _locate(self, location: str) -> Path:
        path = self._model_path.parent / location
        # A model hub's cache links the model and its data into one other folder.
        folders = self._model_path.parent.resolve(), self._model_path.resolve().parent
        if not any(path.resolve().is_relative_to(folder) for folder in folders):
            raise InputError(f"{self._model_path} names data outside its folder: {location}.")
        if not path.is_file():
            raise InputError(
                f"{self._model_path} keeps its weights in {location}, which is not beside it."
            )
        return path


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = (onnx.numpy_helper.to_array(t) for t in (sparse.values, sparse.indices))
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, sparse.dims)] = values
    return onnx.numpy_helper.from_array(dense.reshape(sparse.dims), sparse.values.name)


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error
