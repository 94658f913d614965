"""The table of operators, and the steps that many of them take."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from irconv.codegen.operands import Refusal
from irconv.codegen.operators import Operators
from irconv.graph.contents import contents
from irconv.graph.dims import FAR, Dim, is_static, total
from irconv.graph.expr import INT32, INT64
from irconv.graph.read import Array
from irconv.graph.tensors import lazy
from irconv.limits import MAX_UNROLLED

from .graph import Builder, Shape, Tensor

op = Operators[Tensor | Sequence[Tensor]]()

Size = int | Tensor
"""A number where it is fixed, else an int32 scalar."""
TENSOR_TYPE_INT32 = 2


def shape_of(x: Tensor) -> Tensor:
    b = x.b
    if is_static(x.shape):
        return b.constant(x.shape)
    if (key := (b.graph, x)) not in b.made:
        count = None if x.shape is None else x.rank
        b.made[key] = b.emit("SHAPE", x, shape=[count], dtype=INT32, outType=TENSOR_TYPE_INT32)
    return b.made[key]


def size_of(x: Tensor, axis: int) -> Size:
    size = x.dims[axis]
    return size if isinstance(size, int) else element(shape_of(x), axis % x.rank)


def sizes_of(x: Tensor) -> list[Size]:
    return [size_of(x, axis) for axis in range(x.rank)]


def element(x: Tensor, index: int) -> Tensor:
    return x.b.emit("STRIDED_SLICE", x, [index], [index + 1], [1], shape=(), shrinkAxisMask=1)


def integers(x: Tensor) -> list[Size]:
    """The elements of an integer scalar or vector. One past int32 means "to the end" in ONNX."""
    if x.stored is not None:
        return [max(min(n, FAR), -FAR) for n in x.ints()]
    count = x.dims[0] if x.rank else 1
    if not isinstance(count, int) or count > MAX_UNROLLED:
        raise Refusal("the length of a list of sizes is not fixed")
    known = contents(x.value) or [None] * count
    if None in known or any(isinstance(n, int) and abs(n) > FAR for n in known):
        x = smaller(larger(x, -FAR), FAR) if x.dtype == INT64 and not is_index(x) else x
    narrow = reshape(x.cast(INT32), [count])
    return [
        max(min(n, FAR), -FAR) if isinstance(n, int) else element(narrow, index)
        for index, n in enumerate(known)
    ]


def is_index(x: Tensor) -> bool:
    """Whether it is computed from sizes, positions and small constants alone, and so fits int32."""
    pending, seen = [x], {x}
    while pending:
        tensor = pending.pop()
        if tensor.stored is not None:
            if (np.abs(tensor.constant().astype(float)) >= 2**15).any():
                return False
        elif tensor.maker is None or tensor.maker.subgraphs:
            return False
        elif tensor.maker.name not in ("SHAPE", "WHERE", "ARG_MAX", "ARG_MIN"):
            pending += (sources := set(tensor.maker.data.values()) - seen)
            seen |= sources
    return True


def scalar(b: Builder, size: Size) -> Tensor:
    return size if isinstance(size, Tensor) else b.constant(size)


def vector(b: Builder, sizes: Sequence[Size]) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return b.constant(sizes)
    parts = [scalar(b, size) for size in sizes]
    return b.emit("PACK", *parts, shape=[len(parts)], valuesCount=len(parts))


def count_of(sizes: Sequence[Size]) -> Size:
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    count: Size = math.prod((size for size in sizes if isinstance(size, Tensor)), start=fixed)
    return count


def as_shape(sizes: Sequence[Size]) -> Shape:
    return [size if isinstance(size, int) else None for size in sizes]


def larger(x: Tensor, y: Tensor | float) -> Tensor:
    return x.b.elementwise("MAXIMUM", x, y)


def smaller(x: Tensor, y: Tensor | float) -> Tensor:
    return x.b.elementwise("MINIMUM", x, y)


def where(condition: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
    return condition.b.elementwise("SELECT_V2", condition, x, y)


def arange(b: Builder, count: Size) -> Tensor:
    return b.emit("RANGE", 0, count, 1, shape=as_shape([count]))


def fill(sizes: Sequence[Size], number: Tensor) -> Tensor:
    return number.b.emit("FILL", vector(number.b, sizes), number, shape=as_shape(sizes))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape: list[Dim | None] = list(parts[0].dims)
    shape[axis] = total(part.dims[axis] for part in parts)
    return parts[0].b.emit("CONCATENATION", *parts, shape=shape, axis=axis % len(shape))


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """No index may be negative."""
    shape = None
    if x.shape is not None and indices.shape is not None:
        axis %= x.rank
        shape = [*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]]
    return x.b.emit("GATHER", x, indices, shape=shape, axis=axis)


def copy(x: Tensor) -> Tensor:
    """Each output of a graph needs an operator and a tensor of its own."""
    return x.b.emit("RESHAPE", x, _fixed_target(x.shape) or shape_of(x), shape=x.shape)


def reshape(x: Tensor, shape: Shape, sizes: Callable[[], Tensor] | None = None) -> Tensor:
    """`sizes` computes the shape at run time. It is needed if several axes are dynamic."""
    if x.shape == tuple(shape) and None not in shape:
        return x
    if x.stored is not None and is_static(shape):
        return _rearranged(x, shape, lambda array: array.reshape(shape), _kept_axis(x, shape))
    target: Tensor | list[int] | None = _fixed_target(shape)
    if target is None:
        assert sizes is not None
        target = sizes()
    return x.b.emit("RESHAPE", x, target, shape=shape)


def reshape_to(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return reshape(x, as_shape(sizes), lambda: vector(x.b, sizes))


def _fixed_target(shape: Shape | None) -> list[int] | None:
    target = [size if isinstance(size, int) else -1 for size in shape or ()]
    return None if shape is None or target.count(-1) > (0 not in target) else target


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    if x.shape is None:
        return x.b.emit("EXPAND_DIMS", x, axis, shape=None)
    axis %= x.rank + 1
    shape = [*x.dims[:axis], 1, *x.dims[axis:]]
    if _fixed_target(shape) is None:
        return x.b.emit("EXPAND_DIMS", x, axis, shape=shape)
    return reshape(x, shape)


def squeeze(x: Tensor, *axes: int) -> Tensor:
    shape = None
    if x.shape is not None:
        axes = tuple(axis % x.rank for axis in axes)
        shape = [size for axis, size in enumerate(x.dims) if axis not in axes]
    if shape is None or _fixed_target(shape) is None:
        return x.b.emit("SQUEEZE", x, shape=shape, squeezeDims=list(axes))
    return reshape(x, shape)


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    """A stored tensor that is transposed back is itself again, so tied weights are stored once."""
    b, shape = x.b, [x.dims[axis] for axis in perm]
    if list(perm) == sorted(perm):
        return x
    if x.stored is None or not is_static(shape):
        return b.emit("TRANSPOSE", x, perm, shape=shape)
    if (key := (x, tuple(perm))) not in b.made:
        axis = x.levels and x.levels.quantisation and x.levels.quantisation.axis
        place = None if axis is None else perm.index(axis)
        b.made[key] = y = _rearranged(x, shape, lambda array: array.transpose(perm), place)
        b.made[y, tuple(np.argsort(perm).tolist())] = x
    return b.made[key]


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    perm = list(range(x.rank))
    perm.insert(target % x.rank, perm.pop(source))
    return transpose(x, perm)


def _kept_axis(x: Tensor, shape: Sequence[int]) -> int | None:
    """Where a reshape leaves the axis of a weight's scales, if it leaves it whole."""
    if not x.levels or not x.levels.quantisation or (axis := x.levels.quantisation.axis) is None:
        return None
    assert is_static(x.dims)
    wanted = math.prod(x.dims[:axis]), x.dims[axis]
    return next((n for n, size in enumerate(shape) if (math.prod(shape[:n]), size) == wanted), None)


def _rearranged(
    x: Tensor, shape: Sequence[int], move: Callable[[Array], Array], axis: int | None
) -> Tensor:
    """Lazily. A quantised weight then has its scales along `axis`."""

    def moved(tensor: Tensor) -> Tensor:
        result = x.b.store(lazy(lambda: move(tensor.constant()), shape, tensor.dtype), tensor.name)
        result.value = tensor.value
        return result

    y = moved(x)
    if x.levels and (quantisation := x.levels.quantisation):
        if quantisation.axis is not None and axis is None:
            return x.b.emit("RESHAPE", x, shape, shape=shape)
        y.levels = moved(x.levels)
        y.levels.quantisation = quantisation.along(axis)
    return y
