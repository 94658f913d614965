"""Images as samples and as calibration data."""

import numpy as np
import pytest

import irconv
from irconv.files.images import Pixels, read_image
from tests.backends.deployment.support import DIGITS, convnet, saved
from tests.support.graphs import parse, reference

Image = pytest.importorskip("PIL.Image")

BYTES = Pixels.parse("rgb,0..255")
COLOURS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def written(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def read(path, channels=3, size=(None, None), pixels=BYTES):
    return read_image(path, channels, size, pixels)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "ppm"])
def test_order_and_range(suffix, tmp_path):
    got = read(written(tmp_path / f"a.{suffix}", COLOURS), pixels=Pixels.parse("BGR, -1..1"))
    np.testing.assert_allclose(got, COLOURS[..., ::-1] / 127.5 - 1, atol=1e-6)


def test_exif_turns_the_image_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    got = read(written(tmp_path / "a.png", COLOURS[:4], exif=exif))
    np.testing.assert_allclose(got, np.rot90(COLOURS[:4], -1), atol=1e-4)


def test_a_palette_with_a_transparent_entry(tmp_path):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 200, 100, 50])
    image.save(path := tmp_path / "a.png", transparency=1)
    assert read(path).round().tolist() == [[[10, 20, 30], [0, 0, 0]]]
    assert read(path, 4).round().tolist() == [[[10, 20, 30, 255], [200, 100, 50, 0]]]


def test_16_bits_are_neither_clipped_nor_rounded(tmp_path):
    levels = np.uint16([[0, 1, 300, 65535]])
    got = read(written(tmp_path / "a.png", levels), pixels=Pixels.parse("grey,0..65535"))
    np.testing.assert_allclose(got, np.stack([levels] * 3, -1), rtol=1e-6)


def test_grey_and_resizing_agree_with_pillow(tmp_path):
    want = Image.fromarray(COLOURS).convert("L").resize((3, 5), Image.Resampling.BILINEAR)
    got = read(written(tmp_path / "a.png", COLOURS), 1, (5, 3))
    np.testing.assert_allclose(got[..., 0], want, atol=1.5)


@pytest.mark.parametrize(
    ("options", "source_input"),
    [
        ({"pixels": "bgr,-1..1"}, COLOURS[..., ::-1] / 127.5 - 1),
        ({"pixels": "rgb,0..255", "mean": 128, "std": 64}, (COLOURS - 128.0) / 64),
        ({"pixels": "bgr,0..1", "mean": 0.5, "swap_rb": True}, COLOURS / 255 - 0.5),
    ],
)
def test_an_image_as_the_sample(options, source_input, tmp_path):
    model = convnet("N,3,H,W")
    scores, features = reference(model, [np.float32([source_input.transpose(2, 0, 1)])])
    report = irconv.convert(
        model,
        output=tmp_path / "out.onnx",
        sample=written(tmp_path / "a.png", COLOURS),
        expect=saved(tmp_path / "expected.npz", scores=scores, features=features),
        **options,
    )
    assert all(check.made for check in report.checks) and not report.warnings


def test_no_guess_where_it_could_change_the_result_or_a_verdict(tmp_path):
    model, image = convnet(), written(tmp_path / "images/a.png", COLOURS)
    expect = saved(tmp_path / "expected.npz", scores=np.zeros((1, 3)))
    out, weights = {"output": tmp_path / "out.onnx"}, {"output": tmp_path / "out.caffemodel"}
    digits = DIGITS / "deploy.prototxt"
    for attempt in (
        lambda: irconv.convert(model, precision="int8", calibrate=image.parent, **out),
        lambda: irconv.convert(model, precision="fp16", calibrate=image, **out),
        lambda: irconv.convert(model, precision="fp16", sample=image, **out),
        lambda: irconv.convert(model, sample=image, expect=expect, **out),
        lambda: irconv.verify(model, sample=image, expect=expect),
        lambda: irconv.transplant(digits, into=digits, sample=image, expect=expect, **weights),
    ):
        with pytest.raises(irconv.InputError, match="trained on with --pixels"):
            attempt()
    assert not out["output"].exists()


def test_an_image_that_only_feeds_both_sides_needs_no_range(tmp_path):
    image = written(tmp_path / "a.png", COLOURS)
    report = irconv.convert(convnet(), output=tmp_path / "out.onnx", sample=image, mean=128)
    assert "read as rgb,0..255" in report.warnings[0]
    irconv.verify(convnet(), convnet(), sample=image)


def test_darknet_has_one_way_to_read_an_image(tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n")
    cfg.with_suffix(".weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes())
    np.save(expect := tmp_path / "means.npy", COLOURS.mean((0, 1)).reshape(1, 3, 1, 1) / 255)
    image = written(tmp_path / "a.png", COLOURS)
    report = irconv.convert(cfg, output=tmp_path / "out.onnx", sample=image, expect=expect)
    assert report.checks[0].error < 1e-6


def test_a_folder_calibrates(tmp_path):
    for index, digit in enumerate(np.load(DIGITS / "calibration.npz")["data"][:20, 0]):
        large = np.uint8(digit * 255).repeat(2 + index % 2, 0).repeat(3, 1)
        written(tmp_path / f"digits/{index % 3}/{index}.jpg", large)
    (tmp_path / "digits/labels.txt").write_text("not an image")
    report = irconv.convert(
        DIGITS / "deploy.prototxt",
        output=tmp_path / "out.onnx",
        precision="int8",
        calibrate=tmp_path / "digits",
        pixels="grey,0..1",
        sample=DIGITS / "samples.npz",
    )
    assert "4 samples of digits" in report.checks[-2].detail
    assert report.checks[-1].error < 0.05


def test_what_cannot_be_read(tmp_path):
    def refused(message, model=None, **options):
        with pytest.raises(irconv.InputError, match=message):
            irconv.convert(model or convnet(), output=tmp_path / "out.onnx", **options)

    refused("holds no images", precision="int8", calibrate=tmp_path)
    path = written(tmp_path / "a.png", COLOURS)
    refused("ORDER,BLACK..WHITE", sample=path, pixels="rgb")
    refused(
        "only input is an image",
        parse("(float[2,5] x) => (float[2,5] y) {y = Neg(x)}"),
        sample=path,
    )
    path.write_bytes(path.read_bytes()[:100])
    refused("a.png cannot be read as an image", sample=path, pixels="rgb,0..1")
