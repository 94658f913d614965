"""Whole files: quantisation, names, signatures, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest

import irconv
from irconv.graph.metadata import Role, role
from irconv.runtime.sessions import open_session
from tests.frontends.tflite.cases import (
    anchors_and_scores,
    built,
    lstm_weights,
    post_process,
    quantised_net,
)
from tests.frontends.tflite.nets import (
    RELU,
    TANH,
    VALID,
    Net,
    assert_same,
    levels,
    noise,
    packed,
    scales,
    table,
)


def converted(net, folder, **options):
    report = irconv.convert(net.save(folder), output=folder / "m.onnx", **options)
    assert all(check.made for check in report.checks)
    return report


@pytest.mark.parametrize(
    "dtype", [np.int8, *(pytest.param(x, marks=pytest.mark.slow) for x in (np.uint8, np.int16))]
)
def test_static_quantisation_keeps_its_integers(dtype, tmp_path):
    net = quantised_net(dtype)
    assert converted(net, tmp_path).checks[0].tolerance == 1e-4
    assert_same(open_session(tmp_path / "m.onnx")(net.samples), net.expected(), atol=0.03)
    weight = net.load(tmp_path).graph.initializers["Conv2D.weight_quantized"]
    assert weight.dtype.is_integer() and weight.shape == [4, 3, 3, 3]


def test_dynamic_range_needs_no_tolerance(tmp_path):
    net, weight = Net(), levels(32, 64)
    stored = net.stored(weight, quantization=scales(0.01))
    net.giving(
        net.add("FULLY_CONNECTED", net.input(noise(2, 64)), stored, None, kind="FullyConnected")
    )
    report = converted(net, tmp_path)
    assert report.checks[0].tolerance == 1e-4 and "moves the outputs by" in report.warnings[0]
    results = open_session(tmp_path / "m.onnx")(net.samples)
    assert_same(results, [net.samples[0] @ (weight.T * np.float32(0.01))])
    assert_same(results, net.expected(), atol=0.3)


@pytest.mark.slow
def test_dynamic_range_in_blocks_and_in_an_lstm(tmp_path):
    """The check holds how these are read to the interpreter's integer kernels."""
    net = Net()
    steps = net.stored(np.float16(abs(noise(4, 2)) / 20))
    blocks = table("BlockwiseQuantization", scales=steps, zeroPoints=-1, blockSize=32)
    how = table("QuantizationParameters", detailsType=2, details=blocks)
    weight = net.stored(levels(128), "int4", (4, 64), quantization=how)
    x = net.add("SIN", net.input(noise(6, 64)))
    x = net.add("FULLY_CONNECTED", x, weight, noise(4), kind="FullyConnected")
    x = net.add("RESHAPE", x, [1, 6, 4])
    weights = [net.stored(levels(3, n), quantization=scales(0.005)) for n in [4] * 4 + [3] * 4]
    inputs = x, *weights, *lstm_weights()[8:], net.state(1, 3), net.state(1, 3)
    options = {"kind": "UnidirectionalSequenceLSTM", "fusedActivationFunction": TANH}
    converted(net.giving(net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **options)), tmp_path)
    assert_same(open_session(tmp_path / "m.onnx")(net.samples), net.expected(), atol=0.03)


def test_a_kernel_that_ignores_a_scale_is_refused(tmp_path):
    """RESHAPE copies the integers, whatever its result's scale is."""
    net = Net()
    x = net.input(levels(4, 6), quantization=scales(0.1))
    net.giving(net.add("RESHAPE", x, [24], out=net.tensor("int8", quantization=scales(0.2))))
    with pytest.raises(irconv.UnsupportedError, match="other numbers than its scales say"):
        converted(net, tmp_path)


def test_rows_without_a_detection_are_checked_as_zeros(tmp_path):
    net = Net()
    offsets, scores, anchors = anchors_and_scores(net)
    inputs = net.add("SIN", net.add("COS", offsets)), net.add("LOGISTIC", scores), anchors
    converted(net.giving(post_process(net, inputs, max_detections=25)), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("is_regular", [False, True])
def test_a_quantised_detector_whose_scores_tie(is_regular, tmp_path):
    net, coarse = Net(), {"quantization": scales(1 / 256)}
    offsets = net.input(levels(1, 300, 4, dtype=np.uint8), quantization=scales(0.03, 128))
    logits = net.input(levels(1, 300, 4, dtype=np.uint8), quantization=scales(0.03, 200))
    scores = net.add("LOGISTIC", logits, out=net.tensor("uint8", **coarse))
    anchors = net.stored(levels(300, 4, dtype=np.uint8), **coarse)
    net.giving(post_process(net, (offsets, scores, anchors), use_regular_nms=is_regular))
    converted(net, tmp_path)
    assert_same(open_session(tmp_path / "m.onnx")(net.samples), net.expected())


def test_samples_are_no_smaller_than_a_window(tmp_path):
    """TFLite gives an empty result for those, where other runtimes fail."""
    net, window = Net(), {"padding": VALID, "strideH": 1, "strideW": 300}
    x = net.input(noise(1, 1, 1, 1), free=[2])
    net.giving(net.add("CONV_2D", x, noise(2, 1, 300, 1), noise(2), kind="Conv2D", **window))
    converted(net, tmp_path)


def test_tiny_scores_keep_their_digits_in_onnx(tmp_path):
    net = Net()
    net.giving(net.add("LOGISTIC", net.input(np.float32([-60, -30, -17, 0, 30]))))
    irconv.convert(net.save(tmp_path), output=tmp_path / "m.onnx", verify=False)
    np.testing.assert_allclose(open_session(tmp_path / "m.onnx")(net.samples), net.expected(), 1e-5)


def two_convolutions():
    """They have one bias of zeros between them, as the converter leaves it."""
    net = Net()
    x, zeros = net.input(noise(1, 6, 6, 4), name="image"), net.stored(np.zeros(4, np.float32))
    for name in "stem", "head":
        weight = net.stored(noise(4, 3, 3, 4), name=f"model/{name}/Conv2D")
        out = net.tensor(name=f"model/{name}_relu/Relu;model/{name}/Conv2D")
        window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}
        x = net.add("CONV_2D", x, weight, zeros, out=out, kind="Conv2D", **window)
    return net.giving(x)


