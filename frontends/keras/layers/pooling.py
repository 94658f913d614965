"""Pools over windows, and over whole images."""

from __future__ import annotations

from irconv.graph.window import Window

from ..arguments import Counts, DataFormat
from ..builder import LayerBuilder, Type, Value, listed, rank_of, size_of
from ..table import UnknownError, layer, op
from .convolution import window_attributes


@op("MaxPool AveragePool")
@layer("MaxPooling#D AveragePooling#D")
def pool(
    b: LayerBuilder,
    x: Value,
    *,
    pool_size: Counts,
    strides: Counts | None = None,
    padding: str = "valid",
    data_format: DataFormat = None,
) -> Value:
    x, count = b.channels_first(x, data_format), rank_of(x) - 2
    window = Window.of(listed(pool_size, count), listed(strides or pool_size, count))
    y = b.node(_operator(b), x, **window_attributes(x, window, padding)).outputs[0]
    return b.restored(y, data_format)


def _operator(b: LayerBuilder) -> str:
    return "MaxPool" if "Max" in b.current.kind else "AveragePool"


@layer("AdaptiveMaxPooling#D AdaptiveAveragePooling#D")
def adaptive_pool(
    b: LayerBuilder, x: Value, *, output_size: Counts, data_format: DataFormat = None
) -> Value:
    first = 2 if data_format == "channels_first" else 1
    counts = listed(output_size, rank_of(x) - 2)
    steps = [divmod(size_of(x, first + axis), count) for axis, count in enumerate(counts)]
    if any(rest or not step for step, rest in steps):
        raise UnknownError("its windows are of several sizes")
    return pool(b, x, pool_size=[step for step, _ in steps], data_format=data_format)


@layer("GlobalMaxPooling#D GlobalAveragePooling#D")
def global_pool(
    b: LayerBuilder,
    x: Value,
    mask: Value | None = None,
    *,
    data_format: DataFormat = None,
    keepdims: bool = False,
) -> Value:
    mask = b.masks.get(x) if mask is None else mask
    x = b.channels_first(x, data_format)
    if mask is not None and b.current.kind == "GlobalAveragePooling1D":
        mask = b.Unsqueeze(mask if b.release[0] == 2 else b.tensor(mask, Type.BOOL), [1])
        shares = b.tensor(mask, b.dtype)
        counted = b.Mul(x, shares) if b.release[0] == 2 else b.Where(mask, x, 0)
        y = b.Div(b.ReduceSum(counted, [2]), b.ReduceSum(shares, [2]))
    else:
        y = b.node(f"Global{_operator(b)}", x).outputs[0]
    return b.restored(y, data_format) if keepdims else b.Flatten(y)
