"""ConvLSTM, and stateful layers, whose states become inputs and outputs."""

import keras
import numpy as np
import pytest
import tf_keras

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import assert_reads, noise, saved, seeded, source_check
from tests.support.graphs import assert_close

pytestmark = [
    pytest.mark.filterwarnings("ignore:Layer .* does not support masking"),
    pytest.mark.usefixtures("by_table"),
    pytest.mark.parametrize("package", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)]),
]


def test_conv_lstm(package, tmp_path):
    layers, x = package.layers, package.Input((None, 5, 6, 2))
    y, *states = layers.ConvLSTM2D(2, (2, 3), 2, return_state=True, go_backwards=True)(x)
    outputs = [y, layers.ConvLSTM2D(2, 3, 2, use_bias=False)(x, initial_state=states)]
    both = layers.Bidirectional(layers.ConvLSTM2D(1, 2, padding="same", return_sequences=True))
    line = layers.ConvLSTM1D(2, 2, dilation_rate=2, activation="softmax", return_sequences=True)
    model = seeded(package.Model(x, [*outputs, both(x), line(x[:, :, 0])]))
    assert_reads(model, saved(model, tmp_path / "model.keras"), [noise(2, 3, 5, 6, 2)])


def test_masked_conv_lstm(package):
    x, mask = package.Input((3, 4, 2)), package.Input((3,), dtype="bool")
    y = package.layers.ConvLSTM1D(2, 2, return_sequences=True, return_state=True)(x, mask=mask)
    counts = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
    assert_reads(seeded(package.Model([x, mask], list(y))), inputs=[noise(3, 3, 4, 2), counts])


def test_states_carry_over_from_call_to_call(package, tmp_path):
    layers, x = package.layers, package.Input(batch_shape=(2, 3, 4), name="x")
    shared = layers.GRU(4, stateful=True, return_sequences=True, name="gru")
    y = layers.Bidirectional(layers.SimpleRNN(2, stateful=True), name="both")(shared(shared(x)))
    masked = layers.LSTM(2, stateful=True, name="lstm")(layers.Masking()(x))
    image = layers.ConvLSTM1D(2, 2, stateful=True, name="conv")(layers.Reshape((3, 4, 1))(x))
    model = seeded(package.Model(x, [y, masked, image]))
    graph = irconv.load(saved(model, tmp_path / "model.keras"))
    names = [value.name.removeprefix("past.") for value in graph.graph.inputs[1:]]
    assert sorted(names) == [
        *("both.backward.h", "both.forward.h", "conv.c", "conv.h", "gru.h", "lstm.c", "lstm.h")
    ]
    assert [value.name for value in graph.graph.outputs[3:]] == [f"present.{n}" for n in names]
    session = open_session(graph)
    states = [np.zeros(value.shape.numpy(), np.float32) for value in graph.graph.inputs[1:]]
    for seed in range(3):
        (chunk := noise(2, 3, 4, seed=seed))[0, seed:] = 0
        results = session([chunk, *states])
        assert_close(results[:3], list(map(np.asarray, model(chunk))))
        states = results[3:]


def test_a_stateful_model_is_checked_and_left_as_it_was(package, tmp_path):
    lstm = package.layers.LSTM(8, stateful=True)
    model = seeded(package.Sequential([package.Input(batch_shape=(1, 2, 3)), lstm]))
    model(noise(1, 2, 3))
    before = [state.numpy().copy() for state in lstm.states]
    assert source_check(irconv.convert(model, output=tmp_path / "model.onnx")).made
    np.testing.assert_array_equal([state.numpy() for state in lstm.states], before)


def test_a_stateful_layer_with_an_initial_state(package, tmp_path):
    x, start = package.Input(batch_shape=(2, 2, 3)), package.Input(batch_shape=(2, 2))
    y = package.layers.GRU(2, stateful=True)(x, initial_state=start)
    report = irconv.convert(seeded(package.Model([x, start], y)), output=tmp_path / "model.onnx")
    assert source_check(report).made
    assert len(report.inputs) == (2 if package is keras else 3)
