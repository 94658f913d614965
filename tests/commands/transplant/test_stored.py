"""A recipe with every key, as release 0.1.0 saved it. Never regenerate it."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import irconv

from .support import image

RECIPE = Path(__file__).with_name("stored") / "recipe.toml"
SHAPES = {
    "conv1/W": (4, 3, 3, 3),
    "conv1/b": (4,),
    "fc6/W": (16, 8),
    "fc6/b": (8,),
    **{f"conv1/bn/{word}": (4,) for word in ("gamma", "beta", "avg_mean", "avg_var")},
    "aux.1/W": (2, 2),
    "spare.1/W": (2, 2),
}
WEIGHTS = {key: abs(image(*shape, seed=n)) for n, (key, shape) in enumerate(SHAPES.items())}


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "weights.npz", **WEIGHTS)
    return tmp_path / "weights.npz"


def test_it_does_what_it_did(source, tmp_path):
    irconv.transplant(source, recipe=RECIPE, output=tmp_path / "out.npz")
    got, rows = np.load(tmp_path / "out.npz"), [1, 0, 3, 2, 5, 4, 7, 6]
    gain = WEIGHTS["conv1/bn/gamma"] / np.sqrt(WEIGHTS["conv1/bn/avg_var"] + 1e-3)
    centred = WEIGHTS["conv1/b"] - WEIGHTS["conv1/bn/avg_mean"]
    want = {
        "features/1/W": WEIGHTS["conv1/W"][:, ::-1, ::-1, ::-1] * gain.reshape(4, 1, 1, 1),
        "features/1/offset": centred * gain + WEIGHTS["conv1/bn/beta"],
        "features/1/gain": np.ones(4, "f"),
        "head/6/W": WEIGHTS["fc6/W"].T[rows],
        "head/6/offset": WEIGHTS["fc6/b"][rows],
        "head/6/gain": np.ones(8, "f"),
        "step": np.array(7, "i4"),
    }
    assert set(got) == set(want)
    for key, array in want.items():
        np.testing.assert_allclose(got[key], array, rtol=1e-5, strict=True)


def test_it_is_saved_again_as_it_was(source, tmp_path):
    irconv.transplant(source, recipe=RECIPE, dry_run=True, save_recipe=tmp_path / "again.toml")
    stored = tomllib.loads(RECIPE.read_text())
    assert tomllib.loads((tmp_path / "again.toml").read_text()) == stored


def test_a_later_version_is_refused_before_its_keys_are(source, tmp_path):
    later = RECIPE.read_text().replace("version = 1", "version = 2\nnovelty = true")
    (tmp_path / "later.toml").write_text(later)
    with pytest.raises(irconv.InputError, match=r"version 2, and this irconv reads 1\. Upgrade"):
        irconv.transplant(source, recipe=tmp_path / "later.toml", dry_run=True)
