"""Write a graph for another opset than the IR's: exactly, or not at all."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv.errors import InputError, UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import layer_name
from irconv.graph.read import attr, subgraphs
from irconv.graph.standard_inference import find_schema
from irconv.passes.lowering import lower
from irconv.passes.older.forms import CannotLowerError, to_older_form
from irconv.passes.older.spellings import spell_out
from irconv.passes.recover import transformers
from irconv.runtime.onnx_writer import oldest_ir_version

OLDEST = 11


def set_opset(model: ir.Model, version: int) -> None:
    """Move the model up or down to an opset. No other pass may follow one that moves it down.

    Before: x -> Gelu -> ReduceMean(axes) at opset 21
    After:  x -> Div, Erf, Add, Mul -> ReduceMean<axes> at opset 13

    Since opset 21, operators have only gained options, so going up changes no node, but the layers
    of transformers get theirs. Going down, newer operators are spelled out, and the others take
    their older form. onnx's own converter relabels nodes that it cannot convert.
    """
    check_opset(version)
    if version >= transformers.OPSET:
        transformers.recover_operators(model)
    if model.functions:
        InlinePass()(model)
        model.functions.clear()
        infer_shapes(model)
    current, refused = model.opset_imports[""], list[tuple[str, str]]()
    if version < current:
        lower(model, lambda node: _can_be_written(model, node, version))
        rewrite(model, lambda b, node: spell_out(b, node, version))
        for node in list(model.graph.all_nodes()):
            try:
                _write_for(model, node, version)
            except CannotLowerError as reason:
                refused.append((layer_name(node), f"{node.op_type} {reason}"))
    if refused:
        headline = f"These layers cannot be written at opset {version}; choose a later --opset:"
        raise UnsupportedError.listing(headline, refused)
    for node in model.graph.all_nodes():
        node.version = None
    remove_unused(model)
    model.opset_imports.clear()
    model.opset_imports[""] = version
    model.ir_version = oldest_ir_version(model)


def check_opset(version: int) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST <= version <= newest:
        raise InputError(f"--opset must be between {OLDEST} and {newest}, not {version}.")


def _can_be_written(model: ir.Model, node: ir.Node, version: int) -> bool:
    """Tries it on a copy of the node, which nothing reads."""
    if subgraphs(node):
        return True
    outputs = [ir.Value(type=value.type, shape=value.shape) for value in node.outputs]
    trial = ir.Node("", node.op_type, node.inputs, node.attributes.values(), outputs=outputs)
    scratch = ir.Graph([], [], nodes=[trial])
    try:
        if spell_out(Builder(model, trial), trial, version) is None:
            _write_for(model, trial, version)
    except CannotLowerError:
        return False
    finally:
        for added in scratch:
            added.resize_inputs(0)
    return True


def _write_for(model: ir.Model, node: ir.Node, version: int) -> None:
    to_older_form(Builder(model, node), node, version)
    if node.graph is not None:
        _fit_schema(node, model.opset_imports[""], version)


def _fit_schema(node: ir.Node, current: int, version: int) -> None:
    """Drop the newer attributes that are at their defaults, and refuse all else that is newer."""
    new = find_schema(node.op_type, current)
    if new.since_version <= version:
        return
    if not onnx.defs.has(node.op_type, version):
        first = next(v for v in range(version, current + 1) if onnx.defs.has(node.op_type, v))
        raise CannotLowerError(f"needs opset {first}")
    old = find_schema(node.op_type, version)
    if old.deprecated:
        raise CannotLowerError(f"needs opset {new.since_version}")
    for name in node.attributes.keys() - old.attributes.keys():
        value, default = attr(node, name), new.attributes[name].default_value
        is_plain_dilation = name == "dilations" and set(value) == {1}
        is_default = default.type and ir.serde.deserialize_attribute(default).value == value
        if not is_default and not is_plain_dilation:
            raise CannotLowerError(f"has no {name}={value} there")
        del node.attributes[name]
    while node.inputs and node.inputs[-1] is None:
        node.resize_inputs(len(node.inputs) - 1)
    if len(node.inputs) > old.max_input or len(node.outputs) > old.max_output:
        raise CannotLowerError("has fewer inputs or outputs there")
    _check_types(node, old)


def _check_types(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    bound: dict[str, str] = {}
    for values, formals in (node.inputs, schema.inputs), (node.outputs, schema.outputs):
        for index, value in enumerate(values):
            if value is None or value.type is None:
                continue
            formal, kind = formals[min(index, len(formals) - 1)], _type_name(value.type)
            if kind not in formal.types:
                raise CannotLowerError(f"takes no {kind} there")
            if formal.is_homogeneous and bound.setdefault(formal.type_str, kind) != kind:
                raise CannotLowerError("takes no mixed types there")


def _type_name(kind: ir.TypeProtocol) -> str:
    """As schemas write it, such as `seq(tensor(float))`."""
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        wrapper = "seq" if isinstance(kind, ir.SequenceType) else "optional"
        return f"{wrapper}({_type_name(kind.elem_type)})"
    assert kind.dtype is not None
    return f"tensor({kind.dtype.name.lower()})"
