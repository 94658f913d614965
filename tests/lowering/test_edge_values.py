"""What lowering makes of an operator agrees with onnxruntime's kernel, element by element."""

import pytest

import irconv
from irconv.graph.runtime import open_session
from irconv.passes.lowering import lower
from tests.lowering.edge_cases import CASES
from tests.lowering.support import is_primitive


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    lower(model := irconv.load(case.model), is_primitive)
    case.assert_results(open_session(model)(case.feeds))
