import numpy as np
import pytest

from irconv.graph.read import attr
from tests.passes.lowering.support import (
    check,
    check_sizes,
    integers,
    levels,
    lowered,
    one_node,
    parameters,
)
from tests.support.graphs import op_types, random, reference

PADDINGS = [
    {"pads": [1, 0, 2, 1]},
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
    {"auto_pad": "VALID"},
    {"pads": [1, 1, 0, 1], "dilations": [2, 3]},
]


@pytest.mark.parametrize("padding", [*PADDINGS, {"pads": [4, 3, 0, 5]}])
def test_conv(padding):
    check_sizes("Conv", (2, 4, 8, 7), (6, 2, 3, 2), (6,), group=2, strides=[2, 3], **padding)


@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize(
    "padding",
    [
        *PADDINGS,
        {"output_padding": [1, 2], "pads": [0, 1, 0, 1]},
        {"output_shape": [8, 12]},
        {"output_shape": [10, 10], "auto_pad": "SAME_UPPER"},
    ],
)
def test_conv_transpose(padding, group):
    operands = (2, 6, 4, 4), (6, 2, 3, 2), (2 * group,)
    model = check_sizes("ConvTranspose", *operands, group=group, strides=[2, 3], **padding)
    assert sum(parameters(model).values()) == 72 + 2 * group


def test_conv_transpose_stays_whole_where_equal_pads_can_say_it():
    def accepts(node):
        return not attr(node, "auto_pad")

    case = one_node("ConvTranspose", (1, 1, 4), (1, 1, 3), strides=[2], auto_pad="SAME_LOWER")
    (node,) = lowered(*case, accepts=accepts).graph
    assert (attr(node, "pads"), attr(node, "output_padding")) == ([1, 1], [1])


def test_a_depthwise_conv_transpose_is_one_convolution():
    model = check("ConvTranspose", (1, 32, 3, 3, 2), (32, 1, 4, 4, 2), group=32, strides=[2, 2, 3])
    assert op_types(model).count("Conv") == 1
    assert parameters(model) == {"x1": 32 * 32}


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools(op_type, options, padding, ceil_mode):
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": ceil_mode, **padding}
    check_sizes(op_type, (2, 2, 9, 8), **window, **options)


@pytest.mark.parametrize("size", range(4, 8))
def test_ceil_mode_drops_a_window_that_starts_in_the_padding(size):
    window = {"kernel_shape": [2], "strides": [3], "pads": [1, 1], "ceil_mode": 1}
    model = check("AveragePool", (1, 1, size), count_include_pad=1, dynamic=(2,), **window)
    assert "Shape" not in op_types(model)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
def test_max_pool_indices_name_the_first_of_equal_maxima(padding, storage_order):
    image = random(2, 3, 9, 8).round()
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1, **padding}
    for dynamic in (), (0, 2, 3):
        check("MaxPool", image, outputs=2, storage_order=storage_order, dynamic=dynamic, **window)


def test_integer_max_pool():
    check("MaxPool", levels(1, 2, 5, 5, dtype=np.int8), kernel_shape=[2, 2], pads=[1] * 4)


def test_same_padding_covers_a_dilated_kernel():
    """As the standard says; onnxruntime pads a pool as if it were not dilated."""
    window = {"kernel_shape": [3], "dilations": [2]}
    want = reference(*one_node("MaxPool", (1, 1, 7), pads=[2, 2], **window))
    lowered(*one_node("MaxPool", (1, 1, 7), auto_pad="SAME_UPPER", **window), want=want)


@pytest.mark.parametrize("shape", [[], [integers(2, 3, 5, 5)]])
def test_max_unpool(shape):
    indices = np.random.default_rng(0).permutation(96)[:24].reshape(2, 3, 2, 2)
    for dynamic in (), (0, 2, 3):
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        check("MaxUnpool", (2, 3, 2, 2), indices, *shape, dynamic=dynamic, **window)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op_type):
    check_sizes(op_type, (2, 3, 4, 2, 3))


@pytest.mark.parametrize("bias", [None, (), (4,), (3, 1)])
def test_gemm(bias):
    model = check("Gemm", (5, 3), (4, 5), bias, alpha=0.5, beta=2.0, transA=1, transB=1)
    assert parameters(model)["x1"] == 20
