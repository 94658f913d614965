"""Models of Keras 2, as tf-keras makes and saves them."""

import json

import h5py
import pytest
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers as L

import irconv
from tests.frontends.keras.support import assert_reads, saved, seeded, source_check
from tests.frontends.keras.test_layers import TOKENS, masked

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


def nested():
    """Models in models, frozen in part, so that their weights are listed out of order."""
    x = keras.Input((6, 4))
    block = keras.Sequential([L.Dense(4, trainable=False), L.BatchNormalization(), L.Dense(4)])
    inner = keras.Model(x, [L.BatchNormalization()(block(x)), L.Conv1D(4, 1, name="a/b")(x)])
    declared = keras.Sequential([L.Dense(4, "hard_sigmoid", input_shape=(6, 4)), L.PReLU()])
    y = keras.Input((6, 4))
    first, second = inner(declared(declared(y)))
    state = L.GlobalMaxPooling1D()(second)
    steps = L.LSTM(4, return_sequences=True)(inner(first)[0], initial_state=[state, state])
    steps = L.Bidirectional(L.GRU(2, return_sequences=True))(steps)
    return seeded(keras.Model(y, L.MultiHeadAttention(2, 2)(steps, L.LeakyReLU(0.1)(second))))


@pytest.mark.usefixtures("by_table")
def test_nested_models(tmp_path):
    model = nested()
    assert_reads(model)
    assert_reads(model, saved(model, tmp_path / "model.h5"))
    assert_reads(model, saved(model, tmp_path / "model.keras"))


def functions(x):
    yield from (x * 2 + x, 1 - x, x / 3, x**2, -x, tf.maximum(x, 0.5), tf.cast(x > 0, "float32"))
    yield from (tf.nn.relu6(x + 3), tf.nn.gelu(x), tf.nn.softmax(x), tf.nn.leaky_relu(x, 0.3))
    yield from (tf.reduce_mean(x, [1, 2], keepdims=True), tf.argmax(x, -1), tf.sigmoid(x))
    yield from (x[:, 1:, ::2, 0], x[..., None], tf.transpose(x, [0, 3, 1, 2]), tf.concat([x, x], 1))
    yield tf.reshape(x, [tf.shape(x)[0], -1, 2])
    yield from (*tf.split(x, [1, -1, 1], 3), tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"))
    yield from (tf.matmul(x, x, transpose_b=True), tf.clip_by_value(x, 0, 1), tf.stack([x, x], 1))
    yield from (tf.image.resize(x, (5, 7)), tf.nn.depth_to_space(x, 2), tf.nn.l2_normalize(x, -1))
    yield from (tf.gather(x, [2, 0], axis=1), tf.squeeze(tf.expand_dims(x, 1), 1))


@pytest.mark.usefixtures("by_table")
def test_tensorflow_functions(tmp_path):
    x = keras.Input((4, 6, 4))
    model = keras.Model(x, list(functions(x)))
    assert_reads(model)
    assert_reads(model, saved(model, tmp_path / "model.h5"))


@pytest.mark.usefixtures("by_table")
def test_masks(tmp_path):
    tokens = keras.Input((None,), dtype="int32")
    model = seeded(keras.Model(tokens, list(masked(L, tokens))))
    assert_reads(model, saved(model, tmp_path / "model.h5"), [TOKENS])


def small():
    return seeded(keras.Sequential([L.Conv2D(2, 3, input_shape=(5, 5, 3)), L.Flatten()]))


def test_json_with_weights_beside_it(tmp_path):
    model = small()
    (tmp_path / "net.json").write_text(model.to_json())
    model.save_weights(tmp_path / "trained.h5")
    assert_reads(model, tmp_path / "trained.h5")
    assert source_check(irconv.convert(tmp_path / "net.json", output=tmp_path / "net.onnx")).made


def test_lambda_runs_only_with_trust(tmp_path):
    model = small()
    model.add(L.Lambda(lambda x: x * 2))
    path = saved(model, tmp_path / "model.h5")
    with pytest.raises(irconv.UnsupportedError, match="--trust"):
        irconv.load(path)
    report = irconv.convert(path, output=tmp_path / "cut.onnx", outputs=model.layers[1].name)
    assert "--trust" in source_check(report).detail
    assert_reads(model, path, trust=True)


def test_an_activation_of_the_users_is_not_guessed_from_its_name(tmp_path):
    """Older releases save such a function by its name alone."""
    path = saved(small(), tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"linear"', '"sin"')
    with pytest.raises(irconv.UnsupportedError, match="does not know the activation sin"):
        irconv.load(path)


def test_report_says_when_no_keras_loads_the_file(tmp_path):
    path = saved(small(), tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1]["config"]["kernel_initializer"]["class_name"] = "MyOwn"
        file.attrs["model_config"] = json.dumps(config)
    check = source_check(irconv.convert(path, output=tmp_path / "model.onnx"))
    assert not check.made
    assert "tf_keras cannot load the file" in check.detail
    assert "MyOwn" in check.detail
