"""Have both of torch's exporters leave some operators to our own translations.

Each call of one becomes a stand-in: a node that reads the call's tensors, and has its other
arguments in an attribute. Once the graph's shapes can be inferred, the stand-ins are expanded.
"""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import evaluator
from onnxscript.function_libs.torch_lib.registration import default_registry
from torch.onnx._internal.torchscript_exporter import registration, symbolic_helper, utils

from irconv.errors import UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_anonymous, set_dims
from irconv.graph.edit import remove_unused, replace_node
from irconv.graph.inference import ShapeError, infer
from irconv.graph.read import attr, is_used, required, subgraphs

from .translations import TRANSLATIONS

_DOMAIN = "irconv_aten"
_ARGUMENTS = "irconv_arguments"


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """For the newer exporter."""
    return {
        operator: functools.partial(_record, name, operator)
        for name, translation in TRANSLATIONS.items()
        if not translation.script_only
        for operator in translation.operators
    }


def _record(name: str, operator: Any, /, *args: object, **kwargs: object) -> Any:
    omitted = operator._schema.arguments[len(args) :] if hasattr(operator, "_schema") else []
    arguments = [*args, *(kwargs.get(formal.name, formal.default_value) for formal in omitted)]
    if not TRANSLATIONS[name].when(*arguments):
        key = operator.name() if hasattr(operator, "name") else f"_operator::{operator.__name__}"
        return default_registry[key].overloads[0](*args, **kwargs)
    tensors, text = _encode(arguments, ir.Value, _fixed_sizes)
    count = len(operator._schema.returns) if hasattr(operator, "_schema") else 1
    node = ir.node(name, tensors, {_ARGUMENTS: text}, domain=_DOMAIN, version=1, num_outputs=count)
    recorder: Any = evaluator.default()
    recorder.nodes.append(node)
    return node.outputs[0] if count == 1 else list(node.outputs)


def _fixed_sizes(value: ir.Value) -> list[int | None] | None:
    return None if value.shape is None else [n if isinstance(n, int) else None for n in value.shape]


def _free_sizes(value: torch.Value) -> list[None] | None:
    """Those that TorchScript has noted may hold only for the trace."""
    count = symbolic_helper._get_tensor_rank(value)
    return None if count is None else [None] * count


def script_symbolics(opset: int) -> dict[str, Callable[..., Any]]:
    """For TorchScript's exporter, which knows an operator by its name alone."""
    utils._trigger_symbolic_function_registration()
    overloads: dict[str, dict[int, tuple[str, Any]]] = defaultdict(dict)
    for name, translation in TRANSLATIONS.items():
        for operator in translation.operators:
            if schema := getattr(operator, "_schema", None):
                kind = schema.name.removesuffix("_")  # as the exporter does, for `add_`'s sake
                overloads[kind].setdefault(len(schema.arguments), (name, operator))
    return {
        kind: functools.partial(_symbolic, group and group.get(opset), by_count)
        for kind, by_count in overloads.items()
        for group in [registration.registry.get_function_group(kind)]
    }


def _symbolic(original: Any, by_count: dict[int, tuple[str, Any]], graph: Any, *args: Any) -> Any:
    def by_exporter() -> Any:
        if original is None:
            raise UnsupportedError(
                f"the exporter has no translation of {graph.original_node.kind()}"
            )
        return original(graph, *args)

    if len(args) not in by_count:
        return by_exporter()
    name, operator = by_count[len(args)]
    arguments = list(map(_literal, args, operator._schema.arguments))
    for index, value in enumerate(graph.original_node.inputs()):
        if str(value.type()) == "List[float]" and (numbers := value.toIValue()):
            arguments[index] = numbers  # the exporter's own constant is in float32
    if not TRANSLATIONS[name].when(*arguments):
        return by_exporter()
    tensors, text = _encode(arguments, torch.Value, _free_sizes)
    if not tensors:  # the exporter needs to know such numbers, for a kernel's size say
        first = symbolic_helper._maybe_get_const(args[0], "t")
        names = [formal.name for formal in operator._schema.arguments]
        others = dict(zip(names[1:], arguments[1:], strict=True))
        number = np.asarray(operator.overloadpacket(first, **others))
        return graph.op("Constant", value_t=torch.from_numpy(number))
    count = graph.original_node.outputsSize()
    stand_in = graph.op(f"{_DOMAIN}::{name}", *tensors, outputs=count, **{f"{_ARGUMENTS}_s": text})
    results = [stand_in] if count == 1 else stand_in
    try:  # the exporter's own translation tells the types, which those of later nodes need
        typed = by_exporter()
    except (UnsupportedError, RuntimeError, AssertionError):
        typed = None
    if typed is None:
        results[0].setType(_likely_type(graph.original_node.outputsAt(0), tensors[0]))
    else:
        for result, known in zip(results, [typed] if count == 1 else typed, strict=True):
            if known is not None:
                result.setType(known.type())
    return stand_in


