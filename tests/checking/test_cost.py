"""Checks do no work twice, and hold one side at a time."""

import weakref
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import irconv
from irconv.graph.read import array
from irconv.runtime.lending import lend_weights
from irconv.runtime.sessions import open_session
from tests.checking.support import bump, convert, tamper
from tests.support.graphs import assert_close, feeds, parse, reference

DENSE = "(float[N,128] x) => (float[N,96] y) { [a] h = MatMul(x, v)  [b] y = MatMul(h, w) }"


def dense():
    return parse(DENSE, v=(128, 128), w=(128, 96))


@pytest.fixture
def work(monkeypatch):
    """Counts onnxruntime's sessions and runs, and the most sessions that were alive at once."""
    counts, alive = Counter(), weakref.WeakSet()

    class Counted(onnxruntime.InferenceSession):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            alive.add(self)
            counts.update(["sessions"])
            counts["at once"] = max(counts["at once"], len(alive))

        def run(self, *args):
            counts.update(["runs"])
            return super().run(*args)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Counted)
    return counts


def test_each_side_loads_once_and_runs_once_for_each_sample(tmp_path, work):
    convert(dense(), tmp_path)
    assert work == {"sessions": 4, "at once": 1, "runs": 4 * 2 + 2}  # the source is nudged, too


def test_no_samples_are_sought_for_ports_that_an_edit_replaces(tmp_path, work):
    irconv.convert("models/digits/deploy.prototxt", output=tmp_path / "plain.onnx")
    plain = work.pop("runs")
    irconv.convert("models/digits/deploy.prototxt", output=tmp_path / "edited.onnx", mean=0.1)
    assert work["runs"] == plain


def test_weights_are_not_copied_even_where_a_linear_layer_transposes_them(tmp_path):
    onnx.save(dense(), tmp_path / "a.onnx")
    model = irconv.load(tmp_path / "a.onnx")
    stored = [array(model.graph.initializers[name]) for name in "vw"]
    irconv.passes.recover_linear(model)
    light, lent = lend_weights(model)
    assert not light.graph.initializers and len(model.graph.initializers) == 2
    assert list(map(np.shares_memory, lent, stored)) == [True, True]
    assert_close(open_session(model)(feeds(dense())), reference(dense(), feeds(dense())))


def test_a_weight_is_lent_to_a_branch_too():
    model = parse(
        """(float[2,128] x, bool c) => (float[2,128] y) { y = If(c) <
        then_branch = a () => (float[2,128] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2,128] q) { q = Neg(x) }> }""",
        w=(128, 128),
    )
    irconv.passes.recover_linear(loaded := irconv.load(model))
    inputs = [feeds(model)[0], np.array(True)]
    assert_close(open_session(loaded)(inputs), reference(model, inputs))


def test_a_fault_in_a_lent_weight_is_found(tmp_path, monkeypatch):
    tamper(monkeypatch, bump("v", 0.1, index=-1))
    with pytest.raises(irconv.MismatchError) as caught:
        convert(dense(), tmp_path)
    assert caught.value.layer == "a"
