"""An encoder and its decoder stand unconnected in one graph. Each gets a file of its own."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from irconv.graph.dataflow import upstream
from irconv.graph.edit import remove_unused
from irconv.graph.generation import DECODER_IDS, ENCODED, ENCODER_MASK, ENCODER_STATES, PAST
from irconv.graph.read import reads


def has_halves(model: ir.Model) -> bool:
    """A piece that a check has cut out of such a model may lack one."""
    ports = {port.name for port in (*model.graph.inputs, *model.graph.outputs)}
    return {DECODER_IDS, ENCODER_STATES, ENCODED, "logits"} <= ports


def split(model: ir.Model) -> tuple[ir.Model, ir.Model]:
    graph = model.graph
    sources = {port for port in graph.inputs if not _is_for_decoder(port.name or "")}
    [encoded] = (port for port in graph.outputs if port.name == ENCODED)
    within = {*upstream([encoded], inputs=reads).nodes}
    encoder = {port.name for port in graph.outputs if port.producer() in within}
    encoder |= {port.name for port in sources}
    decoder = {port.name for port in (*graph.inputs, *graph.outputs)} - encoder
    return _with_ports(model, encoder), _with_ports(model, decoder)


def _is_for_decoder(name: str) -> bool:
    return name in (DECODER_IDS, ENCODER_STATES, ENCODER_MASK) or name.startswith(PAST)


def _with_ports(model: ir.Model, names: Collection[str | None]) -> ir.Model:
    half = model.clone()
    graph = half.graph
    for port in [port for port in graph.outputs if port.name not in names]:
        graph.outputs.remove(port)
    remove_unused(half)
    for port in [port for port in graph.inputs if port.name not in names]:
        assert not port.uses(), f"both halves read {port.name}"
        graph.inputs.remove(port)
    return half
