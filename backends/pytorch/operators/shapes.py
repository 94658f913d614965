"""Operators that rearrange, join or create tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from irconv.codegen.arguments import unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Integer, Refusal, Tensor
from irconv.codegen.writer import Writer
from irconv.graph.contents import contents
from irconv.graph.dims import Dims, is_static, product
from irconv.graph.read import Array

from ..words import Device, F, dtype_of, helpers, op, torch


@op("Reshape")
def reshape(x: Tensor, shape: Tensor, *, writer: Writer, out: Tensor, allowzero: int = 0) -> Expr:
    if writer.integers.of(shape.value) is None:
        return x.reshape(shape.tolist()) if allowzero else helpers.reshape(x, shape.tolist())
    if out.rank == 2 and x.value.shape is not None and x.rank > 2 and x.dims[0] == out.dims[0]:
        return x.flatten(1)
    if x.value.shape is not None and (regrouped := _regrouped(x, out.dims)):
        return regrouped
    sizes = shape.integers()
    if not allowzero:
        sizes = [x.axis_size(axis) if size == 0 else size for axis, size in enumerate(sizes)]
    return x.reshape(*sizes) if sizes else x.reshape(())


def _regrouped(x: Tensor, new: Dims) -> Expr | None:
    """Splitting one axis, or joining a run of them, names no other size."""
    few, many = sorted([x.dims, new], key=len)
    count = len(many) - len(few) + 1
    for axis in reversed(range(len(few) if count > 1 else 0)):
        run = many[axis : axis + count]
        if (*many[:axis], product(run), *many[axis + count :]) != few:
            continue
        if len(new) < x.rank:
            return x.flatten(axis, *[axis + count - 1] * (axis + 1 < len(few)))
        if is_static(run) and 1 not in run and axis:
            return x.unflatten(axis, run)
    return None


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Expr:
    axis += x.rank * (axis < 0)
    if axis in (0, x.rank):
        return x.reshape(1, -1) if axis == 0 else x.reshape(-1, 1)
    result = x.flatten(axis) if axis < x.rank - 1 else x
    return result.flatten(0, axis - 1) if axis > 1 else result


@op("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Expr:
    perm = perm or range(x.rank)[::-1]
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    if len(moved) == 2:
        return x.T if len(perm) == 2 else x.transpose(*moved)
    return x.permute(*perm) if moved else x


@op("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None) -> Expr:
    chosen = axes.integers() if axes else []
    return x.squeeze(tuple(chosen)) if len(chosen) > 1 else x.squeeze(*chosen)


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Expr:
    if len(chosen := axes.integers()) == 1:
        return x.unsqueeze(chosen[0])
    count = x.rank + len(chosen)
    added = {axis % count for axis in axes.constant_ints()}
    index = [None if axis in added else slice(None) for axis in range(max(added, default=-1) + 1)]
    return x[tuple(index)] if index else x


@op("Concat")
def concat(*parts: Tensor, axis: int) -> Expr:
    return torch.cat(list(parts), dim=axis)


@op("Split")
def split(
    x: Tensor, sizes: Tensor | None = None, *, node: ir.Node, axis: int = 0, num_outputs: int = 0
) -> Expr | list[Expr]:
    if len(node.outputs) == 1:
        return [x]
    if sizes:
        return x.split(sizes.integers(), dim=axis)
    count, length = len(node.outputs), x.dims[axis]
    if isinstance(length, int) and length % count:
        step = -(-length // count)
        return x.split(
            [len(range(length)[i * step : (i + 1) * step]) for i in range(count)], dim=axis
        )
    return x.chunk(count, dim=axis)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Expr:
    sizes, known = shape.integers(), contents(shape.value) or []
    extra = len(sizes) - x.rank
    result: list[Integer] = [-1] * -extra
    for index, size in enumerate(sizes):
        have = x.dims[index - extra] if index >= extra else None
        if have in (None, 1):
            result.append(size)
        elif isinstance(have, int) or size == 1 or known[index : index + 1] == [have]:
            result.append(-1)
        else:  # either of the two sizes may turn out to be 1
            return x.expand(torch.broadcast_shapes(x.shape, tuple(sizes)))
    return x.expand(*result) if result else x


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Expr:
    return x.repeat(*repeats.integers()) if x.rank else x


@op("Pad")
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    named = [axis % x.rank for axis in axes.constant_ints()] if axes else range(x.rank)
    amounts = pads.integers()
    if any(isinstance(amount, int) and amount < 0 for amount in amounts):
        raise Refusal("PyTorch crops before it pads")
    ends = {axis: (amounts[i], amounts[i + len(named)]) for i, axis in enumerate(named)}
    first = min((axis for axis, pair in ends.items() if pair != (0, 0)), default=x.rank - 1)
    if mode != "constant":
        _check_border(x, ends, mode)
        if not (x.is_float and first >= 2 and 3 <= x.rank <= 5):
            margins = [ends.get(axis, (0, 0)) for axis in range(x.rank)]
            return helpers.pad_from_within(x, margins, mode)
        first = 2
    widths = tuple(n for axis in reversed(range(first, x.rank)) for n in ends.get(axis, (0, 0)))
    if mode != "constant":
        return F.pad(x, widths, mode={"edge": "replicate", "wrap": "circular"}.get(mode, mode))
    fill = value.number() if value and value.dims != (0,) else 0
    if fill is None or (not x.is_float and not isinstance(fill, Expr) and abs(int(fill)) > 2**53):
        return helpers.pad_with(x, widths, value)
    return F.pad(x, widths, value=unless(fill, 0))


def _check_border(x: Tensor, ends: dict[int, tuple[Integer, Integer]], mode: str) -> None:
    """It does not ask which axes are padded, since the layout sweep may yet move them."""
    for axis, pair in ends.items():
        size = x.dims[axis]
        limit = size - (mode == "reflect") if isinstance(size, int) and mode != "edge" else None
        if not all(isinstance(n, int) and 0 <= n <= (n if limit is None else limit) for n in pair):
            raise Refusal(f"PyTorch cannot pad by {mode} this far")


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Expr:
    return (x.triu if upper else x.tril)(*(k.integers() if k else ()))


@op("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Expr:
    """Only for an input of unknown rank; other shapes are followed as integers."""
    sizes = x.shape if (start, end) == (0, None) else x.shape[start:end]
    return torch.tensor(sizes, dtype=torch.int64, device=Device())


@op("Size")
def size(x: Tensor) -> Expr:
    return torch.tensor(x.numel(), device=Device())


def _sizes(shape: Tensor) -> Any:
    return tuple(shape.integers()) if is_static(shape.dims) else shape.tolist()


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, out: Tensor, value: Array | None = None) -> Expr:
    fill, place = (
        0 if value is None else value.flat[0],
        {"dtype": dtype_of(out), "device": Device()},
    )
    if fill in (0, 1):
        return (torch.ones if fill else torch.zeros)(_sizes(shape), **place)
    return torch.full(
        _sizes(shape),
        float(fill) if out.data_type.bitwidth == 16 and out.is_float else fill,
        **place,
    )


@op("Range")
def arange(start: Tensor, limit: Tensor, step: Tensor, *, out: Tensor, stash_type: int = 1) -> Expr:
    first, last, stride = (
        x.item() if x.number() is None else x.number() for x in (start, limit, step)
    )
    dtype = None if out.data_type == ir.DataType.INT64 else dtype_of(out)
    if (first, stride) == (0, 1) and isinstance((contents(limit.value) or [None])[0], str):
        return torch.arange(last, dtype=dtype, device=Device())
    return helpers.arange(first, last, stride, dtype=dtype_of(out), device=Device())


@op("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Tensor | None = None,
    *,
    out: Tensor,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 1,
    seed: float = 0.0,
) -> Expr:
    draws = torch.randn(like.shape if like else tuple(shape), dtype=dtype_of(out), device=Device())
    return draws if (mean, scale) == (0, 1) else draws * scale + mean


@op("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Tensor | None = None,
    *,
    out: Tensor,
    shape: Sequence[int] = (),
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 1,
    seed: float = 0.0,
) -> Expr:
    draws = torch.rand(like.shape if like else tuple(shape), dtype=dtype_of(out), device=Device())
    return draws if (low, high) == (0, 1) else draws * (high - low) + low
