"""Resizing, and moving pixels between space and channels."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from irconv.codegen.arguments import one_or_each
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor
from irconv.graph.dims import quotient

from ..words import KerasLayer, helpers, op, ops

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    out: Tensor,
) -> Expr:
    """Only the forms on which Keras's three backends agree.

    None of them reads `roi`, `cubic_coeff_a`, `exclude_outside` or `extrapolation_value`.
    """
    if not 3 <= x.rank <= 5:
        raise Refusal("Keras has 1 to 3 spatial axes")
    resized = [axis % x.rank for axis in axes or range(x.rank)]
    if sizes is None:
        assert scales is not None
        given = dict(zip(resized, scales.constant().flat, strict=True))
        factors: list[Any] = [given.get(axis, 1) for axis in range(x.rank)]
    else:
        factors = [quotient(new, old) for new, old in zip(out.dims, x.dims, strict=True)]
    if factors[:2] != [1, 1]:
        raise Refusal("Keras resizes only spatial axes")
    whole = [int(f) for f in factors[2:] if f and not isinstance(f, str) and f == int(f)]
    is_whole = len(whole) == x.rank - 2
    places = coordinate_transformation_mode

    if mode == "nearest" and is_whole and _repeats(places, nearest_mode, max(whole)):
        return KerasLayer(f"UpSampling{len(whole)}D", one_or_each(whole))(x)
    is_bilinear = mode == "linear" and x.rank == 4 and x.data_type == ir.DataType.FLOAT
    if is_bilinear and places in _HALF_PIXEL:
        if is_whole:
            return KerasLayer("UpSampling2D", one_or_each(whole), interpolation="bilinear")(x)
        height, width = out.dims[2:]
        if isinstance(height, int) and isinstance(width, int) and min(height, width) > 1:
            pairs = zip(factors[2:], x.dims[2:], (height, width), strict=True)
            exact = (isinstance(old, int) and float(f) * old == new for f, old, new in pairs)
            if sizes or all(exact):
                return ops.image.resize(x, (height, width))
        elif sizes and places == "half_pixel":
            new = dict(zip(resized, sizes.integers(), strict=True))
            target = tuple(new.get(axis, x.axis_size(axis)) for axis in (2, 3))
            return ops.image.resize(x, target)
    raise Refusal(f"Keras has no {mode} resizing with these coordinates and sizes")


def _repeats(places: str, rounding: str, factor: int) -> bool:
    """Whether enlarging by a whole factor repeats each pixel that many times."""
    if places == "asymmetric":
        return rounding == "floor" or (rounding == "round_prefer_floor" and factor <= 2)
    return places in _HALF_PIXEL and rounding.startswith("round")


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Expr:
    if blocksize == 1:
        return x
    if mode == "CRD" and x.fixed_size(1) > blocksize**2:
        return helpers.pixel_shuffle(x, blocksize)
    return ops.depth_to_space(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int) -> Expr:
    return x if blocksize == 1 else ops.space_to_depth(x, blocksize)
