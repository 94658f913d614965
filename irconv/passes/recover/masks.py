"""What is left of an attention mask that masks nothing, in the forms that PyTorch models have.

Before: scores -> Add(Where(Expand(trues, batch), 0, -inf)) -> Softmax -> Where(IsNaN, 0)
After:  scores -> Softmax
"""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import broadcast, dims
from irconv.graph.metadata import is_filler
from irconv.graph.patterns import Pattern, match, op
from irconv.graph.read import behind, is_op, producer, required


def idle_choice(b: Builder, node: ir.Node) -> ir.Value | None:
    """Where(whether a query sees any key, y, 0), if each does."""
    if not is_op(node, "Where"):
        return None
    condition, chosen = behind(required(node), "Cast", "ReduceMax"), required(node, 1)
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
    return is_filler(behind(value, "Expand"), number)
