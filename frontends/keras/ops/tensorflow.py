"""TensorFlow's functions, which Keras 2 wraps in TFOpLambda layers."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..arguments import Count, Ints, Margins
from ..builder import LayerBuilder, Value, data_type
from ..layers import activations, normalisation, preprocessing  # noqa: F401  (some are aliased)
from ..table import TABLE, UnknownError, layer
from . import arithmetic, indexing, reductions, shapes

_PAIR = {"x": "x1", "y": "x2"}
_SAME = {
    "Add": "__operators__.add math.add",
    "Subtract": "math.subtract",
    "Multiply": "math.multiply",
    "Divide": "math.truediv math.divide realdiv",
    "DivideNoNan": "math.divide_no_nan",
    "FloorDivide": "math.floordiv compat.v1.floor_div",
    "Mod": "math.floormod",
    "Power": "math.pow",
    "Maximum": "math.maximum",
    "Minimum": "math.minimum",
    "Equal": "math.equal",
    "NotEqual": "math.not_equal",
    "Greater": "math.greater",
    "GreaterEqual": "math.greater_equal",
    "Less": "math.less",
    "LessEqual": "math.less_equal",
    "LogicalAnd": "math.logical_and",
    "LogicalOr": "math.logical_or",
    "Where": "where",
}
_UNARY = "abs ceil cos erf exp floor log log1p negative reciprocal round rsqrt sigmoid sign sin"
_UNARY += " softplus sqrt square tanh logical_not erfc expm1 log_sigmoid"
_ACTIVATIONS = "elu gelu log_softmax relu relu6 selu silu softmax softsign"
_REDUCTIONS = "all any logsumexp max mean min prod std sum"


def _alias(functions: str, kind: str, **renames: str) -> None:
    """These functions are that of `keras.ops`, but for the names of their arguments."""
    entry = dataclasses.replace(TABLE[f"ops.{kind}"], renames=renames)
    TABLE.update(dict.fromkeys((f"tf.{function}" for function in functions.split()), entry))


def _title(name: str) -> str:
    return name.title().replace("_", "").replace("1P", "1p")


for _kind, _functions in _SAME.items():
    _alias(_functions, _kind, **_PAIR)
for _name in _UNARY.split():
    _alias(f"math.{_name}", _title(_name))
for _name in _ACTIVATIONS.split():
    _alias(f"nn.{_name}", _title(_name))
for _name in _REDUCTIONS.split():
    _alias(f"math.reduce_{_name}", _title(_name))
_alias("__operators__.getitem", "GetItem", slice_spec="key")
_alias("broadcast_to", "BroadcastTo")
_alias("cast convert_to_tensor", "Cast")
_alias("clip_by_value", "Clip", clip_value_min="x_min", clip_value_max="x_max")
_alias("concat", "Concatenate")
_alias("expand_dims", "ExpandDims")
_alias("identity", "Copy")
_alias("stop_gradient", "StopGradient")
_alias("math.reduce_variance", "Var")
_alias("math.top_k", "TopK")
_alias("nn.depth_to_space", "DepthToSpace")
_alias("nn.leaky_relu", "LeakyRelu", alpha="negative_slope")
_alias("nn.space_to_depth", "SpaceToDepth")
_alias("one_hot", "OneHot", depth="num_classes")
_alias("ones_like", "OnesLike")
_alias("reshape", "Reshape", shape="newshape")
_alias("reverse", "Flip")
_alias("roll", "Roll")
_alias("slice", "Slice", begin="start_indices", size="shape")
_alias("squeeze compat.v1.squeeze", "Squeeze")
_alias("stack", "Stack")
_alias("tile", "Tile", multiples="repeats")
_alias("transpose compat.v1.transpose", "Transpose", perm="axes")
_alias("unstack", "Unstack")
_alias("zeros_like", "ZerosLike")


@layer("tf.shape tf.compat.v1.shape")
def shape(b: LayerBuilder, x: Value, out_type: str | None = None) -> Value:
    return b.Cast(b.Shape(x), to=data_type(out_type or "int32"))


@layer("tf.linalg.matmul", ignores="a_is_sparse b_is_sparse grad_a grad_b", renames={"b": "y"})
def matmul(
    b: LayerBuilder, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    pairs = zip(b.promoted(x, y), (transpose_a, transpose_b), strict=True)
    return b.MatMul(*(b.op(m).move_axis(-1, -2) if swaps else m for m, swaps in pairs))


@layer("tf.math.argmax tf.math.argmin")
def extreme_index(
    b: LayerBuilder, x: Value, axis: int | None = 0, output_type: str = "int64"
) -> Value:
    kind = b.current.kind.rpartition(".")[2].title()
    return reductions.extreme_index(b, x, axis or 0, output_type=output_type, kind=kind)


@layer("tf.math.l2_normalize")
def l2_normalize(
    b: LayerBuilder, x: Value, axis: Ints | None = None, epsilon: float = 1e-12
) -> Value:
    return normalisation.unit_length(b, x, axis, epsilon)


@layer("tf.math.squared_difference")
def squared_difference(b: LayerBuilder, x: Any, y: Any) -> Value:
    difference = arithmetic.binary(b, x, y, kind="Subtract")
    return b.Mul(difference, difference)


@layer("tf.gather tf.compat.v1.gather", ignores="validate_indices")
def gather(
    b: LayerBuilder, x: Any, indices: Any, *, axis: int | None = 0, batch_dims: int = 0
) -> Value:
    if batch_dims:
        raise UnknownError("it has batch_dims")
    return indexing.take(b, x, indices, axis or 0)


@layer("tf.split", ignores="num")
def split(
    b: LayerBuilder, x: Value, num_or_size_splits: Count | list[int], axis: int = 0
) -> list[Value]:
    if isinstance(num_or_size_splits, int):
        return shapes.split(b, x, num_or_size_splits, axis)
    sizes = num_or_size_splits
    free = sizes.index(-1) if -1 in sizes else len(sizes)
    cuts = [sum(sizes[:i]) if i <= free else -sum(sizes[i:]) for i in range(1, len(sizes))]
    return shapes.split(b, x, cuts, axis)


@layer("tf.pad tf.compat.v1.pad")
def pad(
    b: LayerBuilder, x: Value, paddings: Margins, mode: str = "constant", constant_values: Any = 0
) -> Value:
    return shapes.pad(b, x, constant_values, pad_width=paddings, mode=mode)


@layer("tf.image.resize")
def resize(
    b: LayerBuilder,
    x: Value,
    size: Value | list[Value | Count],
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    if preserve_aspect_ratio:
        raise UnknownError("it preserves the aspect ratio")
    return preprocessing.resize(b, x, size, interpolation=method, antialias=antialias)
