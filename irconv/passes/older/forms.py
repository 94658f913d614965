"""The signatures that operators had at older opsets, back to 11."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.contents import contents
from irconv.graph.dims import dims, is_static, rank
from irconv.graph.edit import replace_node, set_attr, set_operand
from irconv.graph.families import REDUCTIONS
from irconv.graph.read import Array, array, attr, ints, is_stored, operand, required

_PLAIN_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")

_Form = Callable[[Builder, ir.Node], None]
_CHANGES: dict[str, list[tuple[int, _Form]]] = {}


class CannotLowerError(Exception):
    """Says what the operator cannot do at the older opset."""


def to_older_form(b: Builder, node: ir.Node, version: int) -> None:
    """Undo, the latest first, the changes that the operator has had since `version`."""
    for since, undo in sorted(_CHANGES.get(node.op_type, []), key=lambda change: -change[0]):
        if version < since and node.graph is not None:
            undo(b, node)


def _before(version: int, *op_types: str) -> Callable[[_Form], _Form]:
    def register(undo: _Form) -> _Form:
        for op_type in op_types:
            _CHANGES.setdefault(op_type, []).append((version, undo))
        return undo

    return register


def _fixed(node: ir.Node, index: int, name: str) -> Array | None:
    """An input that must be known now; None if it is left out."""
    if (value := operand(node, index)) is not None and not is_stored(value):
        raise CannotLowerError(f"takes no computed {name} there")
    return array(value)


def _to_attribute(node: ir.Node, name: str) -> None:
    if (values := _fixed(node, 1, name)) is not None and values.size:
        set_attr(node, name, values.ravel().tolist())
    node.resize_inputs(1)


def _rank(node: ir.Node) -> int:
    if (count := rank(required(node))) is None:
        raise CannotLowerError("needs to know the rank of its input there")
    return count


def _lacked(version: int, op_types: str, name: str, *values: str) -> None:
    """Values that an attribute can have only from this version on."""

    @_before(version, *op_types.split())
    def refuse(b: Builder, node: ir.Node) -> None:
        if attr(node, name) in values:
            raise CannotLowerError(f"has no {name}={attr(node, name)} there")


_lacked(19, "Pad", "mode", "wrap")
_lacked(19, "Resize", "coordinate_transformation_mode", "half_pixel_symmetric")
_lacked(18, "ScatterElements ScatterND", "reduction", "max", "min")


@_before(13, "Squeeze", "Unsqueeze")
def _squeeze(b: Builder, node: ir.Node) -> None:
    if ints(operand(node, 1)) == []:  # an empty list, unlike none, changes nothing
        replace_node(b.model, node, [b.Identity(required(node))])
    else:
        _to_attribute(node, "axes")


@_before(13, "ReduceSum")
@_before(18, *REDUCTIONS - {"ReduceSum"})
def _reduce(b: Builder, node: ir.Node) -> None:
    _to_attribute(node, "axes")
    if "axes" in node.attributes:
        node.attributes.pop("noop_with_empty_axes", None)
    elif attr(node, "noop_with_empty_axes") and node.op_type in _PLAIN_REDUCTIONS:
        replace_node(b.model, node, [b.Identity(required(node))])


@_before(18, "Split")
def _split_evenly(b: Builder, node: ir.Node) -> None:
    """The last part may be shorter now. Before, equal parts had to come out even."""
    if node.attributes.pop("num_outputs", None) is None:
        return
    count, sizes = len(node.outputs), dims(required(node))
    if not sizes or not isinstance(size := sizes[attr(node, "axis", 0)], int):
        raise CannotLowerError("needs to know the size that it splits there")
    if size % count:
        part = -(-size // count)
        set_operand(node, 1, b.constant([part] * (count - 1) + [size - part * (count - 1)]))


@_before(13, "Split")
def _split(b: Builder, node: ir.Node) -> None:
    _to_attribute(node, "split")


@_before(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, node: ir.Node) -> None:
    if attr(node, "axis", -1) != -1:
        _rank(node)  # with it, any other axis has been moved last by now
    set_attr(node, "axis", attr(node, "axis", -1))


@_before(14, "Reshape")
def _reshape(b: Builder, node: ir.Node) -> None:
    """A size of 0 used to mean the input's size there. For an empty input, -1 comes out as 0."""
    shape = required(node, 1)
    sizes, own = contents(shape) or [None], dict(enumerate(dims(required(node)) or ()))
    if not attr(node, "allowzero") or 0 in sizes:
        return
    del node.attributes["allowzero"]
    may_differ = (
        size is None or not (isinstance(size, int) or size == own.get(axis))
        for axis, size in enumerate(sizes)
    )
    if -1 not in sizes and any(may_differ):  # beside -1, no size may be 0
        set_operand(node, 1, b.Sub(shape, b.Cast(b.Equal(shape, 0), to=ir.DataType.INT64)))


