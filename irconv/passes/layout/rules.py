"""How each family of operators takes permuted inputs.

A rule rewires its node and returns the order in which the node now gives its outputs. If it cannot,
it changes nothing and returns None.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, rank
from irconv.graph.edit import set_attr, set_operand
from irconv.graph.families import ELEMENTWISE, REDUCTIONS
from irconv.graph.read import attr, ints, is_stored, operand, required
from irconv.graph.standard_inference import find_schema
from irconv.graph.training import set_training, training

from .views import Perm, Views, identity, inverse, permute

Rule = Callable[[Views, ir.Node], Perm | None]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _unary(*op_types: str) -> Callable[[Callable[[Builder, ir.Node, Perm], Perm | None]], None]:
    """For an operator that takes its first input as it is held, and adapts to that."""

    def register(adapt: Callable[[Builder, ir.Node, Perm], Perm | None]) -> None:
        @rule(*op_types)
        def apply(views: Views, node: ir.Node) -> Perm | None:
            tensor, held = views.of(required(node))
            if held == identity(len(held)) or is_stored(tensor):
                return None
            perm = adapt(Builder(views.model, node), node, held)
            if perm is not None:
                views.feed(node, held)
            return perm

    return register


def _place(axis: int, perm: Perm) -> int:
    return perm.index(axis % len(perm))


def _places(axes: Sequence[int], perm: Perm) -> list[int]:
    return [_place(axis, perm) for axis in axes]


def _without(perm: Perm, axes: Collection[int]) -> Perm:
    """The order of what is left when these axes are dropped."""
    left = [axis for axis in perm if axis not in [a % len(perm) for a in axes]]
    return tuple(sorted(left).index(axis) for axis in left)


def _common_perm(views: Views, node: ir.Node) -> Perm | None:
    """Of the orders in which the operands are held, the one that costs the fewest Transposes."""
    output = node.outputs[0]
    count = rank(output) or 0
    operands = [value for value in node.inputs if value and rank(value) == count]
    held = [views.of(value).perm for value in operands if not is_stored(views.of(value).tensor)]
    feeds_image = not views.spatial.isdisjoint(output.consumers()) or output.is_graph_output()
    preferred = (feeds_image and views.image_perm(output)) or identity(count)

    def cost(perm: Perm) -> tuple[int, bool, bool]:
        transposes = sum(not views.is_free(node.graph, value, perm) for value in operands)
        return transposes, perm != views.image_perm(output) or transposes > 0, perm != preferred

    best = min(held, key=cost, default=None)
    return None if best == identity(count) else best


@rule(*ELEMENTWISE, "SiLU", "StopGradient")
def _elementwise(views: Views, node: ir.Node) -> Perm | None:
    if (perm := _common_perm(views, node)) is None:
        return None
    b = Builder(views.model, node)
    for index, value in enumerate(node.inputs):
        if value is not None:
            node.replace_input_with(index, _broadcastable(views, b, value, perm))
    return perm


def _broadcastable(views: Views, b: Builder, value: ir.Value, perm: Perm) -> ir.Value:
    """An operand that lines up with a tensor held in this order. (C, 1, 1) may become (C,)."""
    sizes = views.dims(value)
    missing = len(perm) - len(sizes)
    if not missing and not is_stored(value):
        return views.arranged(b, value, perm)
    if all(size == 1 for size in sizes):
        return views.arranged(b, value)
    key = (b.graph, value, perm, "broadcast")
    if key not in views.made:
        full = views.arranged(b, value)
        full = b.Unsqueeze(full, list(range(missing))) if missing else full
        moved, new_sizes = views.arranged(b, full, perm), permute(views.dims(full), perm)
        if is_stored(value) and is_static(new_sizes):
            first = next(axis for axis, size in enumerate(new_sizes) if size != 1)
            moved = b.Reshape(moved, list(new_sizes[first:]), allowzero=0 in new_sizes or None)
        views.made[key] = moved
    return views.made[key]


@rule("Concat")
def _concat(views: Views, node: ir.Node) -> Perm | None:
    if (perm := _common_perm(views, node)) is not None:
        views.feed(node, perm, len(node.inputs))
        set_attr(node, "axis", _place(attr(node, "axis"), perm))
    return perm


def _axis(b: Builder, node: ir.Node) -> int:
    formal = find_schema(node.op_type, b.model.opset_imports[""]).attributes["axis"]
    return int(attr(node, "axis", formal.default_value.i))


@_unary("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "Split", "TopK", "ArgMax", "ArgMin")
def _along_axis(b: Builder, node: ir.Node, perm: Perm) -> Perm:
    axis = _axis(b, node)
    set_attr(node, "axis", _place(axis, perm))
    return perm if attr(node, "keepdims", 1) else _without(perm, [axis])


@_unary("QuantizeLinear", "DequantizeLinear")
def _quantise(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if attr(node, "block_size"):
        return None
    if rank(required(node, 1)):
        set_attr(node, "axis", _place(_axis(b, node), perm))
    return perm


@_unary(*REDUCTIONS, "Squeeze")
def _reduce(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if not (axes := ints(operand(node, 1))):
        is_over_all = node.op_type != "Squeeze" and (operand(node, 1) is None or axes == [])
        keeps_axes = attr(node, "keepdims", 1) or attr(node, "noop_with_empty_axes")
        return (perm if keeps_axes else ()) if is_over_all else None
    set_operand(node, 1, b.constant(sorted(_places(axes, perm)), name="axes"))
    return perm if attr(node, "keepdims", node.op_type != "Squeeze") else _without(perm, axes)


@_unary("Unsqueeze")
def _unsqueeze(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if not (axes := ints(operand(node, 1))):
        return None
    count = len(perm) + len(axes)
    added = sorted(axis % count for axis in axes)
    result = list(permute([axis for axis in range(count) if axis not in added], perm))
    for axis in added:
        result.insert(result.index(axis - 1) + 1 if axis else 0, axis)
    set_operand(node, 1, b.constant(sorted(result.index(axis) for axis in added), name="axes"))
    return tuple(result)


@_unary("Noise")
def _noise(b: Builder, node: ir.Node, perm: Perm) -> Perm:
    axes = sorted(_places(training(node).shared_axes, perm))
    set_training(node, dataclasses.replace(training(node), shared_axes=tuple(axes)))
    return perm


@_unary("CumSum")
def _cumulate(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if not (axes := ints(operand(node, 1))):
        return None
    set_operand(node, 1, b.constant(_place(axes[0], perm), name="axis"))
    return perm


@_unary("Slice")
def _slice(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    starts, given = required(node, 1), operand(node, 3)
    count = (dims(starts) or [None])[0]
    axes = ints(given) if given else list(range(count)) if isinstance(count, int) else None
    if axes is None:
        return None
    set_operand(node, 3, b.constant(_places(axes, perm), starts.dtype, "axes"))
    return perm


@_unary("Pad")
def _pad(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if operand(node, 3) is None:
        both_ends = [*perm, *(axis + len(perm) for axis in perm)]
        set_operand(node, 1, b.Gather(required(node, 1), both_ends))
    elif (axes := ints(operand(node, 3))) is not None:
        set_operand(node, 3, b.constant(_places(axes, perm), ir.DataType.INT64, "axes"))
    else:
        return None
    return perm


@_unary("Tile", "Expand")
def _repeat(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    if dims(required(node, 1)) != (len(perm),):
        return None
    set_operand(node, 1, b.Gather(required(node, 1), list(perm)))
    return perm


@_unary("Gather")
def _gather(b: Builder, node: ir.Node, perm: Perm) -> Perm:
    axis, count = attr(node, "axis", 0) % len(perm), rank(required(node, 1)) or 0
    set_attr(node, "axis", perm.index(axis))
    shifted = [range(a, a + count) if a == axis else [a + (count - 1) * (a > axis)] for a in perm]
    return tuple(new for axes in shifted for new in axes)


@_unary("LayerNormalization", "RMSNormalization", "Linear", "LinearWithBias")
def _along_last_axes(b: Builder, node: ir.Node, perm: Perm) -> Perm | None:
    first = attr(node, "axis", -1) % len(perm)
    weights = [] if node.domain else [value for value in node.inputs[1:] if value]
    if any((rank(weight) or 0) > len(perm) - first for weight in weights):
        return None
    return perm if perm[first:] == identity(len(perm))[first:] else None


@rule("Shape")
def _shape(views: Views, node: ir.Node) -> Perm | None:
    """Measure the tensor as it is held, and put the sizes back in order."""
    tensor, held = views.of(required(node))
    if held == identity(len(held)):
        return None
    b, places = Builder(views.model, node), inverse(held)[attr(node, "start") : attr(node, "end")]
    node.op_type = "Identity"
    node.attributes.clear()
    node.replace_input_with(0, b.Gather(b.Shape(tensor), b.constant(places, ir.DataType.INT64)))
    return ()
