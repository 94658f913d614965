"""`--reproducer`. Each test runs the command that the error gives."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irconv
from irconv import passes
from irconv.cli import app
from irconv.commands.reproducer import search
from irconv.graph.edit import set_attr
from irconv.graph.read import is_op, producer
from tests.checking.support import bump, saved, tamper
from tests.commands.verify.planting import bumped, network
from tests.support.graphs import parse, random

PIECE = Path("-a piece.onnx")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return sorted(path.name.removeprefix(PIECE.stem) for path in Path().iterdir())


def text_of(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def reproduced(verb, *sources, raises=irconv.MismatchError, **options):
    """The piece's operators and weights, and the message, once its command has failed alike."""
    with pytest.raises(raises) as caught:
        verb(*sources, reproducer=PIECE, **options)
    onnx.checker.check_model(piece := onnx.load(PIECE), full_check=True)
    with pytest.raises(raises):
        app(shlex.split(text_of(caught.value).splitlines()[-1])[1:], standalone_mode=False)
    operators = [node.op_type for node in piece.graph.node]
    return operators, {weight.name for weight in piece.graph.initializer}, text_of(caught.value)


def converted(model, target="onnx", **options):
    return reproduced(irconv.convert, model, target, output="out", **options)


def wrong_weight(model):
    if "w2" in model.graph.initializers:
        bump("w2", 0.5)(model)


def crash_on(op_type):
    def crash(model):
        if any(is_op(node, op_type) for node in model.graph.all_nodes()):
            raise KeyError(op_type)

    return crash


def add_pass(monkeypatch, apply):
    monkeypatch.setattr(passes, "TIDYING", (*passes.TIDYING, apply))


@pytest.mark.parametrize(
    ("target", "layout"),
    [
        ("onnx", "nhwc"),
        pytest.param("torch", None, marks=pytest.mark.slow),
        pytest.param("keras", None, marks=pytest.mark.slow),
    ],
)
def test_a_back_end_that_errs_in_one_layer(target, layout, monkeypatch):
    tamper(monkeypatch, wrong_weight, target)
    operators, weights, message = converted(network(), target, layout=layout)
    assert (operators, weights) == (["Conv"], {"w2", "b2"})
    assert "some of the model's weights" in message and "irconv convert " in message
    assert files() == [".inputs.npz", ".onnx"]


def test_a_wrong_fusion_keeps_both_its_layers(monkeypatch):
    def fuse_wrongly(model):
        for node in model.graph:
            if is_op(node, "MaxPool") and producer(node.inputs[0], "Relu"):
                node.replace_input_with(0, node.inputs[0].producer().inputs[0])

    add_pass(monkeypatch, fuse_wrongly)
    operators, weights, message = converted(network())
    assert (operators, weights) == (["Relu", "MaxPool"], set()) and "irconv convert " in message


def test_an_edit_that_errs_keeps_its_flag(monkeypatch):
    right = passes.normalise_input
    monkeypatch.setattr(passes, "normalise_input", lambda m, std, **k: right(m, std=2 * std, **k))
    operators, _, message = converted(network(), mean=np.array([-1, 2, 3]), std=2)
    assert operators == ["Conv"] and "--mean -1,2,3" in message


def test_a_pass_that_raises_is_told_from_another_bug(monkeypatch):
    def crash(model):
        crash_on("MaxPool")(model)
        assert "image" in [port.name for port in model.graph.inputs]

    add_pass(monkeypatch, crash)
    operators, _, message = converted(network(), raises=KeyError, verify=False)
    assert operators == ["MaxPool"] and "--no-verify" in message
    assert np.load(PIECE.with_suffix(".inputs.npz"))["g"].min() == 0  # what the Relu computes


def test_an_artifact_that_does_not_run_keeps_the_sizes_that_it_computes(monkeypatch):
    def spoil(model):
        for node in model.graph:
            if is_op(node, "Expand"):
                set_attr(node, "unknown", 1)

    tamper(monkeypatch, spoil)
    text = """(float[N,4] x) => (float[N,4] y) {
        a = Tanh(x) b = ReduceMax(a) size = Shape(a) c = Expand(b, size) y = Mul(c, w) }"""
    operators, weights, _ = converted(parse(text, w=(4,)), raises=RuntimeError)
    assert operators[-1] == "Expand" and {"Tanh", "ReduceMax", "Mul"}.isdisjoint(operators)
    assert "w" not in weights


def test_the_tries_are_bounded(monkeypatch):
    monkeypatch.setattr(search, "MAX_TRIES", 2)
    add_pass(monkeypatch, crash_on("Conv"))
    assert len(converted(network(), raises=KeyError, verify=False)[0]) == 6


def test_verify_keeps_the_other_sides_results():
    operators, weights, message = reproduced(irconv.verify, network(), network(w2=bumped))
    assert (operators, weights) == (["Conv"], {"w2", "b2"}) and "results of B" in message
    assert files() == [".expected.npz", ".inputs.npz", ".onnx"]


