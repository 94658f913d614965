"""Set the placeholders that switch a graph between training and inference."""

from __future__ import annotations

import re
from collections.abc import Collection

from irconv import events

from . import runtime
from .graph import GraphDef, NodeDef, all_nodes, pruned, reachable_nodes, readers, simplified

_SWITCH_NAME = re.compile(r"train|learning|(^|/)Placeholder(_\d+)?$", re.IGNORECASE)
_KEEP_NAME = re.compile(r"keep_?prob", re.IGNORECASE)
_TRAINS = re.compile(r"(Stateless)?(Random|TruncatedNormal).*|Assign.*|SquaredDifference")
"""Dropout and noise, updates of moving averages, and the variance of a batch."""
_MASKS = re.compile(r"Identity|Cast|Switch|Merge|Select(V2)?|Enter|Sub|Mul|Add(V2)?|GreaterEqual")
"""What lies between the random numbers, or `keep_prob`, and a dropout mask."""


def switch_off_training(graph: GraphDef, outputs: Collection[str], fed: Collection[str]) -> None:
    """A placeholder with a default takes it. One named like a switch is set for inference.

    The name only makes it a candidate: the graph must show which value that is, or it stays an
    input.
    """
    unfed = [node for node in graph.node if node.name not in fed]
    for node in unfed:
        if node.op == "PlaceholderWithDefault":
            node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
            del node.attr["dtype"], node.attr["shape"]
    scalars = [n for n in unfed if n.op == "Placeholder" and not n.attr["shape"].shape.dim]
    for node, value in [(node, _at_inference(graph, node, outputs)) for node in scalars]:
        if value is not None:
            events.warn(
                f"{node.name} is set to {value}, which switches the graph's training off. "
                "To keep it, name it in --inputs."
            )
            _make_constant(node, value)


def _at_inference(graph: GraphDef, node: NodeDef, outputs: Collection[str]) -> float | None:
    dtype = runtime.load("tensorflow").as_dtype(node.attr["dtype"].type).name
    if dtype == "float32" and _KEEP_NAME.search(node.name):
        return 1.0 if _meets_random_numbers(simplified(graph, outputs), node) else None
    if dtype == "bool" and _SWITCH_NAME.search(node.name):
        off, on = (_count_training_nodes(graph, node, v, outputs) for v in (False, True))
        return None if off == on else on < off
    return None


def _count_training_nodes(
    graph: GraphDef, switch: NodeDef, value: bool, outputs: Collection[str]
) -> int:
    """Those that are left once the branches are gone that this value does not take."""
    trial = pruned(graph, outputs)
    _make_constant(next(node for node in trial.node if node.name == switch.name), value)
    for node in all_nodes(trial):
        if node.op in ("If", "StatelessIf"):  # only in this form is a branch dropped
            node.attr["_lower_using_switch_merge"].b = True
    lowered = simplified(trial, outputs)
    return sum(map(_trains, reachable_nodes(pruned(simplified(lowered, outputs), outputs))))


def _trains(node: NodeDef) -> bool:
    if node.op.startswith("FusedBatchNorm"):
        return "is_training" not in node.attr or bool(node.attr["is_training"].b)
    return bool(_TRAINS.fullmatch(node.op))


def _meets_random_numbers(graph: GraphDef, placeholder: NodeDef) -> bool:
    """Dropout adds its `keep_prob` to them, or compares them with one minus it."""
    read = readers(graph)

    def reached(names: list[str]) -> set[str]:
        found = set(names)
        while names:
            names = [n.name for name in names for n in read[name] if _MASKS.fullmatch(n.op)]
            names = list(set(names) - found)
            found.update(names)
        return found

    draws = [node.name for node in graph.node if "RandomUniform" in node.op]
    return bool(reached(draws) & reached([placeholder.name]))


def _make_constant(node: NodeDef, value: float) -> None:
    node.op = "Const"
    node.attr.pop("shape", None)
    node.attr.pop("_output_shapes", None)
    node.attr["value"].tensor.CopyFrom(runtime.load("tensorflow").make_tensor_proto(value))
