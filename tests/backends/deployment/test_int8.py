"""What int8 quantises, what it leaves in floats, and what it is checked on."""

import json

import numpy as np
import onnx
import pytest

import irconv
from irconv.checking.measures import QuantisedMeasure
from irconv.commands.convert.precision import ranges
from tests.backends.deployment.support import convnet, saved
from tests.backends.tflite.support import kernels, names, types
from tests.support.artifacts import command, run
from tests.support.graphs import assert_close, parse, random, reference

TARGETS = ["onnx", "tflite"]


def convert(model, target, folder, data, **options):
    options = {"precision": "int8", "calibrate": data and saved(folder / "d.npz", **data)} | options
    return irconv.convert(model, target, output=folder / target, force=True, **options)


def noise(got, want):
    return np.sqrt(np.mean((got - want) ** 2)) / want.std()


def float_weights(path, target):
    """Of the dense layers."""
    if target == "tflite":
        return sum(inputs[1] == "FLOAT32" for inputs in kernels(path, "FULLY_CONNECTED"))
    return sum(x.data_type == 1 and len(x.dims) == 2 for x in onnx.load(path).graph.initializer)


def cancelling():
    """Two of the middle's features are large, and the next layer takes their difference."""
    wide, narrow = random(32, 32) / 3, random(32, 32, seed=1) / 3
    wide[:, :2], narrow[1] = wide[:, :1] * 400, -narrow[0]
    return parse(
        """(float[N,32] x) => (float[N,32] y) {
            [first] a = MatMul(x, u)  b = Tanh(a)  [wide] c = MatMul(b, wide)
            [narrow] d = MatMul(c, narrow)  e = Tanh(d)  [last] y = MatMul(e, v) }""",
        u=random(32, 32, seed=2) / 3,
        v=(32, 32),
        wide=wide,
        narrow=narrow,
    )


@pytest.mark.parametrize("target", TARGETS)
def test_sensitive_layers_stay_in_floats_and_are_named(target, tmp_path):
    model = cancelling()
    report = convert(model, target, tmp_path, {"x": random(60, 32)})
    assert {layer.name for layer in report.kept_float} == {"wide", "narrow"}
    assert all(x.error > 0.25 and x.describe() in report.warnings[-1] for x in report.kept_float)
    assert float_weights(tmp_path / target, target) == 2
    x = [random(50, 32)]
    assert noise(run(tmp_path / target, report, x)[0], reference(model, x)[0]) < 0.25


@pytest.mark.parametrize("target", TARGETS)
def test_integer_ports_never_fall_back_unasked(target, tmp_path):
    data = {"x": random(60, 32)}
    with pytest.raises(irconv.MismatchError, match=r"costs most in (wide|narrow) \("):
        convert(cancelling(), target, tmp_path, data, io_type="int8")
    report = convert(cancelling(), target, tmp_path, data, io_type="int8", keep_float="wi*,narrow")
    assert report.kept_float == [] and float_weights(tmp_path / target, target) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_an_operator_without_integers_must_be_named(target, tmp_path):
    model = parse("(float[N,8] x) => (y) { p = MatMul(x, w)  [wave] y = Sin(p) }", w=(8, 8))
    with pytest.raises(irconv.UnsupportedError, match=r"(?s)--keep-float.*wave: Sin"):
        convert(model, target, tmp_path, {"x": random(20, 8)}, io_type="int8")
    report = convert(
        model, target, tmp_path, {"x": random(20, 8)}, io_type="int8", keep_float="wave"
    )
    assert report.outputs[0].dtype == "int8"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_the_report_tells_how_to_feed_integer_ports(io_type, target, tmp_path):
    model, x = convnet(), random(4, 3, 8, 8)
    report = convert(model, target, tmp_path, {"image": random(60, 3, 8, 8)}, io_type=io_type)
    [port] = json.loads(report.to_json())["inputs"]
    limits = np.iinfo(port["dtype"])
    levels = np.round(x / port["scale"] + port["zero_point"]).clip(limits.min, limits.max)
    results = run(tmp_path / target, report, [levels.astype(io_type)])
    for got, want, port in zip(results, reference(model, [x]), report.outputs, strict=True):
        assert got.dtype == io_type
        assert noise((got.astype(float) - port.zero_point) * port.scale, want) < 0.1
    assert target == "onnx" or "FLOAT32" not in types(tmp_path / target)


def test_a_network_of_many_kinds_of_layer_has_no_float_in_tflite(tmp_path):
    model = parse(
        """(float[1,3,12,12] x) => (y, z) {
            centred = Sub(x, mean)  scaled = Div(centred, std)
            a = Conv<strides=[2,2], pads=[1,1,1,1]>(scaled, w, b)  h = HardSwish(a)
            d = Conv<group=4, pads=[1,1,1,1]>(h, depthwise)  l = LeakyRelu<alpha=0.1>(d)
            g = GlobalAveragePool(l)  s = Conv(g, gate)  k = HardSigmoid(s)  e = Mul(l, k)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(e)
            r = Resize(p, , twice)  t = ConvTranspose<strides=[2,2]>(p, up)  u = PRelu(t, slope)
            j = Concat<axis=1>(r, u)  n = BatchNormalization(j, c, c, c, variance)
            v = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(n)
            z = Sigmoid(v)  f = Flatten(v)  m = Gemm<transB=1>(f, dense, b)  y = Softmax(m)
        }""",
        mean=(3, 1, 1),
        std=random(3, 1, 1, low=0.5),
        w=(4, 3, 3, 3),
        b=(4,),
        depthwise=(4, 1, 3, 3),
        gate=random(4, 4, 1, 1) / 4,
        twice=np.float32([1, 1, 2, 2]),
        up=(4, 4, 2, 2),
        slope=(4, 1, 1),
        c=random(8) / 2,
        variance=random(8, low=2, high=4),
        dense=random(4, 288) / 10,
    )
    report = convert(model, "tflite", tmp_path, {"x": random(60, 3, 12, 12)}, io_type="int8")
    assert types(tmp_path / "tflite") == {"INT8", "INT32"} and report.checks[-1].error < 0.2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lowest", [-1e4, -np.inf])
