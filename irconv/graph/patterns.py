"""Find small subgraphs by describing them: `op.Mul(op.Sigmoid("x"), "x")`.

In a pattern, a string captures a value (the same one wherever it recurs), a number is a constant
close to it, and a list offers alternatives. Add and Mul match in either order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from irconv.graph.dims import rank
from irconv.graph.metadata import Role, role
from irconv.graph.read import producer, scalar


@dataclass(frozen=True, eq=False)
class Op:
    op_type: str
    inputs: Sequence[Pattern]
    name: str | None = None
    """Captures the node's output."""


Pattern = Op | str | float | list["Pattern"]


class _Ops:
    def __getattr__(self, op_type: str) -> Callable[..., Op]:
        return lambda *inputs, name=None: Op(op_type, inputs, name)


op = _Ops()


@dataclass(frozen=True)
class Match:
    values: dict[str, ir.Value] = field(default_factory=dict)
    nodes: frozenset[ir.Node] = frozenset()

    def __getitem__(self, name: str) -> ir.Value:
        return self.values[name]

    def node(self, name: str) -> ir.Node:
        node = self.values[name].producer()
        assert node is not None
        return node


def match(node: ir.Node, pattern: Pattern) -> Match | None:
    """The first way in which a node ends this pattern with nothing else reading its insides."""
    for found in _match(node.outputs[0], pattern, Match()):
        inner = [value for member in found.nodes - {node} for value in member.outputs]
        if all(not v.is_graph_output() and found.nodes.issuperset(v.consumers()) for v in inner):
            return found
    return None


def _match(value: ir.Value | None, pattern: Pattern, found: Match) -> Iterator[Match]:
    if value is None:
        return
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _match(value, alternative, found)
    elif isinstance(pattern, str):
        if found.values.get(pattern, value) is value:
            yield Match(found.values | {pattern: value}, found.nodes)
    elif not isinstance(pattern, Op):
        if _is_number(value, pattern):
            yield found
    elif (node := producer(value, pattern.op_type)) and len(node.inputs) == len(pattern.inputs):
        orders = (
            [node.inputs, node.inputs[::-1]] if node.op_type in ("Add", "Mul") else [node.inputs]
        )
        grown = Match(found.values, found.nodes | {node})
        for start in _match(value, pattern.name, grown) if pattern.name else [grown]:
            for inputs in orders:
                yield from _match_all(inputs, pattern.inputs, start)


def _match_all(
    values: Sequence[ir.Value | None], patterns: Sequence[Pattern], found: Match
) -> Iterator[Match]:
    if not values:
        yield found
        return
    for partial in _match(values[0], patterns[0], found):
        yield from _match_all(values[1:], patterns[1:], partial)


def _is_number(value: ir.Value, number: float) -> bool:
    """Equal but for the rounding to the value's type; 1.702 or 0.8 are other functions."""
    actual = scalar(value) if role(value) == Role.CONSTANT and (rank(value) or 0) < 2 else None
    closeness = 1e-3 if value.dtype == ir.DataType.FLOAT16 else 1e-6
    return actual is not None and math.isclose(actual, number, rel_tol=closeness)
