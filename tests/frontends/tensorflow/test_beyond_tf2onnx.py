"""Signals, images and TensorArrays, which tf2onnx lacks or gets wrong, against TensorFlow."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import noise, source_check
from tests.support.artifacts import run
from tests.support.edge_values import FLOATS, assert_each_close, pairs
from tests.support.graphs import assert_close, op_types

S, M, RAW = tf.signal, tf.math, tf.raw_ops
INPUTS = {
    "wave": noise(2, 50),
    "cube": noise(2, 4, 6, seed=2),
    "image": noise(2, 7, 6, 2, seed=3),
    "rows": noise(5, 3, seed=4),
}
FREE_AXES = {"wave": 2, "cube": 1, "image": 3, "rows": 1}


def parts(z):
    return tf.stack([M.real(z), M.imag(z)])


def joined(cube):
    return tf.complex(cube, cube[:, ::-1] + 3)


def patches(image, strides, rates, padding):
    return tf.image.extract_patches(image, [1, 3, 2, 1], [1, *strides, 1], [1, *rates, 1], padding)


def filled(rows, index, steps=None, **options):
    def step(i, array):
        return i + 1, array.write(index(i), rows[i] * 2)

    start = tf.TensorArray(tf.float32, **options)
    count = tf.shape(rows)[0] if steps is None else steps
    return tf.while_loop(lambda i, _: i < count, step, [0, start])[1]


def fibonacci(rows):
    def step(i, array):
        return i + 1, array.write(i, array.read(i - 1) + array.read(i - 2))

    start = tf.TensorArray(tf.float32, 6, clear_after_read=False)
    start = start.write(0, rows[:, 0]).write(1, rows[:, 1])
    return tf.while_loop(lambda i, _: i < 6, step, [2, start])[1].stack()


def filtered(rows):
    def step(i, array):
        return i + 1, tf.cond(
            rows[i, 0] > 0, lambda: array.write(array.size(), rows[i]), lambda: array
        )

    start = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    return tf.while_loop(lambda i, _: i < tf.shape(rows)[0], step, [0, start])[1].stack()


QUICK = {
    "stft": lambda wave: parts(S.stft(wave, 12, 5, pad_end=True)),
    "cropped_rfft": lambda wave: tf.abs(S.rfft(wave, [21])),
    "irfft": lambda cube: S.irfft(joined(cube), [7]),
    "quotient": lambda cube: parts(joined(cube) * 2j / M.conj(joined(cube[::-1]))),
    "mfcc": lambda wave: RAW.Mfcc(
        spectrogram=RAW.AudioSpectrogram(
            input=tf.transpose(wave), window_size=30, stride=7, magnitude_squared=True
        ),
        sample_rate=8000,
        filterbank_channel_count=5,
        dct_coefficient_count=4,
    ),
    "same_patches": lambda image: patches(image, (2, 3), (2, 1), "SAME"),
    "bicubic": lambda image: tf.image.resize(image, (5, 11), "bicubic"),
    "backwards": lambda rows: tf.scan(tf.add, rows, reverse=True),
    "stopped_early": lambda rows: filled(rows, lambda i: i, 2, size=4).stack(),
}
CASES = QUICK | {
    "padded_rfft": lambda wave: parts(S.rfft(wave, [70])),
    "long_rfft": lambda wave: parts(S.rfft(tf.tile(wave, [1, 30]))),
    "fft": lambda cube: parts(S.ifft(S.fft2d(joined(cube)))),
    "rfft2d": lambda cube: parts(S.rfft2d(cube, [3, 8])),
    "irfft2d": lambda cube: S.irfft2d(joined(cube), [5, 12]),
    "inverse_stft": lambda wave: S.inverse_stft(S.stft(wave, 16, 4) * 0.5, 16, 4),
    "dct": lambda cube: S.idct(S.dct(cube, norm="ortho") + S.mfccs_from_log_mel_spectrograms(cube)),
    "frame": lambda wave: S.overlap_and_add(S.frame(wave, 9, 4, pad_end=True, pad_value=1), 3),
    "polar": lambda cube: parts(tf.exp(M.log(joined(cube)) * tf.cast(cube, tf.complex64))),
    "angle": lambda cube: M.angle(tf.square(joined(cube))),
    "moved": lambda cube: parts(
        tf.reduce_sum(tf.concat(tf.split(S.fftshift(joined(cube), 2), 2, 2)[::-1], 1), 1)[:, 1:]
    ),
    "product": lambda cube: parts(tf.matmul(joined(cube), joined(-cube), adjoint_b=True)),
    "spectrogram": lambda wave: RAW.AudioSpectrogram(
        input=tf.transpose(wave), window_size=16, stride=9
    ),
    "valid_patches": lambda image: patches(image, (3, 1), (1, 2), "VALID"),
    "volume_patches": lambda image: tf.extract_volume_patches(
        tf.stack([image, -image], 3), [1, 2, 3, 2, 1], [1, 2, 2, 1, 1], "SAME"
    ),
    "old_bicubic": lambda image: RAW.ResizeBicubic(images=image, size=[10, 4]),
    "corner_bicubic": lambda image: RAW.ResizeBicubic(
        images=image, size=[1, 13], align_corners=True
    ),
    "lower_bound": lambda rows: tf.searchsorted(tf.sort(tf.round(rows)), tf.round(-rows)),
    "upper_bound": lambda rows: tf.searchsorted(tf.sort(tf.round(rows)), tf.round(rows), "right"),
    "scan": lambda rows: tf.scan(tf.add, rows),
    "mapped": lambda rows: tf.map_fn(tf.sin, rows),
    "growing": lambda rows: filled(rows, lambda i: i, size=0, dynamic_size=True).stack(),
    "with_gaps": lambda rows: filled(rows, lambda i: 2 * i, size=0, dynamic_size=True).stack(),
    "overwritten": lambda rows: filled(rows, lambda i: 0, size=1).stack(),
    "gathered": lambda rows: filled(rows, lambda i: i, size=5).gather([3, 0]),
    "concatenated": lambda rows: filled(rows, lambda i: 4 - i, size=5).concat(),
    "scattered": lambda rows: tf.TensorArray(tf.float32, 4).scatter([2, 0], rows[:2]).stack(),
    "fibonacci": fibonacci,
    "filtered": filtered,
}
GROWS_IN_A_LOOP = {"growing", "with_gaps", "filtered", "fibonacci"}


def save(folder, function, **specs):
    concrete = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(tf.Module(), str(folder), concrete)
    return concrete


@pytest.mark.parametrize(
    ("target", "is_dynamic", "cases"),
    [
        ("onnx", True, QUICK),
        pytest.param("onnx", False, CASES, marks=pytest.mark.slow),
        pytest.param("onnx", True, CASES, marks=pytest.mark.slow),
        pytest.param("torch", True, CASES, marks=pytest.mark.slow),
        pytest.param("keras", True, CASES, marks=pytest.mark.slow),
    ],
)
def test_a_saved_model(target, is_dynamic, cases, tmp_path):
    names = [name for name in cases if target != "keras" or name not in GROWS_IN_A_LOOP]

    def compute(**inputs):
        keys = {name: next(iter(inspect.signature(cases[name]).parameters)) for name in names}
        return {name: cases[name](inputs[key]) for name, key in keys.items()}

    specs = {
        name: tf.TensorSpec([None] * (free := FREE_AXES[name] * is_dynamic) + [*x.shape[free:]])
        for name, x in INPUTS.items()
    }
    expected = save(tmp_path / "saved", compute, **specs)(**INPUTS)
    report = irconv.convert(tmp_path / "saved", target, output=tmp_path / target, verify=False)
    results = run(tmp_path / target, report, [INPUTS[port.name] for port in report.inputs])
    faults = []
    for port, result in zip(report.outputs, results, strict=True):
        try:
            assert_close([result], [expected[port.name].numpy()], 1e-5)
        except AssertionError as error:
            faults.append(f"{port.name}: {error}")
    assert len(results) == len(names)
    assert not faults, "\n".join(faults)


def test_edge_values(tmp_path):
    """Squared, these parts would overflow or vanish. Many boundaries are searched by halving."""
    x, y = pairs(np.append(FLOATS, np.float32(np.inf)))

    def compute(x, y):
        many = sorted([*FLOATS.tolist()] * 3)
        return {
            "abs": tf.abs(tf.complex(x, y)),
            "few": RAW.Bucketize(input=x * y, boundaries=[-1.0, 0.0, 0.0, 2.5]),
            "many": RAW.Bucketize(input=x + y, boundaries=many),
        }

    expected = save(tmp_path, compute, x=tf.TensorSpec([None]), y=tf.TensorSpec([None]))(x, y)
    results = open_session(irconv.load(tmp_path))([x, y])
    assert_each_close(results[0], expected["abs"])
    is_normal = ~((abs(x) < 1e-11) & (abs(y) < 1e-11))  # TensorFlow flushes their product to zero
    assert_each_close(results[1][is_normal], expected["few"][is_normal])
    assert_each_close(results[2], expected["many"])


def test_a_table_of_integers(tmp_path):
    module, keys = tf.Module(), np.int64([2**40 + 1, -3, *range(200, 0, -2)])
    entries = tf.lookup.KeyValueTensorInitializer(keys, noise(len(keys)))
    module.table = tf.lookup.StaticHashTable(entries, 9)
    function = tf.function(lambda ids: module.table.lookup(ids) - module.table.lookup(ids + 1))
    concrete = function.get_concrete_function(tf.TensorSpec([None, 3], tf.int64))
    tf.saved_model.save(module, str(tmp_path), concrete)
    ids = np.int64([[2**40, -4, 200], [-9, 2**62, 7]])
    assert_each_close(open_session(irconv.load(tmp_path))([ids])[0], function(ids))


def test_a_list_that_is_filled_in_order_is_not_copied_at_each_step(tmp_path):
    save(tmp_path, CASES["mapped"], rows=tf.TensorSpec([None, 3]))
    assert "ScatterND" not in [node.op_type for node in irconv.load(tmp_path).graph.all_nodes()]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 4])
def test_recurrent_layers_are_still_found(steps, tmp_path):
    import tf_keras as keras

    layers = [keras.layers.LSTM(3, return_sequences=True), keras.layers.LSTM(2)]
    model, x = keras.Sequential([keras.Input((steps, 2)), *layers]), noise(2, 4, 2)
    model.save(tmp_path / "saved")
    graph = irconv.load(tmp_path / "saved")
    assert op_types(graph).count("LSTM") == 2
    assert_close(open_session(graph)([x]), [model(x).numpy()])


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda x: S.rfft(x), "real and imaginary parts"),
        (
            lambda x: tf.TensorArray(x.dtype, 1, infer_shape=False).write(0, x).concat(),
            "may differ in shape",
        ),
    ],
)
def test_refusals(compute, words, tmp_path):
    save(tmp_path, compute, x=tf.TensorSpec([None, 4]))
    with pytest.raises(irconv.UnsupportedError, match=words):
        irconv.load(tmp_path)


def test_a_frozen_keyword_spotter_starts_at_its_samples(tmp_path):
    with tf.Graph().as_default() as graph:
        file = tf.compat.v1.placeholder(tf.string, [], "file")
        audio, rate = tf.audio.decode_wav(file, 1, 800, name="decoded")
        power = RAW.AudioSpectrogram(input=audio, window_size=320, stride=160)
        RAW.Mfcc(spectrogram=power, sample_rate=rate, name="features")
    (path := tmp_path / "spotter.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(irconv.UnsupportedError, match="--inputs decoded:0"):
        irconv.load(path)
    np.savez(tmp_path / "x.npz", **{"decoded:0": noise(800, 1), "decoded:1": np.int32(16000)})
    options = {"inputs": "decoded:0", "sample": tmp_path / "x.npz"}
    report = irconv.convert(path, output=tmp_path / "m.onnx", **options)
    assert [port.name for port in report.inputs] == ["decoded:0", "decoded:1"]
    assert source_check(report).made
