"""What a custom layer does with `training` is kept, or a warning says that it is lost."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers, ops

import irconv
from tests.support.training import Trained, numbers, regenerate, seeded, shared_axes

# irconv unfolds a layer that calls only Keras, and gives one that calls TensorFlow to tf2onnx.
BOTH_WAYS = pytest.mark.parametrize("tanh", [ops.tanh, tf.tanh], ids=["unfolded", "traced"])


class Custom(layers.Layer):
    def __init__(self, step, part=None):
        super().__init__(name="custom")
        self.step, self.part, self.seed = step, part, keras.random.SeedGenerator(1)

    def call(self, x, training=None):
        return self.step(self, x, training)


def model_of(layer):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((5, 4))
    return keras.Model(inputs, layer(layers.Dense(4, bias_initializer="glorot_normal")(inputs)))


def drop_path(layer, x, training):
    if not training:
        return x
    return x / 0.75 * ops.floor(0.75 + keras.random.uniform((len(x), 1, 1), seed=layer.seed))


@BOTH_WAYS
@pytest.mark.parametrize("part", [lambda: layers.Dropout(0.25), lambda: Custom(drop_path)])
def test_dropout_follows_the_argument(part, tanh, tmp_path):
    layer = Custom(lambda own, x, training: own.part(tanh(x), training=training), part())
    old = Trained(model_of(layer))
    state = [x.numpy() for x in old.model.variables]
    new = regenerate(old.model, "torch", tmp_path)
    np.testing.assert_equal([x.numpy() for x in old.model.variables], state)
    got, wanted = new(x := numbers(2000, 5, 4)), old(x)
    assert (got == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert shared_axes(got == 0) == shared_axes(wanted == 0)


@BOTH_WAYS
def test_dropout_that_is_switched_off_stays_so(tanh, tmp_path):
    layer = Custom(lambda own, x, _: own.part(tanh(x), training=False), layers.Dropout(0.25))
    assert regenerate(model_of(layer), "torch", tmp_path)(numbers(50, 5, 4)).all()


@BOTH_WAYS
@pytest.mark.parametrize("target", ["torch", "keras"])
@pytest.mark.parametrize("follows", [True, False])
def test_batch_norm_trains_only_if_it_is_told_to(follows, target, tanh, tmp_path):
    def step(own, x, training):
        return own.part(tanh(x), training=training and follows)

    old = Trained(model_of(Custom(step, layers.BatchNormalization())))
    seeded(old.model.layers[-1].part)
    new, x = regenerate(old.model, target, tmp_path), numbers(16, 5, 4)
    np.testing.assert_allclose(new.gradients(x), old.gradients(x), rtol=1e-2, atol=2e-3)
    np.testing.assert_allclose(new.statistics("mean"), old.statistics("mean"), atol=1e-5)


@BOTH_WAYS
def test_dropout_within_attention_within_a_custom_layer(tanh, tmp_path):
    attention = layers.MultiHeadAttention(2, 2, dropout=0.3)
    layer = Custom(lambda own, x, training: own.part(tanh(x), x, training=training), attention)
    old = Trained(model_of(layer))
    new, x = regenerate(old.model, "torch", tmp_path), numbers(1, 5, 4).repeat(20_000, 0)
    np.testing.assert_allclose(new(x).std(0), old(x).std(0), rtol=0.08, atol=1e-4)


def test_the_custom_gradient_of_silu_is_its_own(tmp_path):
    old = Trained(model_of(Custom(lambda _, x, __: tf.nn.silu(x))))
    new, x = regenerate(old.model, "torch", tmp_path), numbers(16, 5, 4)
    np.testing.assert_allclose(new.gradients(x), old.gradients(x), rtol=1e-3, atol=1e-4)


def test_a_layer_of_keras_2(tmp_path):
    class Block(tf_keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = tf_keras.layers.Dropout(0.25)

        def call(self, x, training=None):
            return self.dropout(x, training=training)

    new = regenerate(tf_keras.Sequential([tf_keras.Input((4,)), Block()]), "torch", tmp_path)
    assert (new(numbers(2000, 4)) == 0).mean() == pytest.approx(0.25, abs=0.03)


def test_a_sublayer_that_only_training_calls_is_named(tmp_path):
    layer = Custom(lambda own, x, training: own.part(x) if training else x, layers.GaussianNoise(1))
    [warning] = irconv.convert(model_of(layer), "torch", output=tmp_path / "out").warnings
    assert "what custom does only in training mode" in warning


@tf.custom_gradient
def reversed_gradient(x):
    return tf.identity(x), tf.negative


LOST = {
    "the custom gradient in custom": lambda _, x, __: reversed_gradient(x),
    "what custom does only in training mode": lambda _, x, training: x * (2 if training else 1),
}


@pytest.mark.parametrize("phrase", LOST)
def test_what_a_graph_cannot_hold_is_named(phrase, tmp_path):
    report = irconv.convert(model_of(Custom(LOST[phrase])), "torch", output=tmp_path / "out")
    assert report.warnings == [f"In training, the result will lack {phrase}."]
