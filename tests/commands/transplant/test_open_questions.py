"""What a file of weights does not tell is found out or asked for, and never guessed."""

import numpy as np
import pytest
import torch

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.caffe import wire

from .support import (
    assert_close,
    blobs,
    image,
    prototxt,
    randomised,
    run_torch,
    small_net,
    write_recipe,
)

X = image(2, 3, 4, 6)
NET = randomised(small_net(norm=False))
FILTERS, BIAS, DENSE, DENSE_BIAS = (x.numpy() for x in NET.state_dict().values())


def lasagne(folder, *, flip_filters):
    filters = FILTERS[..., ::-1, ::-1] if flip_filters else FILTERS
    np.savez(folder / "params.npz", filters, BIAS, DENSE.T, DENSE_BIAS)
    return folder / "params.npz"


def assert_fills(source, folder, **options):
    path, out = prototxt(folder, norm=False), folder / "out.caffemodel"
    report = irconv.transplant(source, path, output=out, **options)
    assert_close(open_session(irconv.load(path, weights=out))([X])[0], run_torch(NET, X))
    return report


@pytest.mark.parametrize("rules", ["", 'filters = "oihw"', "edit = [{ axes = 3, flip = true }]"])
def test_a_flip_is_not_guessed(rules, tmp_path):
    source, recipe = lasagne(tmp_path, flip_filters=True), write_recipe(tmp_path, rules)
    with pytest.raises(irconv.InputError, match=r"(?s)arr_0.*`flip = true`.*`flip = false`"):
        assert_fills(source, tmp_path, recipe=recipe)


def test_nor_without_a_target(tmp_path):
    np.savez(tmp_path / "named.npz", conv_W=FILTERS)
    recipe = write_recipe(tmp_path, 'filters = "oihw"')
    with pytest.raises(irconv.InputError, match="flip = true"):
        irconv.transplant(tmp_path / "named.npz", recipe=recipe, output=tmp_path / "out.pth")


@pytest.mark.parametrize("flip", [True, False])
def test_a_recipe_settles_the_flip_and_keeps_it_when_saved(flip, tmp_path):
    line, saved = f"flip = {str(flip).lower()}", tmp_path / "saved.toml"
    recipe = write_recipe(tmp_path, f"[[edit]]\n{line}")
    assert_fills(lasagne(tmp_path, flip_filters=flip), tmp_path, recipe=recipe, save_recipe=saved)
    assert line in saved.read_text()


@pytest.mark.parametrize("flip", [True, False])
def test_expected_outputs_settle_the_flip(flip, tmp_path):
    np.savez(tmp_path / "x.npz", data=X)
    np.savez(tmp_path / "y.npz", ip=run_torch(NET, X))
    given = {"sample": tmp_path / "x.npz", "expect": tmp_path / "y.npz"}
    report = assert_fills(lasagne(tmp_path, flip_filters=flip), tmp_path, **given)
    assert ("filters flipped" in report.filled[0].changes) == flip


def test_pytorch_names_settle_the_flip(tmp_path):
    arrays = {"c.weight": FILTERS, "c.bias": BIAS, "ip.weight": DENSE, "ip.bias": DENSE_BIAS}
    np.savez(tmp_path / "state.npz", **arrays)
    assert_fills(tmp_path / "state.npz", tmp_path)


def test_a_batch_norm_is_not_lost_from_a_file_with_no_order(tmp_path):
    arrays = {"c/W": FILTERS, "c/b": BIAS, "ip/W": DENSE, "ip/b": DENSE_BIAS}
    for name, width in ("of_a_head", 7), ("bn", 4):
        arrays |= {f"{name}/{word}": np.ones(width, "f") for word in ("avg_mean", "avg_var")}
    np.savez(tmp_path / "chainer.npz", **arrays)
    with pytest.raises(
        irconv.InputError, match=r"partial:\nbn \[4\]: it has no match in the target\nIf"
    ):
        assert_fills(tmp_path / "chainer.npz", tmp_path)


def test_a_caffemodel_tells_its_epsilon(tmp_path):
    mean, variance = abs(image(2, 4))
    eps = wire.field(139, b"\x1d" + np.float32(0.25).tobytes())
    norm = wire.layer("b", mean, variance, np.ones(1), kind="BatchNorm", more=eps)
    (tmp_path / "in.caffemodel").write_bytes(wire.layer("c", FILTERS) + norm)
    recipe, out = write_recipe(tmp_path, "weights_alone = true"), tmp_path / "out.caffemodel"
    irconv.transplant(tmp_path / "in.caffemodel", recipe=recipe, fuse_bn=True, output=out)
    assert_close(blobs(out)["c/0"], FILTERS / np.sqrt(variance + 0.25).reshape(4, 1, 1, 1))


def test_an_inverse_deviation_gives_a_variance_only_with_its_epsilon(tmp_path):
    mean, variance = abs(image(2, 4)) / 100
    source, out = tmp_path / "bn.npz", tmp_path / "out.pth"
    np.savez(source, **{"bn.mean": mean, "bn.inv_std": (variance + 1e-4) ** -0.5})
    with pytest.raises(irconv.InputError, match="`epsilon`"):
        irconv.transplant(source, output=out)
    irconv.transplant(source, output=out, recipe=write_recipe(tmp_path, "epsilon = 1e-4"))
    assert_close(torch.load(out)["bn.running_var"].numpy(), variance)


@pytest.mark.parametrize(
    "rules",
    [
        "edit = [{ layers = ['c', 'cc'], reorder_rows = [1, 0] }]",
        "swap_rb = true\nimage_layers = ['c', 'cc']",
    ],
)
def test_a_change_that_a_misspelling_would_lose_is_refused(rules, tmp_path):
    source, out = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(source, **{"c/W": FILTERS, "c2/W": FILTERS})
    with pytest.raises(irconv.InputError, match=r"matches nothing.* cc\n.*c, c2"):
        irconv.transplant(source, recipe=write_recipe(tmp_path, rules), output=out)

    of_absent_layer = write_recipe(tmp_path, f"{rules}\nrename = {{ c = 'a', cc = 'b' }}")
    report = irconv.transplant(source, recipe=of_absent_layer, output=out, partial=True)
    assert [gap.reason for gap in report.gaps] == ["the source has no cc"]
