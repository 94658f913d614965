"""Resize, where TFLite's kernels read the same pixels. The image is channels-last."""

from __future__ import annotations

from typing import Any

from irconv.codegen.operands import Refusal
from irconv.graph.dims import quotient

from .. import words
from ..graph import Shape, Tensor
from ..words import Size, op, size_of, vector
from .layers import as_2d, ranked, require_image


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    out: Shape | None,
) -> Tensor:
    require_image(x)
    out, coordinates = ranked(out), coordinate_transformation_mode
    if x.rank == 5 or (x.dims[0], x.dims[-1]) != (out[0], out[-1]):
        raise Refusal("TFLite resizes only height and width")
    targets, factors = _resized(x, scales, sizes, out)
    if coordinates == "pytorch_half_pixel" and all(
        (isinstance(size, int) and size > 1) or (factor or 0) > 1
        for size, factor in zip(targets, factors, strict=True)
    ):
        coordinates = "half_pixel"
    options: dict[str, Any] = {"halfPixelCenters": coordinates == "half_pixel"}
    if mode == "linear" and coordinates in ("half_pixel", "asymmetric", "align_corners"):
        name, options["alignCorners"] = "RESIZE_BILINEAR", coordinates == "align_corners"
    elif mode == "nearest" and None not in factors and _repeats(coordinates, nearest_mode):
        # From the pixels' centres, no rounding error can pick a neighbour.
        name = "RESIZE_NEAREST_NEIGHBOR"
        options["halfPixelCenters"] = any(n and n.bit_count() > 1 for n in factors)
    else:
        raise Refusal("TFLite's resizing picks other pixels")
    target = vector(x.b, [1, *targets][-2:])
    return as_2d(x, out, lambda x, out: x.b.emit(name, x, target, shape=out, **options))


def _repeats(coordinates: str, rounding: str) -> bool:
    """Whether a whole factor repeats each pixel."""
    is_centred = coordinates == "half_pixel" and rounding.startswith("round")
    return is_centred or (
        rounding == "floor" and coordinates in ("asymmetric", "tf_half_pixel_for_nn")
    )


def _resized(
    x: Tensor, scales: Tensor | None, sizes: Tensor | None, out: Shape
) -> tuple[list[Size], list[int | None]]:
    """The new sizes, and the factors where those are whole. TFLite's factor is their quotient."""
    olds, news = x.dims[1:-1], out[1:-1]
    if sizes is not None and sizes.dims != (0,):
        wholes = [quotient(new, old) for old, new in zip(olds, news, strict=True)]
        return words.integers(sizes)[2:], [n if isinstance(n, int) else None for n in wholes]
    assert scales is not None
    targets: list[Size] = []
    factors = scales.constant()[2:].tolist()
    for axis, (old, factor) in enumerate(zip(olds, factors, strict=True), 1):
        if factor.is_integer():
            targets.append(size_of(x, axis) * int(factor))
        elif isinstance(old, int) and (old * factor).is_integer():
            targets.append(int(old * factor))
        else:
            raise Refusal("the scale gives no whole size")
    return targets, [int(factor) if factor.is_integer() else None for factor in factors]
