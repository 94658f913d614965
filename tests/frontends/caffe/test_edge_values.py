"""Layers against Caffe, on zeros, both signs, tiny and huge values, and ties."""

import numpy as np
import pytest

import irconv
from tests.frontends.caffe import nets, wire
from tests.frontends.caffe.record import FOLDER
from tests.frontends.caffe.test_recorded import recorded_runs
from tests.support.artifacts import TARGETS, run
from tests.support.edge_values import FLOATS, assert_each_close

# Caffe's own formulas lose small results, as log(1 + exp(x)) does.
CANCELLING = ("bnll", "elu", "sigmoid")


@pytest.mark.parametrize("target", TARGETS)
def test_layers(target, tmp_path):
    [(inputs, expected)], output = recorded_runs("edge_values"), tmp_path / target
    source, weights = FOLDER / "edge_values.prototxt", FOLDER / "edge_values.caffemodel"
    report = irconv.convert(source, target, output=output, weights=weights, verify=False)
    results = run(output, report, [inputs[port.name] for port in report.inputs])
    assert len(results) == len(expected)
    for port, actual in zip(report.outputs, results, strict=True):
        atol = 1e-6 if port.name.startswith(CANCELLING) else 1e-35
        assert_each_close(actual, expected[port.name], atol)


def test_the_forks_layers_by_their_formulas(tmp_path):
    text = 'input: "x" input_shape { dim: [32, 1] }'
    text += "".join(nets.layer(kind, kind, "x") for kind in ("Normalize", "Swish", "ReLU6"))
    source = nets.write(tmp_path, text, wire.layer("Normalize", np.array([20.0])))
    x = FLOATS[:, None]
    normalised, swish, relu6 = nets.run(source, x)
    with np.errstate(over="ignore"):  # in float32, as the forks compute
        assert_each_close(normalised, 20 * x / np.sqrt(x * x + np.float32(1e-10)))
        assert_each_close(swish, x / (1 + np.exp(-x)), 1e-6)
    assert_each_close(relu6, x.clip(0, 6))
