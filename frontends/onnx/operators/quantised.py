"""onnxruntime's operators on 8-bit integers.

With fixed scales, each becomes its float operator between DequantizeLinear and QuantizeLinear.
With scales that a run computes, it becomes the MatMulInteger that it was fused from.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, Expr, Ops
from irconv.graph.functions import to_first, to_last
from irconv.graph.read import array
from irconv.passes.lowering.rules import NodeOps, Outputs

from .attention import self_attention
from .fused import embed_layer_norm
from .table import MICROSOFT, operator, plus


def _single(x: Expr) -> Expr:
    return x.reshape() if x.dims == (1,) else x


def _constant(x: Expr) -> Expr:
    """So that arithmetic on a stored scale is done at once, and does not make a parameter of it."""
    return x if (elements := array(x.value)) is None else x.op.const(elements, x.dtype)


def _real(x: Expr, scale: Expr, zero: Expr | None, axis: int | None = None) -> Expr:
    scale = _single(scale)
    if zero is not None:
        zero = _single(zero)
        zero = zero if zero.rank == scale.rank else x.op.Expand(zero, scale.shape)
    return x.op.DequantizeLinear(x, scale, zero, axis=axis if scale.rank else None)


def _levels(y: Expr, scale: Expr, zero: Expr | None, like: Expr) -> Expr:
    zero = y.op.const(0, like.dtype) if zero is None else _single(zero)
    return y.op.QuantizeLinear(y, _single(scale), zero)


def _in_layout(x: Expr, channels_last: int, layer: Callable[[Expr], Expr]) -> Expr:
    if not channels_last:
        return layer(x)
    return layer(x.transpose(*to_first(x.rank))).transpose(*to_last(x.rank))


@operator(MICROSOFT, "QLinearAdd", "QLinearMul")
def binary(
    op: NodeOps,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
) -> Expr:
    operands = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    return _levels(op.emit(op.node.op_type.removeprefix("QLinear"), *operands)[0], scale, zero, a)


@operator(MICROSOFT, "QLinearLeakyRelu", "QLinearSigmoid")
@operator(MICROSOFT, "QLinearAveragePool", "QLinearGlobalAveragePool")
def unary(
    op: NodeOps,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Expr:
    def layer(x: Expr) -> Expr:
        op_type = op.node.op_type.removeprefix("QLinear")
        return _levels(op.emit(op_type, _real(x, x_scale, x_zero), **attributes)[0], scale, zero, x)

    return _in_layout(x, channels_last, layer)


@operator(MICROSOFT, "QLinearSoftmax")
def softmax(
    op: Ops,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    real = _real(x, x_scale, x_zero)
    if opset >= 13 or axis in (-1, x.rank - 1):
        return _levels(op.Softmax(real, axis=axis), scale, zero, x)
    y = op.Softmax(op.Flatten(real, axis=axis), axis=-1)
    return _levels(y.reshape(*x.shape), scale, zero, x)


@operator(MICROSOFT, "QLinearConcat")
def concat(op: Ops, scale: Expr, zero: Expr, *parts: Expr, axis: int) -> Expr:
    reals = [_real(*triple) for triple in zip(parts[::3], parts[1::3], parts[2::3], strict=True)]
    return _levels(op.concat(reals, axis), scale, zero, zero)


@operator(MICROSOFT, "QLinearWhere")
def where(
    op: Ops,
    condition: Expr,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    scale: Expr,
    zero: Expr,
) -> Expr:
    y = op.Where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _levels(y, scale, zero, a)


@operator(MICROSOFT, "QLinearConv")
def conv(op: Ops, x: Expr, *operands: Expr | None, channels_last: int = 0, **window: Any) -> Expr:
    return _in_layout(x, channels_last, lambda x: op.QLinearConv(x, *operands, **window))


@operator(MICROSOFT, "NhwcMaxPool")
def max_pool(op: Ops, x: Expr, **window: Any) -> Expr:
    return _in_layout(x, 1, lambda x: op.MaxPool(x, **window))


@operator(MICROSOFT, "QGemm")
def gemm(
    op: Ops,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    scale: Expr | None = None,
    zero: Expr | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    """The bias counts in the product's own steps."""
    bias = None
    if c is not None:
        step = _single(_constant(a_scale)) * _single(_constant(b_scale)) * alpha
        fits = step.rank == 0 or c.dims[-1:] == step.dims
        bias = _real(c, step, None, c.rank - 1) if fits else c.cast(FLOAT) * step
    operands = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 1 - transB), bias
    y = op.Gemm(*operands, alpha=alpha, transA=transA, transB=transB)
    return y if scale is None else _levels(y, scale, zero, a)


