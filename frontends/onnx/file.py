"""Read an .onnx file, leaving its weights mapped from disk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.diagnose import head, require_model_file
from irconv.files.mapped import map_file
from irconv.files.stored import checked_shape, companion, reading
from irconv.limits import check_expansion, check_nodes

from .expansion import check_inlined_size, subgraphs

_IR_VERSION, _GRAPH, _INITIALIZER, _RAW_DATA = 1, 7, 5, 9
_MAPPED_BYTES = 4096


def looks_like_onnx(path: Path) -> bool:
    """A model begins with its IR version, a small number, and goes on with its other fields."""
    start = head(path, 3)
    return len(start) == 3 and start[0] == _IR_VERSION << 3 and start[1] < 64 and start[2] >> 3 < 16


def read_model(path: Path) -> tuple[ir.Model, list[Path]]:
    """The model, and the files that it was read from."""
    data, external = map_file(path), _ExternalData(path)
    with reading(path, "ONNX model"):
        proto, raw = _parse(data, path)
        for tensor in _tensors(proto.graph):
            is_mapped = tensor.name in raw and not tensor.HasField("raw_data")
            if not is_mapped and tensor.data_location != tensor.EXTERNAL:
                _check_filled(tensor)
        for tensor in (t for function in proto.functions for t in _tensors(function)):
            external.embed(tensor)
            _check_filled(tensor)
        check_inlined_size(proto, external.file_bytes)
        _make_dense(proto.graph, len(data))
        try:
            model = ir.from_proto(proto)
        except ir.serde.SerdeError as error:
            raise InputError(f"{path} is no valid ONNX model: {_root_cause(error)}") from None
        for name, elements in raw.items():
            value = model.graph.initializers[name]
            assert value.const_value is not None
            value.const_value = _view(value.const_value, elements, path)
        external.map_into(model)
    return model, [path, *external.files]


def borrow(live: onnx.ModelProto | ir.Model) -> ir.Model:
    """A copy of the caller's model that shares its weights, and can rename them."""

    def wrapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING:
            return ir.StringTensor(tensor.numpy())
        return ir.LazyTensor(lambda: tensor, tensor.dtype, ir.Shape(tensor.shape.numpy()))

    if isinstance(live, onnx.ModelProto) and live.functions:
        check_inlined_size(live, sum(function.ByteSize() for function in live.functions))
    model = live.clone() if isinstance(live, ir.Model) else ir.from_proto(live)
    for graph in model.graphs():
        for value in graph.initializers.values():
            value.const_value = value.const_value and wrapped(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, wrapped(attribute.value))
    return model


def _parse(data: memoryview, path: Path) -> tuple[onnx.ModelProto, dict[str, memoryview]]:
    try:
        proto, raw = _split(data)
    except protobuf.TruncatedError as error:
        raise EOFError(error) from None
    except (protobuf.WireError, DecodeError) as error:
        raise InputError(f"{path} is damaged, or is no ONNX model: {error}.") from None
    if not proto.graph.output:
        raise InputError(f"{path} holds no ONNX graph with outputs.\nIs the download complete?")
    if not proto.opset_import:
        raise InputError(f"{path} names no opset.\nIs the download complete?")
    return proto, raw


def _split(data: memoryview) -> tuple[onnx.ModelProto, dict[str, memoryview]]:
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
                check_nodes(len(model.graph.node))
                continue
            members = list(protobuf.fields(part.payload))
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(b"".join(m.encoded for m in members if m.number != _RAW_DATA))
            for member in members:
                if member.number == _RAW_DATA:
                    raw[tensor.name] = member.payload
    return model, raw


def _tensors(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    """Those of its subgraphs too."""
    attributes = [attribute for node in holder.node for attribute in node.attribute]
    if isinstance(holder, onnx.GraphProto):
        yield from holder.initializer
    else:
        attributes += holder.attribute_proto
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        for graph in subgraphs(attribute):
            yield from _tensors(graph)


def _check_filled(tensor: onnx.TensorProto) -> None:
    """A tensor must hold as many elements as it declares."""
    dtype, needed = ir.DataType(tensor.data_type), math.prod(checked_shape([*tensor.dims]))
    if dtype == ir.DataType.STRING:
        found = len(tensor.string_data)
    elif tensor.HasField("raw_data"):
        found, needed = len(tensor.raw_data), -(-needed * dtype.bitwidth // 8)
    else:
        found = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        if dtype.bitwidth in (2, 4):  # packed into bytes
            needed = -(-needed * dtype.bitwidth // 8)
        elif dtype.numpy().kind == "c":
            needed *= 2
    if found != needed:
        raise ValueError(f"the data of {tensor.name!r} does not fill its shape {[*tensor.dims]}")


def _view(tensor: ir.TensorProtocol, data: memoryview, path: Path) -> ir.TensorProtocol:
    dtype, shape = tensor.dtype, checked_shape(tensor.shape.numpy())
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
        self._named: dict[str, tuple[Path, memoryview]] = {}
        self._tensor_bytes = 0
        self.files: list[Path] = []
        self._places = {model_path.resolve()}
        self.file_bytes = model_path.stat().st_size

    def map_into(self, model: ir.Model) -> None:
        for graph in model.graphs():
            for value in graph.initializers.values():
                if isinstance(value.const_value, ir.ExternalTensor):
                    value.const_value = self._mapped(value.const_value)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if isinstance(attribute.value, ir.ExternalTensor):
                        node.attributes[name] = ir.AttrTensor(name, self._mapped(attribute.value))

    def embed(self, proto: onnx.TensorProto) -> None:
        """For a tensor in a function. Left as it is, it would be sought in the current folder."""
        if proto.data_location == proto.EXTERNAL:
            tensor = ir.serde.deserialize_tensor(proto)
            assert isinstance(tensor, ir.ExternalTensor)
            proto.raw_data = self._mapped(tensor).tobytes()
            proto.ClearField("data_location")
            proto.ClearField("external_data")

    def _mapped(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        path, data = self._file(str(tensor.location))
        start = tensor.offset or 0
        mapped = _view(tensor, data[start : start + tensor.nbytes], path)
        self._tensor_bytes += tensor.nbytes  # any number of tensors may name the same bytes
        check_expansion(self._tensor_bytes, self.file_bytes)
        return mapped

    def _file(self, location: str) -> tuple[Path, memoryview]:
        if location not in self._named:
            require_model_file(path := companion(self._model_path, location))
            self._named[location] = path, map_file(path)
            if path.resolve() not in self._places:
                self._places.add(path.resolve())
                self.files.append(path)
                self.file_bytes += path.stat().st_size
        return self._named[location]


def _make_dense(graph: onnx.GraphProto, file_bytes: int) -> None:
    dense_bytes = 0
    for sparse in graph.sparse_initializer:
        for part in sparse.values, sparse.indices:
            if part.data_location == part.EXTERNAL:
                raise ValueError("a sparse tensor keeps its numbers in another file")
            _check_filled(part)
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        shape = checked_shape([*sparse.dims])
        dense_bytes += math.prod(shape) * values.itemsize
        check_expansion(dense_bytes, file_bytes)
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
        graph.initializer.append(
            onnx.numpy_helper.from_array(dense.reshape(shape), sparse.values.name)
        )
    del graph.sparse_initializer[:]


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error
