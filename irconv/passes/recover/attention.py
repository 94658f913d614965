"""Scaled dot-product attention, which exporters take apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import Dims, dims, is_static, product, rank
from irconv.graph.metadata import Role, is_filler, role
from irconv.graph.moves import MOVES
from irconv.graph.patterns import Match, Pattern, match, op
from irconv.graph.read import array, attr, ints, is_op, producer, required, scalar, sole_reader
from irconv.graph.training import marked

_PRODUCT = op.MatMul("queries", "keys", name="product")
_SCALED: Pattern = [op.Mul(_PRODUCT, "factor"), op.Div(_PRODUCT, "divisor"), _PRODUCT]
_FILLED: Pattern = [op.Where("shown", _SCALED, "fill"), op.Where("hidden", "fill", _SCALED)]
_WEIGHTS = op.Softmax([op.Add(_SCALED, "mask"), _FILLED, _SCALED], name="weights")
_GUARDED: Pattern = [
    op.Where(op.IsNaN(_WEIGHTS, name="guard"), 0, _WEIGHTS),
    op.Where(
        "shown", op.Softmax(op.Where("shown", _SCALED, "fill"), name="weights"), 0, name="guard"
    ),
]


def _dropped(weights: Pattern) -> Pattern:
    return [op.Dropout(weights, "rate", "mode"), op.Dropout(weights, "rate"), weights]


_ATTENTION = op.MatMul(_dropped([_GUARDED, _WEIGHTS]), "values")
_SEES_ANY = op.Cast(op.ReduceMax(op.Cast("visible"), "axes", name="any"), name="sees_any")
_SAFE_WEIGHTS = op.Softmax(op.Add(_SCALED, op.Where(_SEES_ANY, "mask", 0)), name="weights")
_ZEROED = op.Where(_SEES_ANY, op.MatMul(_dropped(_SAFE_WEIGHTS), "values"), 0)
_REPEATED = op.Reshape(op.Expand(op.Unsqueeze("heads", "axis"), "sizes", name="spread"), "shape")
LOWEST = float(np.finfo(np.float32).min)
_HIDING = -1e9
"""Beside a score, a number as low as this has no weight after a softmax."""
_TURN = [0, 1, 3, 2]


@dataclass(frozen=True)
class Attention:
    queries: ir.Value
    turned_keys: ir.Value
    values: ir.Value
    mask: ir.Value | None
    """It is added to the scores."""
    scale: float
    dropout: float


def find_attention(b: Builder, node: ir.Node) -> Attention | None:
    """The attention that ends in this node, if it gives zeros where a mask of -inf hides all."""
    found = _plain(node) or _zeroed(node)
    if found is None or not _fits(found):
        return None
    factor, divisor = (_positive(found.values.get(name)) for name in ("factor", "divisor"))
    rate = scalar(found["rate"]) if "rate" in found.values else 0.0
    if (
        factor is None
        or divisor is None
        or rate is None
        or not is_filler(found.values.get("mode"), 0)
    ):
        return None
    (queries, first), (keys, second) = _unscaled(found["queries"]), _unscaled(found["keys"])
    scale, mask = first * second * factor / divisor, found.values.get("mask")
    if "fill" in found.values and (mask := _as_bias(b, found)) is None:
        return None
    return Attention(queries, keys, found["values"], mask, scale, float(str(np.float32(rate))))


def _as_bias(b: Builder, found: Match) -> ir.Value | None:
    """For a mask that replaces scores. Added to one, the lowest float does the same."""
    fill = scalar(found["fill"]) if role(found["fill"]) == Role.CONSTANT else None
    if fill is None or not fill <= _HIDING or rank(found["fill"]):
        return None
    condition, is_guarded = found.values.get("shown") or found["hidden"], "guard" in found.values
    is_zeroed = is_guarded and (fill == -np.inf or found.node("guard").inputs[0] is condition)
    ends = [np.float32(0), np.float32(-np.inf if is_zeroed or fill == -np.inf else LOWEST)]
    ends = ends if "shown" in found.values else ends[::-1]
    elements = array(condition)
    bias = b.Where(condition, *ends) if elements is None else b.constant(np.where(elements, *ends))
    return bias if is_zeroed or always_shows_a_key(bias) else None


def _plain(node: ir.Node) -> Match | None:
    found = match(node, _ATTENTION) if is_op(node, "MatMul") else None
    if found is None:
        return None
    # A query that sees no key gives zeros. Without the guard, the source gives NaN for it.
    mask = found.values.get("mask")
    return found if mask is None or "guard" in found.values or always_shows_a_key(mask) else None


def _zeroed(node: ir.Node) -> Match | None:
    """The form that finds the queries that see no key in the mask, and zeroes their results."""
    found = match(node, _ZEROED) if is_op(node, "Where") else None
    if found is None or found["visible"].dtype != ir.DataType.BOOL:
        return None
    is_over_keys = ints(found["axes"]) == [-1] and attr(found.node("any"), "keepdims", 1)
    mask, visible = found["mask"], found["visible"]
    negation = producer(visible, "Not")
    test = negation and producer(required(negation), "Equal")
    is_of_mask = test and test.inputs[0] is mask and scalar(test.inputs[1]) == -np.inf
    return found if is_over_keys and (is_of_mask or visible_in(mask) is visible) else None


def attention(b: Builder, node: ir.Node) -> ir.Value | None:
    if _is_within_attention(node) or (found := find_attention(b, node)) is None:
        return None
    if shared := _shared_heads(found.turned_keys, found.values):
        op_type, operands = "DotAttentionGrouped", [found.queries, *shared]
    else:
        op_type = "DotAttention"
        operands = [found.queries, b.Transpose(found.turned_keys, perm=_TURN), found.values]
    if found.mask:
        visible = visible_in(found.mask)
        op_type += "WithMask" if visible else "WithBias"
        operands.append(visible or found.mask)
    fused = b.node(op_type, *operands, scale=found.scale, domain=functions.LAYERS)
    return marked(fused.outputs[0], rate=found.dropout)


def _is_within_attention(node: ir.Node) -> bool:
    reader = sole_reader(node.outputs[0])
    return reader is not None and _zeroed(reader) is not None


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
    mask = next(filter(None, map(found.values.get, ("mask", "shown", "hidden"))), None)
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


def visible_in(mask: ir.Value) -> ir.Value | None:
    """The condition of `Where(condition, 0, -inf)`."""
    choice = producer(mask, "Where")
    if choice is None or dims(required(choice)) != dims(mask):
        return None
    ends = [scalar(value) for value in choice.inputs[1:] if role(value) == Role.CONSTANT]
    return required(choice) if ends == [0, -np.inf] else None
