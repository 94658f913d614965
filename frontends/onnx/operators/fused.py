"""What onnxruntime's optimisers fuse, and the operators that it had before the standard did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irconv.errors import UnsupportedError
from irconv.graph.expr import INT32, INT64, Expr, Ops
from irconv.passes.lowering.rules import NodeOps, Outputs

from .table import MICROSOFT, operator, plus

_ACTIVATIONS = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""With their attributes."""


def _activated(y: Expr, name: str, settings: dict[str, float | None]) -> Expr:
    if name and name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name} is not supported")
    attributes: dict[str, Any] = {key: settings.get(key) for key in _ACTIVATIONS.get(name, ())}
    return y.op.emit(name, y, **attributes)[0] if name else y


@operator(MICROSOFT, "FusedConv")
def fused_conv(
    op: Ops,
    x: Expr,
    w: Expr,
    bias: Expr | None = None,
    residual: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Expr:
    y = plus(op.Conv(x, w, bias, **window), residual)
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    return _activated(y, activation, dict(zip(["alpha", "beta"], activation_params, strict=False)))


@operator(MICROSOFT, "FusedGemm")
def fused_gemm(
    op: Ops,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Expr:
    settings = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(op.Gemm(a, b, c, **product), activation, settings)


@operator(MICROSOFT, "FusedMatMul", "TransposeMatMul")
def fused_matmul(
    op: Ops,
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, has_batch_inside: int, is_transposed: int) -> Expr:
        x = x.move_axis(0, -2) if has_batch_inside else x
        return x.move_axis(-1, -2) if is_transposed and x.rank > 1 else x

    return (arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB)) * alpha


@operator(MICROSOFT, "Gelu", "BiasGelu")
def gelu(op: Ops, x: Expr, bias: Expr | None = None) -> Expr:
    return op.Gelu(plus(x, bias))


@operator(MICROSOFT, "FastGelu")
def fast_gelu(op: Ops, x: Expr, bias: Expr | None = None) -> Expr:
    return op.Gelu(plus(x, bias), approximate="tanh")


@operator(MICROSOFT, "QuickGelu")
def quick_gelu(op: Ops, x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * op.Sigmoid(x * alpha)


@operator("", "LayerNormalization")
def layer_norm(op: Ops, x: Expr, scale: Expr, bias: Expr | None = None, **options: Any) -> Expr:
    return op.LayerNormalization(x.cast(scale.dtype), scale, bias, **options)


@operator("", "SimplifiedLayerNormalization", stash_type=1)
def rms_norm(op: Ops, x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5) -> Expr:
    x, axes = x.widened(), range(axis if axis < 0 else axis - x.rank, 0)
    return (x / op.Sqrt((x * x).mean(*axes, keepdims=True) + epsilon)).cast(scale.dtype) * scale


@operator(MICROSOFT, "SkipLayerNormalization")
def skip_layer_norm(
    op: Ops,
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> Outputs:
    total = plus(x, bias) + skip
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total]


@operator(MICROSOFT, "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    op: Ops, x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> Outputs:
    total = plus(x, bias) + skip
    return [rms_norm(op, total, gamma, epsilon=epsilon), None, None, total]


@operator(MICROSOFT, "EmbedLayerNormalization", mask_index_type=None)
def embed_layer_norm(
    op: Ops,
    ids: Expr,
    segment_ids: Expr | None,
    words: Expr,
    positions: Expr,
    segments: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> Outputs:
    places = op.arange(ids.shape[1]) if position_ids is None else position_ids
    total = words.take(ids) + positions.take(places)
    if segments is not None and segment_ids is not None:
        total += segments.take(segment_ids)
    lengths = (
        op.full(ids.shape[:1], 0, INT32) if mask is None else op.Equal(mask, 1).cast(INT32).sum(1)
    )
    return [op.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total]


@operator(MICROSOFT, "Trilu", "QuantizeLinear", "DequantizeLinear")
def now_standard(op: NodeOps, *inputs: Expr | None, **attributes: Any) -> Outputs:
    return op.emit(op.node.op_type, *inputs, **attributes)


@operator(MICROSOFT, "GatherND")
def gather_nd(op: Ops, x: Expr, indices: Expr) -> Expr:
    return op.GatherND(x, indices.cast(INT64))


@operator(MICROSOFT, "GridSample")
def grid_sample(op: Ops, x: Expr, grid: Expr, *, mode: str = "bilinear", **options: Any) -> Expr:
    return op.GridSample(x, grid, mode=mode.removeprefix("bi"), **options)


@operator(MICROSOFT, "Range")
def arange(op: Ops, start: Expr, limit: Expr, step: Expr | None = None) -> Expr:
    return op.Range(start.reshape(), limit.reshape(), 1 if step is None else step.reshape())


@operator(MICROSOFT, "ExpandDims")
def expand_dims(op: Ops, x: Expr, axis: Expr) -> Expr:
    return x.unsqueeze(*axis.ints())


@operator(MICROSOFT, "CDist")
def distances(op: Ops, a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    if metric not in ("euclidean", "sqeuclidean"):
        raise UnsupportedError(f"the metric {metric} is not supported")
    gaps = a.unsqueeze(1) - b
    squares = (gaps * gaps).sum(2)
    return op.Sqrt(squares) if metric == "euclidean" else squares
