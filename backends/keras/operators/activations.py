"""Activations and Softmax."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr
from irconv.codegen.operands import Refusal, Tensor
from irconv.graph.dims import is_static
from irconv.graph.metadata import Role, role
from irconv.graph.read import attr, operand, scalar

from ..weights import can_hold, reshaped
from ..words import KerasLayer, at_least_float32, cast, last_as_negative, op, ops
from .arithmetic import as_number

if TYPE_CHECKING:
    from ..writer import KerasWriter


_PLAIN = {"Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus", "Softsign": "softsign"}
_PLAIN |= {"SiLU": "silu", "HardSwish": "hard_silu"}
_SELU = (np.float32(1.6732632423543772), np.float32(1.0507009873554805))


def activation_name(node: ir.Node) -> str | None:
    """What a layer's `activation=` calls this node, if it can stand for it."""
    if node.op_type == "Clip" and _is_relu6(node):
        return "relu6"
    if node.op_type == "Gelu" and attr(node, "approximate", "none") == "none":
        return "gelu"
    return (_PLAIN | {"Relu": "relu", "Mish": "mish"}).get(node.op_type)


def _is_relu6(clip: ir.Node) -> bool:
    bounds = operand(clip, 1), operand(clip, 2)
    is_fixed = all(role(bound) == Role.CONSTANT for bound in bounds)
    return is_fixed and [*map(scalar, bounds)] == [0, 6]


@op(*_PLAIN)
def plain(x: Tensor, *, node: ir.Node, writer: KerasWriter) -> Expr:
    name = _PLAIN[node.op_type]
    call: Expr = KerasLayer("Activation", name) if writer.is_functional else getattr(ops, name)
    return call(x)


@op("Relu")
def relu(x: Tensor, *, writer: KerasWriter) -> Expr:
    if not x.is_float:
        return ops.maximum(x, 0)
    return KerasLayer("ReLU")(x) if writer.is_functional else ops.relu(x)


@op("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    node: ir.Node,
    writer: KerasWriter,
) -> Expr:
    if x.is_float and _is_relu6(node):
        return KerasLayer("ReLU", 6.0)(x) if writer.is_functional else ops.relu6(x)
    bounds: list[Any] = [bound and as_number(bound, x) for bound in (low, high)]
    if all(isinstance(bound, np.number) for bound in bounds) and bounds[0] <= bounds[1]:
        return ops.clip(x, *bounds)
    y = x if low is None else ops.maximum(x, bounds[0])
    return y if high is None else ops.minimum(y, bounds[1])


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01, writer: KerasWriter) -> Expr:
    if not 0 <= alpha <= 1:
        return ops.where(ops.less(x, 0), x * alpha, x)
    return KerasLayer("LeakyReLU", alpha)(x) if writer.is_functional else ops.leaky_relu(x, alpha)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor, *, node: ir.Node) -> Expr:
    sizes = (1,) * (x.rank - slope.rank) + slope.dims
    fits = (
        x.rank > 1
        and sizes[0] == 1
        and all(size in (1, own) for size, own in zip(sizes, x.dims, strict=True))
    )
    if not (fits and is_static(sizes) and can_hold(node, slope)):
        return ops.where(ops.less(x, 0), ops.multiply(x, slope), x)
    shared = [axis for axis in range(1, x.rank) if sizes[axis] == 1]
    return KerasLayer("PReLU", shared_axes=shared or None, weights=[reshaped(slope, sizes[1:])])(x)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0, writer: KerasWriter) -> Expr:
    if alpha != 1:
        return ops.where(ops.less(x, 0), ops.elu(x) * alpha, x)
    return KerasLayer("ELU")(x) if writer.is_functional else ops.elu(x)


@op("Selu")
def selu(x: Tensor, *, alpha: float = float(_SELU[0]), gamma: float = float(_SELU[1])) -> Expr:
    if (np.float32(alpha), np.float32(gamma)) != _SELU:
        return ops.where(ops.less(x, 0), ops.elu(x) * alpha, x) * gamma
    return ops.selu(x)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Expr:
    return ops.gelu(x, approximate=approximate == "tanh")


@op("Mish")
def mish(x: Tensor) -> Expr:
    return KerasLayer("Activation", "mish")(x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    if (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5):
        return ops.hard_sigmoid(x)
    return ops.clip(x * alpha + beta, 0.0, 1.0)


@op("Softmax")
def softmax(x: Tensor, *, axis: int = -1, writer: KerasWriter) -> Expr:
    if x.least_rank > 5:
        raise Refusal("TensorFlow's softmax takes up to five axes")
    axis = last_as_negative(axis, x.least_rank)
    other = None if axis == -1 else axis
    if writer.is_functional:
        return KerasLayer("Softmax", axis=other)(x)
    return ops.softmax(x, axis=other)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Expr:
    dtype, wide = x.data_type, at_least_float32(x.data_type)  # log(1 + tiny) is 0 in 16 bits
    y = ops.log_softmax(cast(x, dtype, wide), axis=last_as_negative(axis, x.least_rank))
    return cast(y, wide, dtype)
