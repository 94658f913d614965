"""The command line, run as a user runs it."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import irconv
from tests.support.artifacts import command
from tests.support.graphs import parse

DIGITS = Path(__file__).parents[2] / "models" / "digits"


def python(code, *args):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True
    )


def without(*modules):
    """The command, in a Python where these modules are not installed."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"
    return f"{hide}; import irconv.cli; irconv.cli.main()"


def test_version():
    assert command("--version").stdout == f"irconv {irconv.__version__}\n"


def test_help_imports_nothing_heavy():
    code = "import sys, irconv.cli; print({'numpy', 'onnx', 'onnx_ir', 'rich'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_formats_lists_both_sides_and_imports_no_framework():
    done = python(without("torch", "tensorflow", "keras"), "formats")
    sources, targets = done.stdout.split("Targets")
    assert {"caffe", "darknet", "onnx", "tf-checkpoint"} <= set(sources.split())
    assert all(name in targets for name in ("keras", "onnx", "torch"))
    assert done.stderr == ""


def test_a_conversion_says_what_was_checked_and_what_was_not(tmp_path):
    report = tmp_path / "report.json"
    done = command(
        "convert", DIGITS / "deploy.prototxt", "-o", tmp_path / "a.onnx", "--report", report
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "  checked " in done.stdout
    assert "not checked" in done.stdout
    assert "--expect" in done.stdout
    written = json.loads(report.read_text())
    assert written["version"] == 1
    assert written["inputs"][0]["shape"] == ["batch", 1, 8, 8]


def test_tensorflow_keeps_its_noise_off_the_screen(tmp_path):
    quiet_unset = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    words = "convert", DIGITS / "deploy.prototxt", "--to", "keras", "-o", tmp_path / "out"
    done = command(*words, env=quiet_unset)
    assert (done.returncode, done.stderr) == (0, "")


def test_progress_is_shown_on_a_terminal(tmp_path):
    reader, terminal = pty.openpty()
    words = ["-m", "irconv", "convert", DIGITS / "deploy.prototxt", "-o", tmp_path / "a.onnx"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, *words], stderr=terminal, env=environment, check=True)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(terminal)
    assert any(step in shown for step in ("Reading", "Rewriting", "Writing", "Checking"))


def test_the_base_install_converts_caffe_to_onnx(tmp_path):
    code = without("torch", "tensorflow", "keras", "safetensors")
    done = python(code, "convert", DIGITS / "deploy.prototxt", "-o", tmp_path / "a.onnx")
    assert done.returncode == 0, done.stderr


def test_inspect_needs_no_framework():
    done = python(without("torch", "tensorflow", "keras"), "inspect", DIGITS / "deploy.prototxt")
    assert "Can go to keras, onnx, savedmodel, tflite, torch." in done.stdout, done.stderr


def test_writing_torch_unchecked_needs_no_torch(tmp_path):
    words = "convert", DIGITS / "deploy.prototxt", "--to", "torch", "-o", tmp_path / "out"
    assert python(without("torch", "safetensors"), *words, "--no-verify").returncode == 0


@pytest.mark.parametrize(("target", "extra"), [("torch", "torch"), ("keras", "tensorflow")])
def test_a_missing_extra_gets_the_pip_command(tmp_path, target, extra):
    words = "convert", DIGITS / "deploy.prototxt", "--to", target, "-o", tmp_path / "out"
    done = python(without("torch", "tensorflow", "keras"), *words)
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_name_that_the_locale_cannot_spell(tmp_path):
    onnx.save(parse('(float[2] x) => ("größe") { "größe" = Relu(x) }'), tmp_path / "a.onnx")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = command("convert", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx", env=ascii_only)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_name_cannot_steer_the_terminal(tmp_path):
    model = parse("(float[2] x) => (y) { y = Relu(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "y\x1b[2J"
    onnx.save(model, source := tmp_path / "a.onnx")
    done = command("convert", source, "-o", tmp_path / "b.onnx")
    refused = command("convert", source, "-o", tmp_path / "c.onnx", "--outputs", "z\x1b[2J")
    for text in done.stdout, refused.stderr:
        assert "\x1b" not in text and r"\x1b[2J" in text


def test_bad_input_is_exit_2_with_no_traceback(tmp_path):
    done = command("convert", tmp_path / "absent.onnx", "-o", tmp_path / "a.onnx")
    assert (done.returncode, done.stderr) == (2, f"error: {tmp_path}/absent.onnx does not exist.\n")


def test_a_bug_is_exit_3_and_leaves_nothing(tmp_path):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path / "a.onnx")
    code = "from irconv import cli, passes; passes.TIDYING = [lambda m: 1 / 0]; cli.main()"
    done = python(code, "convert", tmp_path / "a.onnx", "-o", tmp_path / "b.onnx")
    assert done.returncode == 3
    assert "ZeroDivisionError" in done.stderr
    assert "bug in irconv" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


@pytest.mark.parametrize(("typed", "offered"), [("tr", "transplant"), ("convert --bl", "--blocks")])
def test_shell_completion(typed, offered):
    line = {"COMP_WORDS": f"irconv {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = command(env=os.environ | line | {"_IRCONV_COMPLETE": "complete_bash"})
    assert (done.returncode, done.stdout.split()) == (0, [offered])
