"""Faults that no sample of the model's own inputs shows, and twins that only look like them."""

from contextlib import nullcontext

import numpy as np
import onnx_ir as ir
import pytest

import irconv
from irconv.checking import segments
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Subject
from irconv.graph.edit import set_attr
from tests.checking.support import alter_weight, bump, convert, tamper
from tests.support.graphs import parse, random

f32, i64 = np.float32, np.int64

DETECTOR = """(float[1,8] x) => (float[K,4] y) {
    [boxes] b = Gemm(x, wb, bb)  boxes = Reshape(b, box_shape)
    [scores] l = Gemm(x, ws, prior)  p = Sigmoid(l)  scores = Reshape(p, score_shape)
    [nms] kept = NonMaxSuppression(boxes, scores, most, iou, least)
    [pick] at = Gather<axis=1>(kept, last)  rows = Squeeze(boxes, zero)  found = Gather(rows, at)
    [scale] y = Mul(found, side)
}"""
DETECTOR_WEIGHTS = {
    "wb": (8, 240),
    "bb": (240,),
    "ws": (8, 120),
    "prior": np.full(120, -40, f32),
    "box_shape": i64([1, 60, 4]),
    "score_shape": i64([1, 2, 60]),
    "side": f32(640),
    "most": i64([20]),
    "iou": f32([0.45]),
    "least": f32([0.25]),
    "last": i64(2),
    "zero": i64([0]),
}
LOUD = """(float[2,8] x) => (float[2,8] y) {
    [in] h = MatMul(x, w)  [level] a = Abs(h)  e = ReduceMean<keepdims=0>(a)
    [test] c = Greater(e, loud)
    [gate] y = If(c) <
        then_branch = t () => (float[2,8] p) {
            [limit] d = Greater(e, louder)
            [inner] p = If(d) <
                then_branch = tt () => (float[2,8] r) { [soft] r = LeakyRelu<alpha=0.1>(h) },
                else_branch = te () => (float[2,8] s) { [mix] s = MatMul(h, v) }> },
        else_branch = e () => (float[2,8] q) { [plain] q = Neg(h) }>
}"""
LOUD_WEIGHTS = {"w": (8, 8), "v": (8, 8), "loud": f32(1e3), "louder": f32(2e3)}
CLIPPED = """(float[2,8] x) => (float[2,8] y) {
    t = Tanh(x)  [first] h = Gemm(t, w, b)
    [relu6] r = Clip(h, low, high)  [second] y = MatMul(r, v)
}"""
DEAD = np.where(np.arange(8) == 3, -9, 0).astype(f32)
CLIPPED_WEIGHTS = {"w": random(8, 8) / 4, "b": DEAD, "v": (8, 8), "low": f32(0), "high": f32(6)}
TABLE = "(int64[2,9] ids) => (float[2,9,4] y) { [embed] y = Gather(table, ids) }"
LONG = """(float[1,N] x, int64 rate) => (float[1,N] y) {
    s = Shape(x)  n = Gather(s, one)  square = Mul(rate, rate)  wide = Equal(square, high)
    [gate] y = If(wide) <
        then_branch = t () => (float[1,N] p) {
            [long] c = Greater(n, length)
            [inner] p = If(c) <then_branch = tt () => (float[1,N] r) { r = Mul(x, w) },
                else_branch = te () => (float[1,N] u) { u = Tanh(x) }> },
        else_branch = e () => (float[1,N] q) { q = Neg(x) }>
}"""
MODELS = {
    "long": (LONG, {"one": i64(1), "high": i64(16000), "length": i64(9000), "w": (1,)}),
    "detector": (DETECTOR, DETECTOR_WEIGHTS),
    "loud": (LOUD, LOUD_WEIGHTS),
    "clipped": (CLIPPED, CLIPPED_WEIGHTS),
    "table": (TABLE, {"table": (30000, 4)}),
}


def build(name):
    text, weights = MODELS[name]
    return parse(text, **weights)


def changed(name, *changes):
    model = ir.from_proto(build(name))
    for change in changes:
        change(model)
    return ir.to_proto(model)


def if_present(change):
    """A back end is given pieces of the model too."""

    def apply(model):
        try:
            change(model)
        except KeyError:
            return

    return apply


def other_slope(model):
    for node in model.graph.all_nodes():
        if node.op_type == "LeakyRelu":
            set_attr(node, "alpha", 0.2)


def swap_rows(elements):
    elements[[101, 102]] = elements[[102, 101]]


def renamed(model):
    for index, node in enumerate(model.graph.all_nodes()):
        node.name = f"node{index}"
        if not node.outputs[0].is_graph_output():
            node.outputs[0].name = f"tensor{index}"


