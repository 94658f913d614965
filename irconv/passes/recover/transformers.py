"""The operators that opset 23 has for transformers."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.graph import functions
from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank
from irconv.graph.edit import rewrite
from irconv.graph.expr import Ops
from irconv.graph.patterns import Match, match, op
from irconv.graph.read import attr, ints, is_op, operand, producer, required, scalar

from . import attention, norms

OPSET = 23
_ABOVE_LOWEST = float(np.nextafter(np.finfo(np.float32).min, np.float32(0)))

_FIRST = op.Slice("x", "start", "middle", "axis", "step")
_SECOND = op.Slice("x", "same_middle", "end", "same_axis", "same_step")
_TURNED = op.Concat(op.Neg(_SECOND), _FIRST, name="turned")
_ROTATED = op.Add(op.Mul("x", "cos"), op.Mul(_TURNED, "sin"))


def recover_operators(model: ir.Model) -> None:
    """Recover RMSNormalization, RotaryEmbedding, and Attention with its grouped heads.

    Before: x * cos + Concat(-x[..., half:], x[..., :half]) * sin
    After:  RotaryEmbedding(x, cos[..., :half], sin[..., :half])

    onnxscript has rules for these, but the base install lacks it, and its rule for grouped heads
    needs a cache and an Attention node to start from.
    """
    for imports in model.opset_imports, *(x.opset_imports for x in model.functions.values()):
        imports[""] = max(imports[""], OPSET)
    for rule in norms.rms_norm, attention.attention, _rotary_embedding, _standard_form:
        rewrite(model, rule)


def _rotary_embedding(b: Builder, node: ir.Node) -> ir.Value | None:
    found = match(node, _ROTATED) if is_op(node, "Add") else None
    if found is None or not (half := _half_width(found)):
        return None
    tables = [_repeated_table(found[name], 2 * half) for name in ("cos", "sin")]
    if None in tables:
        return None
    ops = Ops(b)
    x = ops(found["x"])
    sizes = x.shape[0], x.shape[2], half
    halves = [ops.Expand(ops(each).slice(2, 0, half), [*sizes]) for each in tables if each]
    return b.RotaryEmbedding(x, *halves)


def _half_width(found: Match) -> int | None:
    """If the slices are the halves of the last axis of (batch, heads, length, width)."""
    sizes = dims(found["x"]) or ()
    if len(sizes) != 4 or not isinstance(width := sizes[3], int) or width % 2:
        return None
    axes = [scalar(found["axis"]), scalar(found["same_axis"]), attr(found.node("turned"), "axis")]
    numbers = [scalar(found[x]) for x in ("start", "middle", "same_middle", "step", "same_step")]
    fits = {*axes} <= {3, -1} and numbers == [0, width // 2, width // 2, 1, 1]
    fits &= (scalar(found["end"]) or 0) >= width and dims(found["turned"]) == sizes
    return width // 2 if fits and found["x"].dtype == ir.DataType.FLOAT else None


def _repeated_table(value: ir.Value, width: int) -> ir.Value | None:
    """The (batch, length, width) table that serves all heads, if its two halves are the same."""
    spread = producer(value, "Unsqueeze")
    if spread is None or ints(operand(spread, 1)) != [1]:
        return None
    angles = table = required(spread)
    while node := producer(angles, "Cos", "Sin", "Mul"):
        if node.op_type == "Mul" and rank(required(node, 1)):
            return None
        angles = required(node)
    join = producer(angles, "Concat")
    is_twice = join and join.inputs == (join.inputs[0],) * 2 and attr(join, "axis") in (2, -1)
    return table if is_twice and (dims(table) or ())[2:] == (width,) else None


def _standard_form(b: Builder, node: ir.Node) -> ir.Value | None:
    if (node.domain, node.op_type) == (functions.LAYERS, "RMSNormalization"):
        return b.RMSNormalization(*node.inputs, epsilon=attr(node, "epsilon"))
    if not functions.is_attention(node):
        return None
    if (mask := operand(node, 3)) is not None:
        if mask.dtype == ir.DataType.BOOL or not attention.always_shows_a_key(mask):
            return None  # runtimes differ on a query that sees no key
        ops = Ops(b)
        lengths = [ops(required(node, index)).shape[2] for index in (0, 1)]
        # onnxruntime does not broadcast these, and takes the lowest float for minus infinity.
        mask = ops.Expand(ops.Max(mask, _ABOVE_LOWEST), lengths).value
    return b.Attention(*node.inputs[:3], mask, scale=attr(node, "scale"))
