"""A file written on TensorFlow predicts and trains on Keras's other backends."""

import os
import subprocess
import sys

import numpy as np
import pytest

import irconv
from tests.backends.keras.cases import NORM, case
from tests.support.graphs import assert_close, reference

BODY = """
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  b = BatchNormalization(a, g, c, mean, var)
    d = PRelu(b, slope)  e = Resize<mode="linear">(d, , scales)  f = Mul(e, gain)
    h = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(f)  i = Reshape(h, flat)
    j = Slice(i, last, lowest, two, last)  k = Transpose<perm=[2,0,1]>(j)
    s, state = GRU<hidden_size=2>(k, gates, recurrence)  p = Squeeze(state, zero)
"""
WEIGHTS = NORM | {
    "w": (4, 2, 3, 3),
    "slope": (4, 1, 1),
    "scales": np.float32([1, 1, 2, 2]),
    "gain": (4, 1, 1),
    "flat": [0, 4, -1],
    "last": [-1],
    "lowest": [-(2**63)],
    "two": [2],
    "zero": [0],
    "gates": (1, 6, 4),
    "recurrence": (1, 6, 2),
    "token": (1, 2),
}
ENDINGS = {
    "functional": "n = Shape(p)  t = Expand(token, n)  y = Add(p, t)",
    "subclass": "n = Shape(p)  t = ConstantOfShape(n)  y = Sum(p, t, token)",
}

USER = """
import runpy, sys
sys.modules["tensorflow"] = None
import keras, numpy as np

for folder in sys.argv[1:]:
    if folder.endswith("subclass"):
        runpy.run_path(f"{folder}/model.py")
    model, x = keras.models.load_model(f"{folder}/model.keras"), np.load(f"{folder}.npy")
    y = model.predict(x, verbose=0)
    before = [weight.numpy().copy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(x, y + 1, verbose=0)
    still = [w.path for w, old in zip(model.trainable_weights, before) if (w.numpy() == old).all()]
    assert not still, still
    np.save(f"{folder}-{keras.backend.backend()}.npy", y)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Each form's folder, with onnxruntime's outputs for the input that lies beside it."""
    root, outputs = tmp_path_factory.mktemp("backends"), {}
    for form, ending in ENDINGS.items():
        given = case("float[N,2,H,W] x", BODY + ending, **WEIGHTS)
        report = irconv.convert(given.model, "keras", output=root / form, verify=False)
        assert report.needs_source == (form == "subclass")
        np.save(root / form, given.inputs()[0].transpose(report.inputs[0].perm))
        outputs[root / form] = reference(given.model, given.inputs())
    return outputs


@pytest.mark.parametrize("backend", [pytest.param("jax", marks=pytest.mark.slow), "torch"])
def test_predict_and_fit(written, backend):
    result = subprocess.run(
        [sys.executable, "-c", USER, *written],
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    for folder, want in written.items():
        assert_close([np.load(f"{folder}-{backend}.npy")], want)
