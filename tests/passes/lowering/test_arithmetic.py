import numpy as np
import pytest

from tests.passes.lowering.support import check, check_sizes, floats, integers, parameters
from tests.support.graphs import random

ACTIVATIONS = {
    "Celu": {"alpha": 2.0},
    "Elu": {"alpha": 0.5},
    "Gelu": {"approximate": "tanh"},
    "HardSigmoid": {"alpha": 0.3},
    "HardSwish": {},
    "LeakyRelu": {"alpha": 1.5},
    "Mish": {},
    "Reciprocal": {},
    "Selu": {},
    "Shrink": {"bias": 0.2},
    "Softplus": {},
    "Softsign": {},
    "Swish": {"alpha": 2.0, "opset": 24},
    "ThresholdedRelu": {},
}


@pytest.mark.parametrize("op_type", ACTIVATIONS)
def test_activations(op_type):
    check(op_type, random(40, low=-4, high=4), **ACTIVATIONS[op_type])
    check(op_type, floats(-200, -50, 50, 200), **ACTIVATIONS[op_type])


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    x = floats(-np.inf, np.nan, 0, np.inf)
    check("IsInf", x, detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize("op_type", ["Sum", "Mean"])
def test_variadic(op_type):
    check(op_type, (2, 3), (3,), (2, 1))


@pytest.mark.parametrize(
    ("op_type", "weights", "options"),
    [
        ("PRelu", [(6, 1, 1)], {}),
        ("InstanceNormalization", [(6,), (6,)], {"epsilon": 0.1}),
        ("GroupNormalization", [(6,), (6,)], {"num_groups": 2}),
        ("LayerNormalization", [(4, 3), (3,)], {"axis": -2, "outputs": 3}),
        ("RMSNormalization", [(3,)], {"opset": 23}),
        ("LpNormalization", [], {"p": 1, "axis": 1}),
        ("LpNormalization", [], {}),
        ("MeanVarianceNormalization", [], {}),
        ("LRN", [], {"size": 5, "alpha": 0.5}),
    ],
)
def test_norms(op_type, weights, options):
    model = check_sizes(op_type, (2, 6, 4, 3), *weights, **options)
    assert set(parameters(model)) == {f"x{index + 1}" for index in range(len(weights))}


@pytest.mark.parametrize("options", [{"fed": (0, 3, 4)}, {"training_mode": 1, "outputs": 3}])
def test_batch_norm(options):
    check_sizes("BatchNormalization", (2, 3, 4), (3,), (3,), (3,), random(3, low=0.5), **options)


def test_the_norm_of_zeros_is_zeros():
    check("LpNormalization", floats([0, 0], [3, 4]))


@pytest.mark.parametrize("name", ["L1", "L2", "LogSum", "LogSumExp", "SumSquare"])
def test_reductions(name):
    x = random(3, 4, 2, low=0.1, high=200)
    check(f"Reduce{name}", x, integers(0, -1), keepdims=0)
    check(f"Reduce{name}", x)
    check(f"Reduce{name}", x, noop_with_empty_axes=1)


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_last_index(op_type):
    check(op_type, random(4, 9).round(), axis=-1, select_last_index=1, dynamic=(1,))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_product(exclusive, reverse):
    options = {"exclusive": exclusive, "reverse": reverse, "opset": 26}
    check("CumProd", (3, 4, 2), np.array(-2), dynamic=(0, 1), **options)


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize(
    ("op_type", "operands", "options"),
    [
        ("Attention", [(2, 2, 5, 8), (2, 2, 5, 8), (3, 5)], {"is_causal": 1, "opset": 24}),
        ("Attention", [(2, 4, 5, 8), (2, 4, 5, 6)], {"softcap": 0.5, "opset": 23}),
        ("RotaryEmbedding", [(2, 3, 4), (2, 3, 4)], {"interleaved": 1, "opset": 23}),
        ("SoftmaxCrossEntropyLoss", [np.arange(48).reshape(2, 3, 8) % 4], {"ignore_index": 1}),
    ],
)
def test_function_bodies(op_type, operands, options, dynamic):
    check(op_type, (2, 4, 3, 8), *operands, dynamic=dynamic, **options)
