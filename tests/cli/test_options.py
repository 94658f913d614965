"""One declaration of each option serves Python, the command line and manifests."""

import numpy as np
import pytest

import irconv
from irconv.options import Editing, Reading
from irconv.options.declaring import parse

DIGITS = "models/digits/deploy.prototxt"


def test_values_as_programs_have_them():
    given = {"opset": np.int64(13), "fuse_bn": 1, "mean": [[1, 2], [3, 4]], "std": np.ones(3)}
    editing = parse(Editing, given)
    assert (editing.opset, editing.fuse_bn, editing.mean) == (13, True, [[1, 2], [3, 4]])
    given = {"input_shape": {"x": (None, np.int32(3), "W")}, "outputs": (name for name in "ab")}
    reading = Reading.of(DIGITS, given)
    assert (reading.input_shapes, reading.outputs) == ({"x": ("None", 3, "W")}, ("a", "b"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"layout": "hwc"}, "--layout is nchw or nhwc, not 'hwc'"),
        ({"opset": 12.5}, "--opset is a whole number"),
        ({"weights": 3}, "--weights is a path"),
        ({"input_shape": {"data": [1, 2.5]}}, "--input-shape is a table of shapes"),
    ],
)
def test_a_value_of_the_wrong_kind_names_its_flag(tmp_path, given, message):
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(DIGITS, output=tmp_path / "out.onnx", **given)
