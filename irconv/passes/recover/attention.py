"""Scaled dot-product attention, which exporters take apart."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, is_static, product, rank
from irconv.graph.metadata import Role, role
from irconv.graph.moves import MOVES
from irconv.graph.patterns import Match, Pattern, match, op
from irconv.graph.read import array, attr, ints, is_op, producer, required, scalar, sole_reader

_PRODUCT = op.MatMul("queries", "keys", name="product")
_SCALED: Pattern = [op.Mul(_PRODUCT, "factor"), op.Div(_PRODUCT, "divisor"), _PRODUCT]
_WEIGHTS = op.Softmax([op.Add(_SCALED, "mask"), _SCALED], name="weights")
_GUARDED = op.Where(op.IsNaN(_WEIGHTS, name="guard"), 0, _WEIGHTS)
_ATTENTION = op.MatMul([_GUARDED, _WEIGHTS], "values")
_SEES_ANY = op.Cast(op.ReduceMax(op.Cast("visible"), "axes", name="any"), name="sees_any")
_SAFE_WEIGHTS = op.Softmax(op.Add(_SCALED, op.Where(_SEES_ANY, "mask", 0)), name="weights")
_ZEROED = op.Where(_SEES_ANY, op.MatMul(_SAFE_WEIGHTS, "values"), 0)
_REPEATED = op.Reshape(op.Expand(op.Unsqueeze("heads", "axis"), "sizes", name="spread"), "shape")
_TURN = [0, 1, 3, 2]


def attention(b: Builder, node: ir.Node) -> ir.Value | None:
    found = match(node, _ATTENTION) if is_op(node, "MatMul") else None
    if found is None:
        return None
    # A query that sees no key gives zeros. Without the guard, the source gives NaN for it.
    mask = found.values.get("mask")
    is_alike = mask is None or "guard" in found.values or always_shows_a_key(mask)
    return _fused(b, found) if is_alike else None


def zeroed_attention(b: Builder, node: ir.Node) -> ir.Value | None:
    """The form that finds the queries that see no key in the mask, and zeroes their results."""
    found = match(node, _ZEROED) if is_op(node, "Where") else None
    if found is None or found["visible"].dtype != ir.DataType.BOOL:
        return None
    is_over_keys = ints(found["axes"]) == [-1] and attr(found.node("any"), "keepdims", 1)
    mask, visible = found["mask"], found["visible"]
    negation = producer(visible, "Not")
    test = negation and producer(required(negation), "Equal")
    is_of_mask = test and test.inputs[0] is mask and scalar(test.inputs[1]) == -np.inf
    return _fused(b, found) if is_over_keys and (is_of_mask or _visible(mask) is visible) else None


def _fused(b: Builder, found: Match) -> ir.Value | None:
    if not _fits(found):
        return None
    factor, divisor = (_positive(found.values.get(name)) for name in ("factor", "divisor"))
    if factor is None or divisor is None:
        return None
    (queries, first), (keys, second) = _unscaled(found["queries"]), _unscaled(found["keys"])
    if shared := _shared_heads(keys, found["values"]):
        op_type, operands = "DotAttentionGrouped", [queries, *shared]
    else:
        op_type = "DotAttention"
        operands = [queries, b.Transpose(keys, perm=_TURN), found["values"]]
    if mask := found.values.get("mask"):
        visible = _visible(mask)
        op_type += "WithMask" if visible else "WithBias"
        operands.append(visible or mask)
    scale = first * second * factor / divisor
    return b.node(op_type, *operands, scale=scale, domain=functions.LAYERS).outputs[0]


def _shared_heads(turned_keys: ir.Value, values: ir.Value) -> list[ir.Value]:
    """The keys and values before each head is repeated for a group of queries, if it is."""
    turn = producer(turned_keys, "Transpose")
    if turn is None or list(attr(turn, "perm", ())) != _TURN:
        return []
    sources, counts = [], set()
    for value in required(turn), values:
        node = producer(value, "Reshape")
        if not (found := node and match(node, _REPEATED)) or ints(found["axis"]) not in ([2], [-3]):
            return []
        before, spread, after = (dims(x) or () for x in (found["heads"], found["spread"], value))
        if len(before) != 4 or len(spread) != 5 or not is_static([before[1], spread[2], before[3]]):
            return []
        if (*spread[:2], *spread[3:]) != before or after[0] != before[0]:
            return []
        if (after[1], after[3]) != (product(spread[1:3]), before[3]):
            return []
        sources.append(found["heads"])
        counts.add(before[1])
    return sources if len(counts) == 1 else []


def _fits(found: Match) -> bool:
    shapes = [dims(found[name]) or () for name in ("queries", "keys", "values")]
    if any(len(sizes) != 4 or sizes[:2] != shapes[0][:2] for sizes in shapes):
        return False
    is_over_keys = attr(found.node("weights"), "axis", -1) in (-1, 3)
    if not is_over_keys or found["queries"].dtype != ir.DataType.FLOAT:
        return False
    mask = found.values.get("mask")
    return mask is None or _covers(dims(mask) or (), dims(found["product"]) or ())


def _covers(mask: Dims, scores: Dims) -> bool:
    """Whether the mask broadcasts to the scores, and not they to it."""
    pairs = zip(reversed(mask), reversed(scores), strict=False)
    return 2 <= len(mask) <= len(scores) and all(own == 1 or other != 1 for own, other in pairs)


def always_shows_a_key(mask: ir.Value) -> bool:
    elements = array(mask)
    if elements is None or not elements.ndim:
        return _is_finite(mask)
    return bool(np.isfinite(elements).any(axis=-1).all())


def _is_finite(mask: ir.Value) -> bool:
    """Whether it is put together from integers, booleans and finite stored numbers alone."""
    pending, seen = [mask], {mask}
    while pending:
        value = pending.pop()
        if value.dtype and not value.dtype.is_floating_point():
            continue
        if node := producer(value, *MOVES, "Add", "Expand", "Gather", "Mul", "Sub", "Where"):
            fresh = {operand for operand in node.inputs if operand} - seen
            seen |= fresh
            pending += fresh
        elif (elements := array(value)) is None or not np.isfinite(elements).all():
            return False
    return True


def _positive(value: ir.Value | None) -> float | None:
    """A constant factor, which is 1 if there is none."""
    if value is None:
        return 1.0
    number = scalar(value) if role(value) == Role.CONSTANT and rank(value) in (0, 1) else None
    return number if number is not None and 1e-12 < number < 1e12 else None


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """PyTorch's exporter multiplies both queries and keys by the root of the scale."""
    scaling = producer(value, "Mul") if sole_reader(value) else None
    if scaling and (factor := _positive(required(scaling, 1))):
        return required(scaling), factor
    return value, 1.0


def _visible(mask: ir.Value) -> ir.Value | None:
    """The condition of `Where(condition, 0, -inf)`."""
    choice = producer(mask, "Where")
    if choice is None or dims(required(choice)) != dims(mask):
        return None
    ends = [scalar(value) for value in choice.inputs[1:] if role(value) == Role.CONSTANT]
    return required(choice) if ends == [0, -np.inf] else None
