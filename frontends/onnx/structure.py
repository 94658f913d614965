"""Refuse a model that protobuf parses, but that is no well-formed graph.

onnx's own checker would also refuse what runtimes take, such as unsorted nodes or a missing shape.
Each fault is a `ValueError`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Set
from typing import Any, cast

import onnx
from onnx.defs import OpSchema

from .expansion import subgraphs

_REMARKS = ("doc_string", "producer_name", "producer_version", "denotation", "value")
"""The fields of text that nothing refers to. The last is an entry's, in `metadata_props`."""
_FREE_TEXT = ("value_string", "pattern", "delimiter", "pad_value")
"""The other attributes of text are keywords, such as a mode."""
_TENSOR_TYPES = frozenset(onnx.TensorProto.DataType.values())


def check_text(message: Any) -> None:
    """protobuf gives bytes for text that is not UTF-8. A remark is mended, and a name refused."""
    for field, content in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in content if field.is_repeated else (content,):
                check_text(child)
        elif field.type == field.TYPE_STRING:
            for text in content if field.is_repeated else (content,):
                if isinstance(text, bytes) and field.name in _REMARKS:
                    setattr(message, field.name, text.decode(errors="replace"))
                elif isinstance(text, bytes):
                    raise ValueError(f"the name {text!r} is not UTF-8")


def check_structure(model: onnx.ModelProto) -> None:
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if any(version < 1 for version in versions):
        raise ValueError(f"there is no opset {min(versions)}")
    opset = min(versions[-1] if versions else 2**31, onnx.defs.onnx_opset_version())
    _check_graph(model.graph, set(), opset, is_in_function=False)
    for function in model.functions:
        _check_nodes(function, set(function.input), opset, is_in_function=True)


def _check_graph(
    graph: onnx.GraphProto, outer: Set[str], opset: int, *, is_in_function: bool
) -> None:
    inputs = [port.name for port in graph.input]
    stored = [tensor.name for tensor in graph.initializer]
    if not all([*inputs, *stored, *(port.name for port in graph.output)]):
        raise ValueError("an input, an output or a stored tensor has no name")
    if len(set(inputs)) < len(inputs):
        raise ValueError("two inputs have the same name")
    for value in (*graph.input, *graph.output, *graph.value_info):
        if (code := value.type.tensor_type.elem_type) not in _TENSOR_TYPES:
            raise ValueError(f"{value.name} is of the unknown type {code}")
    _check_nodes(graph, {*outer, *inputs, *stored}, opset, is_in_function=is_in_function)


def _check_nodes(
    holder: onnx.GraphProto | onnx.FunctionProto,
    given: Set[str],
    opset: int,
    *,
    is_in_function: bool,
) -> None:
    known = {*given, *(name for node in holder.node for name in node.output)} - {""}
    results = [port if isinstance(port, str) else port.name for port in holder.output]
    for name in (*(name for node in holder.node for name in node.input if name), *results):
        if name not in known:
            raise ValueError(f"it reads {name!r}, which nothing computes")
    for node in holder.node:
        for fault in _faults(node, opset, is_in_function):
            name = node.name or next(iter(node.output), "a node")
            raise ValueError(f"{name} ({node.op_type}) {fault}")
        for attribute in node.attribute:
            for graph in subgraphs(attribute):
                _check_graph(graph, known, opset, is_in_function=is_in_function)


def _faults(node: onnx.NodeProto, opset: int, is_in_function: bool) -> Iterator[str]:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    for name, attribute in attributes.items():
        if not name or not attribute.type:
            yield "has an attribute with no name or no type"
        if attribute.ref_attr_name and not is_in_function:
            yield f"takes its {name} from a function, and lies in none"
    if not node.output:
        yield "has no outputs"
    if node.domain in ("", "ai.onnx") and (schema := _schema(node.op_type, opset)):
        yield from _signature_faults(node, attributes, *schema)
        if not any(attribute.ref_attr_name for attribute in attributes.values()):
            yield from _body_faults(node, attributes, opset)


@functools.cache
def _schema(op_type: str, opset: int) -> tuple[OpSchema, dict[str, OpSchema.Attribute]] | None:
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    return schema, schema.attributes


def _signature_faults(
    node: onnx.NodeProto,
    attributes: dict[str, onnx.AttributeProto],
    schema: OpSchema,
    declared: dict[str, OpSchema.Attribute],
) -> Iterator[str]:
    if not schema.min_input <= len(node.input) <= schema.max_input:
        yield f"cannot take {len(node.input)} inputs"
    if not schema.min_output <= len(node.output) <= schema.max_output:
        yield f"cannot give {len(node.output)} outputs"
    for index in (index for index, name in enumerate(node.input) if not name):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if formal.option != OpSchema.FormalParameterOption.Optional:
            yield f"lacks its input {formal.name}"
    for name, wanted in declared.items():
        if name not in attributes:
            if wanted.required:
                yield f"lacks its attribute {name}"
        elif attributes[name].type != (kind := cast(Any, wanted.type)).value:
            yield f"has a {name} that is no {kind.name}"
        elif name not in _FREE_TEXT and not attributes[name].s.isascii():
            yield f"has the unknown {name} {attributes[name].s!r}"
    if node.op_type == "Constant" and (len(attributes) != 1 or attributes.keys() - declared):
        yield "must have exactly one value"


def _body_faults(
    node: onnx.NodeProto, attributes: dict[str, onnx.AttributeProto], opset: int
) -> Iterator[str]:
    """A subgraph has as many inputs and outputs as its node gives and takes."""
    given, taken = len(node.input), len(node.output)
    match node.op_type:
        case "If":
            bodies, given = ["then_branch", "else_branch"], 0
        case "Loop":
            bodies, given, taken = ["body"], max(given, 2), taken + 1
        case "Scan":
            bodies, given = ["body"], given - (opset < 9)
        case _:
            return
    for name in bodies:
        body = attributes[name].g
        stored = {tensor.name for tensor in body.initializer}  # old files list these as inputs
        free = sum(port.name not in stored for port in body.input)
        if not free <= given <= len(body.input) or len(body.output) != taken:
            yield f"needs a {name} with {given} inputs and {taken} outputs"
