"""Random graphs hold the layout sweep and the back ends to onnxruntime."""

import os

import pytest

from tests.support.artifacts import assert_converts
from tests.support.graphs import feeds
from tests.support.layout import assert_sweep_holds
from tests.support.random_graphs import RandomGraph

SCALE = int(os.environ.get("IRCONV_RANDOM_SCALE", "1"))


@pytest.mark.parametrize("seed", range(100 * SCALE))
def test_layout_sweep(seed):
    model = RandomGraph(seed).build()
    assert_sweep_holds(model, N=3)
    assert_sweep_holds(model, "nchw", (), N=1)


@pytest.mark.parametrize("target", ["torch", "keras", "tflite"])
@pytest.mark.parametrize("seed", range(1000, 1000 + 40 * SCALE))
def test_back_end(seed, target, tmp_path):
    model = RandomGraph(seed).build()
    assert_converts(model, target, tmp_path, feeds(model, N=4))
