"""A small file cannot make a check run without end, or exhaust memory."""

import numpy as np
import onnx
import pytest

import irconv
from irconv.checking.samples.sizes import shapes_to_try
from irconv.runtime import sessions
from tests.checking.support import convert
from tests.support.caps import capped_python, capped_refusal
from tests.support.graphs import parse

ENDLESS = """(float[2] x) => (float[2] y) { y = Loop(, go, x) <body = b
    (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c)  t = Neg(s) }> }"""
SWELLING = "(float[1] x) => (float[1] y) { e = Expand(x, s)  y = ReduceSum(e) }"
HUGE = {
    "input": ("(float[99999,99999] x) => (y) { y = Relu(x) }", {}, "limit on samples"),
    "empty input": ("(float[0,9999999999,4] x) => (y) { y = Relu(x) }", {}, "limit on samples"),
    "output": ("(float[1] x) => (y) { y = Expand(x, s) }", {"s": [2 * 10**8]}, "the limit is"),
    "inner tensor": (SWELLING, {"s": [10**11]}, "more memory than"),
}


@pytest.mark.parametrize("case", HUGE)
def test_huge_tensors_are_refused(tmp_path, case):
    text, stored, message = HUGE[case]
    onnx.save(parse(text, **stored), source := tmp_path / "a.onnx")
    assert message in capped_refusal("convert", source, "-o", tmp_path / "b.onnx")
    assert list(tmp_path.iterdir()) == [source]


def test_the_limit_on_memory_holds_where_the_machine_has_more(tmp_path, monkeypatch):
    model = parse(SWELLING, s=[10**7])
    assert all(check.made for check in convert(model, tmp_path / "allowed").checks)
    monkeypatch.setattr(sessions, "LEAST_MEMORY", 10**7)
    with pytest.raises(irconv.InputError, match="more memory than"):
        convert(model, tmp_path)


@pytest.mark.parametrize("verb", ["convert", "verify"])
def test_an_endless_loop_is_stopped(tmp_path, verb):
    onnx.save(parse(ENDLESS, go=np.array(True)), source := tmp_path / "a.onnx")
    code = "from irconv import cli; from irconv.runtime import sessions; sessions.LEAST_SECONDS = 1"
    rest = ["-o", tmp_path / "b.onnx"] if verb == "convert" else [source]
    done = capped_python("-c", f"{code}; cli.main()", verb, source, *rest)
    assert done.returncode == 2, done.stderr
    assert "had not ended after 1 s" in done.stderr


def test_a_large_input_is_tried_alone_if_two_are_too_many():
    model = irconv.load(parse("(float[N,10000,10000] x) => (y) { y = Relu(x) }"))
    assert list(shapes_to_try(model, turn=0)) == [((1, 10000, 10000),)]
