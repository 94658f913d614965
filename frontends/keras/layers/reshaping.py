"""Layers that move, pad, crop or repeat their input."""

from __future__ import annotations

from collections.abc import Sequence

from irconv.graph.expr import END

from ...tensorflow.operators.images import bicubic
from ..arguments import Count, Counts, DataFormat, Margins
from ..builder import LayerBuilder, Value, listed, rank_of
from ..table import UnknownError, layer
from .preprocessing import resampling


@layer("Flatten")
def flatten(b: LayerBuilder, x: Value, *, data_format: DataFormat = None) -> Value:
    if data_format == "channels_first" and rank_of(x) > 1:
        return b.Flatten(b.op(x).move_axis(1, -1))
    return b.Flatten(x)


@layer("Reshape")
def reshape(b: LayerBuilder, x: Value, *, target_shape: Sequence[int]) -> Value:
    return b.Reshape(x, [0, *target_shape])


@layer("Permute")
def permute(b: LayerBuilder, x: Value, *, dims: Sequence[int]) -> Value:
    return b.Transpose(x, perm=[0, *dims])


@layer("RepeatVector")
def repeat_vector(b: LayerBuilder, x: Value, *, n: Count) -> Value:
    return b.Tile(b.Unsqueeze(x, [1]), [1, n, 1])


def _margins(x: Value, margins: Margins, data_format: DataFormat) -> list[list[int]]:
    """Before and after, for every axis."""
    spatial = [margins] if rank_of(x) == 3 else listed(margins, rank_of(x) - 2)
    pairs = [listed(pair, 2) for pair in spatial]
    if not pairs or not all(isinstance(margin, int) for pair in pairs for margin in pair):
        raise UnknownError("its margins do not suit the axes of its input")
    return [[0, 0], [0, 0], *pairs] if data_format == "channels_first" else [[0, 0], *pairs, [0, 0]]


@layer("ZeroPadding#D")
def zero_padding(
    b: LayerBuilder, x: Value, *, padding: Margins, data_format: DataFormat = None
) -> Value:
    before, after = zip(*_margins(x, padding, data_format), strict=True)
    return b.Pad(x, [*before, *after])


@layer("Cropping#D")
def cropping(
    b: LayerBuilder, x: Value, *, cropping: Margins, data_format: DataFormat = None
) -> Value:
    cuts = [
        (before, -after or END, axis)
        for axis, (before, after) in enumerate(_margins(x, cropping, data_format))
        if before or after
    ]
    return b.Slice(x, *map(list, zip(*cuts, strict=True))) if cuts else x


@layer("UpSampling#D")
def up_sampling(
    b: LayerBuilder,
    x: Value,
    *,
    size: Counts,
    data_format: DataFormat = None,
    interpolation: str = "nearest",
) -> Value:
    attributes = resampling(interpolation)
    if interpolation == "nearest" or b.is_older_than((2, 4), "bilinear upsampling"):
        attributes["coordinate_transformation_mode"] = "asymmetric"
    factors, x = listed(size, rank_of(x) - 2), b.channels_first(x, data_format)
    if interpolation == "bicubic" and any(factor.bit_count() > 1 for factor in factors):
        sizes = [n * factor for n, factor in zip(b.op(x).shape[2:], factors, strict=True)]
        y = bicubic(b.op, b.op(x), 2, sizes).value  # only powers of two need no rounding
    else:
        y = b.Resize(x, None, [1.0, 1.0, *map(float, factors)], **attributes)
    return b.restored(y, data_format)
