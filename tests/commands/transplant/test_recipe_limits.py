"""Recipes that are well formed, and ask for what cannot or must not be done."""

import numpy as np
import pytest

import irconv
from tests.support.caps import capped_refusal

from .support import small_net, write_recipe

LAYER = "features_of_the_second_branch_of_the_block"


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "weights.npz", **{f"{LAYER}/W": np.eye(2, dtype="f")})
    return tmp_path / "weights.npz"


def added(count, rest):
    return "".join(f"[[add]]\nname = 'c{n}'\nvalue = 0\n{rest}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("drop = '(.*)*x'", "takes too long on features_"),
        (added(1, "beside = '(.*)*x'"), "takes too long"),
        ("drop = '((){2000}){2000}'", "repeats multiply to over 10,000"),
        (added(50, "shape = [4000, 4000]"), "With c1, the recipe adds too much"),
        ("a." * 500_000 + "a = 1", "nests over 32 deep"),
        ("# " + "." * (2 << 20), "is over 2 MB"),
    ],
    ids=["backtracking", "beside", "repeats", "constants", "dotted key", "size"],
)
def test_a_costly_recipe_is_refused_within_caps(source, tmp_path, text, words):
    recipe, out = write_recipe(tmp_path, text), tmp_path / "out.npz"
    assert words in capped_refusal("transplant", source, "--recipe", recipe, "-o", out)


@pytest.mark.parametrize(
    ("text", "suffix", "words"),
    [
        (r"rename_pattern = { '.*' = 'a\0' }", "npz", "no name"),
        (r"rename_pattern = { '(x)?.*' = '\1' }", "npz", "no name"),
        ("rename_pattern = { '.*' = '" + r"\g<0>" * 800 + "' }", "npz", "no name"),
        (r'words = { weight = "\u0000" }', "npz", "without a NUL"),
        ("add = { name = 'a', value = 300, dtype = 'int8' }", "npz", "is no int8"),
        ("add = { name = 'a', value = 0.5, dtype = 'int64' }", "npz", "is no int64"),
        ("add = { name = 'a', value = 1e6, dtype = 'float16' }", "npz", "is no float16"),
        ("add = { name = 'a', value = [1, 2], shape = [3] }", "npz", r"is no \[3\]"),
        ("add = { name = 'a', value = 0, shape = [0, 9999999999, 9999999999] }", "npz", "too much"),
        (added(1100, ""), "npz", "at most 1,004 constants"),
        ("add = { name = '__metadata__', value = 0 }", "safetensors", "keeps the name"),
        (f"add = {{ name = '{LAYER}/mean', value = 0 }}", "caffemodel", "would be blob 0"),
    ],
    ids=lambda text: text[:40],
)
def test_what_no_file_would_keep_is_refused(source, tmp_path, text, suffix, words):
    with pytest.raises(irconv.InputError, match=words):
        irconv.transplant(
            source, recipe=write_recipe(tmp_path, text), output=tmp_path / f"out.{suffix}"
        )


def test_a_whole_number_may_be_added_to_a_caffemodel(source, tmp_path):
    recipe = write_recipe(tmp_path, "add = { name = 'step/0', value = [7] }")
    report = irconv.transplant(source, recipe=recipe, output=tmp_path / "out.caffemodel")
    assert report.checks[-1].detail == "names, shapes and values of 2 tensors"


def test_a_model_takes_no_constant_that_it_has_no_place_for(state_dict, tmp_path):
    recipe = write_recipe(tmp_path, added(1, ""))
    with pytest.raises(irconv.InputError, match="adds c0, and the target has no such tensor"):
        irconv.transplant(state_dict, small_net(), recipe=recipe, output=tmp_path / "out.pth")
