"""Each activation against Darknet, on zeros, both signs, and tiny and huge values."""

import numpy as np
import pytest

import irconv
from tests.frontends.darknet import cases
from tests.support.artifacts import TARGETS, run
from tests.support.edge_values import assert_each_close

# Darknet's formulas lose small results, as 2 / (1 + exp(-2x)) - 1 does, and so does
# onnxruntime's Sigmoid.
CANCELLING = {"elu", "gelu", "loggy", "logistic", "mish", "selu", "stair", "swish", "tanh"}
# Where exp(x) overflows, Darknet's are 0 times infinity. irconv goes on in a straight line.
SLOPES = {"elu": 1, "selu": 1.0507}


@pytest.mark.parametrize("target", TARGETS)
def test_activations(target, tmp_path):
    recorded, output = cases.recorded("edge_values"), tmp_path / target
    cfg = cases.stage(tmp_path, "edge_values")
    report = irconv.convert(cfg, target, output=output, verify=False)
    [actual], [expected] = run(output, report, [recorded["input"]]), recorded["outputs"].values()
    for channel, name in enumerate(cases.ACTIVATIONS):
        want = expected[:, channel]
        if name in SLOPES:
            want = np.where(np.isnan(want), 2 * SLOPES[name] * recorded["input"][:, 0], want)
        assert_each_close(actual[:, channel], want, 1e-6 if name in CANCELLING else 1e-35)
