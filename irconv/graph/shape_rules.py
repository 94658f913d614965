"""What can be known of an output's shape beyond the standard's inference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from irconv.graph.contents import contents
from irconv.graph.dims import (
    FAR,
    Dim,
    Dims,
    broadcast,
    capped,
    difference,
    dims,
    product,
    quotient,
    total,
)
from irconv.graph.read import array, attr, ints, operand, required
from irconv.graph.window import WINDOWED, Window

Sizes = Sequence[Dim | None] | None
_Rule = Callable[[ir.Node, Dims], Sizes]
_RULES: dict[str, _Rule] = {}


def refine(node: ir.Node, inferred: Sizes) -> Sizes:
    """Fill in the sizes that `inferred` lacks."""
    if node.op_type in ("GRU", "LSTM", "RNN") and inferred:
        return _with_batch_of_state(node, inferred)
    if (inferred is not None and None not in inferred) or node.op_type not in _RULES:
        return inferred
    x = dims(required(node))
    if x is None and node.op_type != "Reshape":
        return inferred
    ours = _RULES[node.op_type](node, x or ())
    if ours is None or inferred is None or len(ours) != len(inferred):
        return ours if inferred is None else inferred
    return [b if a is None else a for a, b in zip(inferred, ours, strict=True)]


def _with_batch_of_state(node: ir.Node, inferred: Sequence[Dim | None]) -> Sizes:
    """A recurrent layer runs only on as many rows as its initial state has."""
    state, sizes = operand(node, 5), list(inferred)
    axis = 0 if attr(node, "layout") else -2
    if state and len(given := dims(state) or ()) == 3 and isinstance(given[axis], int):
        sizes[axis] = sizes[axis] if isinstance(sizes[axis], int) else given[axis]
    return sizes


def _rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _axes(node: ir.Node, index: int, count: int, x: Dims) -> list[int] | None:
    """The axes that an optional input names; the first `count` if it is left off."""
    axes = ints(operand(node, index)) if operand(node, index) else range(count)
    return None if axes is None else [axis % len(x) for axis in axes]


@_rule("Reshape")
def _reshape(node: ir.Node, x: Dims) -> Sizes:
    if (sizes := contents(operand(node, 1))) is None:
        return None
    if not attr(node, "allowzero"):
        sizes = [(x[axis] if x else None) if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        count = None if required(node).shape is None else product(x)
        sizes[sizes.index(-1)] = quotient(count, product(size for size in sizes if size != -1))
    return sizes


@_rule("Flatten")
def _flatten(node: ir.Node, x: Dims) -> Sizes:
    axis = attr(node, "axis", 1)
    return [product(x[:axis]), product(x[axis:])]


@_rule("Add", "Sub", "Mul", "Div", "And", "Where")
def _broadcasting(node: ir.Node, x: Dims) -> Sizes:
    shapes = [sizes for value in node.inputs if value and (sizes := dims(value)) is not None]
    return broadcast(*shapes) if len(shapes) == len(node.inputs) else None


@_rule("Expand")
def _expand(node: ir.Node, x: Dims) -> Sizes:
    sizes = contents(operand(node, 1))
    return None if sizes is None else broadcast(x, sizes)


@_rule("ConstantOfShape")
def _constant_of_shape(node: ir.Node, x: Dims) -> Sizes:
    return contents(operand(node, 0))


@_rule("Range")
def _range(node: ir.Node, x: Dims) -> Sizes:
    start, limit, step = (contents(value) for value in node.inputs)
    if not (start and limit and step == [1]):
        return None
    count = limit[0] if start == [0] else difference(limit[0], start[0])
    return [max(count, 0) if isinstance(count, int) else count]


@_rule("Concat")
def _concat(node: ir.Node, x: Dims) -> Sizes:
    parts, sizes = [dims(value) for value in node.inputs if value], [None] * len(x)
    axis = attr(node, "axis") % len(x)
    return [
        *sizes[:axis],
        total(part[axis] if part else None for part in parts),
        *sizes[axis + 1 :],
    ]


@_rule("Tile")
def _tile(node: ir.Node, x: Dims) -> Sizes:
    repeats = contents(operand(node, 1)) or [None] * len(x)
    return [product(pair) for pair in zip(x, repeats, strict=True)]


@_rule("Slice")
def _slice(node: ir.Node, x: Dims) -> Sizes:
    starts, ends = contents(operand(node, 1)), contents(operand(node, 2))
    if starts is None or ends is None or (axes := _axes(node, 3, len(starts), x)) is None:
        return [None] * len(x)
    steps = contents(operand(node, 4)) or [1] * len(axes)
    sizes: list[Dim | None] = list(x)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        reaches_end = end == x[axis] or (isinstance(end, int) and end >= FAR)
        if not (start == 0 and step == 1 and reaches_end):
            sizes[axis] = 1 if start == -1 and step == 1 and reaches_end else None
        size = x[axis]
        if (
            sizes[axis] is None
            and step == 1
            and _ascend(0, start, size if reaches_end else end, size)
        ):
            sizes[axis] = difference(size if reaches_end else end, start)
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and step == 1:
            sizes[axis] = len(range(size)[start:end])
        elif isinstance(size, int) and (start, step) == (0, 1) and str(end).isidentifier() and end:
            sizes[axis] = capped(str(end), size)
    return sizes


def _ascend(*sizes: Dim | None) -> bool:
    """Whether each is known to be at least the one before it."""
    steps = (difference(b, a) for a, b in itertools.pairwise(sizes))
    return all(isinstance(step, str) or (step is not None and step >= 0) for step in steps)


@_rule("Pad")
def _pad(node: ir.Node, x: Dims) -> Sizes:
    pads, axes = contents(operand(node, 1)), _axes(node, 3, len(x), x)
    if pads is None or axes is None:
        return [None] * len(x)
    padded = {axis for axis, pad in zip(axes * 2, pads, strict=True) if pad != 0}
    return [None if axis in padded else size for axis, size in enumerate(x)]


@_rule("Split")
def _split(node: ir.Node, x: Dims) -> Sizes:
    return [None if axis == attr(node, "axis", 0) % len(x) else size for axis, size in enumerate(x)]


@_rule("Resize")
def _resize(node: ir.Node, x: Dims) -> Sizes:
    sizes: list[Dim | None] = list(x)
    axes = attr(node, "axes", range(len(x)))
    wanted, scales = contents(operand(node, 3)), array(operand(node, 2))
    for index, axis in enumerate(axes):
        if wanted and attr(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
            sizes[axis] = wanted[index]
        elif scales is not None and scales.size and float(scales[index]).is_integer():
            sizes[axis] = product([x[axis], int(scales[index])])
        else:
            sizes[axis] = None
    return sizes


@_rule(*WINDOWED)
def _windowed(node: ir.Node, x: Dims) -> Sizes:
    if (window := Window.of_node(node)) is None:
        return _convolved(node, x)
    is_same = attr(node, "auto_pad", "").startswith("SAME")
    axes = zip(x[2:], window.strides, window.extents, window.before, window.after, strict=True)
    spatial = [
        size if stride == 1 and (is_same or before + after == extent - 1) else None
        for size, stride, extent, before, after in axes
    ]
    return [x[0], None, *spatial]


@_rule("ConvTranspose")
def _convolved(node: ir.Node, x: Dims) -> Sizes:
    """The standard tells nothing where the size of the kernel is not fixed."""
    kernel = dims(required(node, 1)) or [None, None]
    filters = kernel[0] if node.op_type == "Conv" else product([kernel[1], attr(node, "group", 1)])
    return [x[0], filters, *[None] * (len(x) - 2)]


@_rule("DepthToSpace", "SpaceToDepth")
def _blocks(node: ir.Node, x: Dims) -> Sizes:
    block = attr(node, "blocksize")
    if node.op_type == "DepthToSpace":
        return [x[0], quotient(x[1], block**2), *(product([size, block]) for size in x[2:])]
    return [x[0], product([x[1], block**2]), *(quotient(size, block) for size in x[2:])]


@_rule("GroupNormalization", "MeanVarianceNormalization", "CastLike")
def _unchanged(node: ir.Node, x: Dims) -> Sizes:
    return x
