import numpy as np
import pytest

from tests.passes.lowering.support import check, floats, levels, lowered, parameters
from tests.support.graphs import feeds, op_types, parse, random

GRAINS = [((), {}), ((5,), {"axis": -2}), ((2, 3, 4), {"axis": 1, "block_size": 2})]


def scales(*shape):
    return random(*shape, low=0.002, high=0.02)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(("shape", "options"), GRAINS)
def test_quantise_and_dequantise(shape, options, dtype):
    grid = scales(*shape), levels(*shape, dtype=dtype, seed=1)
    check("QuantizeLinear", (2, 5, 4), *grid, dynamic=(0, 1), **options)
    for fed in (0,), ():
        check("DequantizeLinear", levels(2, 5, 4, dtype=dtype), *grid, fed=fed, **options)


def test_halves_round_to_even():
    check("QuantizeLinear", floats(0.5, 1.5, 2.5, -0.5, -1.5, 300), np.float32(1), np.int8(1))


@pytest.mark.parametrize("x", [random(3, 4), random(3, low=1, high=2), np.zeros(3, np.float32)])
def test_dynamic_quantisation(x):
    check("DynamicQuantizeLinear", x, outputs=3)


def test_a_quantised_layer_has_float_parameters_and_no_integers():
    model = parse(
        """(float[2, 3] x) => (float[2, 3] y) {
            q = QuantizeLinear(x, step, zero)
            h = DequantizeLinear(q, step, zero)
            first = DequantizeLinear(weight, steps)
            again = DequantizeLinear(weight, steps)
            m = MatMul(h, first)
            y = MatMul(m, again)
        }""",
        step=scales(),
        zero=levels(),
        weight=levels(3, 3, dtype=np.int8),
        steps=scales(3),
    )
    result = lowered(model, feeds(model))
    assert parameters(result) == {"weight": 9}
    assert "Cast" not in op_types(result)
    assert "weight" in [tensor.name for tensor in model.graph.initializer]


@pytest.mark.parametrize("channels", [2, 600])
def test_integer_sums_are_exact_beyond_float32(channels):
    x, w = levels(2, channels, 4, 4) | 200, levels(4, channels, 3, 3) | 200
    check("ConvInteger", x, w, np.uint8(3), np.uint8(7), pads=[1, 0, 1, 2])
    a, b = x.reshape(2, -1), np.tile(w.reshape(4, -1), 2)[:, : 16 * channels].T
    check("MatMulInteger", a, b, np.uint8(3), levels(4) // 9)
    check("MatMulInteger", a, b, dynamic=(1,), fed=(0, 1))


@pytest.mark.parametrize("grain", [(), (4,)])
def test_qlinear(grain):
    x, y = (scales(), np.uint8(120)), (np.float32(0.05), np.uint8(100))
    w = levels(4, 2, 3, 3), scales(*grain), np.uint8(130)
    check("QLinearConv", levels(2, 2, 5, 5), *x, *w, *y, levels(4).astype(np.int32), pads=[1] * 4)
    check("QLinearMatMul", levels(2, 3, 6), *x, levels(6, 4), scales(*grain), levels(*grain), *y)
