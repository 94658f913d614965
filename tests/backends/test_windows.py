"""Kernels that are computed or grouped, padding of any axis, and sizes that Keras cannot infer."""

import numpy as np
import pytest

from tests.support.artifacts import assert_converts
from tests.support.graphs import feeds, parse

IMAGE = "float[N,4,H,W] x"
CASES = {
    "computed_kernel_in_groups": (f"{IMAGE}, float[6,2,3,3] w", "y = Conv<group=2>(x, w)"),
    "correlation": (f"{IMAGE}, float[4,1,K,L] w", "y = Conv<group=4>(x, w)"),
    "same_for_any_kernel": (
        f"{IMAGE}, float[M,4,K,L] w",
        'y = Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)',
    ),
    "transposed_for_any_kernel": (
        f"{IMAGE}, float[4,M,K,L] w",
        "y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,0]>(x, w)",
    ),
    "padding_that_the_layout_moves": (
        "float[1,H,3] x",
        """t = Transpose<perm=[0,2,1]>(x)  a = Pad<mode="reflect">(t, last)
        b = Pad<mode="edge">(a, last)  c = Pad<mode="wrap">(b, last)
        y = Transpose<perm=[0,2,1]>(c)""",
    ),
    "padding_of_seven_axes": ("float[N,2,3,2,1,2,2] x", "y = Pad(x, seven)"),
    "squeezing_what_keras_takes_for_dynamic": (
        IMAGE,
        "l = Slice(x, last_row, end, two)  y = Squeeze(l, two)",
    ),
    "unknown_rank": (
        "float[N,1,H] x",
        "s = Squeeze(x)  p = Softmax(s)  m = ReduceMax(p, last_row)  y = Mul(m, half)",
    ),
}
WEIGHTS = {"last": [0, 0, 2, 0, 0, 1], "seven": [1, 0, 1, 2, 1, 1, 0] * 2, "half": np.float32(0.5)}
WEIGHTS |= {"two": [2], "last_row": [-1], "end": [2**63 - 1]}


@pytest.mark.parametrize("target", ["torch", "keras", "tflite"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, target, tmp_path):
    inputs, body = CASES[name]
    model = parse(f"({inputs}) => (y) {{ {body} }}", **WEIGHTS)
    assert_converts(model, target, tmp_path, feeds(model, H=7, W=6, K=3, L=2, M=5))
