"""Ask the standard's own inference about one node.

A network repeats its layers, and each pass asks again, so the answers are kept.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from irconv.graph.dims import Dim
from irconv.graph.metadata import Role, role
from irconv.graph.window import POOLS

_MAX_READ_ELEMENTS = 64
_LIFTED = 21
"""Since this opset, operators have only gained options and types, such as bfloat16."""


class RejectedError(Exception):
    """The inputs do not fit the operator. The message says how."""


class Answer(NamedTuple):
    type: onnx.TypeProto
    sizes: tuple[Dim | None, ...] | None


class _Operand(NamedTuple):
    type: ir.DataType | bytes
    """A tensor's element type, or any other type as a serialised TypeProto."""
    sizes: tuple[Dim | None, ...] | None
    constant: bytes | None = None
    """A small stored tensor, as a serialised TensorProto."""


@functools.cache
def find_schema(op_type: str, opset: int) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(op_type, opset)


@functools.cache
def is_standard(op_type: str, opset: int) -> bool:
    """onnxruntime puts a few operators of its own in the default domain."""
    return onnx.defs.has(op_type, opset)


def ask(node: ir.Node, opset: int) -> Sequence[Answer]:
    """The type and sizes of each output. All inputs must have a type."""
    if node.op_type in POOLS:
        opset = max(opset, 22)  # the first to drop, as runtimes do, a window that is all padding
    if opset >= _LIFTED and any(x and x.dtype == ir.DataType.BFLOAT16 for x in node.inputs):
        opset = onnx.defs.onnx_opset_version()
    attributes = tuple(
        (name, a.type, tuple(a.value) if isinstance(a.value, list) else a.value)
        for name, a in node.attributes.items()
    )
    operands = tuple(None if value is None else _operand(value) for value in node.inputs)
    if node.op_type == "Resize":
        operands = _with_counted_sizes(node, operands)
    is_plain = all(isinstance(value, int | float | str | tuple) for *_, value in attributes)
    answer = _remembered if is_plain else _answer
    return answer(node.op_type, opset, attributes, operands, len(node.outputs))


def _with_counted_sizes(
    node: ir.Node, operands: tuple[_Operand | None, ...]
) -> tuple[_Operand | None, ...]:
    """onnx takes `sizes` of unknown length to be empty. There is one for each axis."""
    x, _, scales, sizes = (*operands, None, None, None)[:4]
    if not x or not x.sizes or not sizes or (scales and scales.sizes != (0,)):
        return operands
    if sizes.sizes and isinstance(sizes.sizes[0], int):
        return operands
    axes = node.attributes.get_ints("axes") or x.sizes
    return *operands[:3], sizes._replace(sizes=(len(axes),))


def _operand(value: ir.Value) -> _Operand:
    assert value.type is not None
    sizes = None
    if value.shape is not None:
        sizes = tuple(size if isinstance(size, int) else size.value for size in value.shape.dims)
    if not isinstance(value.type, ir.TensorType):
        return _Operand(ir.serde.serialize_type(value.type).SerializeToString(), sizes)
    tensor = None if role(value) == Role.PARAMETER else value.const_value  # no size is learned
    if tensor is None or tensor.size > _MAX_READ_ELEMENTS or tensor.dtype == ir.DataType.STRING:
        return _Operand(value.type.dtype, sizes)
    proto = onnx.TensorProto(
        data_type=tensor.dtype, dims=tensor.shape.numpy(), raw_data=tensor.tobytes()
    )
    return _Operand(value.type.dtype, sizes, proto.SerializeToString())


def _answer(
    op_type: str,
    opset: int,
    attributes: Sequence[tuple[str, ir.AttributeType, object]],
    operands: Sequence[_Operand | None],
    output_count: int,
) -> Sequence[Answer]:
    names = [f"x{index}" if operand else "" for index, operand in enumerate(operands)]
    outputs = [f"y{index}" for index in range(output_count)]
    proto = onnx.NodeProto(op_type=op_type, input=names, output=outputs)
    for attribute in attributes:
        ir.serde.serialize_attribute_into(proto.attribute.add(), ir.Attr(*attribute))
    given = {name: operand for name, operand in zip(names, operands, strict=True) if operand}
    types = {name: _type_proto(operand) for name, operand in given.items()}
    data = {
        name: onnx.TensorProto.FromString(operand.constant)
        for name, operand in given.items()
        if operand.constant
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            find_schema(op_type, opset), proto, types, data
        )
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        onnx.defs.SchemaError,
        ValueError,
    ) as error:
        raise RejectedError(str(error).rpartition("Error] ")[2].strip()) from None
    results = [found.get(name, onnx.TypeProto()) for name in outputs]
    return [Answer(result, _sizes(result.tensor_type)) for result in results]


_remembered = functools.lru_cache(maxsize=1 << 14)(_answer)


def _type_proto(operand: _Operand) -> onnx.TypeProto:
    if isinstance(operand.type, bytes):
        proto = onnx.TypeProto.FromString(operand.type)
    else:
        proto = ir.serde.serialize_type(ir.TensorType(operand.type))
    if operand.sizes is not None:
        ir.serde.serialize_shape_into(proto, ir.Shape(operand.sizes))
    return proto


def _sizes(tensor: onnx.TypeProto.Tensor) -> tuple[Dim | None, ...] | None:
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
        for dim in tensor.shape.dim
    )
