"""A manifest, up to the list of jobs. No job is run, and no path leads out of the folder."""

import contextlib
import json
import os
from dataclasses import asdict
from pathlib import PurePosixPath
from unittest import mock

from irconv.commands.batch.digests import settings_digest
from irconv.commands.batch.jobs import plan
from irconv.commands.batch.manifest import VERSION, read_manifest
from irconv.files.toml import read_toml
from tests.fuzzing.settings import Mutator, quick_registry

FILES = ["a.onnx", "nets/b.prototxt", "nets/b.caffemodel", "net.py", "x.npz", "mean.npy", "c.index"]
PATH_KEYS = {"output", "source", "weights", "sample", "expect", "calibrate", "mean", "std"}
SEEDS = [
    'version = 1\noutput = "out"\n[[models]]\nsource = "a.onnx"\nto = "onnx"',
    r"""
    output = "~/out"
    defaults = { to = ["onnx", "torch"], fuse-bn = true, tolerance = 1e-3 }
    [[models]]
    name = "café/b"
    source = 'nets\b.prototxt'
    weights = "nets/b.caffemodel"
    from = "caffe"
    input_shape = { data = ["n", 3, 8, 8], ids = "1,4:int64" }
    mean = [104, 117.5, 123]
    std = "mean.npy"
    swap_rb = true
    [[models]]
    source = "net.py:Net(10, 'a/b')"
    input_shape = ["x=1,3,H,W"]
    trust = true
    verify = false
    """,
    """
    [defaults]
    to = "onnx"
    sample = "x.npz"
    expect = "x.npz"
    [[models]]
    source = "c"
    inputs = "a,b"
    outputs = ["c", "d"]
    opset = 13
    layout = "nhwc"
    [[models]]
    source = "package.module:build"
    dialect = "alexeyab"
    decode_boxes = true
    score_threshold = 0.25
    iou_threshold = 0.5
    [[models]]
    source = "a.onnx"
    precision = "int8"
    calibrate = "nets"
    pixels = "rgb,0..1"
    """,
]
PIECES = [
    *FILES,
    *("onnx", "torch", "keras", "fp16", "nchw", "engine", "name", "force"),
    *("/", "\\", ".", "../", "~", "*", "**/", "[a-z]", ",", "=", ":", "(", ")", ".py:Net", "²"),
    *("a", "A", "a.onnx/x", "a-torch/x", "irconv-batch.json/x", "loop", "loop/x", "d/" * 1900),
]


def seeds():
    return [seed.encode() for seed in SEEDS]


mutate = Mutator(seeds(), PIECES)


def leads_out(item, is_path=False):
    if isinstance(item, dict):
        return any(leads_out(value, key in PATH_KEYS) for key, value in item.items())
    if isinstance(item, list):
        return any(map(leads_out, item))
    path = PurePosixPath(item.replace("\\", "/") if is_path and isinstance(item, str) else "")
    return path.is_absolute() or ".." in path.parts


@quick_registry
def run(data, folder):
    (path := folder / "batch.toml").write_bytes(data)
    if leads_out(read_toml(path, VERSION)):
        return "passed over: a path leads out of the folder"
    (folder / "nets").mkdir()
    (folder / "loop").symlink_to("loop")
    for name in FILES:
        (folder / name).touch()
    with contextlib.chdir(folder), mock.patch.dict(os.environ, HOME=str(folder)):
        models, _ = read_manifest(path)
        jobs = plan(models, (), folder / "out", verify=True, origin=path)
    for job in jobs:
        assert job.path.resolve().is_relative_to(folder.resolve() / "out")
        assert not job.path.exists()
        assert all(len(os.fsencode(part)) <= 255 for part in job.path.parts)
        assert not any(other.path in job.path.parents for other in jobs)
        assert settings_digest(job) and json.dumps(asdict(job))
    return "valid manifests, planned"