def test_a_small_fault_that_later_layers_amplify():
    text = "(float[2,8] x) => (float[2,8] y) { a = Mul(x, w) b = Mul(a, large) y = Sin(b) }"
    a, b = (parse(text, w=np.float32([w] * 8), large=np.float32(100)) for w in (1, 1.00004))
    operators, _, message = reproduced(irconv.verify, a, b)
    assert operators == ["Mul"] and "--tolerance 2e-05" in message


def test_with_no_layer_at_fault_the_piece_is_all_before_the_output(monkeypatch):
    monkeypatch.setattr("irconv.checking.locating.Examination.first_fault", lambda self: None)
    text = "(float[4] x) => (float[4] y, float[4] z) { a = Tanh(x) y = %s(a) z = Mul(x, w) }"
    models = (parse(text % name, w=(4,)) for name in ("Sin", "Cos"))
    assert reproduced(irconv.verify, *models)[:2] == (["Tanh", "Sin"], set())


def test_a_recording_that_the_source_does_not_match(tmp_path):
    model, x = parse("(float[4] x) => (float[4] y) { a = Neg(x) y = Exp(a) }"), random(4)
    given = {"sample": saved(tmp_path, "x", x=x), "expect": saved(tmp_path, "y", a=-x, y=np.exp(x))}
    operators, _, message = converted(model, **given)
    assert operators == ["Exp"] and "irconv verify " in message


def test_a_transplant_into_another_network():
    source = Path(__file__).parents[2] / "models" / "digits" / "deploy.prototxt"
    Path("into.prototxt").write_text(source.read_text().replace("pool: MAX", "pool: AVE", 1))
    operators, *_ = reproduced(irconv.transplant, source, "into.prototxt", output="a.caffemodel")
    assert operators == ["MaxPool"]


def test_a_bug_in_a_transplant(monkeypatch):
    from irconv.commands.transplant import source

    monkeypatch.setattr(source, "network_of", lambda model, **_: crash_on("Gemm")(model) or 1 / 0)
    operators, *_ = reproduced(irconv.transplant, network(), output="a.pt", raises=KeyError)
    assert operators == ["Gemm"]


def test_the_flag_is_mentioned_if_it_was_not_given(monkeypatch):
    for change, kind in (wrong_weight, irconv.MismatchError), (crash_on("Conv"), KeyError):
        tamper(monkeypatch, change)
        with pytest.raises(kind) as caught:
            irconv.convert(network(), output="out.onnx")
        assert "--reproducer" in text_of(caught.value) and files() == []


def test_nothing_is_written_on_success_or_on_bad_input():
    model = parse("(float[2] x) => (y) { y = Relu(x) }")
    with pytest.raises(irconv.InputError):
        irconv.convert(model, output="out.onnx", reproducer="new/a.onnx", swap_rb=True)
    irconv.convert(model, output="out.onnx", reproducer="new/a.onnx")
    assert files() == ["out.onnx"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reproducer": "a.txt"}, "an .onnx file"),
        ({"reproducer": "old.onnx"}, "old.inputs.npz exists. Give --force"),
        ({"reproducer": "source.onnx", "force": True}, "would destroy"),
        ({"reproducer": "old.onnx", "sample": "old.inputs.npz", "force": True}, "would destroy"),
        ({"reproducer": "out/a.onnx"}, "another output"),
        ({"reproducer": "source.onnx/a.onnx"}, "cannot be written"),
    ],
)
def test_the_destinations_are_checked_before_the_source_is_read(options, message):
    for name in "source.onnx", "old.inputs.npz":
        Path(name).write_text("damaged")
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert("source.onnx", "torch", output="out", **options)


def test_only_force_replaces_an_earlier_one(monkeypatch):
    PIECE.write_text("old")
    with pytest.raises(irconv.InputError, match="Remove it"):
        irconv.verify(network(), network(), reproducer=PIECE)
    add_pass(monkeypatch, crash_on("Relu"))
    model = parse("(float[2] x) => (y) { y = Relu(x) }")
    assert converted(model, raises=KeyError, force=True)[0] == ["Relu"]


def test_a_failure_of_its_own_leaves_the_error(monkeypatch):
    monkeypatch.setattr("irconv.commands.reproducer.piece.write_npz", lambda *_: 1 / 0)
    with pytest.raises(irconv.MismatchError, match=r"(?s)conv-2.*No reproducer.*ZeroDivision"):
        irconv.verify(network(), network(w2=bumped), reproducer=PIECE)
    assert files() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "exit_code"),
    [("os.kill(os.getpid(), 9)", 1), ("os.kill(os.getppid(), 15) or time.sleep(600)", 143)],
)
def test_so_does_the_end_of_the_process(statement, exit_code):
    onnx.save(network(), "a.onnx")
    onnx.save(network(w2=bumped), "b.onnx")
    code = "import os, time; from irconv import cli; from irconv.commands.reproducer import piece\n"
    code += f"piece.write_npz = lambda *_: {statement}\ncli.main()"
    words = sys.executable, "-c", code, "verify", "a.onnx", "b.onnx", "--reproducer", "c.onnx"
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == exit_code
    assert done.stderr.count("first at the layer block/conv-2") == 1
    assert files() == ["a.onnx", "b.onnx"]
