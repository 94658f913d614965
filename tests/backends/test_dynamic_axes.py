"""Axes that a file calls by one name may differ at run time, as they may in onnxruntime."""

import numpy as np
import pytest

from tests.support.artifacts import TARGETS, assert_converts
from tests.support.graphs import parse, random


@pytest.mark.parametrize("target", TARGETS)
def test_axes_of_one_name_may_differ(tmp_path, target):
    text = """(float[batch,free,free] a, float[batch,free] b) => (swapped, head, sizes) {
        s = Shape(a)  t = Gather(s, order)  swapped = Reshape(a, t)
        n = Shape<start=1>(b)  head = Slice(a, zero, n, one)
        sizes = Concat<axis=0>(s, n)
    }"""
    model = parse(text, order=np.int64([0, 2, 1]), zero=np.int64([0]), one=np.int64([1]))
    report = assert_converts(model, target, tmp_path, [random(2, 4, 5), random(2, 3)])
    assert [port.shape for port in report.inputs] == [["batch", "free", "free"], ["batch", "free"]]
