"""A MatMul or an Einsum of two computed tensors, with a letter for each axis."""

from __future__ import annotations

from dataclasses import dataclass
from string import ascii_letters

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import rank
from irconv.graph.read import Array, attr, is_op, is_stored, required

from .tracing import sizes_of


@dataclass(frozen=True)
class Product:
    node: ir.Node
    operands: tuple[str, ...]
    result: str

    @classmethod
    def of(cls, node: ir.Node) -> Product | None:
        ranks = [rank(value) or 0 for value in (*node.inputs, *node.outputs) if value]
        if not is_op(node, "MatMul", "Einsum") or len(ranks) != 3 or min(ranks) < 2:
            return None
        equation = attr(node, "equation", "...ij,...jk->...ik").replace(" ", "")
        terms = equation.replace("->", ",").split(",")
        if len(terms) != 3 or any(map(is_stored, node.inputs)):
            return None
        unused = "".join(letter for letter in ascii_letters if letter not in equation)
        *operands, result = (
            term.replace("...", unused[: count - len(term) + 3][::-1])
            for term, count in zip(terms, ranks, strict=True)
        )
        return cls(node, tuple(operands), result)

    def input(self, index: int) -> ir.Value:
        return required(self.node, index)

    def summed_axes(self, index: int) -> list[int]:
        return [n for n, letter in enumerate(self.operands[index]) if letter not in self.result]

    def own_axes(self, index: int) -> list[int]:
        """Those of an operand that the other lacks."""
        other = self.operands[1 - index]
        return [n for n, letter in enumerate(self.operands[index]) if letter not in other]

    def carry(self, index: int, labels: Array) -> Array | None:
        """An operand's labels in the result. They must not vary along the summed axes."""
        kept = [letter for letter in self.operands[index] if letter in self.result]
        labels = labels[tuple(slice(None) if x in kept else 0 for x in self.operands[index])]
        ordered = labels.transpose([kept.index(x) for x in self.result if x in kept])
        spread = ordered[tuple(slice(None) if x in kept else None for x in self.result)]
        try:
            return np.broadcast_to(spread, sizes_of(self.node.outputs[0]) or ())
        except ValueError:  # an unknown size that is a product
            return None
