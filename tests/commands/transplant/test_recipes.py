import pytest
import torch
from typer.testing import CliRunner

import irconv
from irconv.cli import app
from irconv.commands.transplant.recipe_file import find_recipe, read_recipe, shipped, write_recipe

from .support import prototxt


@pytest.mark.parametrize("name", ["bigan", "chainer-fpn", "rectnet", "seglink"])
def test_a_shipped_recipe_survives_saving_and_any_encoding(name, tmp_path):
    recipe = read_recipe(shipped()[name])
    write_recipe(recipe, path := tmp_path / "copy.toml")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert read_recipe(path) == recipe


def test_an_edit_of_no_layer_is_not_saved_as_one_of_all(tmp_path):
    (path := tmp_path / "recipe.toml").write_text(
        "version = 1\nedit = { layers = [], flip = true }"
    )
    write_recipe(read_recipe(path), path)
    assert not read_recipe(path).edit[0].applies("conv1", 4)


def test_keys_for_a_model_under_data_parallel(tmp_path):
    weight = torch.arange(6.0).reshape(2, 3)
    torch.save({"fc.weight": weight}, source := tmp_path / "in.pth")
    (recipe := tmp_path / "recipe.toml").write_text('version = 1\nrename = { fc = "module.fc" }')
    irconv.transplant(source, recipe=recipe, output=tmp_path / "out.pth")
    assert torch.equal(torch.load(tmp_path / "out.pth")["module.fc.weight"], weight)


def test_a_description_may_be_empty(tmp_path):
    (path := tmp_path / "recipe.toml").write_text("version = 1\ndescription = ''")
    assert read_recipe(path).description == ""


def test_an_unknown_name_lists_the_known(tmp_path):
    with pytest.raises(irconv.InputError, match="bigan, chainer-fpn, rectnet, seglink"):
        find_recipe(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("partial = true", "version = 1"),
        ("version = 2", "has version 2"),
        ("version = '1'", "without quotes"),
        ("version = true", "has version True"),
        ("version = 1\n[rename", "not valid TOML"),
        ('version = 1\ndrop = ["a\\d"]', "single quotes"),
        ("version = 1\npartail = true", "Did you mean `partial`"),
        ("version = 1\npartial = 'yes'", "true or false"),
        ("version = 1\nepsilon = nan", "a number from 0"),
        ("version = 1\ndrop = ['(']", r"drop\[1\].*no regular expression"),
        ("version = 1\nrename = 3", "a table"),
        ("version = 1\n[rename]\na.b = 'c'", "dots in quotes"),
        ("version = 1\n[rename]\npartial = true", "above the first table"),
        ("version = 1\n[rename_pattern]\na = '\\2'", "does not fit"),
        ("version = 1\n[groups]\n2 = ['weight']", "2 different roles"),
        ("version = 1\n[groups]\n1 = ['wieght']", "Did you mean `weight`"),
        ("version = 1\n[[edit]]\nflips = true", "Did you mean `flip`"),
        ("version = 1\n[[edit]]\naxes = 2", "needs transpose"),
        ("version = 1\n[[edit]]\nreorder_rows = [1, 1]", "each once"),
        ("version = 1\n[[add]]\nname = 'a'", "needs `value`"),
        ("version = 1\n[[add]]\nname = 'a'\nvalue = [[1], 2]", "list of numbers"),
        ("version = 1\ndrop = '(?a)(?u)'", "no regular expression"),
        ("version = 1\nepsilon = 0x" + "f" * 5000, "64 bits"),
        ("version = 1\ndrop = " + "[" * 400 + "]" * 400, "nests over 32"),
        ("version = 1\ndescription = '" + "a" * 5000 + "'", "over 4,096 characters"),
        ("version = 1\n[wrapper]\nkey = 'a'\nbeside = { day = 2020-01-01 }", "number or a text"),
    ],
    ids=lambda text: text.removeprefix("version = 1\n")[:30],
)
def test_a_malformed_recipe_says_what_is_wrong(tmp_path, text, words):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(irconv.InputError, match=words):
        read_recipe(path)


def test_the_command_prints_the_mapping_also_when_it_fails(caffe_net, tmp_path, monkeypatch):
    monkeypatch.setenv("IRCONV_DEBUG", "1")
    into = prototxt(tmp_path, classes=7)
    words = ["transplant", str(caffe_net), "--into", str(into), "-o", str(tmp_path / "out")]
    result = CliRunner().invoke(app, words)
    assert isinstance(result.exception, irconv.InputError)
    for line in "c  <- c", "Left as it was:\n   ip [7, 24]", "Dropped:\n   ip [5, 24]":
        assert line in result.stdout
