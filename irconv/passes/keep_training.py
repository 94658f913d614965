"""For a target that trains: make operators of what the frontend has only marked."""

from __future__ import annotations

import onnx_ir as ir

from irconv import events
from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.edit import rewrite
from irconv.graph.metadata import Role, role
from irconv.graph.read import is_op, reads, required
from irconv.graph.training import keep_marks, lost_in_training, set_training, training


def keep_training(model: ir.Model) -> None:
    """Keep stopped gradients and noise from being folded away, and warn of what is lost.

    Before: x -> Identity (marked as stopping gradients)
    After:  x -> StopGradient

    Both operators give their input back. One that no gradient could reach is left out.
    """
    for phrase in lost_in_training(model):
        events.warn(f"In training, the result will lack {phrase}.")
    keep_marks(model)
    reached = _with_gradients(model)

    def operator(b: Builder, node: ir.Node) -> ir.Value | None:
        marks = training(node)
        is_stop = marks.stops_gradient and node.outputs[0] in reached
        if not is_op(node, "Identity") or not (marks.noise or is_stop):
            return None
        new = b.node(
            "Noise" if marks.noise else "StopGradient", required(node), domain=functions.LAYERS
        )
        set_training(new, marks)
        return new.outputs[0]

    rewrite(model, operator)


def _with_gradients(model: ir.Model) -> set[ir.Value]:
    found = {value for graph in model.graphs() for value in graph.inputs if _may_be_float(value)}
    for node in model.graph.all_nodes():
        if any(value in found or role(value) == Role.PARAMETER for value in reads(node)):
            found.update(filter(_may_be_float, node.outputs))
    return found


def _may_be_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()
