"""Measure irconv against what it is held to: `make bench`, or `make bench JOBS="copy start"`."""

import compileall
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from measure import FailedError, apart, in_turn, measure
from outputs import arranged_sample

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the yardsticks do not import irconv

ROOT = Path(__file__).resolve().parents[1]
KEPT = ROOT / "build" / "bench"
"""The zoo and the peers, which later runs use again."""
IRCONV = Path(sys.executable).with_name("irconv")
TARGETS = ["onnx", "torch"]


def convert(source, target, *flags):
    return IRCONV, "convert", source, "--to", target, "-o", "model", *flags


def yardstick(name, *paths):
    return sys.executable, Path(__file__).resolve().with_name("yardsticks.py"), name, *paths


def copy(folder):
    for name in "caffe_vgg16", "darknet_yolov4":
        source, weights = apart(f"models.{name}", folder)
        ours = [convert(source, target, "--no-verify") for target in TARGETS]
        base, *costs = in_turn(folder, yardstick("copy", weights), *ours, rounds=5)
        for target, cost in zip(TARGETS, costs, strict=True):
            yield (
                f"{weights.name} ({weights.stat().st_size / 1e6:.0f} MB) to {target}: "
                f"{cost.seconds:.2f} s, {cost.seconds / base.seconds:.2f} x importing and copying; "
                f"{cost.megabytes:.0f} MB"
            )


def zoo_to_torch(folder):
    speeds = []
    for name, source in apart("zoo.export_all", KEPT / "zoo").items():
        theirs = yardstick("onnx2pytorch", source, KEPT / "onnx2pytorch")
        ours, peer = in_turn(folder, convert(source, "torch", "--no-verify"), theirs)
        speeds.append(peer.seconds / ours.seconds)
        yield (
            f"{name} to torch: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB; onnx2pytorch "
            f"{peer.seconds:.2f} s, {peer.megabytes:.0f} MB; {speeds[-1]:.2f} x as fast"
        )
    yield f"geometric mean: {geometric_mean(speeds):.2f} x as fast as onnx2pytorch"


def zoo_to_keras(folder):
    speeds, overheads = [], []
    for name, source in apart("zoo.export_all", KEPT / "zoo").items():
        measure(convert(source, "keras", "--no-verify"), kept := folder / "kept")
        np.savez(kept / "sample.npz", **arranged_sample(source, kept / "model"))
        alone = yardstick("keras_alone", kept / "model" / "model.py", kept / "sample.npz")
        ours, base = in_turn(folder, convert(source, "keras"), alone, rounds=2)
        overheads.append(ours.seconds / base.seconds)
        if theirs := _onnx2tf(source, folder, os.environ.get("IRCONV_ONNX2TF") or KEPT / "onnx2tf"):
            speeds.append(theirs / ours.seconds)
        yield (
            f"{name} to keras: {ours.seconds:.1f} s; Keras alone {base.seconds:.1f} s, "
            f"{overheads[-1]:.2f} x; onnx2tf {f'{theirs:.1f} s' if theirs else 'is not right'}"
        )
    yield (
        f"geometric means: {geometric_mean(overheads):.2f} x Keras alone; "
        f"{geometric_mean(speeds):.2f} x as fast as onnx2tf, on {len(speeds)} that it gets right"
    )


def zoo_to_tflite(folder):
    speeds = []
    for name, source in apart("zoo.export_all", KEPT / "zoo").items():
        both = convert(source, "tflite"), convert(source, "tflite", "--no-verify")
        checked, plain = in_turn(folder, *both, rounds=2)
        line = (
            f"{name} to tflite: {checked.seconds:.1f} s; unchecked {plain.seconds:.1f} s, "
            f"{plain.megabytes:.0f} MB; onnx2tf"
        )
        if theirs := _onnx2tf(source, folder, KEPT / "onnx2tf-alone"):
            speeds.append((theirs / checked.seconds, theirs / plain.seconds))
            yield f"{line} {theirs:.1f} s; {speeds[-1][0]:.2f} and {speeds[-1][1]:.2f} x as fast"
        else:
            yield f"{line} is not right"
    checked, plain = map(geometric_mean, zip(*speeds, strict=True))
    yield f"geometric means: {checked:.2f} and {plain:.2f} x as fast, on {len(speeds)} models"


def tflite_files(folder):
    for name in "ResNet50", "MobileNetV2":
        source, calibration, theirs = apart("converter.application", name, KEPT / "converter")
        int8 = "--precision", "int8", "--calibrate", calibration
        for (precision, their_file), flags in zip(theirs.items(), [(), int8], strict=True):
            measure(convert(source, "tflite", "--no-verify", *flags), folder / "out")
            times = [apart("running.in_tflite", folder / "out/model", their_file) for _ in range(3)]
            ratios = [ours / other for ours, other in times]
            yield (
                f"{name} in {precision}: {median(ours for ours, _ in times) * 1000:.1f} ms, "
                f"{median(ratios):.2f} x the converter's ({min(ratios):.2f} to {max(ratios):.2f})"
            )


