"""Layers that read earlier layers than the one before them."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.build import Builder
from irconv.graph.read import Array

from ..activations import activate
from ..dialects import Dialect
from ..layer import DarknetLayer, describe, sizes
from .shapes import repeat_pixels

_READERS_OF_VECTORS = ("connected", "cost", "dropout", "softmax")
_SIZE_ADVICE = "Most detectors need a height and a width that are multiples of 32."


def route(layer: DarknetLayer) -> ir.Value:
    sources = layer.sources("layers")
    if len({sizes(source)[1:] for source in sources}) > 1:
        sources = _alike(layer, sources)
    groups = layer.options.integer("groups", 1, least=1)
    group = layer.options.integer("group_id", 0, least=0)
    if group >= groups:
        raise layer.options.error(f"group_id={group} is none of {groups} groups.", "group_id")
    parts = [_group(layer, source, group, groups) for source in sources]
    return layer.b.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]


def _alike(layer: DarknetLayer, sources: list[ir.Value]) -> list[ir.Value]:
    """Images of different sizes join into a vector, which only some layers can read."""
    if all(math.prod(sizes(source)[1:]) == 1 for source in sources):
        return [layer.image(source) for source in sources]
    reader = next(layer.later_sections(), None)
    if reader is not None and reader.kind not in _READERS_OF_VECTORS:
        raise _shape_mismatch(layer, sources, _SIZE_ADVICE)
    layer.sized += sources
    return [layer.vector(source) for source in sources]


def _group(layer: DarknetLayer, x: ir.Value, group: int, groups: int) -> ir.Value:
    count, rest = divmod(sizes(x)[0], groups)
    if rest:
        raise layer.options.error(f"groups={groups} does not divide {describe(x)}.", "groups")
    return _channels(layer.b, x, group * count, (group + 1) * count)


def _channels(b: Builder, x: ir.Value, start: int, stop: int) -> ir.Value:
    return x if stop - start >= sizes(x)[0] else b.Slice(x, [start], [stop], [1])


def shortcut(layer: DarknetLayer) -> ir.Value:
    """A sum in the previous layer's shape: a source's surplus channels are dropped."""
    sources = layer.sources("from")
    terms = [layer.previous(), *sources]
    if len({len(sizes(term)) for term in terms}) > 1:
        terms = [layer.image(term) for term in terms]
    if layer.dialect is Dialect.PJREDDIE:
        return activate(layer, _overlay(layer, *terms[:2]), "linear")
    if len({sizes(term)[1:] for term in terms}) > 1:
        advice = f"Only --dialect pjreddie adds images of different sizes. {_SIZE_ADVICE}"
        raise _shape_mismatch(layer, terms, advice)
    terms = [_with_channels(layer.b, term, sizes(terms[0])[0]) for term in terms]
    return activate(layer, functools.reduce(layer.b.Add, _weighted(layer, terms)), "linear")


def _with_channels(b: Builder, x: ir.Value, count: int) -> ir.Value:
    channels, *lengths = sizes(x)
    if channels >= count:
        return _channels(b, x, 0, count)
    others = [0] * len(lengths)
    return b.Pad(x, [0, 0, *others, 0, count - channels, *others])


def _weighted(layer: DarknetLayer, terms: list[ir.Value]) -> list[ir.Value]:
    b, op, (channels, *lengths) = layer.b, layer.op, sizes(terms[0])
    counts = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": channels}
    count = counts[layer.options.choice("weights_type", list(counts))]
    norm = layer.options.choice("weights_normalization", ["none", "relu", "avg_relu", "softmax"])
    if not count:
        return terms
    weights = op(b.parameter("weight", layer.take(len(terms), count, *[1] * len(lengths))))
    if norm != "none":
        if norm == "softmax":
            weights = op.Exp(weights - op.ReduceMax(weights, [0]))
        else:
            weights = op.Max(weights, 0.001)
        weights /= weights.sum(0, keepdims=True) + 1e-4
    return [b.Mul(term, weights.slice(0, i, i + 1)) for i, term in enumerate(terms)]


def _overlay(layer: DarknetLayer, x: ir.Value, source: ir.Value) -> ir.Value:
    """pjreddie's `alpha x + beta source` where the two overlap, and `x` elsewhere.

    A larger source is subsampled. A smaller one is spread out, and meets only some pixels.
    """
    b, (channels, *lengths) = layer.b, sizes(x)
    alpha, beta = layer.options.real("alpha", 1.0), layer.options.real("beta", 1.0)
    shared = min(sizes(source)[0], channels)
    source, pixels = _channels(b, source, 0, channels), np.array(True)
    if sizes(source)[1:] != tuple(lengths):
        source, pixels = _resampled(layer, source, x)
    source = _with_channels(b, (layer.op(source) * beta).value, channels)
    if alpha != 1:
        layer.reserve(channels, *pixels.shape)
        overlap = (np.arange(channels).reshape(-1, *[1] * len(lengths)) < shared) & pixels
        x = b.Mul(x, alpha if overlap.all() else np.where(overlap, alpha, 1).astype(np.float32))
    return b.Add(x, source)


def _resampled(layer: DarknetLayer, source: ir.Value, x: ir.Value) -> tuple[ir.Value, Array]:
    """`source` at the size of `x`, and which pixels it reaches."""
    b = layer.b
    (_, height, width), (_, rows, columns) = sizes(x), sizes(source)
    stride, spread = columns // width, width // columns
    if (stride, spread) != (rows // height, height // rows):
        raise _shape_mismatch(
            layer, [x, source], "Their heights and widths must be in the same ratio."
        )
    if stride:
        ends = [size * stride for size in layer.fixed_sizes(x)[1:]]
        return b.Slice(source, [0, 0], ends, [2, 3], [stride, stride]), np.array(True)
    layer.fixed_sizes(x)
    layer.reserve(height, width)
    pixels = np.zeros((height, width), bool)
    pixels[: rows * spread : spread, : columns * spread : spread] = True
    source = repeat_pixels(layer, source, spread)
    if any(rest := [height - rows * spread, width - columns * spread]):
        source = b.Pad(source, [0] * 6 + rest)
    return b.Mul(source, pixels.astype(np.float32)), pixels


def scale_channels(layer: DarknetLayer) -> ir.Value:
    """The previous layer holds a factor for each channel or, with `scale_wh`, for each pixel."""
    x, factors = layer.image(layer.sources("from")[0]), layer.image()
    channels, height, width = sizes(x)
    wanted = (1, height, width) if layer.options.flag("scale_wh") else (channels, 1, 1)
    if sizes(factors) != wanted:
        raise _shape_mismatch(
            layer, [factors, x], f"The first must be {' x '.join(map(str, wanted))}."
        )
    return activate(layer, layer.b.Mul(x, factors), "linear")


def sam(layer: DarknetLayer) -> ir.Value:
    x, factors = layer.image(layer.sources("from")[0]), layer.image()
    if sizes(factors) != sizes(x):
        raise _shape_mismatch(layer, [factors, x], "Their shapes must be equal.")
    return activate(layer, layer.b.Mul(x, factors), "linear")


def _shape_mismatch(layer: DarknetLayer, values: list[ir.Value], advice: str) -> InputError:
    return layer.options.error(f"It cannot join {' and '.join(map(describe, values))}.\n{advice}")
