"""Layers against Caffe, on zeros, both signs, tiny and huge values, and ties."""

import pytest

import irconv
from tests.caffe.record import FOLDER
from tests.caffe.test_recorded import recorded_runs
from tests.support.artifacts import TARGETS, run
from tests.support.edge_values import assert_each_close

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
