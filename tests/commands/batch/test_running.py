"""Batches in real worker processes, which fail, hang and are killed."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import irconv
from irconv.commands.batch.summary import FILE_NAME
from tests.support.artifacts import heed_ctrl_c


def start(*words):
    words = [sys.executable, "-m", "irconv", "batch", *map(str, words)]
    return subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def statuses(summary):
    return {job.output: job.status for job in summary.jobs}


def scratch(folder):
    return list(folder.rglob(".irconv-scratch-*"))


def test_a_broken_file_and_a_killed_worker_cost_one_model(zoo, tmp_path):
    folder, out = zoo(50), tmp_path / "out"
    (folder / "m07.onnx").write_bytes((folder / "m07.onnx").read_bytes()[:50])
    batch = start(folder, "--to", "onnx,torch", "-o", out, "--jobs", 2)
    wait_for((out / "m03-torch").exists)
    psutil.Process(batch.pid).children()[0].kill()
    table, errors = batch.communicate()

    assert batch.returncode == 2
    assert "98 converted, 2 failed" in table
    assert "m07.onnx is cut off" in errors
    assert not scratch(out)
    jobs = json.loads((out / FILE_NAME).read_text())["jobs"]
    for job in (job for job in jobs if job["name"] != "m07"):
        assert job["error"] < 1e-4
        assert job["sha256"]
        for name, digest in job["sha256"].items():
            assert hashlib.sha256((out / name).read_bytes()).hexdigest() == digest


def test_after_ctrl_c_a_second_run_finishes_the_rest(zoo, save, tmp_path):
    folder, out = zoo(6), tmp_path / "out"
    tables = [f'[[models]]\nsource = "{path.name}"\n' for path in sorted(folder.iterdir())]
    (manifest := folder / "all.toml").write_text("".join(tables))
    (folder / "m04.onnx").unlink()
    os.mkfifo(folder / "m04.onnx")  # reading it waits, so the batch cannot finish first
    batch = start(manifest, "--to", "onnx", "-o", out, "--jobs", 1)
    wait_for((out / "m03.onnx").exists)
    workers = psutil.Process(batch.pid).children()
    batch.send_signal(signal.SIGINT)
    assert "Traceback" not in batch.communicate()[1]
    assert batch.returncode == 130
    assert not scratch(out)
    assert not any(worker.is_running() for worker in workers)

    (folder / "m04.onnx").unlink()
    save(folder / "m04.onnx")
    found = statuses(irconv.batch(manifest, "onnx", output=out, jobs=1))
    assert (found["m00.onnx"], found["m05.onnx"]) == ("up to date", "converted")
    assert set(found.values()) == {"up to date", "converted"}


def test_a_second_run_redoes_only_what_changed(zoo, save, tmp_path, monkeypatch):
    folder, out = zoo(5), tmp_path / "out"
    out.mkdir()
    (out / "m04.onnx").write_text("not ours")
    irconv.batch(folder, "onnx", output=out, jobs=1)
    os.utime(folder / "m00.onnx")
    save(folder / "m01.onnx", width=9)
    (out / "m02.onnx").unlink()
    (out / "m03.onnx").write_text("edited")

    summary = irconv.batch(folder, "onnx", output=out, jobs=1)
    assert list(statuses(summary).values()) == ["up to date", *["converted"] * 3, "failed"]
    assert (out / "m03.onnx.changed").read_text() == "edited"
    assert (out / "m04.onnx").read_text() == "not ours"
    assert (
        statuses(irconv.batch(folder, "onnx", output=out, jobs=1, verify=False))["m00.onnx"]
        == "converted"
    )
    monkeypatch.setattr(irconv, "__version__", "99", raising=False)
    assert (
        statuses(irconv.batch(folder, "onnx", output=out, jobs=1, verify=False))["m00.onnx"]
        == "converted"
    )


def test_force_spares_the_source_of_another_job(save, tmp_path):
    save(tmp_path / "a.onnx")
    save(tmp_path / "b.onnx", width=9)
    before = (tmp_path / "b.onnx").read_bytes()
    (manifest := tmp_path / "batch.toml").write_text(
        "models = [{ source = 'a.onnx', name = 'b' }, { source = 'b.onnx', name = 'c' }]"
    )
    summary = irconv.batch(manifest, "onnx", output=tmp_path, jobs=1, force=True)
    assert statuses(summary) == {"b.onnx": "failed", "c.onnx": "converted"}
    assert (tmp_path / "b.onnx").read_bytes() == before


def test_a_job_that_hangs_or_crashes_costs_only_itself(tmp_path, save):
    save(tmp_path / "good.onnx")
    (tmp_path / "crash.py").write_text("import os\nos.abort()\n")
    os.mkfifo(tmp_path / "hang.onnx")
    manifest = '[defaults]\nto = "onnx"\n[[models]]\nsource = "{}"\n'
    (tmp_path / "hang.toml").write_text(manifest.format("hang.onnx"))
    (hung,) = irconv.batch(tmp_path / "hang.toml", output=tmp_path / "a", timeout=1).jobs
    assert "took over 1 s" in hung.message

    both = (
        manifest.format("crash.py:Net") + 'input_shape = "x=1"\n[[models]]\nsource = "good.onnx"\n'
    )
    (tmp_path / "crash.toml").write_text(both)
    summary = irconv.batch(tmp_path / "crash.toml", output=tmp_path / "b", jobs=1)
    assert statuses(summary) == {"Net.onnx": "failed", "good.onnx": "converted"}
    assert "signal 6" in summary.jobs[0].message
    assert summary.exit_code == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(zoo, tmp_path):
    from distributed import LocalCluster

    folder, out = zoo(30), tmp_path / "out"
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        victim = psutil.Process(cluster.workers[0].pid)

        def lose_worker():
            wait_for(lambda: victim.children() and len(list(out.glob("*.onnx"))) > 2)
            victim.kill()

        (killer := threading.Thread(target=lose_worker)).start()
        summary = irconv.batch(folder, "onnx", output=out, scheduler=cluster.scheduler_address)
        killer.join()
        wait_for(lambda: not victim.is_running())
    assert set(statuses(summary).values()) == {"converted"}
    assert len(list(out.glob("*.onnx"))) == 30


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **options) as started:
        yield started


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_without_workers(cluster, zoo, tmp_path):
    with pytest.raises(irconv.InputError, match="has had no workers for 1 s"):
        irconv.batch(
            zoo(1), "onnx", output=tmp_path / "out", scheduler=cluster.scheduler_address, timeout=1
        )


@pytest.mark.filterwarnings("ignore")
def test_a_dask_worker_that_lacks_the_folder(cluster, zoo, tmp_path, monkeypatch):
    """Only the batch's own thread sees the output folder."""
    cluster.scale(1)
    out, stat, here = tmp_path / "out", Path.stat, threading.get_ident()

    def seen(path, **options):
        is_hidden = threading.get_ident() != here and path.is_relative_to(out)
        return stat(tmp_path / "absent" if is_hidden else path, **options)

    monkeypatch.setattr(Path, "stat", seen)
    [job] = irconv.batch(zoo(1), "onnx", output=out, scheduler=cluster.scheduler_address).jobs
    assert job.exit_code == 2 and f"does not see the folder {out}" in job.message
    assert not list(out.glob("*.onnx"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_ctrl_c_stops_the_jobs_on_a_dask_cluster(cluster, tmp_path):
    cluster.scale(1)
    os.mkfifo(tmp_path / "hang.onnx")
    (manifest := tmp_path / "batch.toml").write_text('[[models]]\nsource = "hang.onnx"')
    out, address = tmp_path / "out", cluster.scheduler_address
    batch = start(manifest, "--to", "onnx", "-o", out, "--scheduler", address)
    with (tmp_path / "hang.onnx").open("wb"):  # waits until the job reads it
        children = psutil.Process().children()
        [worker] = (
            child for child in children if "irconv.commands.batch.worker" in child.cmdline()
        )
        batch.send_signal(signal.SIGINT)
        assert (batch.communicate()[1], batch.returncode) == ("", 130)
        assert not worker.is_running()
