"""Cut a network at other inputs and outputs than its own."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims
from irconv.graph.edit import remove_unused
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import layer_name
from irconv.graph.modules import set_state_dict, state_dict
from irconv.graph.read import is_used


def cut(
    model: ir.Model,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: Mapping[str, Dims] | None = None,
) -> None:
    """Keep what lies between the named tensors. A layer's name stands for its result.

    Before: data -> conv1 -> conv2 -> fc -> prob
    After:  conv1 -> conv2 -> fc              with inputs=["conv1"], outputs=["fc"]

    Original inputs that nothing reads any more are dropped.
    """
    graph = model.graph
    named = _tensors_by_name(graph)
    starts = {name: _find(named, name, "--inputs") for name in inputs}
    ends = {name: _find(named, name, "--outputs") for name in outputs}
    b, originals = Builder(model), list(graph.inputs)
    if ends:
        graph.outputs.clear()
        for name, value in ends.items():
            if name in starts:
                raise InputError(f"{name} is in both --inputs and --outputs.")
            b.output(b.Identity(value) if value in starts.values() else value, name)
    for name, value in starts.items():
        if value not in originals:
            starts[name] = _start_at(b, name, value, (input_shapes or {}).get(name))
    remove_unused(model)

    if idle := [name for name, value in starts.items() if not is_used(value)]:
        raise InputError(f"No output depends on {', '.join(idle)}, which --inputs names.")
    kept = [value for value in originals if is_used(value) and value not in starts.values()]
    graph.inputs.clear()
    graph.inputs.extend([*starts.values(), *kept])
    infer_shapes(model)
    if (starts or ends) and (state := state_dict(model)):  # the rest is not wanted as unused keys
        left = {
            key.rpartition(".")[0] for key, x in state.items() if x.first_key in graph.initializers
        }
        set_state_dict(model, {k: x for k, x in state.items() if k.rpartition(".")[0] in left})


def _tensors_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    named = {layer_name(node): node.outputs[0] for node in graph}
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    return named | {value.name: value for value in values if value.name}


def _find(named: Mapping[str, ir.Value], name: str, flag: str) -> ir.Value:
    if name in named:
        return named[name]
    close = difflib.get_close_matches(name, named, 5, cutoff=0.5)
    advice = f"\nSimilar names: {', '.join(close)}." if close else ""
    raise InputError(f"{flag} names {name}, and the model has no such tensor or layer.{advice}")


def _start_at(b: Builder, name: str, value: ir.Value, shape: Dims | None) -> ir.Value:
    if value.is_graph_output():
        raise InputError(f"--inputs names {name}, which is an output.")
    if shape is None and value.shape is None:
        raise InputError(f"The shape of {name} is unknown. Give it: --input-shape {name}=...")
    start = b.input(name, dims(value) if shape is None else shape, value.dtype or ir.DataType.FLOAT)
    value.replace_all_uses_with(start)
    value.name = f"{name}_cut_off"
    return start