FAULTS = {
    "overlap": ("detector", bump("iou", 0.02), "nms"),
    "least score": ("detector", bump("least", 0.01), "nms"),
    "most boxes": ("detector", bump("most", 5), "nms"),
    "after the boxes": ("detector", bump("side", 1), "scale"),
    "threshold": ("loud", bump("loud", 100), "gate"),
    "inner threshold": ("loud", bump("louder", -100), "inner"),
    "inner branch": ("loud", other_slope, "soft"),
    "weight in a branch": ("loud", bump("v", 0.5), "mix"),
    "size in a branch": ("long", bump("length", 1), "long"),
    "bend": ("clipped", bump("high", 1), "relu6"),
    "dead channel": ("clipped", bump("v", 0.5, index=3 * 8), "second"),
    "row": ("table", bump("table", 0.5, index=404), "embed"),
    "rows swapped": ("table", alter_weight("table", swap_rows), "embed"),
}


@pytest.mark.parametrize("more", [(), (renamed,)], ids=["same names", "renamed"])
@pytest.mark.parametrize("name, change, layer", FAULTS.values(), ids=FAULTS)
def test_verify_finds_the_layer(name, change, layer, more):
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.verify(build(name), changed(name, change, *more))
    assert caught.value.layer == layer


@pytest.mark.parametrize("target", ["onnx", "torch"])
@pytest.mark.parametrize("name, change, layer", FAULTS.values(), ids=FAULTS)
def test_a_back_end_that_errs_is_caught(tmp_path, monkeypatch, name, change, layer, target):
    tamper(monkeypatch, if_present(change), target)
    with pytest.raises(irconv.MismatchError) as caught:
        convert(build(name), tmp_path, target)
    assert caught.value.layer == layer


