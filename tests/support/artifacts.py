"""Run what irconv wrote, with inputs and outputs in the source's layout."""

import importlib.util
import signal
import subprocess
import sys

import numpy as np

import irconv
from irconv import registry
from tests.support.graphs import assert_close, feeds, reference

TARGETS = ["onnx", "torch", "keras"]


def run(path, report, inputs):
    arrays = [
        np.ascontiguousarray(array.transpose(port.perm)) if port.perm else array
        for array, port in zip(inputs, report.inputs, strict=True)
    ]
    results = registry.backends()[report.target].open(path)(arrays)
    return [
        result.transpose(np.argsort(port.perm)) if port.perm else result
        for result, port in zip(results, report.outputs, strict=True)
    ]


def assert_converts(model, target, folder, inputs=None, tolerance=1e-4, **options):
    """Convert a ModelProto to `folder/target`, hold it to onnxruntime, and return the report."""
    report = irconv.convert(model, target, output=folder / target, verify=False, **options)
    if target == "torch":
        from irconv.frontends.pytorch.generated import first_unknown_code

        assert first_unknown_code((folder / target / "model.py").read_bytes()) is None
    inputs = feeds(model) if inputs is None else inputs
    assert_close(run(folder / target, report, inputs), reference(model, inputs), tolerance)
    return report


def generated(folder):
    """The model.py in a folder, as a module."""
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    module = sys.modules["model"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def heed_ctrl_c():
    """For `preexec_fn`: a process inherits it if the tests were started with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def command(*words, **options):
    """Run the command line in a process of its own."""
    words = [sys.executable, "-m", "irconv", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
