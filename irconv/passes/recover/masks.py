"""The idle parts of attention masks, in the forms that PyTorch models have.

Before: scores -> Add(Where(Expand(trues, batch), 0, -inf)) -> Softmax -> Where(IsNaN, 0)
After:  scores -> Softmax

Before: True & (positions >= 0) & mask[rows[:, None, None, None], columns[None, None, None]]
After:  mask[:, None, None]
"""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import broadcast, dims, is_anonymous, rank
from irconv.graph.edit import rewrite
from irconv.graph.metadata import is_filler
from irconv.graph.modules import scope
from irconv.graph.patterns import Pattern, match, op
from irconv.graph.read import attr, ints, is_op, operand, producer, required, scalar, upstream_of


def share_positions(model: ir.Model) -> bool:
    """Count once to each size in each module."""
    first: dict[object, ir.Node] = {}

    def shared(b: Builder, node: ir.Node) -> ir.Value | None:
        limit = contents(node.inputs[1]) if _counts_from_zero(node.outputs[0]) else None
        if not limit or limit[0] is None or is_anonymous(limit[0]):
            return None
        earlier = first.setdefault((node.graph, scope(node), node.outputs[0].dtype, limit[0]), node)
        return None if earlier is node else earlier.outputs[0]

    return rewrite(model, shared)


def joined_axes(b: Builder, node: ir.Node) -> ir.Value | None:
    """One Unsqueeze for two in a row."""
    first = producer(required(node), "Unsqueeze") if is_op(node, "Unsqueeze") else None
    if first is None or (count := rank(node.outputs[0])) is None:
        return None
    inner, outer = (ints(operand(each, 1)) for each in (first, node))
    if inner is None or outer is None:
        return None
    kept = [axis for axis in range(count) if axis not in [each % count for each in outer]]
    return b.Unsqueeze(
        required(first), sorted([*(x % count for x in outer), *(kept[x] for x in inner)])
    )


def whole_lookup(b: Builder, node: ir.Node) -> ir.Value | None:
    """A GatherND whose indices count through each axis only adds axes."""
    join = producer(required(node, 1), "Concat") if is_op(node, "GatherND") else None
    sizes, result = dims(required(node)) if join else None, dims(node.outputs[0])
    if (
        not (join and sizes and result)
        or attr(node, "batch_dims")
        or len(join.inputs) != len(sizes)
    ):
        return None
    axes = [_counted_axis(value, len(result) + 1) for value in join.inputs if value]
    added = [axis for axis in range(len(result)) if axis not in axes]
    if axes != [axis for axis in range(len(result)) if axis not in added]:
        return None
    is_whole = tuple(result[axis] for axis in axes if axis is not None) == sizes
    if (
        not is_whole
        or any(result[axis] != 1 for axis in added)
        or attr(join, "axis") not in (-1, len(result))
    ):
        return None
    return b.Unsqueeze(required(node), added) if added else required(node)


def _counted_axis(value: ir.Value, count: int) -> int | None:
    """The axis along which a tensor of this rank counts from 0, if it varies along no other."""
    if (sizes := dims(value)) is None or len(sizes) != count:
        return None
    if node := producer(value, "Expand"):
        axis = _counted_axis(required(node), count)
        return (
            axis
            if axis is not None and (dims(required(node)) or sizes)[axis] == sizes[axis]
            else None
        )
    if (node := producer(value, "Unsqueeze")) and (added := ints(operand(node, 1))):
        axis = _counted_axis(required(node), count - len(added))
        kept = [each for each in range(count) if each not in [x % count for x in added]]
        return None if axis is None else kept[axis]
    return 0 if _counts_from_zero(value) else None


def _counts_from_zero(value: ir.Value) -> bool:
    node = producer(value, "Range")
    return node is not None and (scalar(node.inputs[0]), scalar(node.inputs[2])) == (0, 1)


def always_true(b: Builder, node: ir.Node) -> ir.Value | None:
    """And with what cannot be false only broadcasts."""
    if not is_op(node, "And") or (sizes := dims(node.outputs[0])) is None:
        return None
    for index in 0, 1:
        true, other = required(node, index), required(node, 1 - index)
        test = producer(true, "GreaterOrEqual")
        is_position = test and _counts_from_zero(
            upstream_of(required(test), "Unsqueeze", "Reshape")
        )
        if _is_all(true, True) or (test and is_position and _is_all(required(test, 1), 0)):
            return other if dims(other) == sizes else b.Expand(other, b.Shape(true))
    return None


def late_expansion(b: Builder, node: ir.Node) -> ir.Value | None:
    """Broadcast a mask of two numbers only where it is used, and not at all if an Add does it."""
    if is_op(node, "Where") and rank(required(node, 1)) == rank(required(node, 2)) == 0:
        if (spread := producer(required(node), "Expand")) is None:
            return None
        if (condition := upstream_of(required(spread), "Expand")).const_value is not None:
            return None  # folding would hide which keys are visible
        return b.Expand(b.Where(condition, *node.inputs[1:]), b.Shape(required(node)))
    if not is_op(node, "Add") or not producer(mask := required(node, 1), "Expand"):
        return None
    small, sizes = upstream_of(mask, "Expand"), dims(required(node))
    is_idle = producer(small, "Where") and sizes is not None and sizes == dims(node.outputs[0])
    return b.Add(required(node), small) if is_idle else None


def idle_choice(b: Builder, node: ir.Node) -> ir.Value | None:
    """Where(whether a query sees any key, y, 0), if each does."""
    if not is_op(node, "Where"):
        return None
    condition, chosen = upstream_of(required(node), "Cast", "ReduceMax"), required(node, 1)
    has_shape = dims(chosen) is not None and dims(chosen) == dims(node.outputs[0])
    return chosen if has_shape and _is_all(condition, True) else None


def idle_mask(b: Builder, node: ir.Node) -> ir.Value | None:
    if not is_op(node, "Add"):
        return None
    scores, mask = required(node), required(node, 1)
    own, other = dims(scores), dims(mask)
    if own is None or other is None or tuple(broadcast(own, other)) != own:
        return None
    if choice := producer(mask, "Where"):
        is_idle = _is_all(required(choice), True) and _is_all(required(choice, 1), 0)
    else:
        is_idle = producer(scores, "MatMul") is not None and _is_all(mask, 0)
    return scores if is_idle else None


def idle_guard(b: Builder, node: ir.Node) -> ir.Value | None:
    """The guard is for rows that are masked whole, and without a mask there are none."""
    weights: Pattern = op.Softmax("scores", name="weights")
    found = match(node, op.Where(op.IsNaN(weights), 0, weights))
    return found["weights"] if found and producer(found["scores"], "MatMul") else None


def _is_all(value: ir.Value, number: int) -> bool:
    return is_filler(upstream_of(value, "Expand"), number)
