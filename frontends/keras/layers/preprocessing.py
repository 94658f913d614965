"""Layers that prepare an input. Those that augment it do nothing at inference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irconv.graph.metadata import Role
from irconv.graph.training import note_lost

from ...tensorflow.operators.images import bicubic
from ..arguments import Count, DataFormat, Ints
from ..builder import LayerBuilder, Type, Value, axes_of, listed, rank_of, shape_of, size_of
from ..network import flatten
from ..table import UnknownError, layer, op


@layer("Rescaling", masks=True)
def rescaling(b: LayerBuilder, x: Value, *, scale: Any, offset: Any = 0.0) -> Value:
    scaled = b.Mul(b.tensor(x, b.dtype), b.constant(scale, b.dtype, "scale"))
    is_zero = all(isinstance(n, int | float) and not n for n in listed(offset))
    return scaled if is_zero else b.Add(scaled, b.constant(offset, b.dtype, "offset"))


@layer("Normalization", masks=True)
def normalization(
    b: LayerBuilder,
    x: Value,
    *,
    axis: Ints | None = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Value:
    axes = [] if axis is None else sorted(axes_of(x, axis))
    sizes = [size_of(x, each) for each in axes]
    if mean is None:
        statistics = [b.weight(name, sizes, Role.BUFFER) for name in ("mean", "variance")]
        b.skip_weights(1)  # how many samples it has adapted to
    else:
        statistics = [b.table(sizes, _arranged(given, sizes)) for given in (mean, variance)]
    if axes and axes != list(range(rank_of(x) - len(axes), rank_of(x))):
        shape = [size if each in axes else 1 for each, size in enumerate(shape_of(x))]
        statistics = [b.Reshape(statistic, listed(shape)) for statistic in statistics]
    x, centre, spread = b.tensor(x, b.dtype), statistics[0], b.Max(b.Sqrt(statistics[1]), 1e-7)
    return b.Add(b.Mul(x, spread), centre) if invert else b.Div(b.Sub(x, centre), spread)


def _arranged(statistic: Any, sizes: Sequence[int]) -> Any:
    """Keras takes it in any shape that has a number for each place."""
    numbers = flatten(listed(statistic))
    if len(numbers) == math.prod(sizes) and all(isinstance(n, int | float) for n in numbers):
        return np.reshape(numbers, sizes)
    return statistic


def resampling(interpolation: str) -> dict[str, Any]:
    """Resize's attributes for what `tf.image.resize` does."""
    if interpolation == "nearest":
        return {"mode": "nearest", "nearest_mode": "floor"}
    if interpolation == "bilinear":
        return {"mode": "linear"}
    if interpolation == "bicubic":
        return {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}
    raise UnknownError(f"irconv does not know the interpolation {interpolation}")


@op("Resize", ignores="fill_mode fill_value")
def resize(
    b: LayerBuilder,
    images: Value,
    size: Value | Sequence[Value | Count],
    *,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: DataFormat = None,
) -> Value:
    if pad_to_aspect_ratio or rank_of(images) != 4:
        raise UnknownError("it pads, or its input is no batch of images")
    x = b.channels_first(b.floats(images), data_format)
    if crop_to_aspect_ratio:
        height, width, (rows, columns) = size_of(x, 2), size_of(x, 3), listed(size, 2)
        if isinstance(rows, Value) or isinstance(columns, Value):
            raise UnknownError("it crops to a computed size")
        fitting = [min(height, width * rows // columns), min(width, height * columns // rows)]
        x = _centre(b, x, [max(length, 1) for length in fitting])
    attributes = resampling(interpolation)
    if interpolation == "nearest":  # floor((i + 0.5) * scale)
        attributes["nearest_mode"] = "round_prefer_ceil"
    elif antialias:
        attributes |= {"antialias": 1, "exclude_outside": 1}
    plane = b.tensor(size if isinstance(size, Value) else listed(size, 2), Type.INT64)
    if interpolation == "bicubic" and not antialias:
        return b.restored(bicubic(b.op, b.op(x), 2, b.op(plane).sizes()).value, data_format)
    sizes = b.Concat(b.Shape(x, end=2), plane, axis=0)
    return b.restored(b.Resize(x, None, None, sizes, **attributes), data_format)


@layer("Resizing", ignores="fill_mode fill_value bounding_box_format training")
def resizing(
    b: LayerBuilder,
    x: Value,
    *,
    height: Count,
    width: Count,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: DataFormat = None,
) -> Value:
    return resize(
        b,
        x,
        [height, width],
        interpolation=interpolation,
        antialias=antialias,
        crop_to_aspect_ratio=crop_to_aspect_ratio,
        pad_to_aspect_ratio=pad_to_aspect_ratio,
        data_format=data_format,
    )


def _centre(b: LayerBuilder, x: Value, size: Sequence[int]) -> Value:
    starts = [(size_of(x, 2 + axis) - length) // 2 for axis, length in enumerate(size)]
    if min(starts) < 0:
        raise UnknownError("its input is smaller than the crop")
    return b.Slice(x, starts, [start + n for start, n in zip(starts, size, strict=True)], [2, 3])


@layer("CenterCrop", ignores="bounding_box_format training")
def center_crop(
    b: LayerBuilder, x: Value, *, height: Count, width: Count, data_format: DataFormat = None
) -> Value:
    x = b.channels_first(b.tensor(x, b.dtype), data_format)
    return b.restored(_centre(b, x, [height, width]), data_format)


@layer(
    "RandomBrightness RandomContrast RandomFlip RandomRotation RandomTranslation RandomZoom",
    ignores="factor height_factor width_factor value_range mode interpolation fill_mode fill_value "
    "data_format bounding_box_format",
)
def augmentation(b: LayerBuilder, x: Value) -> Value:
    note_lost(b.model, f"the random steps of {b.current.name}")
    return b.tensor(x, b.dtype)
