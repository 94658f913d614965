"""Files that ask for much time or memory are refused, under a cap on both."""

import struct

import pytest

from tests.frontends.caffe import wire
from tests.frontends.caffe.nets import CONV, INPUT, NET, WEIGHT, layer, write
from tests.support.caps import capped_refusal


def on_input(sizes, kind, param, bottoms="data"):
    return f'input: "data" input_shape {{ dim: {sizes} }}\n' + layer("it", kind, bottoms, param)


def filler(name):
    return layer(name, "DummyData", "", "dummy_data_param { shape { dim: 10000000 } }")


def refusal(source):
    return capped_refusal("convert", source, "-o", source.with_name("net.onnx"), megabytes=1000)


PRIORS = "prior_box_param { min_size: 1 %s }"
TEXTS = {
    "text": (lambda: NET + " " * (16 << 20), "is over 16 MB"),
    "nesting": (lambda: "layer {" + "a {" * 100_000, "limit on nesting"),
    "fields": (lambda: NET + "a: [" + "1," * 7_000_000, "limit on fields"),
    "layers": (lambda: INPUT + "layer {}" * 50_001, "limit on layers"),
    "tops": (lambda: INPUT + layer("it", "Split", "data", tops="a " * 200_000), "bottoms and tops"),
    "names": (lambda: INPUT + layer("a" * 2000, "ReLU", "data"), "limit on names"),
    "axes": (lambda: on_input([2**30] * 200_000, "ReLU", ""), "200,000 axes"),
    "blanks": (lambda: "a: 1 layer" + " " * 60_000, "should follow"),
    "fillers": (lambda: INPUT + filler("a") + filler("b"), "b (DummyData): Past the limit"),
    "priors": (
        lambda: on_input([1, 1, 16000, 16000], "PriorBox", PRIORS % "", "data data"),
        "limit on computed constants",
    ),
    "ratios": (
        lambda: on_input(
            [1, 1, 1, 1], "PriorBox", PRIORS % f"aspect_ratio: {[*range(2, 99999)]}", "data data"
        ),
        "limit on box sizes",
    ),
    "im2col": (
        lambda: on_input([1, 1, 200, 200], "Im2col", "convolution_param { kernel_size: 200 }"),
        "limit on computed constants",
    ),
    "shuffle": (lambda: on_input([1, 2**30], "ShuffleChannel", ""), "limit on computed constants"),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_prototxt_past_a_limit(case, tmp_path):
    text, words = TEXTS[case]
    assert words in refusal(write(tmp_path, text()))


NUMBER, GRADIENT = (tag + struct.pack("<f", 1) for tag in (b"\x2d", b"\x35"))
CAFFEMODELS = {
    "fields of the net": (lambda: wire.layer("conv") + b"\x28\0" * 9_000_000, "limit on fields"),
    "fields of a blob": (lambda: wire.layer("conv", b"\x08\1" * 9_000_000), "limit on fields"),
    "packed sizes": (
        lambda: wire.layer("conv", wire.field(7, wire.field(1, b"\1" * 50_000_000))),
        "limit on fields",
    ),
    "short runs": (lambda: wire.layer("conv", (NUMBER + GRADIENT) * 100_000), "100,000 numbers"),
    "declared size": (
        lambda: wire.layer("conv", wire.field(7, wire.shape([2**30, 2**30])) + NUMBER, WEIGHT),
        "[1073741824, 1073741824] and 1 numbers",
    ),
    "declared length": (
        lambda: wire.layer("conv") + wire.varint(100 << 3 | 2) + wire.varint(2**60),
        "is cut off",
    ),
}


@pytest.mark.parametrize("case", CAFFEMODELS)
def test_a_caffemodel_past_a_limit(case, tmp_path):
    weights, words = CAFFEMODELS[case]
    assert words in refusal(write(tmp_path, INPUT + CONV, weights()))
