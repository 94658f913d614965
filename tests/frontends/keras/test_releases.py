"""Masks, against what the releases of Keras 3 have computed. record_masks.py records that."""

import dataclasses
import json

import numpy as np
import pytest

from irconv.frontends.keras.session import Session
from irconv.frontends.keras.translate import Translation
from irconv.runtime.sessions import open_session
from tests.frontends.keras.record_masks import INPUTS, PROBES, RECORD, build

RECORDED = json.loads(RECORD.read_text())
QUICK = ("Add", "heads_with_dropout")

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* does not support masking")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in PROBES]
)
def test_the_release_that_saved_a_model_decides(name):
    session, wrong = Session(build(name), trust=False), []
    for release in (release for release, results in RECORDED.items() if name in results):
        description = dataclasses.replace(session.description, version=release)
        model = Translation(description, name, name, session).build({})
        result = open_session(model)(INPUTS)[0].ravel()
        if not np.allclose(result, RECORDED[release][name], atol=1e-4):
            wrong.append(release)
    assert not wrong
