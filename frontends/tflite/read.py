"""From a .tflite file to the IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder, new_model
from irconv.graph.edit import remove_unused, rewrite
from irconv.graph.expr import Ops
from irconv.graph.metadata import KEEPS_TINY
from irconv.graph.moves import origin
from irconv.graph.read import is_op
from irconv.options import Reading
from irconv.registry import Imported
from irconv.wording import some_of

from ..onnx.inputs import set_input_shapes
from ..tensorflow import idioms, signatures
from ..tensorflow.batches import name_batches
from . import operators  # noqa: F401  (they register themselves)
from .file import Entry, File, read_file
from .names import Unique, layer_names
from .reference import Reference
from .scope import PAST, PRESENT, Context, Scope
from .tensors import Tensor
from .weights import Weights


def read(path: Path, options: Reading) -> Imported:
    file = read_file(path)
    entry, keyed = _choose_entry(file, options)
    graph, model = entry.graph, new_model(path.stem, f"{path.name} (TFLite)")
    if not graph.outputs or len(set(graph.inputs)) < len(graph.inputs):
        raise InputError(f"{path} is a damaged TFLite file: it has no outputs, or an input twice.")
    unique, keys = Unique(keyed), {tensor: name for name, tensor in keyed.items()}
    ordered = dict.fromkeys([*graph.inputs, *graph.outputs, *graph.tensors])
    names = {x: keys.get(x) or unique(x.name or "tensor") for x in ordered}
    starts = {x: options.input_shapes.get(n) for x, n in names.items() if n in options.inputs}
    op = Ops(b := Builder(model))
    layers = layer_names(file, graph)
    context = Context(file, graph, op, Weights(op, file.size), layers, names, unique, starts)
    scope = Scope(context, graph)
    for tensor in graph.inputs:
        if not tensor.has_numbers or tensor.dtype == ir.DataType.COMPLEX64:
            raise UnsupportedError(f"The input {tensor.name} is of the type {tensor.type_name}.")
        scope.held[tensor] = b.input(names[tensor], tensor.sizes, tensor.dtype)
    set_input_shapes(model, options.input_shapes)
    scope.run()

    places = {name: [tensor] for tensor, name in names.items()}
    known = {name: x for x, name in names.items() if x in scope.held} | keyed
    asked = [(name, known[name]) for name in options.outputs if name in known]
    if not options.outputs or len(asked) < len(options.outputs):  # the rest may name layers
        asked += [(names[x], x) for x in graph.outputs if (names[x], x) not in asked]
    places |= _add_outputs(scope, asked) | _add_states(scope)
    if not options.outputs:
        remove_unused(model)
    if not any(node.domain == refusals.DOMAIN for node in model.graph.all_nodes()):
        name_batches(model)
        for rule in idioms.RULES:
            rewrite(model, rule)
    if zeroed := list(dict.fromkeys(context.zeroed)):
        events.warn(
            f"The state of {some_of(zeroed)} starts at zero in each call, as it does in TFLite "
            "after reset_all_variables()."
        )
    reference = Reference(file, graph, places, layers, model)
    details = {"form": "TFLite"} | ({"signature": entry.name} if entry.name else {})
    return Imported(
        model, [path], details, reference.open, traceable=reference.traceable, is_thread_safe=True
    )


def _choose_entry(file: File, options: Reading) -> tuple[Entry, dict[str, Tensor]]:
    """Also the tensors that --inputs and --outputs name by their keys."""

    def names(ports: Mapping[str, Tensor]) -> dict[str, str]:
        return {key: tensor.name for key, tensor in ports.items()}

    listed = [signatures.Signature(x.name, names(x.inputs), names(x.outputs)) for x in file.entries]
    chosen = signatures.choose(listed, options)
    entry, keyed = file.entries[listed.index(chosen)], dict[str, Tensor]()
    for given, ports in (options.outputs, entry.outputs), (options.inputs, entry.inputs):
        keyed |= {name: ports[key] for name in given if (key := chosen.key_of(name)) in ports}
    return entry, keyed


def _add_outputs(scope: Scope, asked: Sequence[tuple[str, Tensor]]) -> dict[str, list[Tensor]]:
    """A tensor may be an input too, or several outputs."""
    b, places = scope.op.builder, dict[str, list[Tensor]]()
    for name, tensor in asked:
        value = scope.value(scope.get(tensor)).value
        if value.name != name or value.is_graph_input() or value.is_graph_output():
            name = scope.context.unique(f"{name}_output") if value.name == name else name
            name = scope.context.unique(name) if name in places else name
            value = b.Identity(value)
        if (node := origin(value)) and is_op(node, "Sigmoid"):
            node.metadata_props[KEEPS_TINY] = "true"
        places[b.output(value, name).name or ""] = [tensor]
    return places


def _add_states(scope: Scope) -> dict[str, list[Tensor]]:
    b, starts = scope.op.builder, []
    places: dict[str, list[Tensor]] = {}
    for state in scope.context.states.values():
        name = state.port.name or ""
        last = state.last or state.reads[0]
        result = b.Identity(scope.value(scope.get(last)))
        b.output(result, following := scope.context.unique(PRESENT + name.removeprefix(PAST)))
        places |= {name: state.reads, following: [last]}
        starts.append(f"{name} ({state.first:g})")
    if starts:
        events.warn(
            "TFLite keeps a state between calls, which is now an input past.NAME and an output "
            f"present.NAME. For the first call, fill each with its number: {', '.join(starts)}."
        )
    return places