def _likely_type(result: Any, operand: Any) -> Any:
    """A traced result has its own. The others that the exporter lacks are like their operand."""
    like = result if symbolic_helper._get_tensor_rank(result) is not None else operand
    return like.type() if (sizes := _free_sizes(like)) is None else like.type().with_sizes(sizes)


def _literal(value: torch.Value, formal: Any = None) -> object:
    """An argument as the newer exporter gives it. In TorchScript numbers are tensors by now."""
    node = value.node()
    if symbolic_helper._is_none(value):
        return None
    if symbolic_helper._is_packed_list(value):
        return [_literal(item) for item in node.inputs()]
    if node.kind() != "onnx::Constant":
        return value
    constant = symbolic_helper._node_get(node, "value")
    if not isinstance(constant, torch.Tensor):
        return constant
    is_list = formal is not None and "List[int]" in str(formal.type)
    return constant.tolist() if is_list or not constant.ndim else value


def _encode(
    arguments: Sequence[object], tensor_type: type, sizes_of: Callable[[Any], object]
) -> tuple[list[Any], str]:
    """The tensors, and all arguments as JSON."""
    tensors: list[Any] = []

    def refer(tensor: object) -> dict[str, object]:
        assert isinstance(tensor, tensor_type), tensor
        tensors.append(tensor)
        return {"input": len(tensors) - 1, "sizes": sizes_of(tensor)}

    return tensors, json.dumps(arguments, default=refer)


def expand_stand_ins(model: ir.Model) -> None:
    """In a normalised model, where they are refused layers until they are replaced."""
    if any(_ARGUMENTS in node.attributes for node in model.graph.all_nodes()):
        _expand_graph(model, model.graph)
        remove_unused(model)


def _expand_graph(model: ir.Model, graph: ir.Graph) -> None:
    for node in list(graph):
        try:
            if _ARGUMENTS in node.attributes:
                _expand(model, node)
                continue
            infer(node, model)
            if bodies := subgraphs(node):
                for body in bodies:
                    _expand_graph(model, body)
                infer(node, model)
        except UnsupportedError as error:
            refusals.attach(node, error)
        except ShapeError:
            if graph is model.graph:  # a branch that is never taken need not fit
                raise


def _expand(model: ir.Model, node: ir.Node) -> None:
    def tensor(reference: dict[str, Any]) -> ir.Value:
        value = required(node, reference["input"])
        if (sizes := reference["sizes"]) is not None:  # inference loses some that torch knew
            inferred = sizes if (own := dims(value)) is None else own
            if len(inferred) == len(sizes):
                set_dims(
                    value,
                    [
                        n if n is not None and (size is None or is_anonymous(size)) else size
                        for size, n in zip(inferred, sizes, strict=False)
                    ],
                )
        return value

    if any(value is not None and value.dtype is None for value in node.inputs):
        raise UnsupportedError("the type of its input is unknown")
    arguments = json.loads(attr(node, _ARGUMENTS), object_hook=tensor)
    translation = TRANSLATIONS[node.op_type]
    if any(map(is_used, node.outputs[translation.results :])):
        raise UnsupportedError("only its first result can be converted")
    results = translation.function(Builder(model, node), *arguments)
    replace_node(model, node, [results] if isinstance(results, ir.Value) else results)
