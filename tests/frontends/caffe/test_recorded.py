"""Each layer against what Caffe computed, or OpenCV for a fork's; record.py made the files."""

import numpy as np
import onnx
import pytest

import irconv
from tests.frontends.caffe.record import FOLDER, directives
from tests.support import artifacts
from tests.support.graphs import assert_close

CASES = sorted(path.stem for path in FOLDER.glob("*.prototxt") if path.stem != "edge_values")


def recorded_runs(case):
    """The inputs and the outputs of each run, by name."""
    runs = {}
    with np.load(FOLDER / f"{case}.npz") as arrays:
        for key, array in arrays.items():
            run, side, name = key.split()
            runs.setdefault(run, {"in": {}, "out": {}})[side][name] = array
    return [(run["in"], run["out"]) for run in runs.values()]


def assert_matches(case, path, report):
    for inputs, outputs in recorded_runs(case):
        assert {port.name for port in report.outputs} == set(outputs)
        got = artifacts.run(path, report, [inputs[port.name] for port in report.inputs])
        for port, result in zip(report.outputs, got, strict=True):
            # An empty window holds the lowest float, which would hide any other error.
            assert_close([result.clip(-1e3)], [outputs[port.name].clip(-1e3)])


@pytest.mark.parametrize("target", artifacts.TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_computes_what_the_reference_did(case, target, tmp_path):
    source, weights = FOLDER / f"{case}.prototxt", FOLDER / f"{case}.caffemodel"
    report = irconv.convert(
        source,
        target,
        output=tmp_path / target,
        weights=weights if weights.exists() else None,
        input_shape=[shape for line in directives(source, "free") for shape in line],
        verify=False,
    )
    if target == "onnx":
        onnx.checker.check_model(tmp_path / target, full_check=True)
    assert_matches(case, tmp_path / target, report)


@pytest.mark.parametrize("case", ["linear", "normalisation", "recurrent", "v0_syntax"])
def test_a_caffemodel_needs_no_prototxt(case, tmp_path):
    report = irconv.convert(FOLDER / f"{case}.caffemodel", output=tmp_path / "m.onnx", verify=False)
    assert_matches(case, tmp_path / "m.onnx", report)
