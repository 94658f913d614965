"""For an operator without rules: the function body by which the standard defines it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.expr import Expr
from irconv.graph.read import is_used
from irconv.graph.standard_inference import find_schema
from irconv.passes.lowering.rules import CannotLowerError, NodeOps

_Scope = MutableMapping[str, ir.Value | None]

# These bodies need a sequence, a random number or a Loop, and are no simpler than the operator.
_NOT_SIMPLER = frozenset({"Bernoulli", "Range", "SequenceMap"})


def defined_operators() -> set[str]:
    return {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and _versions(schema)
    }


def _versions(schema: Any) -> list[int]:
    if schema.name in _NOT_SIMPLER:
        return []
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def expand_body(op: NodeOps, *inputs: Expr | None, **_: Any) -> list[Expr | None]:
    schema = find_schema(op.node.op_type, op.opset)
    function = _function(op, schema)
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    attributes = {proto.name: ir.serde.deserialize_attribute(proto) for proto in defaults}
    scope: _Scope = dict.fromkeys([*function.input, ""])
    scope.update(zip(function.input, op.node.inputs, strict=False))
    _copy_nodes(op, function.node, scope, attributes | dict(op.node.attributes))
    results = [scope.get(name) for name in function.output]
    return [None if value is None else Expr(op, value) for value in results]


def _function(op: NodeOps, schema: Any) -> onnx.FunctionProto:
    """The newest body that the model's opset allows, made for the node's types and options."""
    version = max((v for v in _versions(schema) if v <= op.opset), default=None)
    if version is None or any(x is not None and x.type is None for x in op.node.inputs):
        raise CannotLowerError
    if version in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    node = onnx.NodeProto(
        op_type=op.node.op_type,
        input=[f"x{index}" if value else "" for index, value in enumerate(op.node.inputs)],
        output=[
            f"y{index}" if index == 0 or value.name or is_used(value) else ""
            for index, value in enumerate(op.node.outputs)
        ],
        attribute=[ir.serde.serialize_attribute(a) for a in op.node.attributes.values()],
    )
    types = [_type_proto(value).SerializeToString() for value in op.node.inputs]
    build = schema.get_context_dependent_function_with_opset_version
    function = onnx.FunctionProto.FromString(build(version, node.SerializeToString(), types))
    if not function.node:
        raise CannotLowerError
    return function


def _type_proto(value: ir.Value | None) -> onnx.TypeProto:
    if value is None or value.type is None:
        return onnx.TypeProto()
    proto = ir.serde.serialize_type(value.type)
    if value.shape is not None:
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _copy_nodes(
    op: NodeOps, nodes: Sequence[onnx.NodeProto], scope: _Scope, given: dict[str, ir.Attr]
) -> None:
    for node in nodes:
        attributes: dict[str, Any] = {}
        for proto in node.attribute:
            if proto.ref_attr_name:
                if (source := given.get(proto.ref_attr_name)) is not None:
                    attributes[proto.name] = ir.Attr(proto.name, source.type, source.value)
            elif proto.type == onnx.AttributeProto.GRAPH:
                attributes[proto.name] = _copy_graph(op, proto.g, scope, given)
            else:
                attributes[proto.name] = ir.serde.deserialize_attribute(proto)
        if not attributes.keys() <= find_schema(node.op_type, op.opset).attributes.keys():
            raise CannotLowerError  # the operator has changed since the body's opset
        if node.op_type == "Constant":
            scope[node.output[0]] = _constant(op.builder, *attributes.values())
            continue
        inputs = [scope[name] for name in node.input]
        copy = op.builder.node(node.op_type, *inputs, outputs=len(node.output), **attributes)
        scope.update(pair for pair in zip(node.output, copy.outputs, strict=True) if pair[0])


def _constant(b: Builder, attribute: ir.Attr) -> ir.Value:
    if attribute.type == ir.AttributeType.TENSOR:
        return b.constant(attribute.as_tensor().numpy())
    is_integer = attribute.name.startswith("value_int")
    return b.constant(attribute.value, ir.DataType.INT64 if is_integer else ir.DataType.FLOAT)


def _copy_graph(
    op: NodeOps, graph: onnx.GraphProto, outer: _Scope, given: dict[str, ir.Attr]
) -> ir.Graph:
    def build(*formals: Expr) -> list[Expr]:
        scope: _Scope = ChainMap({}, outer)
        for port, formal in zip(graph.input, formals, strict=True):
            formal.value.type = None  # known once the node that owns the body is inferred
            scope[port.name] = formal.value
        _copy_nodes(op, graph.node, scope, given)
        return [Expr(op, value) for port in graph.output if (value := scope[port.name])]

    return op.subgraph(build, *((port.name, None, ir.DataType.UNDEFINED) for port in graph.input))
