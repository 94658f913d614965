"""The scalers, encoders and linear models of ai.onnx.ml, as scikit-learn's are exported."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import UnsupportedError
from irconv.graph.expr import FLOAT, INT64, Expr, Ops
from irconv.graph.read import Array
from irconv.passes.lowering.rules import NodeOps, Outputs
from irconv.wording import some_of

from .table import ML, operator

_Floats = Sequence[float]
_Ints = Sequence[int]
_Strings = Sequence[str]


def _table(op: Ops, entries: Sequence[Any], dtype: ir.DataType) -> Expr:
    if dtype != ir.DataType.STRING:
        return op.const(entries, dtype)
    texts = ir.StringTensor([entry.encode() for entry in entries], shape=ir.Shape([len(entries)]))
    return op(op.builder.stored(f"{op.builder.current_layer}.labels", texts, None))


def _rows(x: Expr) -> Expr:
    """A vector is one sample."""
    return x.unsqueeze(0) if x.rank == 1 else x


@operator(ML, "Scaler")
def scaler(op: Ops, x: Expr, *, offset: _Floats, scale: _Floats) -> Expr:
    x = x if x.dtype.is_floating_point() else x.cast(FLOAT)
    return ((x - op.const(offset, x.dtype)) * op.const(scale, x.dtype)).cast(FLOAT)


@operator(ML, "Normalizer")
def normalizer(op: Ops, x: Expr, *, norm: str = "MAX") -> Expr:
    x = x.cast(FLOAT)
    size = op.emit({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm], x, [-1])[0]
    return x / op.Where(op.Equal(size, 0), 1, size)


@operator(ML, "Binarizer")
def binarizer(op: Ops, x: Expr, *, threshold: float = 0) -> Expr:
    return (x > threshold).cast(x.dtype)


@operator(ML, "Imputer")
def imputer(
    op: Ops,
    x: Expr,
    *,
    imputed_value_floats: _Floats = (),
    imputed_value_int64s: _Ints = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Expr:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = op.IsNaN(x) if math.isnan(missing) else op.Equal(x, missing)
    return op.Where(is_missing, op.const(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@operator(ML, "ArrayFeatureExtractor")
def columns(op: Ops, x: Expr, indices: Expr) -> Expr:
    return _rows(x.take(indices.reshape(-1), -1))


@operator(ML, "FeatureVectorizer")
def joined_features(op: Ops, *inputs: Expr, inputdimensions: _Ints) -> Expr:
    def fitted(x: Expr, width: int) -> Expr:
        x = op.Flatten(_rows(x)).cast(FLOAT)
        return op.Pad(x, [0, 0, 0, width - x.shape[1]])

    return op.concat([fitted(*pair) for pair in zip(inputs, inputdimensions, strict=True)], 1)


@operator(ML, "OneHotEncoder", zeros=1)
def one_hot(op: Ops, x: Expr, *, cats_int64s: _Ints = (), cats_strings: _Strings = ()) -> Expr:
    dtype = ir.DataType.STRING if cats_strings else INT64
    categories = _table(op, cats_strings or cats_int64s, dtype)
    return op.Equal(x.cast(dtype).unsqueeze(-1), categories).cast(FLOAT)


@operator(ML, "LabelEncoder")
def label_encoder(
    op: Ops,
    x: Expr,
    *,
    keys_floats: _Floats = (),
    keys_int64s: _Ints = (),
    keys_strings: _Strings = (),
    values_floats: _Floats = (),
    values_int64s: _Ints = (),
    values_strings: _Strings = (),
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Expr:
    keys = keys_floats or keys_int64s or keys_strings
    if any(map(math.isnan, keys_floats)) or len(set(keys)) < len(keys):
        raise UnsupportedError("a key that is NaN or is repeated is not supported")
    if values_strings:
        values = _table(op, [default_string, *values_strings], ir.DataType.STRING)
    elif values_floats:
        values = _table(op, [default_float, *values_floats], FLOAT)
    else:
        values = _table(op, [default_int64, *values_int64s], INT64)
    matches = op.Equal(x.unsqueeze(-1), _table(op, keys, x.dtype)).cast(INT64)
    return values.take((matches * (op.arange(len(keys)) + 1)).sum(-1))


def _linear(op: Ops, x: Expr, coefficients: _Floats, intercepts: _Floats, count: int) -> Expr:
    weight: Array = np.array(coefficients, np.float32).reshape(count, -1)
    bias = op.builder.parameter("bias", np.array(intercepts, np.float32)) if intercepts else None
    return op.Gemm(_rows(x).cast(FLOAT), op.builder.parameter("weight", weight), bias, transB=1)


def _transformed(scores: Expr, name: str) -> Expr:
    if name not in ("NONE", "LOGISTIC", "SOFTMAX"):
        raise UnsupportedError(f"post_transform={name} is not supported")
    if name == "NONE":
        return scores
    return scores.op.Sigmoid(scores) if name == "LOGISTIC" else scores.op.Softmax(scores, axis=1)


@operator(ML, "LinearRegressor")
def linear_regressor(
    op: Ops,
    x: Expr,
    *,
    coefficients: _Floats,
    intercepts: _Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Expr:
    y = _linear(op, x, coefficients, intercepts, targets)
    return _transformed(y, post_transform) if targets > 1 else y  # as onnxruntime has it


@operator(ML, "LinearClassifier", multi_class=None)
def linear_classifier(
    op: Ops,
    x: Expr,
    *,
    coefficients: _Floats,
    intercepts: _Floats,
    classlabels_ints: _Ints = (),
    classlabels_strings: _Strings = (),
    post_transform: str = "NONE",
) -> Outputs:
    labels = classlabels_strings or classlabels_ints
    table = _table(op, labels, ir.DataType.STRING if classlabels_strings else INT64)
    scores = _linear(op, x, coefficients, intercepts, len(intercepts))
    if len(intercepts) == 1 and len(labels) == 2:  # one score decides between two classes
        best = (scores > 0).cast(INT64).squeeze(1)
        if post_transform == "SOFTMAX":
            raise UnsupportedError("a softmax of one score is not supported")
        rest = 1 - scores if post_transform == "NONE" else -scores
        return [table.take(best), _transformed(op.concat([rest, scores], 1), post_transform)]
    if len(intercepts) != len(labels):
        raise UnsupportedError(f"it has {len(labels)} labels for {len(intercepts)} scores")
    return [table.take(op.ArgMax(scores, axis=1, keepdims=0)), _transformed(scores, post_transform)]


@operator(ML, "ZipMap")
def zip_map(
    op: NodeOps, scores: Expr, *, classlabels_int64s: _Ints = (), classlabels_strings: _Strings = ()
) -> Expr:
    """No other framework has its list of dicts, so the scores stay a tensor."""
    result, labels = op.node.outputs[0], classlabels_strings or classlabels_int64s
    events.warn(
        f"{result.name} was a list of dicts, and is now a tensor with a column for each of the "
        f"labels {some_of([str(label) for label in labels], most=10)}."
    )
    return op.Identity(scores)
