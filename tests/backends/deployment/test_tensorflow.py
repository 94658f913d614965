"""SavedModel and TFLite, opened with TensorFlow alone."""

import json

import numpy as np
import pytest

import irconv
from tests.backends.deployment.support import convnet
from tests.support.artifacts import assert_converts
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