@_before(18, "Pad")
def pad_all_axes(b: Builder, node: ir.Node) -> None:
    """Give the margins of every axis, in place of `axes`."""
    if (axes := _fixed(node, 3, "axes")) is not None:
        set_operand(node, 1, _for_all_axes(b, node, 1, axes, np.zeros((2, _rank(node)), np.int64)))
        node.resize_inputs(3)


@_before(18, "Resize")
def resize_all_axes(b: Builder, node: ir.Node) -> None:
    """Give the scale or size of every axis, in place of `axes`."""
    if (axes := attr(node, "axes")) is None:
        return
    del node.attributes["axes"]
    count = _rank(node)
    given = [i for i in (1, 2, 3) if (value := operand(node, i)) and dims(value) != (0,)]
    for index in given:
        value = required(node, index)
        assert value.dtype is not None
        if index == 3:
            whole = _all_sizes(b, node, axes)
        else:
            plain = np.repeat([[0], [1]] if index == 1 else [[1]], count, 1)
            whole = _for_all_axes(b, node, index, axes, plain.astype(value.dtype.numpy()))
        set_operand(node, index, whole)


def _all_sizes(b: Builder, node: ir.Node, axes: Array) -> ir.Value:
    x, sizes, count = required(node), required(node, 3), _rank(node)
    if is_static(dims(x)) and is_stored(sizes):
        return _for_all_axes(b, node, 3, axes, np.array([dims(x)], np.int64))
    places = np.arange(count)
    places[axes] = count + np.arange(len(axes))
    return b.Gather(b.Concat(b.Shape(x), sizes, axis=0), places)


def _for_all_axes(b: Builder, node: ir.Node, index: int, axes: Array, plain: Array) -> ir.Value:
    """An input that has rows of numbers for some axes, with those of `plain` for the others."""
    places = np.arange(plain.size).reshape(plain.shape)[:, axes].ravel()
    if (known := array(operand(node, index))) is None:
        return b.ScatterElements(plain.ravel(), places, required(node, index))
    plain.flat[places] = known
    return b.constant(plain.ravel())


@_before(13, "Resize")
def _resize_inputs(b: Builder, node: ir.Node) -> None:
    for index in 1, 2:
        if operand(node, index) is None:
            set_operand(node, index, b.constant(np.zeros(0, np.float32), name="empty"))


@_before(16, "RoiAlign")
def _roi_align(b: Builder, node: ir.Node) -> None:
    if attr(node, "coordinate_transformation_mode", "half_pixel") == "half_pixel":
        raise CannotLowerError("has no coordinate_transformation_mode=half_pixel there")
    del node.attributes["coordinate_transformation_mode"]


@_before(20, "GridSample")
def _grid_sample(b: Builder, node: ir.Node) -> None:
    if _rank(node) != 4:
        raise CannotLowerError("takes only two-dimensional images there")
    mode = attr(node, "mode", "linear")
    set_attr(node, "mode", mode if mode == "nearest" else f"bi{mode}")


@_before(20, "DFT")
def _dft(b: Builder, node: ir.Node) -> None:
    axis = _fixed(node, 2, "axis")
    set_attr(node, "axis", (-2 if axis is None else int(axis.item())) % _rank(node))
    node.resize_inputs(min(len(node.inputs), 2))


@_before(21, "QuantizeLinear")
def _quantised_type(b: Builder, node: ir.Node) -> None:
    dtype, scale = node.outputs[0].dtype, dims(required(node, 1))
    if operand(node, 2) is None and attr(node, "output_dtype") and dtype and scale is not None:
        zeros = b.ConstantOfShape(b.Shape(required(node, 1)), value=np.zeros(1, dtype.numpy()))
        set_operand(node, 2, zeros)
    if operand(node, 2) is not None:
        node.attributes.pop("output_dtype", None)


@_before(13, "QuantizeLinear", "DequantizeLinear")
def _per_tensor(b: Builder, node: ir.Node) -> None:
    if dims(required(node, 1)) not in ((), (1,)):
        raise CannotLowerError("has no scale for each channel there")
    node.attributes.pop("axis", None)


@_before(19, "Cast", "CastLike", "QuantizeLinear")
def _saturation(b: Builder, node: ir.Node) -> None:
    node.attributes.pop("saturate", None)  # it is for float8, which is refused by its type


@_before(28, "Mod")
def _mod(b: Builder, node: ir.Node) -> None:
    dtype = required(node).dtype
    if dtype and dtype.is_floating_point() and not attr(node, "fmod"):
        raise CannotLowerError("has no fmod=0 for floats there")


@_before(12, "Pow")
def _pow(b: Builder, node: ir.Node) -> None:
    base, exponent = required(node).dtype, required(node, 1)
    if base and base.is_floating_point() and exponent.dtype != base:
        set_operand(node, 1, b.Cast(exponent, to=base))
