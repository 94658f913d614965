"""Have tf2onnx translate a frozen graph, without letting it touch the weights.

tf2onnx folds arithmetic on constants, which melts batch norm, and renames what it transposes. So
it sees each variable as one more input, and that input becomes an initializer afterwards. Its
optimisers stay off: irconv's own passes do their work.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder
from irconv.graph.metadata import Role, layer_name, set_layer_name, set_role
from irconv.graph.read import all_values
from irconv.graph.training import freeze

from . import runtime
from .complex_numbers import split_complex
from .graph import (
    Frozen,
    GraphDef,
    freeze_function,
    imported,
    make_placeholder,
    readers,
    simplified,
)
from .operators import hide_from_tf2onnx
from .repairs import repair
from .tensor_lists import arrange_lists
from .tidy import NODE, tidy

OPSET = 18
_NEEDS_CONSTANTS = re.compile(r"(Stateless)?While|Enter|.*(LSTM|GRU|RNN).*|.*Quantize.*|Dilation2D")
"""tf2onnx converts these, or finds the recurrent layer in them, only from constant weights."""


def translate(frozen: Frozen) -> ir.Model:
    """Ports are named as `frozen` names them. A weight's `meta[NODE]` names its Const node."""
    with runtime.reporting("tf2onnx cannot convert the graph", UnsupportedError):
        graph = type(frozen.graph)()
        graph.CopyFrom(frozen.graph)
        weights = _lift_weights(graph, frozen)
        inputs = [*frozen.inputs.values(), *(f"{name}:0" for name in weights)]
        outputs = list(dict.fromkeys(frozen.outputs.values()))
        graph = simplified(graph, [*inputs, *outputs])
        live = imported(graph)
        with live.as_default(), _knowing_bfloat16():  # tf2onnx adds functions to the default graph
            parse = runtime.load("tf2onnx.tfonnx").graphs_from_tf
            model = run_tf2onnx(lambda: parse(live, inputs, outputs))

    values = {value.name: value for value in model.graph.inputs}
    is_told = any(weight.is_trainable for weight in frozen.weights.values())
    for name, elements in weights.items():
        value, weight = values[f"{name}:0"], frozen.weights[name]
        model.graph.inputs.remove(value)
        value.name = Builder(model).free_name(weight.name)
        value.const_value, value.meta[NODE] = ir.Tensor(elements), name
        model.graph.initializers.add(value)
        if weight.is_trainable:
            set_role(value, Role.PARAMETER)
        freeze(value, is_told and not weight.is_trainable)
    tidy(model, frozen.inputs, frozen.outputs)
    return model


@contextmanager
def _knowing_bfloat16() -> Iterator[None]:
    """tf2onnx takes it for float16, which ends at 65,504."""
    brain, key = ir.DataType.BFLOAT16, runtime.load("tensorflow").bfloat16.as_datatype_enum
    with (
        patch.dict(runtime.load("tf2onnx.tf_utils").TF_TO_ONNX_DTYPE, {key: brain.value}),
        patch.dict(runtime.load("tf2onnx.utils").ONNX_TO_NUMPY_DTYPE, {brain.value: brain.numpy()}),
    ):
        yield


def run_tf2onnx(parse: Callable[[], tuple[Any, list[Any]]]) -> ir.Model:
    """`parse` gives tf2onnx's form of the main graph, and of the functions that it calls.

    An operator that tf2onnx lacks stays as it is, and is refused if nothing cuts it off.
    """
    tfonnx = runtime.load("tf2onnx.tfonnx")
    tfonnx.clear_functions()
    main, functions = parse()
    for graph in main, *functions:
        graph.set_config(opset=OPSET)
        split_complex(graph)
        repair(graph)
    arrange_lists(main, functions)
    converted = tfonnx.process_graphs(
        main,
        functions,
        custom_op_handlers=None,
        inputs_as_nchw=[],
        outputs_as_nchw=[],
        continue_on_error=False,
        custom_rewriter=[hide_from_tf2onnx],
        initialized_tables=None,
        tensors_to_rename=None,
    )
    converted.topological_sort(converted.get_nodes())
    return ir.serde.deserialize_model(converted.make_model("tensorflow"))


def _lift_weights(graph: GraphDef, frozen: Frozen) -> dict[str, Any]:
    """Turn the weights into placeholders, and return their elements by node."""
    tf, read, lifted = runtime.load("tensorflow"), readers(graph), {}

    def needs_constant(name: str) -> bool:
        return any(
            needs_constant(node.name)
            if node.op == "Identity"
            else _NEEDS_CONSTANTS.fullmatch(node.op)
            for node in read[name]
        )

    for node in graph.node:
        if node.op == "Const" and node.name in frozen.weights and not needs_constant(node.name):
            elements = np.asarray(tf.make_ndarray(node.attr["value"].tensor))
            if tf.as_dtype(node.attr["dtype"].type).is_floating:
                lifted[node.name] = elements
                make_placeholder(node, node.attr["dtype"].type, elements.shape)
    return lifted


def inline_function(
    b: Builder, function: Any, operands: Sequence[ir.Value], variables: Mapping[int, ir.Value]
) -> list[ir.Value]:
    """Add a concrete function's nodes. `variables` has the values for its variables, by `id`."""
    names = [f"operand_{index}" for index in range(len(operands))]
    with runtime.reporting("TensorFlow cannot freeze it", UnsupportedError):
        frozen = freeze_function(
            function, names, [f"result_{i}" for i in range(len(function.outputs))]
        )
    graph = translate(frozen).graph
    if refused := [node for node in graph.all_nodes() if node.domain == refusals.DOMAIN]:
        raise refused[0].meta["error"] or UnsupportedError(f"{refused[0].op_type} needs its shapes")

    replacements = dict(zip(graph.inputs, operands, strict=True))
    for value in graph.initializers.values():
        weight = frozen.weights.get(value.meta.get(NODE, ""))
        if weight and id(weight.variable) in variables:
            replacements[value] = variables[id(weight.variable)]
        else:
            assert value.const_value is not None
            replacements[value] = b.stored(value.name or "const", value.const_value, Role.CONSTANT)
    for old, new in replacements.items():
        old.replace_all_uses_with(new, replace_graph_outputs=False)
    results, nodes = list(graph.outputs), list(graph)
    layer = layer_name(marker := b.node("Identity", operands[0]))
    for index, value in enumerate(all_values(graph)):
        value.name = f"{marker.outputs[0].name}_{index}"
    for node in graph.all_nodes():
        node.name = None
        set_layer_name(node, layer)
    graph.outputs.clear()
    graph.remove(nodes)
    b.graph.extend(nodes)
    return [b.Identity(result) for result in results]
