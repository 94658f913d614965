"""Measure irconv against what it is held to: `make bench`, or `python benchmarks/run.py JOB ...`.

Each side runs in a process of its own, in turn, and its best time counts. Needs 10 GB of disk.
"""

import concurrent.futures
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

IRCONV = Path(sys.executable).with_name("irconv")
TARGETS = ["onnx", "torch"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*words) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {words}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def in_turn(folder, *commands, rounds=3) -> list[Cost]:
    """The best time and the highest peak of each command. They write to `folder/out`."""
    costs = [[] for _ in commands]
    for _ in range(rounds):
        for found, words in zip(costs, commands, strict=True):
            shutil.rmtree(folder / "out", ignore_errors=True)
            (folder / "out").mkdir()
            found.append(measure(*words))
    return [Cost(min(c.seconds for c in found), max(c.megabytes for c in found)) for found in costs]


def _build(name, *args):
    import models

    return getattr(models, name)(*args)


def build(name, *args):
    """In another process, since a child's peak memory starts from its parent's."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_build, name, *args).result()


def convert(folder, source, target, *flags):
    return IRCONV, "convert", source, "--to", target, "-o", folder / "out" / "model", *flags


def copy(folder):
    code = "import onnxscript, onnxruntime, shutil, sys; shutil.copyfile(*sys.argv[1:])"
    for name in "caffe_vgg16", "darknet_yolov4":
        source, weights = build(name, folder)
        floor = sys.executable, "-c", code, weights, folder / "out" / "copy"
        ours = [convert(folder, source, target, "--no-verify") for target in TARGETS]
        base, *costs = in_turn(folder, floor, *ours)
        for target, cost in zip(TARGETS, costs, strict=True):
            yield (
                f"{weights.name} ({weights.stat().st_size / 1e6:.0f} MB) to {target}: "
                f"{cost.seconds:.2f} s, {cost.seconds / base.seconds:.2f} x importing and copying; "
                f"{cost.megabytes:.0f} MB"
            )


def huge(folder):
    source = build("huge_dense", folder)
    for target in TARGETS:
        both = convert(folder, source, target, "--no-verify"), convert(folder, source, target)
        plain, checked = in_turn(folder, *both, rounds=1)
        yield (
            f"3.2 GB to {target}: {plain.seconds:.0f} s, {plain.megabytes:.0f} MB; "
            f"verified, {checked.seconds:.0f} s, {checked.megabytes:.0f} MB"
        )


def deep(folder):
    sources = [build("long_chain", folder, length) for length in (2_000, 20_000)]
    for target in TARGETS:
        commands = [convert(folder, source, target, "--no-verify") for source in sources]
        short, long = in_turn(folder, *commands, rounds=1)
        ratio = long.seconds / short.seconds
        yield f"20,000 nodes to {target}: {long.seconds:.1f} s, {ratio:.1f} x 2,000 nodes"


def start(folder):
    ours, base = in_turn(
        folder, (IRCONV, "--help"), (sys.executable, "-c", "import onnx"), rounds=9
    )
    yield f"--help: {ours.seconds:.2f} s, {ours.seconds / base.seconds:.2f} x importing onnx"


def batch(folder):
    (zoo := folder / "zoo").mkdir()
    sources = build("small_chains", zoo, 50)
    (ours,) = in_turn(
        folder, (IRCONV, "batch", zoo, "--to", ",".join(TARGETS), "-o", folder / "out"), rounds=1
    )
    each = [convert(folder, source, target) for source in sources for target in TARGETS]
    total = sum(cost.seconds for cost in in_turn(folder, *each, rounds=1))
    speed = total / ours.seconds
    yield f"50 models to two targets: {ours.seconds:.0f} s, {speed:.1f} x as fast as one by one"


JOBS = {job.__name__: job for job in (copy, huge, deep, start, batch)}

if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            for line in JOBS[name](Path(scratch)):
                print(line, flush=True)
