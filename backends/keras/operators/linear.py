"""Products of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Tensor, without_filler
from irconv.graph.functions import MULTI_HEADS
from irconv.graph.metadata import Role
from irconv.graph.read import attr, producer, required
from irconv.graph.training import training

from ..weights import can_hold, split_bias, transposed, uncast
from ..words import KerasLayer, at_least_float32, cast, helpers, op, ops

if TYPE_CHECKING:
    from ..writer import KerasWriter


@op("Linear", "LinearWithBias")
def linear(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, node: ir.Node, writer: KerasWriter
) -> Expr:
    added = without_filler(bias, 0)
    if x.is_float and x.least_rank > 1 and can_hold(node, stored := uncast(w, writer)):
        fits = added is not None and added.dims == w.dims[:1]
        held, added = split_bias(node, stored, added, writer) if fits else (None, added)
        y = KerasLayer(
            "Dense",
            w.fixed_size(0),
            use_bias=None if held else False,
            weights=[transposed(stored, (1, 0)), held],
            features=w.fixed_size(1),
        )(x)
    elif (turn := producer(w.value, "Transpose")) and attr(turn, "perm", [1, 0]) == [1, 0]:
        y = _exactly(ops.matmul, x, writer.operand(required(turn)))
    else:
        y = _exactly(lambda a, b: ops.matmul(a, ops.transpose(b)), x, w)
    return y if added is None else y + added


@op(*MULTI_HEADS)
def multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, *operands: Tensor, scale: float, node: ir.Node
) -> Expr:
    """`scale` is the layer's own."""
    weights, masks, rate = (
        [x for x in operands[:8] if x.role == Role.PARAMETER],
        operands[8:],
        training(node).rate,
    )
    _, heads, width = operands[0].dims
    layer = KerasLayer(
        "MultiHeadAttention",
        heads,
        width,
        value_dim=unless(operands[4].dims[2], width),
        dropout=rate or None,
        use_bias=None if len(weights) == 8 else False,
        output_shape=unless(operands[7].dims[0], query.dims[2]),
        weights=weights,
    )
    if rate and node.op_type.endswith("Padding"):
        inputs = [value, key][: 2 * (len({query.value, key.value, value.value}) > 1)]
        return helpers.attend(layer, *masks, query, *inputs)
    inputs = [value] if key.value is value.value else [value, key]
    return layer(query, *inputs, attention_mask=masks[0] if masks else None)


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Expr:
    return _exactly(ops.matmul, a, b)


@op("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Expr:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = [letter for letter in terms if letter.isalpha() and terms.count(letter) == 1]
        result = "..." * ("..." in terms) + "".join(sorted(once))
    return _exactly(functools.partial(ops.einsum, f"{terms}->{result}"), *inputs)


@op("Det")
def det(x: Tensor) -> Expr:
    wide = at_least_float32(x.data_type)
    return cast(ops.det(cast(x, x.data_type, wide)), wide, x.data_type)


def _exactly(product: Callable[..., Expr], *inputs: Tensor) -> Expr:
    """Keras multiplies integer matrices as float32, which holds only 24 bits."""
    if inputs[0].is_float:
        return product(*inputs)
    y = ops.cast(product(*(ops.cast(x, "float64") for x in inputs)), "int64")
    return cast(y, ir.DataType.INT64, inputs[0].data_type)
