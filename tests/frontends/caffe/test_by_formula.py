"""What Caffe 1.0 on a CPU cannot run, nor OpenCV faithfully, against values from its formula."""

import numpy as np
import pytest

import irconv
from tests.frontends.caffe import wire
from tests.frontends.caffe.nets import layer, refusal, run, write
from tests.support.graphs import assert_close, random

X = np.array([[[[1, 3, -2], [0, 4, -6], [8, 2, 5]]]], np.float32)
POOL = layer("pool", "Pooling", "x", "pooling_param { kernel_size: 2 stride: 2 }", "pool mask")


def inputs(**arrays):
    return "".join(f'input: "{k}" input_shape {{ dim: {[*a.shape]} }}' for k, a in arrays.items())


def one_layer(folder, kind, param):
    return write(folder, inputs(x=X) + layer("y", kind, "x", param), None)


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
        ("Clip", "clip_param { min: -1 max: 2 }", X.clip(-1, 2)),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", X * 0.75),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }", [[4]]),
        (
            "Pooling",
            "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }",
            [[26 / 8, 0], [68 / 10, 5]],
        ),
        ("Interp", "interp_param { shrink_factor: 2 }", [[1, -2], [8, 5]]),
        ("Interp", "interp_param { zoom_factor: 2 pad_beg: -2 }", [[5]]),
        (
            "Interp",
            "interp_param { height: 2 width: 3 pad_end: -1 }",
            [[1, 2, 3], [0, 2, 4]],
        ),
        ("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
    ],
)
def test_layer(kind, param, expected, tmp_path):
    expected = np.array(expected, np.float32, ndmin=4)
    assert_close(run(one_layer(tmp_path, kind, param), X), [expected])


def test_axpy(tmp_path):
    gate, x, y = random(2, 3, 1, 1), random(2, 3, 2, 2), random(2, 3, 2, 2, seed=1)
    source = write(tmp_path, inputs(a=gate, x=x, y=y) + layer("out", "Axpy", "a x y"), None)
    assert_close(run(source, gate, x, y), [gate * x + y])


def test_segnet_batch_norm(tmp_path):
    x, scale, shift = random(2, 3, 2, 2), random(1, 3, 1, 1), random(1, 3, 1, 1, seed=1)
    text = inputs(x=x) + layer("bn", "BN", "x", "bn_param { bn_mode: INFERENCE }")
    weights = wire.layer("bn", scale, shift)
    assert_close(run(write(tmp_path, text, weights), x), [x * scale + shift])
    learning = write(tmp_path, text.replace("INFERENCE", "LEARN"), weights)
    assert "bn_mode" in refusal(learning, irconv.UnsupportedError)


def test_unpooling_puts_each_maximum_back(tmp_path):
    x = random(2, 3, 4, 6)
    largest = x.reshape(2, 3, 2, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    source = write(tmp_path, inputs(x=x) + POOL + layer("up", "Upsample", "pool mask"), None)
    assert_close(run(source, x), [x * (x == largest)])


def test_an_average_of_nothing_is_refused(tmp_path):
    source = one_layer(tmp_path, "Pooling", "pooling_param { pool: AVE kernel_size: 1 stride: 3 }")
    assert "NaN" in refusal(source, irconv.UnsupportedError)


@pytest.mark.parametrize("size", ["upsample_h: 3 upsample_w: 3", "pad_out_h: 1 pad_out_w: 1"])
@pytest.mark.parametrize("shape", ["x=1,1,3,3", "x=N,1,H,W"])
def test_unpooling_to_an_odd_size(size, shape, tmp_path):
    text = (
        'input: "x"' + POOL + layer("up", "Upsample", "pool mask", f"upsample_param {{ {size} }}")
    )
    [result] = run(write(tmp_path, text, None), X, input_shape=shape)
    assert result.tolist() == [[[[0, 0, -2], [0, 4, 0], [8, 0, 5]]]]


def detector(folder, param):
    shapes = {"offsets": [2, 8], "scores": [2, 4], "priors": [1, 2, 8]}
    text = "".join(f'input: "{k}" input_shape {{ dim: {shape} }}' for k, shape in shapes.items())
    param = f"detection_output_param {{ num_classes: 2 confidence_threshold: 0.5 {param} }}"
    return write(folder, text + layer("out", "DetectionOutput", " ".join(shapes), param), None)


PRIORS = np.array([[[0, 0, 2, 4] * 2, [0.5] * 8]], np.float32)
SCORES = np.array([[0, 0, 0, 0], [1, 0.75, 1, 0.875]], np.float32)


@pytest.mark.parametrize(
    ("param", "offset", "boxes"),
    [
        ("code_type: CORNER_SIZE", [1, 1, 2, 2], [[1, 2, 4, 8]]),
        ("code_type: CORNER variance_encoded_in_target: true", [1, 1, 2, 2], [[1, 1, 4, 6]]),
        ("code_type: CORNER", [4, 0, -4, 0], [[2, 0, 0, 4]] * 2),  # inside out, so no overlap
    ],
)
def test_box_codes(param, offset, boxes, tmp_path):
    offsets = np.array([offset * 2] * 2, np.float32)
    [rows] = run(detector(tmp_path, param), offsets, SCORES, PRIORS)
    assert rows[0, 0].tolist() == [[1, 1, [0.875, 0.75][i], *box] for i, box in enumerate(boxes)]


def test_no_detection_gives_a_row_for_each_image(tmp_path):
    [rows] = run(detector(tmp_path, ""), np.zeros((2, 8), np.float32), SCORES / 2, PRIORS)
    assert rows.tolist() == [[[[image] + [-1] * 6 for image in range(2)]]]


def test_prior_sizes_are_truncated(tmp_path):
    param = "prior_box_param { min_size: 2.9 img_size: 4 step: 1 }"
    [priors] = run(one_layer(tmp_path, "PriorBox", param), X)
    assert priors[0, 0, :4].tolist() == [-0.125, -0.125, 0.375, 0.375]


def test_a_default_that_forks_disagree_about_is_not_guessed(tmp_path):
    assert "scale: N" in refusal(one_layer(tmp_path, "Upsample", ""))


@pytest.mark.parametrize(
    ("kind", "param"),
    [("Dropout", ""), ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }")],
)
def test_a_layer_that_stays_random_is_refused(kind, param, tmp_path):
    source = one_layer(tmp_path, kind, f"phase: TRAIN {param}")
    assert "phase: TRAIN" in refusal(source, irconv.UnsupportedError)
