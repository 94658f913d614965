"""Random numbers. They are drawn anew in each call, also outside training."""

from __future__ import annotations

from collections.abc import Sequence

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Tensor

from ..words import NotFunctional, Seed, keras, layer_dtype, op, ops


@op("RandomNormal", "RandomNormalLike")
def normal(
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 1,
    seed: float = 0.0,
    out: Tensor,
) -> Expr:
    sizes = ops.shape(like) if like else tuple(shape)
    return _draw(keras.random.normal, sizes, out, mean=unless(mean, 0), stddev=unless(scale, 1))


@op("RandomUniform", "RandomUniformLike")
def uniform(
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 1,
    seed: float = 0.0,
    out: Tensor,
) -> Expr:
    sizes = ops.shape(like) if like else tuple(shape)
    return _draw(keras.random.uniform, sizes, out, minval=unless(low, 0), maxval=unless(high, 1))


def _draw(function: Expr, sizes: object, out: Tensor, **options: float | None) -> Expr:
    return NotFunctional(function(sizes, **options, dtype=layer_dtype(out.data_type), seed=Seed()))
