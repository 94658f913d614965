"""Each fuzz target, without atheris: an input ends in a valid result or an `irconv.Error`."""

import random

import pytest

from tests.fuzzing import targets, trial

INPUTS = 150


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "onnx")) for n in targets.NAMES]
)
def test_changed_inputs_are_read_or_refused(name):
    target, rng = targets.load(name), random.Random(0)
    seeds = target.seeds()
    inputs = [trial.mutated(target, rng.choice(seeds), rng) for _ in range(INPUTS)]
    outcomes = {trial.attempt(target, data) for data in inputs}
    assert outcomes > {trial.REFUSED}, "the changes should leave some inputs good, and spoil others"
