"""Models that compute in 16 bits, as Keras files and as SavedModels."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import saved, seeded, source_check

SLOW = pytest.mark.slow


def network(policy):
    keras.config.set_dtype_policy(policy)
    try:
        x = keras.Input((6, 4, 2), dtype="float32")
        y = L.BatchNormalization()(L.Conv2D(4, 3, padding="same", activation="gelu")(x))
        y = L.LayerNormalization()(L.Reshape((6, 4))(L.AveragePooling2D(2)(y)))
        y = L.MultiHeadAttention(2, 2)(y, y, use_causal_mask=True) * 0.5 + y
        y = L.Dense(3, dtype="float32")(L.GRU(4, recurrent_initializer="zeros")(y))
        return seeded(keras.Model(x, y))
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("policy", "target"),
    [
        ("bfloat16", "onnx"),
        pytest.param("mixed_bfloat16", "onnx", marks=SLOW),
        pytest.param("mixed_bfloat16", "torch", marks=SLOW),
        pytest.param("mixed_bfloat16", "keras", marks=SLOW),
        pytest.param("mixed_float16", "keras", marks=SLOW),
        pytest.param("bfloat16", "torch", marks=SLOW),
        pytest.param("bfloat16", "keras", marks=SLOW),
    ],
)
@pytest.mark.usefixtures("by_table")
def test_a_keras_file(policy, target, tmp_path):
    path = saved(network(policy), tmp_path / "model.keras")
    assert source_check(irconv.convert(path, target, output=tmp_path / target)).made


@SLOW
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "bfloat16", "mixed_float16"])
def test_an_exported_model(policy, tmp_path):
    network(policy).export(tmp_path / "saved", verbose=False)
    assert source_check(irconv.convert(tmp_path / "saved", output=tmp_path / "model.onnx")).made


def test_bfloat16_keeps_its_range(tmp_path):
    """In float16, which tf2onnx would use, these are infinite or zero."""
    module = tf.Module()
    module.scale = tf.Variable([1e20, 1e-20], dtype=tf.bfloat16, name="scale")
    function = tf.function(lambda x: tf.cast(tf.cast(x, tf.bfloat16) * module.scale * 4, x.dtype))
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function(tf.TensorSpec([2])))
    model, x = irconv.load(tmp_path), np.float32([1e6, -1.2345])
    assert "scale" in model.graph.initializers
    np.testing.assert_array_equal(open_session(model)([x])[0], function(x))
