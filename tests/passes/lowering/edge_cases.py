"""Operators on edge values, for lowering and for the back ends that rely on it."""

from dataclasses import dataclass

import numpy as np
import onnx

from tests.support.edge_values import FLOATS, INTEGERS, NOT_FINITE, assert_each_close, pairs
from tests.support.graphs import parse, random, reference

ROUNDED = 1e-6
"""For results that a runtime has only to the precision of numbers near 1."""


@dataclass
class Case:
    """One model, with an output for each call, such as `Elu<alpha=0.5>(x)`.

    A call with several results marks the one that counts: `values, @ = TopK(x, k)`.
    """

    calls: list[str]
    inputs: dict[str, np.ndarray]
    constants: str = ""
    """Nodes that come before the calls."""
    atol: float = 1e-35
    opset: int = 21

    @property
    def model(self):
        ports = ", ".join(f"{_type(x)}{list(x.shape)} {name}" for name, x in self.inputs.items())
        names = [f"out{index}" for index in range(len(self.calls))]
        nodes = (
            call.replace("@", name) if "@" in call else f"{name} = {call}"
            for name, call in zip(names, self.calls, strict=True)
        )
        body = " ".join([self.constants, *nodes])
        return parse(f"({ports}) => ({', '.join(names)}) {{ {body} }}", self.opset)

    @property
    def feeds(self):
        return list(self.inputs.values())

    def assert_results(self, results):
        faults, expected = [], reference(self.model, self.feeds)
        for call, *both in zip(self.calls, results, expected, strict=True):
            try:
                assert_each_close(*both, self.atol)
            except AssertionError as error:
                faults.append(f"{call}: {error}")
        assert not faults, "\n".join(faults)


def _type(array):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()


def each(operators, operands):
    return [f"{operator}{operands}" for operator in operators.split()]


def constants(**values):
    def kind(value):
        return "ints" if isinstance(value, list) else type(value).__name__

    return " ".join(f"{k} = Constant<value_{kind(v)}={v}>()" for k, v in values.items())


def xy(values, where=lambda x, y: ...):
    x, y = pairs(values)
    return {"x": x[where(x, y)], "y": y[where(x, y)]}


EVERY = np.concatenate([FLOATS, NOT_FINITE])
ROWS = np.float32(
    [
        *([0, 0, 0, 0], [-0.0, 0, -0.0, 0], [0, -0.0, 0, -0.0], [2, 5, 5, 2]),
        *([1e-12, 3e-12, 0, -2e-12], [90, 100, -90, 95], [-200, -300, -250, -200]),
        [-1e12, 1e12, 1e12, -1e12],
    ]
)
MASKED = np.float32([[-np.inf] * 4, [0, -np.inf, 1, -np.inf], [-1e30] * 4, [-1e9, -1e9, -2e9, 0]])
INDICES = np.array([[0, -1, -1, 3], [2, 2, -2, -4], [-3, 1, 1, 1], [0, 0, 0, 0]])
REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
RANKINGS = [
    *each("ArgMax ArgMin", "<axis=1>(x)"),
    *each("ArgMax ArgMin", "<axis=1, select_last_index=1>(x)"),
    "values, @ = TopK(x, three)",
    "least, @ = TopK<largest=0>(x, three)",
]
SCATTERS = [f'<reduction="{how}">' for how in ("add", "mul", "max", "min")]

