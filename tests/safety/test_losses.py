"""Whatever goes wrong while a command writes, no file is lost or left half-written."""

import ctypes
import errno
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.safety.support import snapshot
from tests.support.artifacts import command

DIGITS = Path(__file__).parents[2] / "models" / "digits"
SOURCE = "zoo/deploy.prototxt"
# Each command without its OUT, that OUT, and the file of weights that it writes.
JOBS = {
    "file": (f"convert {SOURCE} --to onnx", "out/a.onnx", "out/a.onnx"),
    "folder": (f"convert {SOURCE} --to torch", "out/a", "out/a/model.safetensors"),
    "transplant": (f"transplant {SOURCE} --into {SOURCE} --to caffe", "out/a", "out/a"),
    "batch": ("batch zoo --to onnx", "out", "out/a.onnx"),
}
each_job = pytest.mark.parametrize("job", JOBS)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    (tmp_path / "work" / "zoo").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    shutil.copy(DIGITS / "deploy.prototxt", SOURCE)
    shutil.copy(next(DIGITS.glob("*.caffemodel")), "zoo/a.caffemodel")


def run(job, out=None, **options):
    words, usual, _ = JOBS[job]
    return command(*words.split(), "-o", out or usual, "--force", "--no-verify", **options)


def files():
    """All but a batch's own record of what happened."""
    return {
        path: data for path, data in snapshot(Path()).items() if "irconv-batch" not in path.name
    }


def with_old_output(job):
    assert run(job).returncode == 0
    weights = Path(JOBS[job][2])
    assert weights.stat().st_size > 8192
    weights.write_text("the old weights")
    return files()


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@each_job
def test_a_full_disk(job):
    before = with_old_output(job)
    done = run(job, preexec_fn=limit_file_size)
    assert done.returncode == 2
    assert os.strerror(errno.EFBIG) in " ".join((done.stdout + done.stderr).split())
    assert files() == before


@each_job
def test_a_kill_in_mid_write(job, tmp_path):
    """The kernel kills whichever process writes the 8,193rd byte of a file."""
    fatal = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    (tmp_path / "sitecustomize.py").write_text(fatal)
    before = with_old_output(job)
    done = run(job, preexec_fn=limit_file_size, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode < 0 or (job == "batch" and done.returncode)
    assert {p: data for p, data in files().items() if ".irconv-scratch-" not in str(p)} == before
    assert run(job).returncode == 0


def heed_permissions():
    """Root does so only without the capabilities that override them."""
    if os.geteuid() == 0 and sys.platform == "linux":
        capbset_drop, dac_override, dac_read_search = 24, 1, 2
        for capability in dac_override, dac_read_search:
            ctypes.CDLL(None).prctl(capbset_drop, capability, 0, 0, 0)


@each_job
@pytest.mark.parametrize("mode", [0o555, 0o000], ids=["read-only", "closed"])
def test_an_unwritable_folder(job, mode):
    before = with_old_output(job)
    Path("out").chmod(mode)
    try:
        probe = subprocess.run(["test", "-w", "out"], preexec_fn=heed_permissions, check=False)
        if probe.returncode == 0:
            pytest.skip("this user can write anywhere")
        done = run(job, preexec_fn=heed_permissions)
    finally:
        Path("out").chmod(0o755)
    assert done.returncode == 2, done.stderr
    assert os.strerror(errno.EACCES) in done.stderr or "not readable" in done.stderr
    assert files() == before


@pytest.mark.parametrize("job", ["file", "folder", "transplant"])
@pytest.mark.parametrize(
    "out", [SOURCE, "zoo/a.caffemodel", "zoo", ".", "mine", "a" * 300], ids=len
)
def test_out_names_a_source_or_a_foreign_folder(job, out):
    Path("mine").mkdir()
    Path("mine/model.py").write_text("mine")
    before = files()
    done = run(job, out)
    assert done.returncode == 2, done.stderr
    assert files() == before


def test_a_batch_replaces_neither_a_source_nor_a_foreign_folder():
    assert run("file", "zoo/b.onnx").returncode == 0
    Path("zoo/b-torch").mkdir()
    Path("zoo/b-torch/model.py").write_text("mine")
    Path("jobs.toml").write_text('[[models]]\nsource = "zoo/b.onnx"\nto = ["onnx", "torch"]')
    before = files()
    done = command("batch", "jobs.toml", "-o", "zoo", "--force", "--no-verify")
    assert done.returncode == 2
    assert files() == before