@operator(MICROSOFT, "MatMulIntegerToFloat")
def integer_product(
    op: Ops,
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    sums = op.MatMulInteger(a, b, a_zero, b_zero).cast(FLOAT)
    return plus((sums * (a_scale.widened() * b_scale.widened())).cast(a_scale.dtype), bias)


@operator(MICROSOFT, "DynamicQuantizeMatMul")
def dynamic_product(
    op: Ops, a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    levels, scale, zero = op.emit("DynamicQuantizeLinear", a, outputs=3)
    return integer_product(op, levels, b, scale, b_scale, zero, b_zero, bias)


@operator(MICROSOFT, "QAttention", do_rotary=0, past_present_share_buffer=0)
def attention(
    op: Ops,
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    **options: Any,
) -> Outputs:
    projected = integer_product(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attention(projected, mask, past, **options)


@operator(MICROSOFT, "QEmbedLayerNormalization")
def embed(
    op: Ops, ids: Expr, segment_ids: Expr | None, *stored: Expr | None, epsilon: float = 1e-12
) -> Outputs:
    """`stored` has three tables, gamma and beta; the mask; and their scales and zero points."""
    words, positions, segments, gamma, beta = (
        None if x is None or scale is None else _real(x, scale, zero)
        for x, scale, zero in zip(stored[:5], stored[6:11], stored[11:], strict=True)
    )
    if words is None or positions is None or gamma is None or beta is None:
        raise UnsupportedError("it lacks a weight")
    return embed_layer_norm(
        op, ids, segment_ids, words, positions, segments, gamma, beta, stored[5], epsilon=epsilon
    )


@operator(MICROSOFT, "DynamicQuantizeLSTM", input_forget=0)
def dynamic_lstm(
    op: Ops,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None,
    lengths: Expr | None,
    initial_h: Expr | None,
    initial_c: Expr | None,
    peepholes: Expr | None,
    w_scale: Expr,
    w_zero: Expr,
    r_scale: Expr,
    r_zero: Expr,
    *,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[str] = (),
) -> Outputs:
    """A Scan, since the state is quantised anew at each step."""
    usual = ["sigmoid", "tanh", "tanh"] * (len(activations) // 3)
    if lengths is not None or peepholes is not None or [*map(str.lower, activations)] != usual:
        raise UnsupportedError(
            "sequence lengths, peepholes and other activations are not supported"
        )
    zeros = op.full([x.shape[1], hidden_size], 0, FLOAT)

    def run(index: int, is_reversed: int) -> list[Expr]:
        shift = None if bias is None else bias.take(index).reshape(2, -1).sum(0)
        weight, scale, zero = (y.take(index) for y in (w, w_scale, w_zero))
        given = dynamic_product(op, x, weight, scale, zero, shift)
        recurrent = [y.take(index) for y in (r, r_scale, r_zero)]

        def step(h: Expr, c: Expr, gates: Expr) -> list[Expr]:
            i, o, f, g = (gates + dynamic_product(op, h, *recurrent)).split(4, 1)
            c = op.Sigmoid(f) * c + op.Sigmoid(i) * op.Tanh(g)
            h = op.Sigmoid(o) * op.Tanh(c)
            return [h, c, h]

        states = [zeros if state is None else state.take(index) for state in (initial_h, initial_c)]
        ports = [(name, zeros.dims, FLOAT) for name in "hc"] + [("gates", given.dims[1:], FLOAT)]
        return op.emit(
            "Scan",
            *states,
            given,
            outputs=3,
            body=op.subgraph(step, *ports),
            num_scan_inputs=1,
            scan_input_directions=[is_reversed],
            scan_output_directions=[is_reversed],
        )

    ways = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[direction]
    h, c, y = zip(*(run(*way) for way in enumerate(ways)), strict=True)
    return [op.stack(y, 1), op.stack(h, 0), op.stack(c, 0)]