CASES = {
    "one float": Case(
        [
            *each("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf", "(x)"),
            *each("IsNaN Log Neg Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh", "(x)"),
            "Pow(x, half)",
            "Cast<to=9>(x)",
        ],
        {"x": EVERY},
        constants(half=0.5),
    ),
    "two floats": Case(
        [
            *each("Add Div Equal GreaterOrEqual Less Max Mean Min Mul Pow PRelu Sub", "(x, y)"),
            "Mod<fmod=1>(x, y)",
        ],
        xy(EVERY),
    ),
    "integers": Case(
        [
            *each("Add BitwiseAnd Div Equal Less Max Min Mod Mul", "(x, y)"),
            *each("Abs BitwiseNot Neg Sign Cast<to=1> Cast<to=2> Cast<to=6>", "(x)"),
            *("Mod<fmod=1>(x, y)", "Clip(x, low, high)", "Pow(x, two)"),
        ],
        xy(INTEGERS, lambda x, y: y != 0),
        constants(low=-2, high=2**24 + 1, two=2),
    ),
    "activations": Case(
        [
            *each("LeakyRelu LeakyRelu<alpha=2.0> LeakyRelu<alpha=0.0> Mish Relu Softplus", "(x)"),
            *each("Softsign Shrink<lambd=1.5> Shrink<bias=0.5> ThresholdedRelu", "(x)"),
            *("Clip(x, zero, six)", "Clip(x, six, zero)"),
        ],
        {"x": EVERY[None]},
        constants(zero=0.0, six=6.0),
    ),
    "rounded activations": Case(
        [
            *each("Celu<alpha=0.5> Elu Elu<alpha=-0.5> Selu Selu<alpha=2.0> Sigmoid", "(x)"),
            *each('Gelu Gelu<approximate="tanh"> HardSigmoid HardSwish', "(x)"),
        ],
        {"x": FLOATS[None]},
        atol=ROUNDED,
    ),
    "reductions": Case(
        [
            *each(f"{REDUCTIONS} ReduceLogSum ReduceProd", "(x, axes)"),
            *each("CumSum CumSum<exclusive=1,reverse=1>", "(x, axis)"),
            *each("Hardmax LpNormalization LpNormalization<p=1>", "(x)"),
            *RANKINGS,
        ],
        {"x": ROWS},
        constants(axes=[1], axis=1, three=[3]),
    ),
    "reductions of integers": Case(
        [*each("ReduceL1 ReduceMax ReduceMean ReduceSum", "(x, axes)"), *RANKINGS],
        {"x": np.concatenate([INDICES, INDICES + 2**24, INDICES - 2**40])},
        constants(axes=[1], three=[3]),
    ),
    "masked rows": Case(
        [
            *each("Softmax LogSoftmax Hardmax", "(x)"),
            *each("ReduceLogSumExp ReduceMax", "(x, axes)"),
            *RANKINGS,
        ],
        {"x": np.concatenate([ROWS, MASKED])},
        constants(axes=[1], three=[3]),
        ROUNDED,
    ),
    "windows and norms": Case(
        [
            *each("MaxPool AveragePool LpPool", "<kernel_shape=[3], pads=[1, 1]>(x)"),
            *each("MaxPool AveragePool", "<kernel_shape=[3], strides=[2], ceil_mode=1>(x)"),
            "MaxPool<kernel_shape=[3], pads=[2, 0]>(x)",
            "maxima, @ = MaxPool<kernel_shape=[2], pads=[1, 0]>(x)",
            *each("GlobalMaxPool GlobalAveragePool GlobalLpPool", "(x)"),
            "InstanceNormalization(x, one, one)",
            "LayerNormalization(x, ones)",
        ],
        {"x": ROWS[:, None]},
        "one = Constant<value_floats=[1.0]>() ones = Constant<value_floats=[1.0,1.0,1.0,1.0]>()",
        ROUNDED,
    ),
    "indices": Case(
        [
            *each("Gather GatherElements", "<axis=1>(x, i)"),
            *("Gather(x, last)", "GatherND(x, points)", "OneHot(i, depth, off_on)"),
            *each(" ".join(f"ScatterElements{how}" for how in ["", *SCATTERS]), "(x, i, x)"),
            *each(" ".join(f"ScatterND{how}" for how in ["", *SCATTERS]), "(x, rows, x)"),
            *("Slice(x, before, far, one)", "Slice(x, far, before, one, back)"),
            *("Slice(x, before, before, one, back)", "Slice(x, far, one, one)", "Trilu(x, last)"),
        ],
        {"x": random(4, 4), "i": INDICES, "points": INDICES[:, 1:3], "rows": INDICES[:, :1]},
        constants(last=-1, depth=3, before=[-9], far=[9], one=[1], back=[-1])
        + " off_on = Constant<value_floats=[-1.0, 2.0]>()",
    ),
    "rounding": Case(
        [
            *each("Round Cast<to=6> Cast<to=10> NonZero Unique", "(x)"),
            "QuantizeLinear(x, one, three)",
            "@, scale, zero = DynamicQuantizeLinear(x)",
            "nothing = Sub(x, x) @, no_scale, no_zero = DynamicQuantizeLinear(nothing)",
        ],
        {"x": FLOATS[abs(FLOATS) < 1e5]},
        constants(one=1.0) + " three = Constant<value=int8{3}>()",
    ),
    "attention": Case(
        [
            *("Attention(q, q, q, visible)", "Attention<is_causal=1>(q, q, q, visible)"),
            *("Attention(q, q, q, bias)", "RMSNormalization(q, one)"),
        ],
        {"q": random(1, 1, 4, 2), "visible": INDICES > 0, "bias": MASKED},
        "one = Constant<value_floats=[1.0, 1.0]>()",
        ROUNDED,
        opset=23,
    ),
    "empty sequences": Case(
        [
            "GRU<hidden_size=1>(x, w, r, , n, h)",
            "y, @ = GRU<hidden_size=1>(x, w, r, , n, h)",
            "ReverseSequence(x, lengths)",
        ],
        {"x": random(3, 3, 1), "n": np.int32([0, 3, 1]), "h": random(1, 3, 1)},
        "w = Constant<value=float[1,3,1]{0.3,-0.7,0.9}>() "
        "r = Constant<value=float[1,3,1]{1,2,-1}>() lengths = Cast<to=7>(n)",
        ROUNDED,
    ),
}
