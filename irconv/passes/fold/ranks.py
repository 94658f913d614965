"""Settle a rank that depends on the inputs, where the layers that follow take only one.

PyTorch exports `x.squeeze(2)` as an If on the size of that axis. If the rest of the graph fails
unless the axis is gone, then it has size 1 whenever the model runs at all.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, rank, set_dims
from irconv.graph.edit import replace_node, set_operand
from irconv.graph.inference import ShapeError, infer, possible_branches
from irconv.graph.read import attr, is_op, operand, required, subgraphs

_MOST_NODES, _MOST_AXES = 256, 3
"""How far to look ahead, and how many axes of a Squeeze may be in doubt."""


def only_branch(model: ir.Model, node: ir.Node) -> bool | None:
    """For an If whose branches differ in rank: its condition, if only one of them can be used."""
    results = [attr(node, name).outputs for name in ("then_branch", "else_branch")]
    ranks = [{rank(a), rank(b)} - {None} for a, b in zip(*results, strict=True)]
    if all(len(pair) < 2 for pair in ranks):
        return None
    first, second = (_can_go_on(model, node, list(map(dims, values))) for values in results)
    return None if first == second else first


def settle_squeeze(b: Builder, node: ir.Node) -> None:
    """Give axes to a Squeeze that has none, if only one choice of them can be used."""
    if operand(node, 1) is not None or (sizes := dims(required(node))) is None:
        return
    unknown = [axis for axis, size in enumerate(sizes) if isinstance(size, str)]
    if not 0 < len(unknown) <= _MOST_AXES:
        return
    ones = [axis for axis, size in enumerate(sizes) if size == 1]
    choices = (c for n in range(len(unknown) + 1) for c in itertools.combinations(unknown, n))
    usable = [
        axes
        for axes in (sorted([*ones, *choice]) for choice in choices)
        if _can_go_on(b.model, node, [tuple(n for i, n in enumerate(sizes) if i not in axes)])
    ]
    if usable == [[]]:
        replace_node(b.model, node, [required(node)])
    elif len(usable) == 1:
        set_operand(node, 1, b.constant(usable[0], name="axes"))
        infer(node, b.model)


def _can_go_on(model: ir.Model, node: ir.Node, shapes: Sequence[Dims | None]) -> bool:
    """Whether the nodes after this one may run, if its outputs have these shapes."""
    later = list(itertools.islice(_after(node), _MOST_NODES))
    saved = [(value, value.shape, dict(value.meta)) for value in _results([node, *later])]
    try:
        for value, *_ in saved:
            value.shape = None
        for value, sizes in zip(node.outputs, shapes, strict=True):
            set_dims(value, sizes)
        return _may_run(model, later)
    finally:
        for value, shape, meta in saved:
            value.shape = shape
            value.meta.clear()
            value.meta.update(meta)


def _after(node: ir.Node) -> Iterator[ir.Node]:
    assert node.graph is not None
    return itertools.islice(
        itertools.dropwhile(lambda other: other is not node, node.graph), 1, None
    )


def _results(nodes: Iterable[ir.Node]) -> Iterator[ir.Value]:
    for node in nodes:
        yield from node.outputs
        for body in subgraphs(node):
            yield from _results(body)


def _may_run(model: ir.Model, nodes: Iterable[ir.Node]) -> bool:
    for node in nodes:
        if is_op(node, "If") and not any(_may_run(model, x) for x in possible_branches(node)):
            return False
        try:
            infer(node, model)
        except ShapeError:
            return False
    return True
