"""Operators that make tensors, or rearrange their elements."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.contents import contents
from irconv.graph.dims import FAR, dims, is_static
from irconv.graph.expr import FLOAT, INT32, INT64
from irconv.graph.read import Array

from .. import words
from ..graph import Builder, Shape, Tensor
from ..words import Size, integers, larger, op, shape_of, size_of, vector
from .elementwise import divide

_REFLECT = 0


@op("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None, out: Shape | None) -> Tensor:
    sizes = shape_of(x)
    if start or end is not None:
        stop = FAR if end is None else end
        sizes = x.b.emit("STRIDED_SLICE", sizes, [start], [stop], [1], shape=out)
    return sizes.cast(INT64)


@op("Reshape")
def reshape(x: Tensor, target: Tensor, *, allowzero: int = 0, out: Shape | None) -> Tensor:
    def sizes() -> Tensor:
        if allowzero or x.shape is None:
            return target.cast(INT32)
        listed = integers(target)
        known = contents(target.value) or [None] * len(listed)
        for axis, size in enumerate(listed[: x.rank]):  # a 0 copies the input's size
            if size == 0:
                listed[axis] = size_of(x, axis)
            elif known[axis] is None and isinstance(size, Tensor):
                listed[axis] = words.where(
                    x.b.elementwise("EQUAL", size, 0), size_of(x, axis), size
                )
        return vector(x.b, listed)

    if x.shape is None and not allowzero and 0 in (contents(target.value) or ()):
        raise Refusal("the rank of an input is unknown")
    if out is None:
        return x.b.emit("RESHAPE", x, target.cast(INT32), shape=None)
    return words.reshape(x, out, sizes)


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1, out: Shape | None) -> Tensor:
    def sizes() -> Tensor:
        every = words.sizes_of(x)
        return vector(x.b, [words.count_of(every[:axis]), words.count_of(every[axis:])])

    return words.reshape(x, out or (None, None), sizes)


@op("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None, *, out: Shape | None) -> Tensor:
    if axes is not None and (listed := axes.ints()):
        return words.squeeze(x, *listed)
    return words.reshape(x, out) if is_static(out) else x.b.emit("SQUEEZE", x, shape=out)


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor, *, out: Shape | None) -> Tensor:
    listed = axes.ints() if out is None else [axis % len(out) for axis in axes.ints()]
    if is_static(out):
        return words.reshape(x, out)
    if min(listed, default=0) < 0 and len(listed) > 1:
        raise Refusal("the rank of an input is unknown")
    for axis in sorted(listed):
        x = words.unsqueeze(x, axis)
    return x


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    if x.shape is None and perm:
        return x.b.emit("TRANSPOSE", x, perm, shape=[None] * len(perm))
    return words.transpose(x, perm or list(reversed(range(x.rank))))


@op("Concat")
def concat(*parts: Tensor, axis: int, out: Shape | None) -> Tensor:
    filled = [x for x in parts if x.shape is None or x.shape[axis] != 0] or [parts[0]]
    if len(filled) == 1:
        return filled[0]
    return parts[0].b.emit(
        "CONCATENATION", *filled, shape=out, axis=axis % len(out or ()) if out else axis
    )


@op("Split")
def split(
    x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, num_outputs: int = 0, node: ir.Node
) -> list[Tensor]:
    b, axis, count = x.b, axis % x.rank, len(node.outputs)
    results = [(None, dims(value)) for value in node.outputs]
    known = [shape[axis] if shape else None for _, shape in results]
    sizes: list[Size]
    if is_static(known):
        if len(set(known)) == 1:
            return b.emit_many("SPLIT", [axis, x], results, numSplits=count)
        sizes = list(known)
    elif lengths is not None:
        sizes = integers(lengths)
    else:
        whole = words.scalar(b, size_of(x, axis))
        each = divide(whole + (count - 1), b.constant(count))
        sizes = [*[each] * (count - 1), whole - each * (count - 1)]
    return b.emit_many("SPLIT_V", [x, vector(b, sizes), axis], results, numSplits=count)


@op("Slice")
def slice_(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    out: Shape | None,
) -> Tensor:
    firsts = integers(starts)
    chosen = range(len(firsts)) if axes is None else [axis % x.rank for axis in axes.ints()]
    strides: list[Size] = [1] * len(firsts) if steps is None else integers(steps)
    given = dict(zip(chosen, zip(firsts, integers(ends), strides, strict=True), strict=True))
    bounds = [_bounds(x, axis, *given.get(axis, (0, FAR, 1))) for axis in range(x.rank)]
    open_ends = sum(1 << axis for axis, (_, end, _) in enumerate(bounds) if end is None)
    operands = [vector(x.b, [size or 0 for size in column]) for column in zip(*bounds, strict=True)]
    return x.b.emit("STRIDED_SLICE", x, *operands, shape=out, endMask=open_ends)


def _bounds(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> tuple[Size | None, ...]:
    """As Python has them. Going backwards from before the first element, ONNX starts at that."""
    size = x.dims[axis]
    if isinstance(size, int) and isinstance(start, int) and Tensor not in map(type, (end, step)):
        start, end, step = slice(max(start, -size), end, step).indices(size)
        return max(start, 0), None if end < 0 else end, step
    is_forward = isinstance(step, int) and step > 0
    if not is_forward and not (isinstance(start, int) and start >= -1):
        start = larger(words.scalar(x.b, start), 0 - size_of(x, axis))
    is_open = isinstance(step, int) and end == (FAR if is_forward else -FAR)
    return start, None if is_open else end, step


@op("Pad")
def pad(
    x: Tensor,
    pads: Tensor,
    fill: Tensor | None = None,
    *,
    mode: str = "constant",
    out: Shape | None,
) -> Tensor:
    b, sizes = x.b, integers(pads)
    margins = list(zip(sizes[: x.rank], sizes[x.rank :], strict=True))
    if any(isinstance(size, int) and size < 0 for size in sizes) and pads.stored is not None:
        raise Refusal("TFLite's padding does not crop")
    if mode == "reflect":
        widths = np.reshape(pads.ints(), (2, -1))
        if any(
            isinstance(n, int) and n <= most for n, most in zip(x.dims, widths.max(0), strict=True)
        ):
            raise Refusal("the reflection is wider than the tensor")
        return b.emit("MIRROR_PAD", x, widths.T.tolist(), shape=out, mode=_REFLECT)
    if mode != "constant":
        raise Refusal(f"mode={mode} is not supported")
    fill = None if fill is None or fill.number() == 0 else words.reshape(fill, ())
    if pads.stored is not None:
        return padded(x, margins, fill, out)
    outward = [(_positive(before), _positive(after)) for before, after in margins]
    grown = padded(x, outward, fill, [None] * x.rank)
    starts = [_positive(0 - before) for before, _ in margins]
    kept = [size_of(x, axis) + before + after for axis, (before, after) in enumerate(margins)]
    return b.emit("SLICE", grown, vector(b, starts), vector(b, kept), shape=out)


def _positive(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else larger(size, 0)


def padded(
    x: Tensor, margins: list[tuple[Size, Size]], fill: Tensor | None, out: Shape | None
) -> Tensor:
    widths = words.reshape(vector(x.b, [size for pair in margins for size in pair]), [x.rank, 2])
    if fill is None:
        return x.b.emit("PAD", x, widths, shape=out)
    return x.b.emit("PADV2", x, widths, fill, shape=out)


@op("Expand")
def expand(x: Tensor, sizes: Tensor, *, out: Shape | None) -> Tensor:
    b = x.b
    if is_static(out):
        return b.emit("BROADCAST_TO", x, out, shape=out)
    target = sizes.cast(INT32)
    if (
        x.shape is None
        or any(size != 1 for size in x.shape)
        or x.rank > len(contents(sizes.value) or ())
    ):
        target = b.emit(
            "BROADCAST_ARGS", shape_of(x), target, shape=[None if out is None else len(out)]
        )
    return b.emit("BROADCAST_TO", x, target, shape=out)


@op("Tile")
def tile(x: Tensor, repeats: Tensor, *, out: Shape | None) -> Tensor:
    return x.b.emit("TILE", x, repeats.cast(INT32), shape=out) if x.shape != () else x


@op("ConstantOfShape")
def constant_of_shape(sizes: Tensor, *, value: Array | None = None, out: Shape | None) -> Tensor:
    number = np.float32(0) if value is None else value.reshape(())
    return sizes.b.emit("FILL", sizes.cast(INT32), number, shape=out)


@op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """TFLite's fails where ONNX's is empty, so it only counts."""
    b, (start, limit, delta) = start.b, (words.reshape(x, ()) for x in (start, limit, delta))
    first, step = start.number(), delta.number()
    count = limit if first == 0 else limit - start
    if start.is_float:
        count = b.elementwise("CEIL", divide(count, delta))
    elif step != 1:
        count = divide(count + delta - words.smaller(larger(delta, -1), 1), delta)
    steps = words.arange(b, larger(count, 0).cast(INT32)).cast(start.dtype)
    steps = steps if step == 1 else steps * delta
    return steps if first == 0 else steps + start


def _random(b: Builder, name: str, like: Tensor | None, sizes: list[int] | None) -> Tensor:
    if like is None:
        return b.emit(name, sizes, shape=sizes, dtype=FLOAT)
    return b.emit(name, shape_of(like), shape=like.shape, dtype=FLOAT)


@op("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Tensor | None = None,
    *,
    shape: list[int] | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float = 0,
    dtype: int = 0,
    builder: Builder,
    node: ir.Node,
) -> Tensor:
    y = _random(builder, "RANDOM_STANDARD_NORMAL", like, shape) * scale + mean
    return y.cast(node.outputs[0].dtype or FLOAT)


@op("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Tensor | None = None,
    *,
    shape: list[int] | None = None,
    low: float = 0,
    high: float = 1,
    seed: float = 0,
    dtype: int = 0,
    builder: Builder,
    node: ir.Node,
) -> Tensor:
    y = _random(builder, "RANDOM_UNIFORM", like, shape) * (high - low) + low
    return y.cast(node.outputs[0].dtype or FLOAT)
