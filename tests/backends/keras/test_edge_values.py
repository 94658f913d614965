"""Generated Keras agrees with onnxruntime on edge values, element by element."""

import pytest

import irconv
from tests.passes.lowering.edge_cases import CASES
from tests.support.artifacts import run


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    report = irconv.convert(case.model, "keras", output=tmp_path / "out", verify=False)
    case.assert_results(run(tmp_path / "out", report, case.feeds))
