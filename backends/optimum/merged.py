"""optimum's "merged" decoder, which serves the first step and the later ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dataflow import upstream
from irconv.graph.dims import anonymous, dims, set_dims
from irconv.graph.edit import remove_unused
from irconv.graph.generation import DECODER_IDS, PAST, PRESENT, is_cross_attention
from irconv.graph.read import Array, reads
from irconv.runtime.sessions import Runner

_SWITCH = "use_cache_branch"
_ALL = np.iinfo(np.int32).max


def merge_steps(decoder: ir.Model) -> None:
    """Add the input `use_cache_branch`. While it is false, the past is a placeholder.

    Before: encoder_hidden_states -> MatMul -> present.N.encoder.key
    After:  If(use_cache_branch, past_key_values.N.encoder.key, that MatMul) -> present...

    optimum's own file has the whole decoder in both branches. Here the rest stands once.
    """
    graph, b = decoder.graph, Builder(decoder)
    pasts = [port for port in graph.inputs if (port.name or "").startswith(PAST)]
    crossing = [port for port in graph.outputs if is_cross_attention(port.name or "")]
    given = [_past_of(b, port) for port in crossing]
    # optimum pairs the past with the present by their order.
    order = [PAST + (port.name or "").removeprefix(PRESENT) for port in graph.outputs]
    for port in sorted([*pasts, *given], key=lambda port: order.index(port.name or "")):
        graph.inputs.remove(port)
        graph.inputs.append(port)
    switch = b.input(_SWITCH, [1], ir.DataType.BOOL)
    end = b.Mul(b.Cast(switch, to=ir.DataType.INT64), _ALL)
    for port in pasts:
        readers = port.uses()
        kept = b.Slice(port, [0], end, [-2])
        for node, index in readers:
            node.replace_input_with(index, kept)
    if crossing:
        _branch(decoder, switch, crossing, given)
    next(port for port in graph.inputs if port.name == DECODER_IDS).name = "input_ids"
    graph.sort()


def _past_of(b: Builder, present: ir.Value) -> ir.Value:
    assert present.dtype is not None
    _, heads, _, width = dims(present) or [None] * 4
    name = PAST + (present.name or "").removeprefix(PRESENT)
    return b.input(name, ["batch", heads, "encoder_past", width], present.dtype)


def _branch(
    decoder: ir.Model, switch: ir.Value, crossing: Sequence[ir.Value], given: Sequence[ir.Value]
) -> None:
    later, first = (ir.Graph([], [], nodes=[], name=name) for name in ("cached", "computed"))
    for value in given:
        Builder(decoder, later).output(value, f"{value.name}.cached")
    copies: dict[ir.Value, ir.Value] = {}
    b = Builder(decoder, first)
    for node in upstream(crossing, inputs=reads).nodes:
        copy = b.like(node, *(value and copies.get(value, value) for value in node.inputs))
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    for value in crossing:
        b.output(copies[value], f"{value.name}.computed")
    choice = Builder(decoder).node(
        "If", switch, outputs=len(crossing), then_branch=later, else_branch=first
    )
    for old, new, like in zip(crossing, choice.outputs, given, strict=True):
        new.name, new.type = old.name, old.type
        set_dims(new, [x if isinstance(x, int) else anonymous() for x in dims(like) or ()])
        old.name = f"{old.name}.unused"
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    remove_unused(decoder)


def run_merged(decoder: ir.Model, run: Runner) -> Runner:
    """Call it as optimum does, on the inputs that it had before it was merged."""
    ports = {port.name or "": port for port in decoder.graph.inputs}
    outputs = [port.name or "" for port in decoder.graph.outputs]

    def placeholder(name: str, batch: int) -> Array:
        _, heads, _, width = dims(ports[name]) or ()
        dtype = ports[name].dtype or ir.DataType.FLOAT
        return np.ones((batch, int(heads), 1, int(width)), dtype.numpy())

    def step(arrays: Sequence[Array]) -> list[Array]:
        given = dict(zip((x for x in ports if not is_cross_attention(x)), arrays, strict=False))
        pasts = [name for name in ports if name.startswith(PAST)]
        feeds = given | {name: placeholder(name, len(given["input_ids"])) for name in pasts}
        results = run([{**feeds, _SWITCH: np.array([False])}[name] for name in ports])
        if not any(given[name].size for name in pasts if name in given):
            return list(results)
        cached = {PAST + k.removeprefix(PRESENT): x for k, x in zip(outputs, results, strict=True)}
        return list(run([{**cached, **given, _SWITCH: np.array([True])}[name] for name in ports]))

    return step