@pytest.mark.parametrize("target", ["onnx", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_a_sound_conversion_is_covered_whole(tmp_path, name, target):
    coverage = convert(build(name), tmp_path, target).coverage
    assert coverage.layers.total and (coverage.weights.total or name == "long")
    assert coverage.branches.total == (4 if name in ("loud", "long") else 0)
    assert not coverage.layers.missed + coverage.weights.missed + coverage.branches.missed


def test_a_row_of_a_keras_table_is_compared(tmp_path, monkeypatch):
    tamper(monkeypatch, FAULTS["row"][1], "keras")
    with pytest.raises(irconv.MismatchError, match="table differs in 1 of 120,000 elements"):
        convert(build("table"), tmp_path, "keras")


def test_what_only_the_framework_runs_is_named_if_no_sample_reaches_it(tmp_path):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.dead = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
            torch.nn.init.constant_(self.dead.bias, -1e3)

        def forward(self, x):
            return self.used(x) + self.dead(x).relu()

    coverage = convert(Net(), tmp_path, input_shape="x=2,4").coverage
    assert "dead" in coverage.layers.missed and "used" not in coverage.layers.missed
    assert sorted(coverage.weights.missed) == ["dead.bias", "dead.weight"]
    assert (coverage.weights.exercised, coverage.weights.total) == (2, 4)


def scale(name, index, factor):
    def change(elements):
        elements[index] *= factor

    return alter_weight(name, change)


def test_a_dead_channel_may_be_rescaled_across_a_relu():
    no_top = bump("high", np.inf)
    there = scale("w", np.s_[:, 3], 2), scale("b", 3, 2), scale("v", 3, 0.5)
    verdict = irconv.verify(changed("clipped", no_top), changed("clipped", no_top, *there))
    assert not verdict.coverage.layers.missed


def test_the_columns_of_a_table_may_be_swapped_with_those_of_its_reader():
    text = "(int64[2,9] ids) => (float[2,9,8] y) { e = Gather(table, ids)  y = MatMul(e, w) }"
    table, w, order = random(500, 32), random(32, 8), [1, 0, *range(2, 32)]
    twin = parse(text, table=table[:, order], w=w[order])
    assert irconv.verify(parse(text, table=table, w=w), twin).mismatch is None


def test_no_value_is_made_up_that_a_tensor_cannot_have():
    text = "(float[2,8] x) => (float[2,8] y) {{ h = MatMul(x, w)  p = Sigmoid(h)  y = {}(p) }}"
    first, second = (parse(text.format(name), w=(8, 8)) for name in ("Relu", "Abs"))
    assert irconv.verify(first, second).mismatch is None


def test_the_branches_may_be_swapped_under_the_opposite_condition():
    text = """(float[2,8] x) => (float[2,8] y) {{ h = MatMul(x, w)  e = ReduceMax<keepdims=0>(h)
        c = {}(e, loud)  y = If(c) <{}_branch = a () => (float[2,8] p) {{ p = Tanh(h) }},
        {}_branch = b () => (float[2,8] q) {{ q = Neg(h) }}> }}"""
    forms = ("Greater", "then", "else"), ("LessOrEqual", "else", "then")
    first, second = (parse(text.format(*form), w=(8, 8), loud=f32(1e3)) for form in forms)
    assert not irconv.verify(first, second).coverage.branches.missed


def test_an_approximation_is_held_to_typical_values_alone():
    wider = changed("clipped", bump("high", 1), scale("w", ..., 1.002))
    assert irconv.verify(build("clipped"), wider, tolerance=0.01).mismatch is None


def test_layers_are_paired_from_disk_where_they_do_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr(segments, "_BATCH_ELEMENTS", 1 << 15)
    steps = " ".join(f"[fc{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(4))
    text = f"(float[4096,8] t0) => (float[4096,8] t4) {{ {steps} }}"
    first = parse(text, **{f"w{i}": (8, 8) for i in range(4)})
    second = ir.from_proto(first)
    for change in renamed, bump("w2", 0.5):
        change(second)
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.verify(first, ir.to_proto(second))
    assert caught.value.layer == "fc2"


@pytest.mark.slow
def test_a_folder_that_can_be_run_but_not_read_is_still_compared(tmp_path):
    convert(source := changed("detector", bump("prior", 42)), tmp_path, "torch")
    verdict = irconv.verify(source, tmp_path / "out", trust=True, report=tmp_path / "a.html")
    assert [check.name for check in verdict.not_checked] == ["the layers of B"]
    with pytest.raises(irconv.MismatchError):
        other = changed("detector", bump("prior", 42), bump("side", 9))
        irconv.verify(other, tmp_path / "out", trust=True)


@pytest.mark.parametrize("bias, differs", [(0, True), (1, False)])
def test_an_epsilon_counts_where_some_input_makes_it_tell(bias, differs):
    text = """(float[2,8] x) => (float[2,8] y) {{
        h = Gemm(x, w, b)  [norm] y = LayerNormalization<epsilon={}>(h, gain) }}"""
    weights = {"w": (8, 8), "b": random(8) * bias, "gain": (8,)}
    first, second = (parse(text.format(epsilon), **weights) for epsilon in ("1e-5", "1e-6"))
    with pytest.raises(irconv.MismatchError, match="epsilon") if differs else nullcontext():
        irconv.verify(first, second)


def test_an_edited_input_is_not_fed_to_both_sides(tmp_path):
    text = """(float[1,3,4,4] x) => (float[1,3,4,4] y) {
        c = Greater(x, limit)  n = Neg(x)  y = Where(c, x, n) }"""
    report = convert(parse(text, limit=f32(0.5)), tmp_path, "torch", mean=0.25)
    assert not report.coverage.layers.missed


def test_reordered_channels_are_no_fault_where_a_forced_branch_leaves_them_dead():
    text = """(float[2,8] x) => (float[2,8] y) {
        e = ReduceMax<keepdims=0>(x)  c = Greater(e, loud)
        g = If(c) <then_branch = t () => (float[2,8] p) { p = Mul(x, faint) },
                   else_branch = f () => (float[2,8] q) { q = Neg(x) }>
        [first] h = Gemm(g, w, b)  r = Relu(h)  [second] y = MatMul(r, v) }"""
    w, b, v = random(8, 8, seed=1), -0.2 - abs(random(8)) / 4, random(8, 8, seed=2)
    stored = {"loud": f32(1e3), "faint": f32(1e-2)}
    twin = parse(text, w=w[:, ::-1], b=b[::-1], v=v[::-1], **stored)
    assert irconv.verify(parse(text, w=w, b=b, v=v, **stored), twin).comparisons[0].agrees


def test_a_size_that_is_tested_within_a_branch_is_sampled_with_the_setting_that_takes_it():
    text = """(float[1,N] x, int64 rate) => (float[1,N] y) {
        s = Shape(x)  n = Gather(s, one)  wide = Equal(rate, high)
        y = If(wide) <
            then_branch = t () => (float[1,N] p) {
                long = Greater(n, limit)
                p = If(long) <then_branch = tt () => (float[1,N] a) { a = Abs(x) },
                              else_branch = te () => (float[1,N] b) { b = Exp(x) }> },
            else_branch = e () => (float[1,N] q) { q = Neg(x) }> }"""
    model = irconv.load(parse(text, one=i64(1), high=i64(16000), limit=i64(900)))
    inputs = [sample.inputs for sample in find_samples(Subject("IR", model))]
    assert any(x.size > 900 and rate == 16000 for x, rate in inputs)
