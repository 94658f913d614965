import numpy as np
import pytest

from tests.passes.lowering.support import check, check_sizes, floats, integers, lowered, one_node
from tests.support.graphs import random

IMAGE = (2, 3, 7, 9)
BOXES = floats([1, 1, 13, 9], [-5, -3, 4, 5], [3, 3, 3, 3], [10, 6, 31, 25], [5, 1, 6, 12])
IMAGES = integers(0, 1, 1, 0, 1)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 3), ("cubic", 2)])
def test_grid_sample(mode, rank, padding_mode, align_corners):
    grid = random(2, *[3] * rank, rank, low=-3, high=3)
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_sizes("GridSample", (2, 3, 4, 5, 1)[: rank + 2], grid, fed=(0, 1), **options)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    check("AffineGrid", (2, 2, 3), integers(2, 3, 1, 5), align_corners=align_corners, fed=(0, 1))
    check("AffineGrid", (2, 3, 4), integers(2, 3, 4, 2, 5), align_corners=align_corners)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 2), (2, 1)])
def test_deform_conv(group, offset_group):
    offset = random(2, offset_group * 12, 3, 5, low=-2, high=2)
    operands = (2, 4, 7, 6), (6, 4 // group, 2, 3), offset, (6,), (2, offset_group * 6, 3, 5)
    window = {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 0, 1]}
    groups = {"group": group, "offset_group": offset_group}
    check_sizes("DeformConv", *operands, fed=(0, 2, 4), opset=22, **window, **groups)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, transform, sampling_ratio):
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    options |= {"coordinate_transformation_mode": transform, "sampling_ratio": sampling_ratio}
    check_sizes("RoiAlign", IMAGE, BOXES, IMAGES, fed=(0, 1, 2), **options)


def test_roi_align_without_regions():
    check("RoiAlign", IMAGE, BOXES[:0], IMAGES[:0], fed=(0, 1, 2))


def test_max_roi_pool():
    rois = np.column_stack([IMAGES, BOXES]).astype(np.float32)
    check_sizes("MaxRoiPool", IMAGE, rois, fed=(0, 1), pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize("length", [None, np.array(8), np.array(11)])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)]
)
def test_dft(parts, inverse, onesided, length):
    signal = (2, 5 if inverse and onesided else 9, 3, parts)
    check_sizes("DFT", signal, length, np.array(1), inverse=inverse, onesided=onesided, free=(1,))


@pytest.mark.parametrize("length", [4, 5, 7])
def test_an_inverse_dft_drops_surplus_bins(length):
    """As the standard says, and as numpy does; onnxruntime folds them back."""
    bins = random(2, 5, 2)
    want = np.fft.irfft(bins[..., 0] + 1j * bins[..., 1], length)[..., None].astype(np.float32)
    case = one_node("DFT", bins, np.array(length), np.array(1), inverse=1, onesided=1)
    lowered(*case, want=[want])


def test_stft():
    check_sizes("STFT", (2, 30, 1), np.array(4), (8,), free=(1,))
    check_sizes("STFT", (2, 30, 2), np.array(3), None, np.array(7), onesided=0, free=(1,))


def test_mel_weight_matrix():
    sizes = np.array(20), np.array(64), np.array(16000)
    check("MelWeightMatrix", *sizes, np.float32(20), np.float32(7600))
