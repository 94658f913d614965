"""What a graph does with an input's elements, or with a size, once it has moved and scaled them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from irconv.graph.contents import contents
from irconv.graph.dims import FAR, Dim, dims, total
from irconv.graph.moves import MOVES
from irconv.graph.read import attr, is_op, producer, required, subgraphs, upstream_of

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
CLAMPS = ("Clip", "Max", "Min")
CARRIERS = MOVES | {"CastLike", "Expand", "Gather", "GatherElements", "GatherND", "Pad", "Tile"}
"""They give out elements of their first input."""
_MOST_CONSTANTS = 16


@dataclass(frozen=True)
class Use:
    """An operand that holds `scale * x + offset` for each element x that was followed."""

    node: ir.Node
    index: int
    scale: float = 1
    offset: float = 0
    added: Dim = 0
    """A size that was added to x."""
    is_guarded: bool = False
    """Whether some elements may have been clamped or replaced on the way."""

    @property
    def is_unscaled(self) -> bool:
        return (self.scale, self.offset) == (1, 0)

    @property
    def is_truth(self) -> bool:
        return is_op(self.node, "Cast") and self.node.outputs[0].dtype == ir.DataType.BOOL

    def undo(self, operand: float) -> float:
        """The x for which the operand has this value."""
        return (operand - self.offset) / self.scale

    def others(self) -> list[float]:
        """The constants that it is compared with or clamped to, but none that means "no limit"."""
        if not is_op(self.node, *COMPARISONS, *CLAMPS):
            return []
        operands = (x for index, x in enumerate(self.node.inputs) if x and index != self.index)
        return [number for x in operands for number in constants(x) if abs(number) < FAR]

    def entries(self) -> int | None:
        """How many entries it chooses from, if it is an index."""
        if self.index != 1 or not is_op(self.node, "Gather", "GatherElements", "ScatterElements"):
            return None
        sizes = dims(required(self.node))
        size = sizes[attr(self.node, "axis", 0)] if sizes else None
        return size if isinstance(size, int) else None


def follow(start: ir.Value, *, is_position: bool = False) -> list[Use]:
    """Every use that is more than a move or arithmetic with a constant, in subgraphs too.

    Positions are followed through their differences and masks as well: the largest is about kept.
    """
    found, seen = list[Use](), {start}
    pending = [Use(node, index) for node, index in reversed(list(start.uses()))]
    while pending:
        use = pending.pop()
        onward = _passed_on(use, is_position=is_position)
        if onward is None or onward.is_guarded > use.is_guarded or is_op(use.node, *CLAMPS):
            found.append(use)
        for value in _results(use) if onward else ():
            if onward and value not in seen:
                seen.add(value)
                pending += [replace(onward, node=n, index=i) for n, i in value.uses()]
    return found


def constants(value: ir.Value) -> list[float]:
    """The distinct elements of a tensor that is made of a few stored ones."""
    value = upstream_of(value, "Cast", "CastLike", "Expand", "Identity", "Reshape", "Unsqueeze")
    if filled := producer(value, "ConstantOfShape"):
        tensor = attr(filled, "value")
        return [0.0 if tensor is None else float(tensor.numpy().flat[0])]
    if (tensor := value.const_value) is None:
        known = contents(value) or ()
        return [float(x) for x in dict.fromkeys(known) if isinstance(x, int)]
    if tensor.size > _MOST_CONSTANTS or tensor.dtype == ir.DataType.STRING:
        return []
    return [float(x) for x in np.unique(tensor.numpy().real.astype(float))]


def _results(use: Use) -> list[ir.Value]:
    if is_op(use.node, "Loop", "Scan"):
        return [subgraphs(use.node)[0].inputs[use.index]]
    return list(use.node.outputs)


def _passed_on(use: Use, *, is_position: bool) -> Use | None:
    """What the node's result holds, if that is still much the same."""
    node, index = use.node, use.index
    if node.domain or use.is_truth:
        return None
    match node.op_type:
        case name if name in CARRIERS and (index == 0 or name == "Concat"):
            return use
        case "ReduceMax" | "ReduceMin" if index == 0:
            return use
        case "Loop" | "Scan" if index >= 2 * (node.op_type == "Loop"):
            return use
        case "Neg":
            return replace(use, scale=-use.scale, offset=-use.offset)
        case "Add" | "Sub" | "Mul" | "Div":
            return _after_arithmetic(use, is_position=is_position)
        case "Abs" if is_position:
            return use
        case name if (name in CLAMPS or (name == "Where" and index)) and _is_whole(node.outputs[0]):
            return replace(use, is_guarded=True)
    return None


def _after_arithmetic(use: Use, *, is_position: bool) -> Use | None:
    other = required(use.node, 1 - use.index)
    scale, offset = use.scale, use.offset
    match use.node.op_type, use.index, constants(other):
        case "Add", _, [number]:
            offset += number
        case "Sub", 0, [number]:
            offset -= number
        case "Sub", 1, [number]:
            scale, offset = -scale, number - offset
        case "Mul", _, [number]:
            scale, offset = scale * number, offset * number
        case "Div", 0, [number] if number:
            scale, offset = scale / number, offset / number
        case name, _, [] if is_position and name != "Div" and _is_whole(other):
            size = (contents(other) or [0])[0] if name == "Add" and scale == 1 else 0
            return replace(use, added=total([use.added, size]) or use.added)
        case _:
            return None
    is_sound = scale and np.isfinite([scale, offset]).all()
    return replace(use, scale=scale, offset=offset) if is_sound else None


def _is_whole(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer()


def index_ranges(uses: list[Use]) -> Iterator[tuple[int, int]]:
    """For each table that it chooses from, the values that give the first and the last entry."""
    for use in uses:
        if use.scale == 1 and (count := use.entries()):
            yield int(use.undo(0)), int(use.undo(count - 1))


def needs_positive(use: Use) -> bool:
    """A divisor, or the lengths of sequences: what those of 0 give is left to each runtime."""
    return (use.index == 1 and is_op(use.node, "Div", "Mod")) or is_length(use)


def is_length(use: Use) -> bool:
    is_reversed = use.index == 1 and is_op(use.node, "ReverseSequence")
    return is_reversed or (use.index == 4 and is_op(use.node, "RNN", "GRU", "LSTM"))
