"""Each old form of an operator computes, once lifted, what onnxruntime gives for the original."""

import numpy as np
import onnx
import pytest

import irconv
from tests.support.graphs import after, parse, random

WEIGHTS = {
    "up": np.float32([1, 1, 2, 1.5]),
    "down": np.float32([1, 1, 0.6, 0.7]),
    "mixed": np.float32([1, 1, 0.6, 2.5]),
    "none": np.float32([]),
    "two": (2,),
    "four": random(4, low=1, high=2),
    "each": random(4, 5, 6, low=1, high=2),
    "rois": np.float32([[0.5, 1, 4, 3.5]]),
    "first": np.int64([0]),
    "grid": (2, 3, 3, 2),
    "places": np.zeros((1, 4, 5, 6), np.int64),
    "updates": (1, 4, 5, 6),
}
CASES = [
    (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 3.0], mode="linear">(x)'),
    (7, "y = BatchNormalization<spatial=0>(x, each, each, each, each)"),
    (7, "y = BatchNormalization<spatial=1>(x, four, four, four, four)"),
    (7, "y, mask = Dropout<ratio=0.3>(x)"),
    (9, "y = Upsample(x, up)"),
    (9, "y = Slice<starts=[1, -3], ends=[3, 100], axes=[1, 3]>(x)"),
    (9, "y, i = TopK<k=2, axis=1>(x)"),
    (9, "y = Scatter(x, places, updates)"),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, "y = Resize(x, mixed)"),
    (10, 'y = Resize<mode="linear">(x, mixed)'),
    (10, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 3, 0], value=0.5>(x)"),
    (10, "y = Clip<min=-0.2>(x)"),
    (10, "y = RoiAlign<output_height=2, output_width=3>(x, rois, first)"),
    (
        11,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", '
        'nearest_mode="floor">(x, none, mixed)',
    ),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Hardmax<axis=3>(x)"),
    (11, "a, y = Split<axis=1, split=[1, 3]>(x)"),
    (11, "a = Unsqueeze<axes=[0, -1]>(x)  y = Squeeze<axes=[0]>(a)"),
    (12, "y = ReduceSum<axes=[1], keepdims=0>(x)"),
    (13, "a, y = Split<axis=3>(x)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (17, "y = ReduceMean<axes=[2, 3]>(x)"),
    (18, "y = GroupNormalization<num_groups=2>(x, two, two)"),
]


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_lifting(opset, body):
    model = parse(f"(float[N,4,5,6] x) => (y) {{ {body} }}", opset, **WEIGHTS)
    lifted = after(model)
    assert lifted.opset_imports[""] == 21


def test_an_old_operator_within_a_branch():
    text = """(float[2,3,4] x, bool c) => (float[2,3,4] y) {
        y = If(c) <then_branch = a () => (float[2,3,4] p) { p = Softmax(x) },
                   else_branch = b () => (float[2,3,4] q) { q = Clip<max=0.1>(x) }>
    }"""
    for condition in True, False:
        after(parse(text, 9), inputs=[random(2, 3, 4), np.array(condition)])


def test_before_opset_7_is_refused():
    model = parse("(float[2] x) => (float[2] y) { y = Add<broadcast=1>(x, x) }", 6)
    with pytest.raises(irconv.UnsupportedError, match="opset 6"):
        irconv.load(model)


@pytest.mark.parametrize("size", [(5, 5), (5, 6), (4, 7)])
@pytest.mark.parametrize("window", ["kernel_shape=[2,2], pads=[1,1,1,1]", "kernel_shape=[1,2]"])
@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<count_include_pad=1, "])
def test_a_pool_whose_last_window_is_dropped_passes_the_checker(tmp_path, size, window, pool):
    body = f"y = {pool}{window}, strides=[2,2], ceil_mode=1>(x)"
    text = f"(float[1,2,{size[0]},{size[1]}] x) => (y) {{ {body} }}"
    report = irconv.convert(parse(text, 22), output=tmp_path / "a.onnx")
    assert all(check.made for check in report.checks)
    written = onnx.load(tmp_path / "a.onnx")
    written.opset_import[0].version = 21
    onnx.checker.check_model(written, full_check=True)