def huggingface(folder):
    source = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    theirs = yardstick("torch_export", source.removeprefix("hf:"))
    ours, peer = in_turn(folder, convert(source, "onnx"), theirs, rounds=5)
    yield (
        f"DistilBERT to onnx: {ours.seconds:.1f} s, {ours.megabytes:.0f} MB; "
        f"{ours.seconds / peer.seconds:.2f} x the time of torch.onnx.export, "
        f"{ours.megabytes / peer.megabytes:.2f} x its memory"
    )


def optimum_files(folder):
    exporter = "env", "USE_TF=0", f"PYTHONPATH={KEPT / 'optimum'}", sys.executable, "-m"
    exporter += "optimum.commands.optimum_cli", "export", "onnx"
    for name, task in (
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
        ("distilbert/distilgpt2", "text-generation-with-past"),
    ):
        measure(convert(f"hf:{name}", "optimum", "--no-verify"), folder / "ours")
        measure([*exporter, "-m", name, "--task", task, "model"], folder / "theirs")
        files = [folder / each / "model/model.onnx" for each in ("ours", "theirs")]
        times = [apart("running.in_onnxruntime", *files) for _ in range(3)]
        ratios = [ours / other for ours, other in times]
        yield (
            f"{name}: {median(ours for ours, _ in times) * 1000:.1f} ms, "
            f"{median(ratios):.2f} x optimum's ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def _onnx2tf(source, folder, environment):
    """Its best time of two, if its result is right."""
    programs = Path(environment) / "bin"
    path = f"PATH={programs}{os.pathsep}{os.environ['PATH']}"  # it calls onnxsim
    seconds = []
    for _ in range(2):
        own = shutil.copy(source, folder)  # it overwrites the file that it is given
        try:
            cost = measure(["env", path, "onnx2tf", "-i", own, "-o", "."], folder / "out")
        except FailedError:
            return None
        if not seconds and not apart("outputs.is_right", source, folder / "out"):
            return None
        seconds.append(cost.seconds)
    return min(seconds)


def generated(folder):
    for target, framework, resnet in ("torch", "pytorch", ""), ("keras", "keras", "_v1"):
        for name in f"resnet50{resnet}", "mobilenetv2", "convnext", "minilm":
            source = apart("zoo.export_unfolded", name, KEPT / "unfolded")
            measure(convert(source, target, "--no-verify"), folder / "out")
            # Where a process happens to place its buffers moves the ratio by several percent.
            timing = f"running.in_{framework}", source, folder / "out" / "model"
            times = [apart(*timing) for _ in range(5)]
            ratios = [ours / written for ours, written in times]
            yield (
                f"{name} in {target}: {median(ours for ours, _ in times) * 1000:.1f} ms, "
                f"{median(ratios):.2f} x the hand-written model "
                f"({min(ratios):.2f} to {max(ratios):.2f})"
            )


def huge(folder):
    source = apart("models.huge_dense", folder)
    for target in TARGETS:
        both = convert(source, target, "--no-verify"), convert(source, target)
        plain, checked = in_turn(folder, *both, rounds=2)
        yield (
            f"3.2 GB to {target}: {plain.seconds:.0f} s, {plain.megabytes:.0f} MB; "
            f"verified, {checked.seconds:.0f} s, {checked.megabytes:.0f} MB"
        )


def deep(folder):
    sources = [apart("models.long_chain", folder, length) for length in (2_000, 20_000)]
    for target in *TARGETS, "keras":
        commands = [convert(source, target, "--no-verify") for source in sources]
        short, long = in_turn(folder, *commands, rounds=1)
        ratio = long.seconds / short.seconds
        yield f"20,000 nodes to {target}: {long.seconds:.1f} s, {ratio:.1f} x 2,000 nodes"


def start(folder):
    both = (IRCONV, "--help"), (sys.executable, "-c", "import onnx")
    ours, base = in_turn(folder, *both, rounds=9)
    yield f"--help: {ours.seconds:.2f} s, {ours.seconds / base.seconds:.2f} x importing onnx"


def batch(folder):
    (zoo := folder / "zoo").mkdir()
    sources = apart("models.small_chains", zoo, 50)
    together = IRCONV, "batch", zoo, "--to", ",".join(TARGETS), "-o", "models"
    each = [convert(source, target) for source in sources for target in TARGETS]
    ours, *single = in_turn(folder, together, *each, rounds=1)
    speed = sum(cost.seconds for cost in single) / ours.seconds
    yield f"50 models to two targets: {ours.seconds:.0f} s, {speed:.1f} x as fast as one by one"


JOBS = [
    copy,
    zoo_to_torch,
    zoo_to_keras,
    zoo_to_tflite,
    generated,
    tflite_files,
    huggingface,
    optimum_files,
    huge,
    deep,
    start,
    batch,
]

if __name__ == "__main__":
    by_name = {job.__name__: job for job in JOBS}
    for package in "irconv", "frontends", "backends":  # as pip does when it installs them
        compileall.compile_dir(ROOT / package, quiet=1)
    for name in sys.argv[1:] or by_name:
        with tempfile.TemporaryDirectory() as scratch:
            for line in by_name[name](Path(scratch)):
                print(line, flush=True)
