"""Layers that make features: lookups, buckets, encodings and spectrograms."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import assert_reads, noise, saved, source_check
from tests.support.edge_values import assert_each_close

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
BOTH = pytest.mark.parametrize("package", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)])

VOCABULARY = [12, -5, 2**40 + 1, 7, 3]
IDS = np.array([[12, 12, 0], [2**40, 2**40 + 1, -5], [-1, -7, 3], [1, 2, 6], [5, 8, 99]])


def assert_equal(model, source, *inputs):
    results = open_session(irconv.load(source))(list(inputs))
    for result, expected in zip(results, model(list(inputs)), strict=True):
        assert_each_close(result, expected)


@BOTH
@pytest.mark.usefixtures("by_table")
def test_lookups_and_encodings(package, tmp_path):
    layers = package.layers
    ids, x = package.Input((3,), dtype="int64"), package.Input((3,))
    options = [
        {},
        {"mask_token": 0, "num_oov_indices": 3},
        {"mask_token": 0, "invert": True},
        {"output_mode": "multi_hot", "num_oov_indices": 2},
        {"output_mode": "count", "max_tokens": 9, "pad_to_max_tokens": True},
        {"output_mode": "tf_idf", "idf_weights": [0.5, 1, 2, 3, 4]},
    ]
    outputs = [layers.IntegerLookup(vocabulary=VOCABULARY, **each)(ids) for each in options]
    outputs.append(layers.IntegerLookup(vocabulary=list(range(200, 0, -2)))(ids))
    outputs.append(layers.IntegerLookup(vocabulary=VOCABULARY, output_mode="one_hot")(ids[:, :1]))
    outputs += [layers.CategoryEncoding(6, mode)(outputs[0]) for mode in ("multi_hot", "count")]
    for mode in "int", "multi_hot":
        outputs.append(layers.Discretization([-1.0, 0.0, 0.1], output_mode=mode)(x))
    model = package.Model([ids, x], outputs)
    numbers = np.float32([[-1, -0.0, 0.1], [np.nan, np.inf, -np.inf], [0.0999, -1.0001, 0]])
    assert_equal(model, model, IDS, numbers)
    assert_equal(model, saved(model, tmp_path / "model.keras"), IDS, numbers)


@BOTH
def test_what_a_layer_has_adapted_to(package, tmp_path):
    lookup, buckets = package.layers.IntegerLookup(), package.layers.Discretization(num_bins=3)
    lookup.adapt(IDS[:3])
    buckets.adapt(noise(9, 3))
    ids, x = package.Input((3,), dtype="int64"), package.Input((3,))
    model = package.Model([ids, x], [lookup(ids), buckets(x)])
    assert_equal(model, saved(model, tmp_path / "model.keras"), IDS, noise(5, 3))


@pytest.mark.slow
def test_an_exported_model_with_a_lookup(tmp_path):
    ids, layers = keras.Input((3,), dtype="int64"), keras.layers
    indices = layers.IntegerLookup(vocabulary=VOCABULARY, num_oov_indices=2)(ids)
    model = keras.Model(ids, layers.Dense(2)(layers.CategoryEncoding(7)(indices)))
    model.export(tmp_path / "saved", verbose=False)
    assert_reads(model, tmp_path / "saved", [IDS])


def test_strings_are_refused_with_the_cut_that_avoids_them():
    ids = keras.Input((3,), dtype="int64")
    with pytest.raises(irconv.UnsupportedError, match="--inputs hashed"):
        irconv.load(keras.Model(ids, keras.layers.Hashing(4, name="hashed")(ids)))


@pytest.mark.usefixtures("by_table")
def test_bicubic_weights_are_rounded_as_tensorflow_rounds_them():
    x, layers = keras.Input((None, 7, 2)), keras.layers
    larger = [layers.UpSampling2D(size, interpolation="bicubic")(x) for size in (2, 3)]
    model = keras.Model(x, [layers.Resizing(4, 9, "bicubic")(x), *larger])
    assert_reads(model, tolerance=1e-5)


@pytest.mark.slow
def test_spectrograms_and_patches():
    x, ops = keras.Input((96,)), keras.ops
    mel = keras.layers.MelSpectrogram(32, 8, sampling_rate=8000, num_mel_bins=5)(x)
    spectrum = ops.stft(x, 12, 4, 16)
    patches = ops.image.extract_patches(ops.reshape(x, (-1, 6, 8, 2)), 3, 2, padding="same")
    outputs = [mel, *spectrum, ops.istft(spectrum, 12, 4, 16), *ops.fft((x, x * x)), patches]
    assert_reads(keras.Model(x, outputs))


@pytest.mark.slow
def test_complex_tensors_between_layers(tmp_path):
    x = tf_keras.Input((64,))
    spectrum = tf.signal.stft(x, 16, 8)
    model = tf_keras.Model(x, tf.abs(spectrum[:, 1:] * 2) + tf.math.imag(spectrum)[:, :-1])
    report = irconv.convert(saved(model, tmp_path / "m.h5"), output=tmp_path / "m.onnx", trust=True)
    assert source_check(report).made
    with pytest.raises(irconv.UnsupportedError, match="complex"):
        irconv.load(tf_keras.Model(x, spectrum))
