"""Read an .onnx file, leaving its weights mapped from disk."""

from __future__ import annotations

import functools
import itertools
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.diagnose import head
from irconv.files.mapped import map_file
from irconv.files.stored import reading
from irconv.limits import check_nodes

from .expansion import check_inlined_size
from .structure import check_structure, check_text
from .tensors import ExternalData, check_filled, make_dense, tensors_in, view

_IR_VERSION, _GRAPH, _INITIALIZER, _RAW_DATA = 1, 7, 5, 9
_MAPPED_BYTES = 4096


def looks_like_onnx(path: Path) -> bool:
    """A model begins with its IR version, a small number, and goes on with its other fields."""
    start = head(path, 3)
    has_version = len(start) == 3 and start[0] == _IR_VERSION << 3 and start[1] < 64
    return has_version and 0 < start[2] >> 3 < 16


def read_model(path: Path) -> tuple[ir.Model, list[Path]]:
    """The model, and the files that it was read from."""
    data = map_file(path)
    external = ExternalData(path, len(data))
    with reading(path, "ONNX model"):
        proto, raw = _parse(data, path)
        check_text(proto)
        for tensor in tensors_in(proto.graph):
            if tensor.name not in raw or tensor.HasField("raw_data"):
                check_filled(tensor)
        for tensor in (t for function in proto.functions for t in tensors_in(function)):
            check_filled(tensor)
            external.embed(tensor)
        check_inlined_size(proto, external.file_bytes)
        make_dense(proto.graph, len(data))
        model = _deserialise(proto)
        for name, elements in raw.items():
            value = model.graph.initializers[name]
            assert value.const_value is not None
            value.const_value = view(value.const_value, elements, path)
        external.map_into(model)
    return model, [path, *external.files]


def borrow(live: onnx.ModelProto | ir.Model) -> ir.Model:
    """A copy of the caller's model that shares its weights, and can rename them."""

    @functools.cache
    def external(folder: Path) -> ExternalData:
        return ExternalData(folder / "<the model>", 0)

    def wrapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):  # its own mapping would follow the file
            return external(Path(tensor.base_dir)).mapped(tensor)
        if tensor.dtype == ir.DataType.STRING:
            return ir.StringTensor(tensor.numpy())
        return ir.LazyTensor(lambda: tensor, tensor.dtype, ir.Shape(tensor.shape.numpy()))

    model = live.clone() if isinstance(live, ir.Model) else _from_live_proto(live)
    for graph in model.graphs():
        for value in graph.initializers.values():
            value.const_value = value.const_value and wrapped(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, wrapped(attribute.value))
    return model


def _from_live_proto(proto: onnx.ModelProto) -> ir.Model:
    try:
        for tensor in itertools.chain(tensors_in(proto.graph), *map(tensors_in, proto.functions)):
            check_filled(tensor)
        if proto.functions:
            check_inlined_size(proto, sum(function.ByteSize() for function in proto.functions))
        return _deserialise(proto)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"The ONNX model is not valid: {error}.") from None


def _deserialise(proto: onnx.ModelProto) -> ir.Model:
    """With the nodes in order, without which it cannot be cloned. A fault is a `ValueError`."""
    check_structure(proto)
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise ValueError(_root_cause(error)) from None
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        graph.sort()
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


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error
