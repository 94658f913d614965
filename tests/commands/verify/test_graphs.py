"""Pairing, locating and explaining, on ONNX models that run quickly."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import irconv
from tests.commands.verify.planting import bumped, network
from tests.support.artifacts import command
from tests.support.graphs import reference

DIGITS = "models/digits"
STEM = "[stem] a = Conv<pads = [1, 1, 1, 1]>(image"
SECOND = "d = Conv<pads = [1, 1, 1, 1]>(c"
NORM = "e = BatchNormalization<epsilon = 0.00001>"
IMAGE = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype(np.float32)


def mismatch(a, b=None, **options):
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.verify(a, b, **options)
    return caught.value


def causes(error):
    return [cause.kind for cause in error.verdict.mismatch.fault.causes]


def anonymous(model):
    """With other names for its ports, layers and tensors."""
    model = onnx.compose.add_prefix(model, "other_")
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return model


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> net {text}')


SWAPPED = (SECOND, "t = Transpose<perm = [0, 1, 3, 2]>(c)\n d = Conv<pads = [1, 1, 1, 1]>(t")
FAULTS = {
    "weight": (network(w3=bumped), "last", ["weight"]),
    "statistic": (network(mean2=lambda mean: mean + 0.1), "norm2", ["weight"]),
    "two weights": (network(w2=bumped, b2=np.negative), "block/conv-2", ["several"]),
    "kernel": (network(w2=lambda w: w.swapaxes(2, 3)), "block/conv-2", ["weight"]),
    "bgr": (network(w1=lambda w: w[:, ::-1]), "stem", ["reversed", "weight"]),
    "axes": (network(('["block/conv-2"]', ""), SWAPPED), "block/conv-2", ["swapped"]),
    "epsilon": (network((NORM, NORM.replace("0.00001", "0.001"))), "norm2", ["epsilon"]),
    "padding": (network((STEM, STEM.replace("1, 1, 1, 1", "0, 0, 2, 2"))), "stem", ["padding"]),
    "flatten": (
        network(("[flat] j = Flatten(i)", "t = Transpose<perm = [0, 2, 3, 1]>(i) j = Flatten(t)")),
        "head",
        ["flatten", "weight"],
    ),
    "two faults": (network(w2=bumped, w4=np.negative), "block/conv-2", ["weight"]),
}


@pytest.mark.parametrize("rename", [lambda model: model, anonymous], ids=["named", "anonymous"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_layer_and_the_cause(fault, rename):
    other, layer, kinds = FAULTS[fault]
    error = mismatch(network(), rename(other))
    assert (error.layer, causes(error)) == (layer, kinds), str(error)


def test_no_cause_is_claimed_unless_it_makes_the_layer_agree():
    error = mismatch(network(), network(("g = Relu(f)", "g = Elu(f)")))
    assert (error.layer, causes(error)) == ("relu2", [])
    assert "None of the simple causes" in str(error)
    assert "B computes Elu, and A Relu" in str(error)


def test_a_difference_that_heals_is_no_fault():
    def rolled(axis):
        return lambda weight: np.roll(weight, 1, axis)

    def rolled_blocks(weight):
        return np.roll(weight, 16, 1)

    same = network(w3=rolled(0), b3=rolled(0), w4=rolled_blocks)
    assert irconv.verify(network(), same).mismatch is None
    twice = {"w1": lambda w: 2 * w, "b1": lambda b: 2 * b, "mean1": lambda m: 2 * m}
    other = network(**twice, scale1=lambda scale: scale / 2, w3=bumped)
    assert mismatch(network(), other).layer == "last"


def test_fused_batch_norm_and_another_layout(tmp_path):
    path = tmp_path / "fused.onnx"
    irconv.convert(network(), output=path, fuse_bn=True, layout="nhwc", verify=False)
    assert irconv.verify(network(), path).comparisons[0].outputs[0].error < 1e-5
    assert mismatch(path, network(w3=bumped)).layer == "last"
    assert mismatch(network(w3=bumped), path).layer == "last"


def test_a_factor_is_found_on_either_side_and_in_any_rank():
    text = "(float[1, 2, 3] x) => (float[1, 2, 3] y) <float[%s] w = {1, %s}> {[scale] y = Mul(%s)}"
    error = mismatch(parsed(text % ("2, 1", 2, "x, w")), parsed(text % ("1, 2, 1", 3, "w, x")))
    assert (error.layer, causes(error)) == ("scale", ["weight"])


def test_a_large_fault_is_not_taken_for_another_order_of_axes():
    text = """(float[3, 3] x) => (float[3, 3] y) <float[3] w = {%s}>
        {[scale] t = Mul(x, w) y = Sin(t)}"""
    error = mismatch(parsed(text % "1, 2, 3"), parsed(text % "-1, -2, -3"))
    assert (error.layer, causes(error)) == ("scale", ["weight"])


def test_a_fault_before_a_loop():
    text = """(float[2] x, int64 n) => (float[2] y) <float[2] w = {1, %s}, bool go = {1}> {
        [scale] t = Mul(x, w)
        y = Loop(n, go, t) <body = g (int64 i, bool c, float[2] u) => (bool d, float[2] v) {
            d = Identity(c) v = Sin(u)}>}"""
    assert mismatch(parsed(text % 2), parsed(text % 3)).layer == "scale"


def test_ports_are_paired_by_name_before_order():
    a = parsed("(float[2] x, float[2] y) => (float[2] d, float[2] s) {d = Sub(x, y) s = Sin(x)}")
    b = parsed("(float[2] y, float[2] x) => (float[2] s, float[2] d) {d = Sub(x, y) s = Sin(x)}")
    assert [x.error for x in irconv.verify(a, b).comparisons[0].outputs] == [0, 0]


def test_samples_take_the_sizes_that_either_model_fixes():
    fixed = network(("float[batch, 3", "float[5, 3"), ("float[batch, 5", "float[5, 5"))
    assert "[5, 3, 8, 8]" in irconv.verify(network(), fixed).comparisons[0].samples[0]


def test_an_output_of_another_shape():
    a = parsed("(float[2, 3] x) => (float[2, 3] y) {[act] y = Sin(x)}")
    b = parsed("(float[2, 3] x) => (float[3, 2] y) {t = Sin(x) [act] y = Transpose(t)}")
    error = mismatch(a, b)
    assert error.layer == "act" and "has the shape [3, 2], not [2, 3]" in str(error)
    assert json.loads(error.verdict.to_json())["comparisons"][0]["outputs"][0]["error"] == "inf"


def test_an_output_that_is_an_index_does_not_hide_a_fault():
    def classes(**changes):
        return network(
            ("scores = Gemm", "k = Gemm"),
            ("w4, b4)", "w4, b4) [best] scores = ArgMax<axis = 1>(k)"),
            ("float[batch, 5] scores", "int64[batch, 1] scores"),
            **changes,
        )

    assert irconv.verify(classes(), classes()).mismatch is None
    error = mismatch(classes(), classes(w3=lambda w: w * 1.01, b3=lambda b: b * 1.01))
    assert error.verdict.mismatch.outputs[0].error == 0 and error.layer == "last"


def test_a_hidden_fault_that_only_the_second_sample_shows():
    text = """(float[1, 64] x) => (int64[1, 1] y) <float top = {%s}, float[64] w = {%s}>
        {[limit] t = Min(x, top) [shift] u = Add(t, w) y = ArgMax<axis = 1>(u)}"""
    a, b = (parsed(text % (top, "20" + ", 0" * 63)) for top in (4, 5))
    error = mismatch(a, b)
    assert error.verdict.mismatch.outputs[0].error == 0 and error.layer == "limit"


def test_a_model_that_was_converted_with_edits(tmp_path):
    edits = {"swap_rb": True, "mean": [0.1, 0.2, 0.4], "std": 0.5}
    irconv.convert(network(), output=(path := tmp_path / "b.onnx"), verify=False, **edits)
    np.save(sample := tmp_path / "x.npy", IMAGE)
    np.savez(expect := tmp_path / "y.npz", scores=reference(network(), [IMAGE])[0])
    verdict = irconv.verify(network(), path, sample=sample, expect=expect, **edits)
    assert [found.agrees for found in verdict.comparisons] == [True, True]
    assert mismatch(network(w3=bumped), path, **edits).layer == "last"
    for wrong in {"swap_rb": False}, {"mean": [0.4, 0.2, 0.1]}, {"std": 1}:
        mismatch(network(), path, **edits | wrong)
    with pytest.raises(irconv.InputError, match="there is no B"):
        irconv.verify(network(), sample=sample, expect=expect, **edits)


def test_a_near_tie_is_no_mismatch(tmp_path):
    text = """(float[1, 2] x) => (int64[1, 1] y) <float[2] c = {%s}>
        {t = Add(x, c) y = ArgMax<axis = 1>(t)}"""
    np.save(sample := tmp_path / "x.npy", np.full((1, 2), 3, np.float32))
    a, near, far = (parsed(text % numbers) for numbers in ("0, 0", "0, 0.000001", "0, 0.1"))
    assert "near ties" in irconv.verify(a, near, sample=sample).comparisons[0].remarks[0]
    mismatch(a, far, sample=sample)


def test_the_tolerance_decides():
    other = network(b4=lambda bias: bias + 1e-5)
    assert irconv.verify(network(), other).mismatch is None
    assert mismatch(network(), other, tolerance=1e-8).layer == "head"


def test_an_image_as_the_sample(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "cat.png")
    error = mismatch(network(), FAULTS["bgr"][0], sample=path, pixels="rgb,0..1")
    assert error.verdict.mismatch.samples[0] == "cat.png" and causes(error)[0] == "reversed"


@pytest.mark.parametrize("fault", ["epsilon", "padding", "bgr"])
def test_recorded_tensors_show_the_layer_and_the_cause(fault, tmp_path):
    model, layers = network(), {"a": "stem", "d": "block/conv-2", "e": "norm2"}
    for name in layers:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    recorded = dict(zip(["scores", *layers.values()], reference(model, [IMAGE]), strict=True))
    recorded["norm2"] = recorded["norm2"].transpose(0, 2, 3, 1)
    np.savez(expect := tmp_path / "y.npz", **recorded)
    np.save(sample := tmp_path / "x.npy", IMAGE)
    assert irconv.verify(network(), sample=sample, expect=expect).mismatch is None
    other, layer, kinds = FAULTS[fault]
    error = mismatch(other, sample=sample, expect=expect)
    assert (error.layer, causes(error)) == (layer, kinds[:1])


@pytest.mark.parametrize(
    ("b", "options", "words"),
    [
        (None, {}, "Name a second model"),
        ("missing.onnx", {}, "missing.onnx"),
        (parsed("(float[2, 4] x) => (float[2, 4] y) {y = Sin(x)}"), {}, "no input fits both"),
        (network(), {"outputs": "pool,head"}, "--outputs-b"),
        (network(), {"report": "report.txt"}, "neither"),
    ],
)
def test_bad_input(b, options, words):
    with pytest.raises(irconv.InputError, match=words):
        irconv.verify(network(), b, **options)


def test_both_models_can_be_cut():
    verdict = irconv.verify(network(), network(w3=bumped), outputs="pool", outputs_b="pool")
    assert verdict.comparisons[0].outputs[0].error == 0


def test_the_command(tmp_path):
    prototxt, path, report = f"{DIGITS}/deploy.prototxt", tmp_path / "d.onnx", tmp_path / "r.json"
    irconv.convert(prototxt, output=path, verify=False)
    given = "--sample", f"{DIGITS}/samples.npz", "--expect", f"{DIGITS}/expected.npz"
    done = command("verify", path, prototxt, "--weights-b", f"{DIGITS}/digits.caffemodel", *given)
    assert done.returncode == 0 and "B agrees with A." in done.stdout, done.stderr

    model = onnx.load(path)
    [weight] = [tensor for tensor in model.graph.initializer if tensor.name == "conv2.weight"]
    weight.raw_data = bumped(onnx.numpy_helper.to_array(weight)).tobytes()
    onnx.save(model, path)
    done = command("verify", prototxt, path, "--report", report)
    assert done.returncode == 1 and "first at the layer conv2" in done.stderr
    written = json.loads(report.read_text())
    assert (written["version"], written["agrees"]) == (1, False)
    assert written["comparisons"][0]["fault"]["step"]["layer"] == "conv2"