def test_weights_are_mapped_named_and_untied(tmp_path):
    stored = two_convolutions().load(tmp_path).graph.initializers
    assert {name for name, value in stored.items() if role(value) == Role.PARAMETER} == {
        *("stem.weight", "stem.bias", "head.weight", "head.bias")
    }
    assert not stored["stem.weight"].const_value.numpy().flags.writeable


def test_the_layout_sweep_leaves_no_transposes(tmp_path):
    irconv.passes.set_layout(model := two_convolutions().load(tmp_path), "nchw")
    assert [node.op_type for node in model.graph] == ["Conv", "Relu"] * 2


def test_a_cut_is_checked_and_drops_what_is_unsupported(tmp_path):
    net = two_convolutions()
    net.giving(net.add("Unheard", *net.graph.outputs, custom=b""))
    with pytest.raises(irconv.UnsupportedError, match="custom operator Unheard"):
        net.load(tmp_path)
    report = converted(net, tmp_path, inputs="stem", outputs="head")
    assert [port.name for port in (*report.inputs, *report.outputs)] == ["stem", "head"]


def test_signatures(tmp_path):
    first = Net()
    default, x = Net(first), noise(3)
    first.giving(first.add("COS", first.input(x))).sign("encode", ["x"], ["latent"])
    default.giving(default.add("SIN", default.input(x))).sign("serving_default", ["x"], ["y"])
    assert_same(first.computed(tmp_path), [np.sin(x)])
    model = first.load(tmp_path, inputs="x", outputs="latent", from_="tensorflow")
    assert [port.name for port in (*model.graph.inputs, *model.graph.outputs)] == ["x", "latent"]
    assert_same(open_session(model)([x]), [np.cos(x)])


def test_all_unsupported_options_come_in_one_list(tmp_path):
    net = Net()
    x = net.add("ADD", net.input(noise(2, 4)), 1.0, kind="Add", fusedActivationFunction=5)
    net.giving(net.add("FULLY_CONNECTED", x, noise(4, 4), kind="FullyConnected", weightsFormat=1))
    with pytest.raises(irconv.UnsupportedError, match=r"activation 5.*\n.*its weights_format"):
        net.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.operators[0].inputs.append(99), "refers to tensor 99"),
        (lambda graph: graph.operators.reverse(), "read before it is computed"),
        (lambda graph: graph.tensors[2].shape.append(9), "has 5 axes"),
        (lambda graph: graph.tensors[2].shape.__setitem__(0, 9), "needs 1,296 bytes"),
        (lambda graph: graph.tensors[2].shape.append(2**30), "limit on unpacked size"),
        (lambda graph: setattr(graph.operators[0].builtinOptions, "strideH", 0), "window is empty"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    damage((net := two_convolutions()).graph)
    with pytest.raises(irconv.InputError, match=message):
        net.load(tmp_path)


def test_a_root_table_at_byte_8_is_no_onnx_version(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(b"\x08\0\0\0TFL3" + bytes(4))
    with pytest.raises((irconv.InputError, irconv.UnsupportedError), match="TFLite"):
        irconv.load(path)


def test_a_file_that_is_cut_off(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(packed(two_convolutions().model)[:-900])
    with pytest.raises(irconv.InputError, match="Is the download complete"):
        irconv.load(path)


def test_a_subgraph_that_calls_itself(tmp_path):
    net = built("composite")
    net.graph.operators[0].builtinOptions2.decompositionSubgraphIndex = 0
    with pytest.raises(irconv.InputError, match="limit on nesting"):
        net.load(tmp_path)


@pytest.mark.slow
def test_a_crash_of_the_interpreter_is_an_error_of_the_input(tmp_path):
    """Its integer ADD aborts on scales as far apart as these."""
    net = Net()
    weight = net.stored(levels(4, 4), quantization=scales(1e30))
    x, out = (
        net.input(levels(1, 4), quantization=scales(1e30)),
        net.tensor("int8", quantization=scales(1e-30)),
    )
    net.giving(net.add("ADD", x, weight, out=out, kind="Add"))
    with pytest.raises(irconv.InputError, match=r"interpreter.* was killed"):
        converted(net, tmp_path)


@pytest.mark.slow
def test_tensorflow_is_not_imported(tmp_path):
    code = (
        "import irconv, sys; irconv.convert(sys.argv[1], output=sys.argv[2]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, two_convolutions().save(tmp_path), tmp_path / "m.onnx"]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "ai_edge_litert" in modules and "tensorflow" not in modules
