"""A quantised source stays quantised in ONNX and TFLite, and trains in PyTorch and Keras."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import irconv
from tests.backends.deployment.support import saved
from tests.backends.tflite.support import kernels, names, types
from tests.support.artifacts import assert_converts, generated
from tests.support.graphs import assert_close, parse, random

X = random(40, 3, 8, 8)
INTEGER_LAYER = ["INT8", "INT8", "INT32"]


def network():
    return parse(
        """(float[N,3,8,8] x) => (float[N,5] y) {
            [conv] a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)  [mix] c = Conv(p, v)  s = Add(c, p)
            f = Flatten(s)  [dense] y = MatMul(f, u) }""",
        opset=17,
        w=(8, 3, 3, 3),
        b=(8,),
        v=(8, 8, 1, 1),
        u=(128, 5),
    )


class Feeds(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = ({"x": x[None]} for x in X)

    def get_next(self):
        return next(self.batches, None)


def by_onnxruntime(folder, form, **options):
    onnx.save(network(), source := folder / "float.onnx")
    path = folder / "quantised.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        form = quantization.QuantFormat.from_string(form)
        quantization.quantize_static(source, path, Feeds(), form, **options)
    return path


UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}


@pytest.mark.parametrize(
    ("form", "options", "layer"),
    [
        ("QDQ", {"per_channel": True}, INTEGER_LAYER),
        ("QOperator", UNSIGNED, INTEGER_LAYER),
        (
            "QDQ",
            UNSIGNED | {"weight_type": quantization.QuantType.QUInt8},
            ["UINT8", "UINT8", "INT32"],
        ),
    ],
)
def test_onnx_gets_tflites_integer_kernels(form, options, layer, tmp_path):
    path = tmp_path / "net.tflite"
    assert irconv.convert(by_onnxruntime(tmp_path, form, **options), output=path).checks[-1].made
    assert kernels(path, "CONV_2D") + kernels(path, "FULLY_CONNECTED") == [layer] * 3
    assert [name for name in names(path) if "QUANT" in name] == ["QUANTIZE", "DEQUANTIZE"]


def test_a_deep_network_whose_integer_kernels_round_otherwise(tmp_path):
    """XNNPACK's LeakyRelu and requantising are often a level off, and always in one direction."""
    layers = (
        f"""c{n} = Conv<pads=[1,1,1,1]>(x{n}, w)  l{n} = LeakyRelu<alpha=0.1>(c{n})
        j{n} = Concat<axis=1>(l{n}, x{n})  x{n + 1} = Conv(j{n}, v)"""
        for n in range(5)
    )
    text = f"(float[1,3,8,8] x0) => (float[1,3,8,8] x5) {{ {' '.join(layers)} }}"
    model = parse(text, w=random(8, 3, 3, 3) / 2, v=random(3, 11, 1, 1) / 2)
    options = {"precision": "int8", "calibrate": saved(tmp_path / "d.npz", x0=X)}
    irconv.convert(model, output=tmp_path / "net.onnx", **options)
    report = irconv.convert(tmp_path / "net.onnx", output=tmp_path / "net.tflite")
    assert "at most one level off" in report.checks[-1].detail


def test_a_quantised_weight_as_an_output(tmp_path):
    model = parse(
        "(float[2,4] x) => (y, real) { real = DequantizeLinear(w, s)  y = MatMul(x, real) }",
        w=np.arange(-6, 6, dtype=np.int8).reshape(4, 3),
        s=random(3, low=0.1),
    )
    assert_converts(model, "tflite", tmp_path)


def test_dynamically_quantised_weights_stay_bytes(tmp_path):
    report = irconv.convert(by_onnxruntime(tmp_path, "dynamic"), output=tmp_path / "net.tflite")
    weights = irconv.registry.backends()["tflite"].read_weights(tmp_path / "net.tflite").values()
    assert report.checks[-1].made and {x.dtype.bitwidth for x in weights if x.size > 50} == {8}


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_tflite_to_onnx_and_back(io_type, tmp_path):
    first, between, last = (tmp_path / name for name in ("a.tflite", "b.onnx", "c.tflite"))
    options = {"precision": "int8", "io_type": io_type, "calibrate": saved(tmp_path / "d.npz", x=X)}
    before = irconv.convert(network(), output=first, **options)
    irconv.convert(first, output=between)
    after = irconv.convert(between, output=last)
    assert "FLOAT32" not in types(last)
    for old, new in zip(before.inputs + before.outputs, after.inputs + after.outputs, strict=True):
        assert (old.dtype, old.scale, old.zero_point) == (new.dtype, new.scale, new.zero_point)
    x = [(random(2, 8, 8, 3) * 100).astype(io_type)]
    interpreters = map(irconv.registry.backends()["tflite"].open, (first, last))
    assert_close(*(interpreter(x) for interpreter in interpreters))


