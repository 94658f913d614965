"""What the .tflite file holds, and who can open it."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import irconv
from irconv.frontends.tflite import packing
from tests.backends.deployment.support import DIGITS, convnet
from tests.backends.tflite.support import names, operators, types
from tests.support.artifacts import assert_converts, run
from tests.support.graphs import assert_close, parse, random, reference

INTEGER_DIGITS = {"precision": "int8", "io_type": "int8", "calibrate": DIGITS / "calibration.npz"}


def test_one_signature_with_fused_layers_and_any_size(tmp_path):
    model, path = convnet("N,3,H,W"), tmp_path / "net.tflite"
    report = irconv.convert(model, output=path)
    assert report.checks[-1].made and report.size == path.stat().st_size
    assert names(path) == ["CONV_2D", "CONV_2D", "ADD", "REDUCE_MAX", "RESHAPE", "FULLY_CONNECTED"]
    interpreter = Interpreter(str(path))
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, -1, -1, 3]
    x = random(3, 3, 5, 9)
    result = interpreter.get_signature_runner("serving_default")(image=x.transpose(0, 2, 3, 1))
    got = [result["scores"], result["features"].transpose(0, 3, 1, 2)]
    assert_close(got, reference(model, [x]))


def test_padding_before_a_pool_is_of_zeros_only_where_that_is_the_same(tmp_path):
    pool = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
    model = parse(f"(float[1,2,8,8] x) => (y, z) {{ r = Relu(x)  y = {pool}(r)  z = {pool}(x) }}")
    assert_converts(model, "tflite", tmp_path, [random(1, 2, 8, 8, high=0.1)])
    assert [name for name in names(tmp_path / "tflite") if "PAD" in name] == ["PAD", "PADV2"]


def test_a_tied_weight_is_stored_once(tmp_path):
    model = parse(
        """(int64[N] ids) => (logits) {
            e = Gather(table, ids)  t = Transpose(table)  logits = MatMul(e, t) }""",
        table=(500, 64),
    )
    assert assert_converts(model, "tflite", tmp_path).size < 1.1 * 500 * 64 * 4


def test_outputs_that_are_constant_empty_or_an_input(tmp_path):
    model = parse(
        """(float[2] x) => (float[2] x, again, fixed, nothing) {
            again = Identity(x)  fixed = Identity(w)  nothing = ConstantOfShape(none) }""",
        w=(3,),
        none=[0],
    )
    assert_converts(model, "tflite", tmp_path)


def test_past_2_gb_the_weights_are_found_by_their_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_MOST_INLINE", 0)
    assert_converts(convnet(), "tflite", tmp_path)


def test_a_damaged_weight_is_found_where_no_sample_reads(tmp_path, monkeypatch):
    model = parse("(int64[1] ids) => (y) { y = Gather(table, ids) }", table=(4000, 8))
    backend = type(irconv.registry.backends()["tflite"])
    write, row = backend.write, random(4000, 8, seed=1)[1234].tobytes()

    def damaging(self, model, path):
        written = write(self, model, path)
        path.write_bytes(path.read_bytes().replace(row, bytes(len(row))))
        return written

    monkeypatch.setattr(backend, "write", damaging)
    with pytest.raises(irconv.MismatchError, match="differs in 8 of 32,000 elements"):
        irconv.convert(model, output=tmp_path / "net.tflite")


def test_irconv_and_tensorflow_read_it(tmp_path):
    irconv.convert(DIGITS / "deploy.prototxt", output=(path := tmp_path / "digits.tflite"))
    irconv.verify(DIGITS / "deploy.prototxt", path)
    assert [x.outputs[0].name for x in operators(path)][-1] == "prob"
    with pytest.warns(UserWarning, match="deprecated"):
        interpreter = pytest.importorskip("tensorflow").lite.Interpreter(str(path))
    result = interpreter.get_signature_runner()(data=random(2, 8, 8, 1))
    np.testing.assert_allclose(result["prob"].sum(1), 1, rtol=1e-5)


def test_integer_digits_need_no_tensorflow_and_lose_at_most_one_point(tmp_path):
    path, held_out = tmp_path / "digits.tflite", np.load(DIGITS / "held_out.npz")
    words = ["convert", DIGITS / "deploy.prototxt", "-o", path, "--report", tmp_path / "r.json"]
    words += [f"--{key.replace('_', '-')}={value}" for key, value in INTEGER_DIGITS.items()]
    code = "import sys; sys.modules.update(tensorflow=None, keras=None); import irconv.__main__"
    subprocess.run([sys.executable, "-c", code, *words], check=True, capture_output=True)
    assert types(path) == {"INT8", "INT32"}
    report = irconv.report.read_report(tmp_path / "r.json")
    [port] = report.inputs
    levels = np.round(held_out["data"] / port.scale + port.zero_point).astype(np.int8)
    [scores] = run(path, report, [levels])
    assert np.sum(scores.argmax(1) == held_out["labels"]) >= 357 - 3


MICRO = """
import sys
import numpy as np
from tflite_micro import runtime

model, data = runtime.Interpreter.from_file(sys.argv[1]), np.load(sys.argv[2])
levels = model.get_input_details(0)["quantization_parameters"]
right = 0
for x, label in zip(data["data"], data["labels"]):
    x = np.round(x / levels["scales"] + levels["zero_points"])
    model.set_input(x.astype(np.int8).reshape(1, 8, 8, 1), 0)
    model.invoke()
    right += model.get_output(0).argmax() == label
print(right)
"""


def test_integer_digits_run_in_tflite_micro(tmp_path):
    pytest.importorskip("tflite_micro")
    path = tmp_path / "digits.tflite"
    irconv.convert(DIGITS / "deploy.prototxt", output=path, verify=False, **INTEGER_DIGITS)
    words = [sys.executable, "-c", MICRO, path, DIGITS / "held_out.npz"]
    assert int(subprocess.run(words, check=True, capture_output=True).stdout) >= 357 - 3
