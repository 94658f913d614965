"""Every operator against LiteRT's interpreter, on the file as it is."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import irconv
from irconv.frontends.tflite import operators  # noqa: F401
from irconv.frontends.tflite.table import OPERATORS, STRUCTURAL
from irconv.frontends.tflite.tensors import names_of
from irconv.runtime.sessions import open_session
from tests.frontends.tflite.cases import CASES, built, lstm_weights, quantised_net, streaming_net
from tests.frontends.tflite.nets import RELU, TANH, Net, assert_same, noise, schema


@pytest.mark.parametrize("name", CASES)
def test_it_computes_what_the_interpreter_does(name, tmp_path):
    net = built(name)
    run = open_session(net.load(tmp_path))
    assert_same(run(net.samples), net.expected())
    if name == "dynamic_sizes":
        other = [noise(2, 8, 9, 4)]
        assert_same(run(other), net.expected(other))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnx", "torch"])
@pytest.mark.parametrize("name", ["windows", "lstms", "control_flow", "detections", "mediapipe"])
def test_it_passes_its_checks(name, target, tmp_path):
    report = irconv.convert(built(name).save(tmp_path), target, output=tmp_path / "out")
    assert all(check.made for check in report.checks)


def test_each_built_in_operator_has_a_case():
    nets = [*map(built, CASES), quantised_net(), streaming_net(), stepping_net()]
    names = names_of(schema.BuiltinOperator)
    tested = {names[code.builtinCode] for net in nets for code in net.model.operatorCodes}
    known = {*OPERATORS, *STRUCTURAL}.intersection(names.values())
    assert known - tested == {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"}


def test_random_numbers_have_their_spread(tmp_path):
    net = Net()
    names = "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"
    net.giving([net.add(name, [100, 100], kind="Random") for name in names])
    spreads = (
        [np.float32([x.mean(), x.std()]) for x in xs]
        for xs in (net.computed(tmp_path), net.expected())
    )
    assert_same(*spreads, atol=0.1)


def stepping_net():
    net = Net()
    x, states = net.input(noise(2, 4)), [net.state(2, 3) for _ in range(3)]
    cell, filters = (noise(3, 4), noise(3, 3), noise(3)), (noise(6, 4), noise(6, 5), noise(3))
    how = {"fusedActivationFunction": TANH}
    return net.giving(
        net.add("LSTM", x, *lstm_weights(), *states[:2], kind="LSTM", **how),
        net.add("RNN", x, *cell, states[2], kind="RNN", **how),
        net.add(
            "SVDF", x, *filters, net.state(2, 30), kind="SVDF", rank=2, fusedActivationFunction=RELU
        ),
    )


@pytest.mark.parametrize(("build", "first"), [(streaming_net, 0.5), (stepping_net, 0)])
def test_a_state_that_is_fed_back_follows_the_interpreter(build, first, tmp_path):
    net = build()
    report = irconv.convert(net.save(tmp_path), output=tmp_path / "m.onnx")
    count, names = len(net.graph.outputs), [port.name for port in report.inputs[1:]]
    assert [port.name for port in report.outputs[count:]] == [
        name.replace("past.", "present.") for name in names
    ]
    assert report.checks[0].made and f"{names[0]} ({first})" in report.warnings[0]
    states = [np.full(port.shape, first, np.float32) for port in report.inputs[1:]]
    run, interpreter = open_session(tmp_path / "m.onnx"), net.interpreter()
    interpreter.allocate_tensors()
    for _ in range(4):
        x = noise(*net.samples[0].shape)
        results = run([x, *states])
        assert_same(results[:count], net.expected([x], interpreter))
        states = results[count:]


def test_mediapipes_crop_is_turned_to_its_landmarks(tmp_path):
    """LiteRT lacks these. In an image of its own coordinates, a crop shows where it was taken."""
    net, size = Net(), {"output_height": 4, "output_width": 4}
    corners = np.float32([[[4, 2, 0], [8, 5, 0], [5, 9, 0], [1, 6, 0]]])  # a square, turned
    pixels = np.float32(np.mgrid[:9, :12][::-1].transpose(1, 2, 0)[None])
    options = size | {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1}
    options |= {"target_rotation_radians": 0.0, "scale_x": 1.0, "scale_y": 1.0}
    custom = [bytes(flexbuffers.Dumps(each)) for each in (options, size)]
    matrix = net.add("Landmarks2TransformMatrix", net.input(corners), custom=custom[0])
    crop = net.add("TransformTensorBilinear", net.input(pixels), matrix, custom=custom[1])
    square = np.float32([[[0, 0], [4, 0], [4, 4], [0, 4]]])
    net.giving(net.add("ABS", crop), net.add("TransformLandmarks", square, matrix, custom=b""))
    rows, columns = np.mgrid[:4, :4][..., None] + 0.5
    places = np.float32([4, 2] + columns * [1, 0.75] + rows * [-0.75, 1] - 0.5)[None]
    assert_same(net.computed(tmp_path), [places, corners[..., :2]])