@pytest.mark.filterwarnings("ignore")
def test_quantisation_aware_training_in_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from torch import nn
    from torch.ao import quantization as ao

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)]
    module = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()).train()
    module.qconfig = ao.get_default_qat_qconfig("qnnpack")
    module = ao.prepare_qat(ao.fuse_modules_qat(module, ["1", "2", "3"]))
    for _ in range(20):
        module(torch.tensor(X))
    module.eval().apply(ao.disable_observer)
    for name in "net.tflite", "net.onnx":
        irconv.convert(module, output=tmp_path / name, input_shape="input=N,3,8,8")
    path = tmp_path / "net.tflite"
    assert kernels(path, "CONV_2D") + kernels(path, "FULLY_CONNECTED") == [INTEGER_LAYER] * 2
    stored = onnx.load(tmp_path / "net.onnx").graph.initializer
    assert {x.data_type for x in stored if np.prod(x.dims) > 50} == {onnx.TensorProto.UINT8}


def test_quantisation_aware_training_in_tensorflow(tmp_path):
    tf = pytest.importorskip("tensorflow")
    fake, module = tf.quantization, tf.Module()
    module.w, peaks = tf.Variable(random(3, 3, 3, 8)), random(8, low=0.5)
    module.ranges = ranges = [tf.Variable(-peaks), tf.Variable(peaks)]

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3])])
    def forward(x):
        w = fake.fake_quant_with_min_max_vars_per_channel(module.w, *ranges, narrow_range=True)
        y = tf.nn.conv2d(fake.fake_quant_with_min_max_args(x, -0.83, 1.0), w, 1, "SAME")
        return fake.fake_quant_with_min_max_args(y, -2.9, 4.0, num_bits=7)

    tf.saved_model.save(module, str(tmp_path / "saved"), forward)
    report = irconv.convert(tmp_path / "saved", output=(path := tmp_path / "net.tflite"))
    assert all(check.made for check in report.checks)
    assert kernels(path, "CONV_2D") == [INTEGER_LAYER]


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_pytorch_trains_through_fake_quantisation(form, tmp_path):
    torch = pytest.importorskip("torch")
    irconv.convert(by_onnxruntime(tmp_path, form, **UNSIGNED), "torch", output=tmp_path / "out")
    module, x = generated(tmp_path / "out").load(), torch.tensor(X)
    (before := module(x)).square().sum().backward()
    weights = list(module.parameters())
    assert sum(w.numel() for w in weights) >= 920 and all(w.grad.any() for w in weights)
    with torch.no_grad():
        max(weights, key=torch.numel).add_(1e-3)  # less than half a level
        assert torch.equal(module(x), before)
    if form != "dynamic":
        path = tmp_path / "again.tflite"
        irconv.convert(tmp_path / "out", output=path)
        assert kernels(path, "CONV_2D") == [INTEGER_LAYER] * 2


def test_keras_trains_through_fake_quantisation(tmp_path):
    tf = pytest.importorskip("tensorflow")
    source = by_onnxruntime(tmp_path, "QDQ", per_channel=True)
    report = irconv.convert(source, "keras", output=tmp_path / "out")
    model, x = generated(tmp_path / "out").load(), X.transpose(0, 2, 3, 1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((before := model(x)) ** 2)
    weights = model.trainable_weights
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, weights))
    assert len(weights) == 4 and all(map(np.any, gradients)) and not report.needs_source
    max(weights, key=lambda w: np.prod(w.shape)).assign_add(np.float32(1e-3) + np.zeros((1, 640)))
    np.testing.assert_array_equal(model(x), before)


def test_keras_takes_a_zero_point_that_is_computed(tmp_path):
    model = parse(
        """(float[N,4] x, float s, uint8 z) => (float[N,4] y) {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    )
    inputs = [random(3, 4), np.array(0.01, np.float32), np.array(40, np.uint8)]
    assert_converts(model, "keras", tmp_path, inputs)
