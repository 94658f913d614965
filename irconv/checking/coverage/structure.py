"""Find the segments that two graphs have in common, node for node and weight for weight."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from irconv.graph.metadata import perm
from irconv.graph.read import is_op

Twins = tuple[ir.Value, ir.Value]


class Structure:
    def __init__(
        self,
        cuts: Collection[str],
        are_equal: Callable[[ir.TensorProtocol, ir.TensorProtocol], bool],
    ) -> None:
        """`cuts` name the tensors, inputs among them, that are taken to be equal on both sides."""
        self._cuts, self._are_equal = cuts, are_equal
        self._proven: set[Twins] = set()

    def differences(self, first: ir.Value, second: ir.Value) -> list[Twins] | None:
        """The stored tensors in which two results differ, back to the cuts.

        None if they differ in anything else.
        """
        unequal: list[Twins] = []
        seen: set[Twins] = set()
        pending = self._operands(first, second, seen) if perm(first) == perm(second) else None
        while pending:
            if (twins := pending.pop()) in seen or twins in self._proven:
                continue
            seen.add(twins)
            x, y = twins
            match _stored(x), _stored(y):
                case None, None if self._is_cut(x, first) or self._is_cut(y, second):
                    if (x.name, perm(x)) != (y.name, perm(y)):
                        return None
                case None, None if (operands := self._operands(x, y, seen)) is not None:
                    pending += operands
                case (None, _) | (_, None):
                    return None
                case own, other if own and other and not self._are_equal(own, other):
                    unequal.append(twins)
        if pending is None:
            return None
        if not unequal:
            self._proven |= seen
        return unequal

    def _is_cut(self, value: ir.Value, end: ir.Value) -> bool:
        return value.graph is end.graph and value.name in self._cuts

    def _operands(self, x: ir.Value, y: ir.Value, seen: set[Twins]) -> list[Twins] | None:
        """What must be equal for two results to be, if the same operator computes them."""
        first, second = x.producer(), y.producer()
        if not first or not second or _form(first, x) != _form(second, y):
            return None
        twins = [(p, q) for p, q in zip(first.inputs, second.inputs, strict=True) if p and q]
        for name, own in first.attributes.items():
            other = second.attributes[name]
            if own.type == ir.AttributeType.GRAPH:
                bodies = own.as_graph(), other.as_graph()
                if len({(len(body.inputs), len(body.outputs)) for body in bodies}) > 1:
                    return None
                seen.update(zip(*(body.inputs for body in bodies), strict=True))
                twins += zip(*(body.outputs for body in bodies), strict=True)
            elif own.type == ir.AttributeType.TENSOR:
                if not self._are_equal(own.as_tensor(), other.as_tensor()):
                    return None
            elif _plain(own) != _plain(other):
                return None
        return twins


def _form(node: ir.Node, result: ir.Value) -> object:
    given = [value is not None for value in node.inputs]
    kinds = {name: each.type for name, each in node.attributes.items()}
    return node.op_identifier(), given, kinds, len(node.outputs), result.index()


def _plain(attribute: ir.Attr) -> object:
    """As a file would hold it."""
    if attribute.type in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
        return np.array(attribute.value, np.float32).tobytes()
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value


def _stored(value: ir.Value) -> ir.TensorProtocol | None:
    is_literal = is_op(node := value.producer(), "Constant") and node and "value" in node.attributes
    return ir.convenience.get_const_tensor(value) if is_literal else value.const_value
