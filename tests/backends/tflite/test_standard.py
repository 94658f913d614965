"""The ONNX standard's own operator tests: none is wrong, and few are refused."""

import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import irconv
from tests.support.artifacts import run
from tests.support.graphs import reference


def is_close(got, want):
    precision = 1e-2 if want.dtype == np.float16 else 1e-3 * (want.dtype.kind == "f")
    is_like = (got.shape, got.dtype) == (want.shape, want.dtype)
    return is_like and np.allclose(
        got * 1.0, want * 1.0, precision, precision / 100, equal_nan=True
    )


def cases():
    """Those that onnxruntime passes, with every input but the first stored, as in a real model."""
    for case in collect_testcases():
        inputs, wanted = case.data_sets[0]
        arrays = all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *wanted))
        if re.search("_expanded|training|bernoulli|random|_ml_", case.name) or not arrays:
            continue
        if not inputs or any(x.dtype.kind not in "fiub" for x in (*inputs, *wanted)):
            continue
        graph, first = case.model.graph, [np.asarray(inputs[0])]
        for port, x in zip(graph.input[1:], inputs[1:], strict=False):
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), port.name))
        del graph.input[1:]
        case.model.ir_version = 10
        try:
            if all(map(is_close, reference(case.model, first), wanted)):
                yield case.name, case.model, first, wanted
        except Exception:  # its errors have no common base
            continue


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_at_least_85_percent_pass(tmp_path):
    outcomes = {"passed": [], "refused": [], "wrong": []}
    for name, model, inputs, wanted in cases():
        try:
            report = irconv.convert(model, "tflite", output=tmp_path / name, verify=False)
            results = run(tmp_path / name, report, inputs)
        except irconv.UnsupportedError:  # also from the interpreter, as in a conversion's check
            outcomes["refused"].append(name)
            continue
        is_right = all(map(is_close, results, wanted))
        outcomes["passed" if is_right else "wrong"].append(name)
    print({outcome: len(names) for outcome, names in outcomes.items()})
    assert outcomes["wrong"] == []
    assert len(outcomes["passed"]) > max(800, 0.85 * sum(map(len, outcomes.values())))
