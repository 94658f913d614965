"""Checks on a layer's bottoms, and reshaping by sizes that may be names."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.build import Builder
from irconv.graph.dims import Dim, Dims, anonymous, dims, is_anonymous, is_static, product
from irconv.graph.expr import Ops
from irconv.graph.reshape import constant_shape
from irconv.limits import MAX_RANK

BATCH = "batch"
_MAX_ELEMENTS = 2**31 - 1  # Caffe counts in C's int
_BATCHES = re.compile(rf"(\d+\*)?{BATCH}")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)


def require_blob(shape: Sequence[Dim]) -> None:
    known = [size for size in shape if isinstance(size, int)]
    require(min(known, default=1) > 0, f"its result, {shown(shape)}, is empty.")
    is_held = len(shape) <= MAX_RANK and math.prod(known) <= _MAX_ELEMENTS
    require(is_held, f"the shape {shown(shape)} is more than a blob can hold.")


def shown(shape: Sequence[Dim]) -> str:
    return f"[{', '.join('?' if is_anonymous(size) else str(size) for size in shape)}]"


def shape_of(x: ir.Value, rank: int | None = None, *, at_least: int = 0) -> Dims:
    shape = dims(x)
    assert shape is not None, "a layer is translated only once its bottoms' shapes are known"
    require(rank in (None, len(shape)), f"it needs {rank} axes, and reads {shown(shape)}.")
    require(len(shape) >= at_least, f"it needs {at_least} axes or more, and reads {shown(shape)}.")
    return shape


def axis_of(x: ir.Value, axis: int) -> int:
    shape = shape_of(x)
    require(-len(shape) <= axis < len(shape), f"it reads {shown(shape)}, with no axis {axis}.")
    return axis % len(shape)


def fixed(sizes: Sequence[Dim]) -> list[int]:
    if not is_static(sizes):
        raise not_fixed(sizes)
    return list(sizes)


def not_fixed(sizes: Sequence[Dim]) -> InputError:
    return InputError(
        f"it needs fixed sizes where it reads {shown(sizes)}.\n"
        "Give numbers for those axes with --input-shape, or cut before it with --outputs."
    )


def is_batch(size: Dim) -> bool:
    return bool(_BATCHES.fullmatch(str(size)))


def require_same(a: Sequence[Dim], b: Sequence[Dim]) -> None:
    """Sizes that the user freed get the benefit of the doubt; the batch size does not."""

    def may_match(*pair: Dim) -> bool:
        return len(set(pair)) == 1 or not all(isinstance(n, int) or is_batch(n) for n in pair)

    fits = len(a) == len(b) and all(map(may_match, a, b))
    require(fits, f"it needs the sizes {shown(a)} and {shown(b)} to be the same.")


def merged(sizes: Sequence[Dim]) -> Dim:
    """The size of one axis that holds all of these."""
    return product(sizes) or anonymous()


def reshape(
    b: Builder, x: ir.Value, sizes: Sequence[Dim], like: ir.Value | None = None
) -> ir.Value:
    """A dynamic size is measured on `x` or `like`; if neither has it, it is what is left."""
    shape, sizes = shape_of(x), tuple(sizes)
    if shape == sizes:
        return x
    if len(sizes) == 2 and len(shape) > 2 and sizes[0] == shape[0]:
        return b.Flatten(x, axis=1)
    if (constant := constant_shape(shape, sizes)) is not None:
        return b.Reshape(x, np.array(constant, np.int64))
    op = Ops(b)
    sources = [op(value) for value in (x, like or x)]
    measured = {dim: size for y in sources for dim, size in zip(y.dims, y.shape, strict=True)}
    wanted = [size if isinstance(size, int) else measured.get(size, -1) for size in sizes]
    if wanted.count(-1) > 1:
        raise not_fixed(sizes)
    return b.Reshape(x, op.vector(wanted))
