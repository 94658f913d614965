"""SavedModel and TFLite, opened with TensorFlow alone."""

import json

import numpy as np
import pytest

import irconv
from tests.backends.deployment.support import convnet
from tests.support.artifacts import assert_converts, run
from tests.support.graphs import assert_close, parse, random, reference

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")


def test_a_saved_model_has_variables_and_serves_any_size(tmp_path):
    model = convnet("N,3,H,W")
    report = irconv.convert(model, "savedmodel", output=tmp_path / "out")
    assert report.checks[-1].made
    assert json.loads((tmp_path / "out/report.json").read_text())["engine"] == "keras"

    loaded = tf.saved_model.load(str(tmp_path / "out"))
    serve = loaded.signatures["serving_default"]
    assert serve.structured_input_signature[1]["image"].shape == [None, None, None, 3]
    assert (len(loaded.variables), len(loaded.trainable_variables)) == (8, 6)
    x = random(3, 3, 5, 9)
    image = tf.constant(x.transpose(0, 2, 3, 1))
    with tf.GradientTape() as tape:
        result = serve(image=image)
    got = [result["scores"].numpy(), result["features"].numpy().transpose(0, 3, 1, 2)]
    assert_close(got, reference(model, [x]))
    gradients = tape.gradient(result["scores"], list(loaded.trainable_variables))
    assert all(np.any(gradient) for gradient in gradients)

    irconv.convert(model, "savedmodel", output=tmp_path / "out", force=True, verify=False)


def test_tflite_has_one_signature_and_built_in_operators(tmp_path):
    model, path = convnet("N,3,H,W"), tmp_path / "net.tflite"
    report = irconv.convert(model, output=path)
    assert report.checks[-1].made
    assert report.size == path.stat().st_size
    interpreter = tf.lite.Interpreter(str(path))
    assert interpreter.get_signature_list() == {
        "serving_default": {"inputs": ["image"], "outputs": ["features", "scores"]}
    }
    assert b"Flex" not in path.read_bytes()
    x = random(3, 3, 5, 9)
    assert_close(run(path, report, [x]), reference(model, [x]))


@pytest.mark.parametrize("target", ["savedmodel", "tflite"])
def test_ports_keep_their_names_order_and_types(target, tmp_path):
    model = parse("""(float[2] Zed, int64[3] "in:0", float[1] self, float[4] unused, float[2] in_0)
        => (int64[3] "z/y", float[2] a, float[2] twin, float[2] Zed) {
            "z/y" = Neg("in:0")  sum = Add(Zed, self)  a = Mul(sum, in_0)  twin = Identity(a)
        }""")
    report = assert_converts(model, target, tmp_path)
    assert [p.target_name for p in report.inputs] == ["Zed", "in_0_1", "self_1", "unused", "in_0"]
    assert [p.target_name for p in report.outputs] == ["z_y", "a", "twin", "Zed"]
    if target == "tflite":
        inputs = tf.lite.Interpreter(str(tmp_path / target)).get_input_details()
        assert [port["shape"][0] for port in inputs] == [2, 3, 1, 4, 2]


@pytest.mark.parametrize("target", ["savedmodel", "tflite"])
def test_sizes_computed_at_run_time(target, tmp_path):
    model = parse(
        """(float[N,L,4] x) => (float[L,N,4] y) {
            size = Shape(x)  swapped = Gather(size, order)
            p = MatMul(x, w)  y = Reshape(p, swapped)
        }""",
        order=[1, 0, 2],
        w=(4, 4),
    )
    assert (
        "different sizes" in irconv.convert(model, target, output=tmp_path / "o").checks[-1].detail
    )


def test_functions_that_tflite_lacks_are_exact_at_every_scale(tmp_path):
    inside = np.float32([1e-6, 1e-3, 0.1, 0.249, 0.251, 0.5, 0.9, 0.999])
    wide = np.concatenate([inside, np.float32([0, 1, 1.001, 3, 20, 80])])
    ports = {
        "inside": (np.concatenate([inside, -inside]), "Asin Acos Atanh Tan"),
        "wide": (np.concatenate([wide, -wide]), "Erf Atan Sinh Cosh Asinh"),
        "above": (np.float32([1.5, 7, 100, 1e30]), "Acosh Softplus Mish Selu Softsign"),
    }
    pairs = [(name, op) for name, (_, ops) in ports.items() for op in ops.split()]
    inputs = ", ".join(f"float[{len(x)}] {name}" for name, (x, _) in ports.items())
    outputs = ", ".join(f"float[?] y{op}" for _, op in pairs)
    body = " ".join(f"y{op} = {op}({name})" for name, op in pairs)
    model, arrays = parse(f"({inputs}) => ({outputs}) {{ {body} }}"), [x for x, _ in ports.values()]
    report = irconv.convert(model, "tflite", output=tmp_path / "out", verify=False)
    results = zip(
        pairs, run(tmp_path / "out", report, arrays), reference(model, arrays), strict=True
    )
    for (_, op), got, want in results:
        np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=op)


def test_upsampling_and_a_weight_outside_any_layer(tmp_path):
    model = parse(
        """(float[N,2,H,5] x) => (float[N,2,?,15] y) {
            up = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , by)
            y = Sub(up, offsets)
        }""",
        by=np.float32([1, 1, 2, 3]),
        offsets=(2, 1, 15),
    )
    assert_converts(model, "tflite", tmp_path)
    interpreter = tf.lite.Interpreter(str(tmp_path / "tflite"))
    assert "RESIZE_NEAREST_NEIGHBOR" in {op["op_name"] for op in interpreter._get_ops_details()}


def test_3d_pools_need_no_flex(tmp_path):
    model = parse("""(float[N,2,5,6,7] x) => (float[N,2,?,?,?] a, float[N,2,?,?,?] b) {
        a = MaxPool<kernel_shape=[3,2,2], strides=[2,2,2], pads=[1,0,0,1,0,0], ceil_mode=1>(x)
        b = AveragePool<kernel_shape=[2,3,2], strides=[1,2,2], pads=[0,1,0,0,1,0]>(x)
    }""")
    assert_converts(model, "tflite", tmp_path)


def test_what_tflite_cannot_express_is_named(tmp_path):
    model = parse("(float[2,3,3] x) => (float[2] y) { y = Det(x) }")
    with pytest.raises(irconv.UnsupportedError, match="no built-in form of MatrixDeterminant"):
        irconv.convert(model, output=tmp_path / "net.tflite")
    assert not list(tmp_path.iterdir())


def test_sorting_integers_needs_no_flex(tmp_path):
    model = parse(
        "(int64[4] x) => (int64[3] y, int64[3] places) { y, places = TopK<largest=0>(x, k) }", k=[3]
    )
    assert_converts(model, "tflite", tmp_path, inputs=[np.int64([5, -2, 9, 0])])


def test_choices_need_no_flex(tmp_path):
    model = parse(
        """(float[N,12,4] boxes, float[N,3,12] scores) => (int64[?,3] kept, int64[N,12] worst) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            worst = ArgMin<axis=1, keepdims=0>(scores)
        }""",
        most=[5],
        overlap=np.float32([0.2]),
        least=np.float32([0.1]),
    )
    assert_converts(model, "tflite", tmp_path)
