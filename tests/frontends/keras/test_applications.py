"""Full-size networks of keras.applications, with seeded weights, become PyTorch."""

import keras
import numpy as np
import pytest

import irconv
from tests.frontends.keras.support import saved, source_check
from tests.support.artifacts import run
from tests.support.graphs import assert_close

pytestmark = pytest.mark.slow


def images(count, seed):
    """Patches under noise, since pooling makes all white noise alike."""
    rng = np.random.default_rng(seed)
    patches = rng.uniform(0, 200, (count, 7, 7, 3)).repeat(32, 1).repeat(32, 2)
    return (patches + rng.uniform(0, 55, patches.shape)).astype(np.float32)


def with_real_statistics(model):
    """Seeded scales and biases, and the batch norm statistics that those lead to."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            is_scale = "gamma" in weight.name or "layer_scale" in weight.path
            weight.assign(rng.uniform(*((0.5, 1) if is_scale else (-0.1, 0.1)), weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images(8, seed=1), training=True)
    return model


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny"])
def test_application(name, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(224, 224, 3), classifier_activation=None
    )
    path = saved(with_real_statistics(model), tmp_path / "model.keras")
    report = irconv.convert(path, "torch", output=tmp_path / "out")
    x = images(2, seed=2)
    [got], want = run(tmp_path / "out", report, [x]), np.asarray(model(x))
    source = (tmp_path / "out" / "model.py").read_text()
    print(f"{name}: error {np.abs(got - want).max() / np.abs(want).max():.1e}")

    assert np.abs(want[0] - want[1]).max() > 0.01 * np.abs(want).max(), "the check is blind"
    assert_close([got], [want])
    assert source_check(report).made
    norms = sum(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)
    assert source.count("nn.BatchNorm2d(") == norms
    # Only LayerNorm and Linear, which work on the last axis, make PyTorch leave channels-first.
    assert source.count(".permute(") <= 2 * source.count("nn.LayerNorm(")
