"""What lowering makes of an operator agrees with onnxruntime's kernel, element by element."""

import pytest

import irconv
from irconv.passes.lowering import lower
from irconv.runtime.sessions import open_session
from tests.passes.lowering.edge_cases import CASES
from tests.passes.lowering.support import is_primitive


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    lower(model := irconv.load(case.model), is_primitive)
    case.assert_results(open_session(model)(case.feeds))