def test_a_mask_is_left_alone(lowest, target, tmp_path):
    model = parse(
        """(float[N,L,8] x, float[N,1,L] mask) => (y) {
            q = MatMul(x, wq)  k = MatMul(x, wk)  t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)
            m = Add(s, mask)  p = Softmax(m)  o = MatMul(p, x)  y = MatMul(o, wo) }""",
        wq=(8, 8),
        wk=(8, 8),
        wo=(8, 8),
    )
    mask = np.where((random(40, 1, 6) > 0) & (np.arange(6) > 0), lowest, 0).astype(np.float32)
    data = {"x": random(40, 6, 8), "mask": mask}
    report = convert(model, target, tmp_path, data)
    assert report.kept_float == [] and report.checks[-1].error < 0.05
    with pytest.raises(irconv.UnsupportedError, match="mask has no range"):
        convert(model, target, tmp_path, data, io_type="int8")


def test_narrower_ranges_are_tried_before_floats(tmp_path):
    model = parse(
        "(float[N,512] x) => (y) { a = Mul(x, x)  p = MatMul(a, w)  y = Tanh(p) }", w=(512, 16)
    )
    weight, x = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy(), random(400, 512)
    weight[0], x[7, 0] = 0, 20
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight / 10, "w"))
    report = convert(model, "onnx", tmp_path, {"x": x})
    assert report.ranges.startswith("percentile") and report.checks[-1].error < 0.05


def test_the_check_sees_no_sample_that_calibration_saw(tmp_path, monkeypatch):
    calibrated, checked = [], []
    calibrate, compare = ranges.Ranges.__init__, irconv.checking.checklist.Checklist.compare

    def calibrating(self, graph, samples):
        calibrated.extend(sample.inputs[0].tobytes() for sample in samples)
        calibrate(self, graph, samples)

    def comparing(self, graph, candidate, samples, **options):
        checked[:] = [sample.inputs[0].tobytes() for sample in samples]
        return compare(self, graph, candidate, samples, **options)

    monkeypatch.setattr(ranges.Ranges, "__init__", calibrating)
    monkeypatch.setattr(irconv.checking.checklist.Checklist, "compare", comparing)
    convert(convnet(), "onnx", tmp_path, {"image": random(30, 3, 8, 8).repeat(2, 0)})
    assert (len(calibrated), len(checked)) == (24, 6) and set(calibrated).isdisjoint(checked)
    with pytest.raises(irconv.InputError, match="has one sample"):
        convert(convnet(), "onnx", tmp_path, {"image": random(1, 3, 8, 8)})


def encoder():
    return parse(
        """(int64[N,L] ids) => (float[N,L,64] hidden, float[N,L,300] logits) {
            e = Gather(table, ids)  [inner] p = MatMul(e, w)  s = Add(p, b)  g = Gelu(s)
            hidden = LayerNormalization(g, b)  t = Transpose(table)  logits = MatMul(hidden, t)
        }""",
        table=(300, 64),
        w=(64, 64),
        b=(64,),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_quantisation_needs_no_data(target, tmp_path):
    model, ids = encoder(), [np.arange(-20, 100).reshape(3, 40)]
    report = convert(model, target, tmp_path, None, precision="int8-dynamic")
    assert report.size < 0.4 * report.float_size
    assert_close(run(tmp_path / target, report, ids), reference(model, ids), 0.05)
    hidden, logits = report.agreement
    assert hidden.top_class is None and hidden.cosine > 0.999 and logits.top_class > 0.8
    if target == "tflite":
        assert kernels(tmp_path / target, "FULLY_CONNECTED") == [["FLOAT32", "INT8", "FLOAT32"]] * 2
        assert "DEQUANTIZE" not in names(tmp_path / target)
    else:
        assert [x.op_type for x in onnx.load(tmp_path / target).graph.node].count(
            "MatMulInteger"
        ) == 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["fp16", "int8", "int8-dynamic"])
def test_keep_float_in_every_precision(precision, target, tmp_path):
    data = {"ids": np.arange(300).reshape(30, 10)}
    path, weight = tmp_path / target, random(64, 64, seed=2)
    convert(encoder(), target, tmp_path, data, precision=precision, keep_float=["inn*"])
    assert weight.tobytes() in path.read_bytes() or weight.T.tobytes() in path.read_bytes()


def test_a_pattern_that_matches_nothing(tmp_path):
    onnx.save(encoder(), source := tmp_path / "net.onnx")
    flags = "--precision", "fp16", "--keep-float", "iner", "--keep-float", "inner"
    done = command("convert", source, "-o", tmp_path / "out.onnx", *flags)
    assert done.returncode == 2 and "iner matches no layer" in done.stderr
    assert "Similar names: inner" in done.stderr


def test_probabilities_near_zero_are_no_column_of_their_own():
    model = irconv.load(
        parse("(float[N,2] b, float[N,2] s) => (y) { p = Sigmoid(s)  y = Concat<axis=1>(b, p) }")
    )
    exact = np.hstack([random(99, 2), random(99, 2, low=0, high=1e-3)])

    def error(boxes, scores):
        reference = exact * [boxes, boxes, 1, 1]
        return QuantisedMeasure(model).difference(
            "y", reference * [1, 1, scores, scores], reference
        )

    assert error(4, 2).error < 0.01
    assert error(600, 2).error > 1
