"""A mask beside a cache is as long as the past and the new steps together."""

import numpy as np
import onnx
import pytest

import irconv
from irconv import events
from irconv.checking.samples import search
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Sample, Subject
from irconv.graph.dims import difference, dims, product, quotient, substitute, total
from irconv.runtime.sessions import CannotRunError, open_session
from tests.checking.support import convert, saved
from tests.support.graphs import parse, random

DECODER = """(float[N,length,4] x, float[N,past,4] cache, float[N,T] m) => (y, keys) {
    new = MatMul(x, w)  keys = Concat<axis=1>(cache, new)  k = Transpose<perm=[0,2,1]>(keys)
    s = MatMul(x, k)  u = Unsqueeze(m, middle)  h = Sub(one, u)  a = Mul(h, low)  t = Add(s, a)
    p = Softmax(t)  y = MatMul(p, keys) }"""
SHAPES = {"x": "batch,length,4", "cache": "batch,past,4", "m": "batch,past+length"}


def decoder(mask="total", *, is_nameless=False):
    model = parse(DECODER, w=(4, 4), middle=[1], one=np.float32(1), low=np.float32(-1e9))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = mask
    for port in model.graph.input if is_nameless else ():
        for dim in port.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    return model


def step():
    return {"x": random(2, 3, 4), "cache": random(2, 5, 4), "m": np.ones((2, 8), np.float32)}


def test_arithmetic():
    both = total(["length", "past"])
    assert both == total(["past", 0, "length"]) == "past+length"
    assert product([2, both, "n"]) == total(["2*n*past", "2*length*n"])
    assert quotient(product([both, both, 6]), product([both, 3])) == product([2, both])
    assert (quotient(both, "past"), quotient("2*n+1", 2), quotient("n", 0)) == (None, None, None)
    assert (difference(both, "past"), difference("n+1", "n")) == ("length", 1)
    assert (difference("n", 1), difference("past", both)) == (None, None)
    assert substitute("2*n+past", {"n": 3, "past": 0}) == 6


def test_inference_follows_sums():
    text = """(float[P] a, float[L] b) => (c, r, d) { c = Concat<axis=0>(a, b)  p = Shape(a)
        t = Shape(c)  d = Slice(c, p, t)  i = Squeeze(p)  j = Squeeze(t)  r = Range(i, j, one) }"""
    outputs = irconv.load(parse(text, one=1)).graph.outputs
    assert list(map(dims, outputs)) == [("L+P",), ("L",), ("L",)]


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("mask", ["past + length", "past + 1", "past+1", "total", "length", ""])
def test_the_graph_tells_the_length_of_the_mask(mask, is_given):
    given = Sample(list(step().values()), "given", is_given=True) if is_given else None
    samples = find_samples(Subject("IR", irconv.load(decoder(mask, is_nameless=not mask))), given)
    sizes = [tuple(x.shape[1] for x in sample.inputs) for sample in samples]
    assert all(length + past == both for length, past, both in sizes)
    assert {0} < {past for _, past, _ in sizes}
    assert {1} < {length for length, _, _ in sizes}


def test_a_declared_sum_is_kept_and_a_sample_is_held_to_it(tmp_path):
    convert(decoder(), tmp_path, input_shape=SHAPES | {"m": "batch, length + past"})
    graph = onnx.load(tmp_path / "out").graph
    ports = graph.input[2], graph.output[1]
    assert [x.type.tensor_type.shape.dim[1].dim_param for x in ports] == ["past+length"] * 2
    short = saved(tmp_path, "short", **step() | {"m": np.ones((2, 1))})
    with pytest.raises(irconv.InputError, match=r"past\+length is 8"):
        convert(decoder(), tmp_path / "b", input_shape=SHAPES, sample=short)


def test_positions_and_lengths_follow_a_resized_sample():
    text = """(float[N,L,2] x, float[N,P,2] cache, int64[N,L] positions, int64[N] lengths) =>
        (y, p, n) { y = Concat<axis=1>(cache, x)  p = Cast<to=1>(positions)  n = Neg(lengths) }"""
    inputs = [random(1, 6, 2), random(1, 4, 2), np.arange(4, 10)[None], np.array([6])]
    samples = find_samples(Subject("IR", irconv.load(parse(text))), Sample(inputs, "a", True))
    assert len(samples) == 3
    for x, cache, positions, lengths in (sample.inputs for sample in samples):
        assert (positions == cache.shape[1] + np.arange(x.shape[1])).all()
        assert (lengths == x.shape[1]).all()


def test_sizes_that_do_not_fit_are_ruled_out_without_running(monkeypatch):
    monkeypatch.setattr(search, "_CHEAP", 0)
    text = "(float[1,T] x) => (y) { h = Concat<axis=1>(x, x)  r = Relu(h)  y = MatMul(r, w) }"
    model, runs = irconv.load(parse(text, w=(598, 2))), []

    def load(model):
        run = open_session(model)
        return lambda inputs: runs.append(inputs[0].shape[1]) or run(inputs)

    with pytest.warns(irconv.ConversionWarning, match=r"only at \[1, 299\]"):
        find_samples(Subject("IR", model, load))
    assert list(dict.fromkeys(runs))[:2] == [23, 299]


def test_a_search_without_success_ends_with_its_budget_and_says_what_it_tries(monkeypatch):
    monkeypatch.setattr(search, "_SECONDS", 0)
    runs, steps = [], []

    def refuse(inputs):
        runs.append(inputs)
        raise CannotRunError("no")

    with events.on_step(steps.append), pytest.raises(irconv.InputError, match="--sample"):
        find_samples(Subject("IR", irconv.load(decoder()), lambda model: refuse))
    assert len(runs) == 4
    assert steps[0].startswith("Trying random inputs [2, 23, 4]")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["torch", "keras", "savedmodel", "tflite"])
def test_back_ends_take_an_empty_past(tmp_path, target):
    assert all(x.made for x in convert(decoder(), tmp_path, target, input_shape=SHAPES).checks)


@pytest.mark.slow
@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("mask", ["past+length", "total"])
def test_a_module_with_a_cache(tmp_path, mask, is_given):
    torch = pytest.importorskip("torch")

    class Decoder(torch.nn.Module):
        def forward(self, x, cache, m):
            keys = torch.cat([cache, x.tanh()], 1)
            if m.shape[1] < keys.shape[1]:  # so it runs on sizes that make no sense
                m = torch.nn.functional.pad(m, (0, keys.shape[1] - m.shape[1]))
            return (x @ keys.mT + (1 - m[:, None]) * -1e9).softmax(-1) @ keys, keys

    sample = saved(tmp_path, "in", **step()) if is_given else None
    report = convert(
        Decoder(), tmp_path, input_shape=SHAPES | {"m": f"batch,{mask}"}, sample=sample
    )
    assert all(check.made for check in report.checks)
    assert not report.warnings


def test_a_size_times_one_keeps_any_name():
    assert product(["p2o.DynamicDimension.0", 1]) == "p2o.DynamicDimension.0"
