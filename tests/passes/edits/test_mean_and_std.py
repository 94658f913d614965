import numpy as np
import pytest

import irconv
from irconv.files.protobuf import header
from tests.passes.edits.support import edited, operators, statistics
from tests.support import artifacts
from tests.support.graphs import assert_close, parse, random, reference

SIGNATURE = "(float[N,3,6,8] x) => (float[N,C,H,W] y)"
MEAN, STD = np.float32([104, 117, 123]), np.float32([58, 57, 60])
IMAGE = [random(2, 3, 6, 8, low=0, high=255)]


def normalise(x):
    return (x - MEAN[:, None, None]) / STD[:, None, None]


def convolution():
    return parse(SIGNATURE + "{ y = Conv(x, w) }", w=(2, 3, 3, 3))


PADS = np.array([0, 0, 1, 1, 0, 0, 1, 1])
CASES = {
    "no bias": ("y = Conv(x, w)", {}, []),
    "bias": ("y = Conv(x, w, k)", {"k": (2,)}, []),
    "depthwise": ("y = Conv<group=3>(x, u)", {"u": (6, 1, 3, 3)}, []),
    "padded": ("y = Conv<pads=[1,1,1,1]>(x, w)", {}, ["Sub"]),
    "same": ('y = Conv<auto_pad="SAME_UPPER">(x, w)', {}, ["Sub"]),
    "zero pad": ("p = Pad(x, q)  y = Conv(p, w)", {"q": PADS}, ["Sub"]),
    "pad of ones": ("p = Pad(x, q, k)  y = Conv(p, w)", {"q": PADS, "k": ()}, ["Sub", "Div"]),
    "reflected": ('p = Pad<mode="reflect">(x, q)  y = Conv(p, w)', {"q": PADS}, []),
    "max pool": ("p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  y = Conv(p, w)", {}, []),
    "counted padding": (
        "p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"
        "  y = Conv(p, w)",
        {},
        ["Sub"],
    ),
    "batch norm": (
        "n = BatchNormalization(x, g, b, m, v)  y = Conv<pads=[1,1,1,1]>(n, w)",
        statistics(3),
        [],
    ),
    "own scale": ("s = Mul(k, x)  y = Conv(s, w)", {"k": (3, 1, 1)}, []),
    "own shift": ("s = Sub(x, k)  y = Conv<pads=[1,1,1,1]>(s, w)", {"k": ()}, []),
    "deconvolution": ("y = ConvTranspose<strides=[2,2]>(x, u)", {"u": (3, 2, 3, 3)}, ["Sub"]),
    "dense": (
        "f = Flatten(x)  d = Gemm<alpha=0.5, beta=2.0>(f, u, k)  y = Unsqueeze(d, c)",
        {"u": (144, 4), "k": (1, 4), "c": np.array([2, 3])},
        [],
    ),
    "skip": ("a = Conv(x, u)  y = Add(a, x)", {"u": (3, 3, 1, 1)}, ["Sub", "Div"]),
    "concatenated": (
        "a = Conv(x, u)  s = Concat<axis=1>(a, x)  y = Conv(s, k)",
        {"u": (2, 3, 1, 1), "k": (2, 5, 3, 3)},
        [],
    ),
    "activation": ("r = Relu(x)  y = Conv(r, w)", {}, ["Sub", "Div"]),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_folded_as_far_as_is_exact(tmp_path, case):
    body, stored, explicit = CASES[case]
    model = parse(f"{SIGNATURE} {{ {body} }}", w=(2, 3, 3, 3), **stored)
    result, _ = edited(model, tmp_path, normalise, IMAGE, mean="104,117,123", std=STD.tolist())
    assert [node.op_type for node in result.graph.node if "normalise" in node.name] == explicit


@pytest.mark.parametrize("target", artifacts.TARGETS)
@pytest.mark.parametrize("case", ["no bias", "padded", "skip"])
def test_the_mean_is_in_the_order_of_the_source(tmp_path, case, target):
    body, stored, _ = CASES[case]
    model = parse(f"{SIGNATURE} {{ {body} }}", w=(2, 3, 3, 3), **stored)
    out = tmp_path / "out"
    report = irconv.convert(model, target, output=out, swap_rb=True, mean=MEAN, std=STD)
    want = reference(model, [normalise(IMAGE[0][:, ::-1])])
    assert_close(artifacts.run(out, report, IMAGE), want)


def test_a_channels_last_source(tmp_path):
    model = parse(
        """(float[1,4,5,3] x) => (float[1,2,4,5] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, w) }""",
        w=(2, 3, 1, 1),
    )
    result, _ = edited(model, tmp_path, lambda x: (x - MEAN) / 255, mean=MEAN, std=255)
    assert operators(result) == ["Transpose", "Conv"]
    image = random(3, 4, 5)
    edited(model, tmp_path, lambda x: x - image.transpose(1, 2, 0), mean=image)


def test_rows_of_features(tmp_path):
    model = parse("(float[N,3] x) => (float[N,2] y) { y = MatMul(x, w) }", w=(3, 2))
    result, _ = edited(model, tmp_path, lambda x: (x - MEAN) / STD, mean=MEAN, std=STD)
    assert not {"Sub", "Div"} & set(operators(result))


def blob(array, *, is_legacy):
    if is_legacy:
        sizes = b"".join(bytes([n << 3, size]) for n, size in enumerate(array.shape, 1))
    else:
        sizes = header(7, array.ndim + 2) + header(1, array.ndim) + bytes(array.shape)
    return sizes + header(5, array.nbytes) + array.tobytes()


@pytest.mark.parametrize("kind", ["legacy", "shape", "npy", "channels-last npy"])
def test_a_mean_image_from_a_file(tmp_path, kind):
    image, path = random(1, 3, 6, 8, low=90, high=130), tmp_path / "mean.npy"
    if "npy" in kind:
        np.save(path, image[0] if kind == "npy" else image[0].transpose(1, 2, 0))
    else:
        (path := tmp_path / "mean.binaryproto").write_bytes(blob(image, is_legacy=kind == "legacy"))
    options = {"mean": str(path), "std": 2, "swap_rb": True}
    result, _ = edited(
        convolution(), tmp_path, lambda x: (x[:, ::-1] - image) / 2, IMAGE, **options
    )
    assert operators(result) == ["Sub", "Conv"]


def test_a_larger_mean_image_is_cropped_as_caffe_does(tmp_path):
    image = random(3, 9, 12)
    _, report = edited(convolution(), tmp_path, lambda x: x - image[:, 1:7, 2:10], mean=image)
    assert "cropped" in report.warnings[0]


def test_a_flat_mean_image_is_folded(tmp_path):
    image = np.broadcast_to(MEAN[:, None, None], (3, 6, 8))
    result, _ = edited(convolution(), tmp_path, lambda x: x - image, IMAGE, mean=image)
    assert operators(result) == ["Conv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": "1,2"}, "image input of 2 channels"),
        ({"mean": "1,2,3", "std": "1,2"}, "does not fit"),
        ({"mean": "1;2;3"}, "neither numbers"),
        ({"mean": "nan"}, "finite"),
        ({"std": "1,0,1"}, "none zero"),
        ({"mean": random(3, 4, 4)}, "--input-shape"),
        ({"mean": random(5, 6, 8)}, "does not fit"),
    ],
)
def test_statistics_that_do_not_fit(tmp_path, options, message):
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(convolution(), output=tmp_path / "out.onnx", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (blob(random(1, 3, 6, 8), is_legacy=True)[:-9], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"\x93NUMPY\x01", "damaged"),
        (b"\x08\x01", "neither"),
    ],
    ids=["cut off", "pointer", "npy", "no data"],
)
def test_a_bad_mean_file(tmp_path, content, message):
    (path := tmp_path / "mean.binaryproto").write_bytes(content)
    with pytest.raises(irconv.InputError, match=message):
        irconv.convert(convolution(), output=tmp_path / "out.onnx", mean=path)


def test_a_sample_is_in_the_range_of_the_source(tmp_path):
    model, sample = convolution(), normalise(IMAGE[0])
    np.save(tmp_path / "x.npy", sample)
    np.savez(tmp_path / "y.npz", y=reference(model, [sample])[0])
    files = {"sample": tmp_path / "x.npy", "expect": tmp_path / "y.npz"}
    _, report = edited(model, tmp_path, normalise, IMAGE, mean=MEAN, std=STD, **files)
    assert len(report.checks) == 4
