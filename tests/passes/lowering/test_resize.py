import pytest

from tests.passes.lowering.support import check, check_sizes, floats, integers, levels, lowered
from tests.support.graphs import feeds, op_types, parse

IMAGE = (2, 2, 7, 9)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
TRANSFORMS += ["asymmetric", "tf_crop_and_resize"]
MODES = [
    *({"nearest_mode": m} for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_resize(transform, mode):
    roi = floats(0.1, -0.2, 1.2, 0.8) if transform == "tf_crop_and_resize" else None
    options = {"coordinate_transformation_mode": transform, "extrapolation_value": 3.0, **mode}
    check_sizes("Resize", IMAGE, roi, floats(1.7, 0.4), axes=[2, 3], **options)
    check("Resize", IMAGE, roi, None, integers(1, 14), axes=[2, 3], **options)


@pytest.mark.parametrize("mode", MODES[1::2] + MODES[4::2])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "tf_crop_and_resize"])
def test_a_size_that_stays_though_its_scale_is_not_one(transform, mode):
    """Of a (7, 9) image, both sizes stay at the first scales, and only the height at the second."""
    roi = floats(0.1, -0.2, 1.2, 0.8) if transform == "tf_crop_and_resize" else None
    options = {"coordinate_transformation_mode": transform, "axes": [2, 3], **mode}
    for scales in floats(1.13, 1.1), floats(1.13, 1.6):
        check_sizes("Resize", IMAGE, roi, scales, **options)
        check("Resize", IMAGE, roi, scales, fed=(0, 2), **options)
    options["keep_aspect_ratio_policy"] = "not_larger"
    check("Resize", (1, 1, 3, 20), roi, None, integers(3, 18), dynamic=(2, 3), **options)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_sizes_given_at_run_time(policy):
    options = {"mode": "linear", "axes": [2, 3], "keep_aspect_ratio_policy": policy}
    check("Resize", IMAGE, None, None, integers(10, 5), fed=(0, 3), **options)


def test_scales_given_at_run_time():
    check("Resize", IMAGE, None, floats(1, 1, 1.5, 0.6), fed=(0, 2), mode="cubic")


def test_integers_take_the_nearest():
    check("Resize", levels(*IMAGE), None, floats(1, 1, 2, 3))


def test_axes_that_an_exporter_copies_are_not_resized():
    model = parse(
        """(float[n, 2, h, w] x, float[n, 1, a, b] like) => (float[n, 2, a, b] y) {
            kept = Shape<end = 2>(x)
            wanted = Shape<start = 2>(like)
            sizes = Concat<axis = 0>(kept, wanted)
            y = Resize<mode = "linear">(x, , , sizes)
        }"""
    )
    result = lowered(model, feeds(model, h=3, w=4, a=5, b=9))
    images = [n for n in result.graph if n.op_type == "Gather" and len(n.inputs[0].shape) == 4]
    assert [node.attributes["axis"].value for node in images] == [2, 2, 3, 3]


def test_fixed_sizes_leave_only_gathers_and_weights():
    model = check("Resize", IMAGE, None, floats(1, 1, 2, 2), mode="linear", dynamic=(0,))
    assert op_types(model) == ["Gather", "Mul", "Gather", "Mul", "Add"] * 2


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    pads = integers(0, 3, -1, 0, -1, 2)
    check_sizes("Pad", (2, 5, 6), pads, mode=mode, free=(1, 2))
    check("Pad", (2, 5, 6), pads, mode=mode, fed=(0, 1))
    check("Pad", (2, 5, 6), integers(2, -1), None, integers(-1), mode=mode)


@pytest.mark.parametrize("fed", [(0,), (0, 1)])
def test_center_crop_pad(fed):
    check("CenterCropPad", (5, 6, 3), integers(8, 3), axes=[0, -2], fed=fed, dynamic=(0,))
