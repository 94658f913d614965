"""Exit code 0 means that OUT is written, and any other that it is as it was, with nothing left."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import psutil
import pytest

from tests.support.artifacts import heed_ctrl_c
from tests.support.graphs import parse

CONVERT = "convert a.onnx -o out.onnx --force --no-verify"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    Path("temp").mkdir()
    onnx.save(parse("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=(64, 64)), "a.onnx")
    Path("out.onnx").write_text("old")


def start(words=CONVERT, patch="", before=None, **streams):
    def prepare():
        heed_ctrl_c()
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if before:
            before()

    code = f"import ctypes, os, signal, tempfile\n{patch}\nimport irconv.cli\nirconv.cli.main()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    words = [sys.executable, "-c", code, *words.split()]
    return subprocess.Popen(words, text=True, preexec_fn=prepare, **streams)


def run(*args, **options):
    process = start(*args, **options)
    errors = process.communicate()[1]
    return process.returncode, errors


def while_writing(statement):
    return f"""
import irconv.runtime.onnx_writer as writer
write = writer.write_array
def patched(*args):
    tempfile.mkdtemp()
    {statement}
    write(*args)
writer.write_array = patched"""


def assert_left(*, written):
    assert sorted(map(str, Path().rglob("*"))) == ["a.onnx", "out.onnx", "temp"]
    assert (Path("out.onnx").read_bytes() != b"old") == written


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_closed_pipe(closed_pipe):
    assert run(stdout=closed_pipe) == (0, "")
    assert_left(written=True)
    assert run("convert absent -o b.onnx", stderr=closed_pipe)[0] == 2
    assert run("--help", stdout=closed_pipe) == (0, "")


@slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_stdout_fails_only_a_command_that_gives_nothing_else():
    with Path("/dev/full").open("w") as full:
        converted, inspected = run(stdout=full), run("inspect a.onnx --json", stdout=full)
    assert (converted[0], inspected[0]) == (0, 2)
    assert all("stdout cannot be written" in errors for _, errors in (converted, inspected))
    assert_left(written=True)


def test_missing_streams():
    noise = while_writing("os.write(2, b'noise'); print('noise')")
    assert run(patch=noise, before=lambda: os.closerange(0, 3))[0] == 0
    assert_left(written=True)
    assert b"noise" not in Path("out.onnx").read_bytes()


@pytest.mark.parametrize("verb", [CONVERT, pytest.param("transplant", marks=slow)])
def test_signals_just_after_the_rename(verb):
    digits = Path(__file__).parents[2] / "models" / "digits" / "deploy.prototxt"
    if verb == "transplant":
        verb = f"transplant {digits} --into {digits} --to caffe -o out.onnx --force"
    patch = """
rename = os.replace
def patched(origin, destination):
    rename(origin, destination)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        os.killpg(0, number)
os.replace = patched"""
    assert run(verb, patch, before=os.setsid) == (0, "")
    assert_left(written=True)


def test_sighup_unless_it_is_ignored():
    patch = while_writing("os.killpg(0, signal.SIGHUP)")
    assert run(patch=patch, before=os.setsid) == (129, "")
    assert_left(written=False)

    def nohup():
        os.setsid()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    assert run(patch=patch, before=nohup) == (0, "")
    assert_left(written=True)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("os.abort()", "signal 6"),
        pytest.param("ctypes.string_at(0)", "signal 11", marks=slow),
        pytest.param("os._exit(0)", "ended with code 0", marks=slow),
    ],
)
def test_a_crash(statement, words):
    code, errors = run(patch=while_writing(f"os.write(2, b'Check failed: a < b\\n'); {statement}"))
    assert code == 3
    assert words in errors and "Check failed: a < b" in errors
    assert_left(written=False)


@slow
def test_a_crash_between_the_renames_puts_the_old_folder_back():
    words = "convert a.onnx --to torch -o out --force --no-verify"
    Path("out").mkdir()
    patch = "rename = os.replace\nos.replace = lambda *paths: (rename(*paths), os.abort())"
    assert run(words, patch)[0] == 3
    Path("out").rmdir()
    assert_left(written=False)


@slow
def test_the_models_code_cannot_choose_the_exit_code():
    code, errors = run(patch=while_writing("raise SystemExit(0)"))
    assert code == 2 and "sys.exit(0)" in errors
    assert_left(written=False)


@slow
@pytest.mark.parametrize("verb", ["convert hang.onnx", "batch batch.toml --to onnx"])
def test_a_terminal_that_hangs_up(verb):
    os.mkfifo("hang.onnx")
    Path("batch.toml").write_text('[[models]]\nsource = "hang.onnx"')
    near, far = os.openpty()
    process = start(f"{verb} -o b.onnx", before=lambda: os.login_tty(far))
    os.close(far)
    with Path("hang.onnx").open("wb"):  # waits until the command reads it
        os.close(near)
        process.communicate()
    assert process.returncode == 129
    assert not [*Path("temp").iterdir(), *Path().rglob(".irconv-scratch-*")]


@slow
def test_sigterm_within_native_code():
    stuck = "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); os.kill(os.getppid(), 15); "
    patch = while_writing(stuck + "ctypes.CDLL(None).sleep(600)")
    assert run(patch=patch) == (143, "")
    assert_left(written=False)


@slow
def test_the_work_stops_if_the_command_is_killed():
    patch = while_writing("print(os.getpid(), flush=True); __import__('time').sleep(600)")
    process = start(patch=patch)
    assert psutil.Process(int(process.stdout.readline())).ppid() == process.pid
    process.kill()
    process.communicate()
    assert_left(written=False)
