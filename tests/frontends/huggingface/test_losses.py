"""Loading a model leaves transformers' losses working, though it does not import their solver."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from irconv.frontends.huggingface.loading import _import_losses_without_scipy

_import_losses_without_scipy()
assert "scipy.optimize" not in sys.modules
from transformers.loss.loss_for_object_detection import linear_sum_assignment

assert linear_sum_assignment([[2, 1], [1, 2]])[1].tolist() == [1, 0]
"""


@pytest.mark.slow
def test_the_solver_is_imported_when_it_is_called():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
