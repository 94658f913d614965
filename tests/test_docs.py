"""The docs describe today's product: their examples run, and their tables are current."""

import inspect
import re
import runpy
import shutil
import sys

import pytest

import irconv
from irconv import registry
from irconv.cli import app
from irconv.commands.transplant.recipe_file import read_recipe
from tests.support import stand_ins
from tests.support.pages import COMMANDS, PAGES, ROOT, blocks, commands

WITH_TESTS_OF_THEIR_OWN = {"README.md", "caffe.md", "extending.md"}
"""The pages whose Python is more than calls."""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("irconv.frontends.huggingface.hub.download", stand_ins.from_the_hub)
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [pytest.param(x, marks=[pytest.mark.slow] * (x.name == "detectron.md")) for x in PAGES],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, clone):
    given = stand_ins.FOR_PAGE.get(page.name, dict)() or {}
    for words in commands(page):
        if {"--netron", "--scheduler"}.intersection(words):  # servers, which other tests start
            COMMANDS[words[0]].make_context(words[0], words[1:])
        else:
            assert not app(words, standalone_mode=False), words
    for code in [] if page.name in WITH_TESTS_OF_THEIR_OWN else blocks(page, "python"):
        exec(code, given | {"irconv": irconv})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_operator_table_is_current():
    generator = runpy.run_path(ROOT / "docs" / "operator_table.py")
    assert generator["PAGE"].read_text() == generator["page"](), "run `make docs`"


def test_the_reference_lists_the_public_surface():
    text = (ROOT / "docs" / "reference.md").read_text()
    flags = [flag for option in COMMANDS["convert"].params[1:] for flag in option.opts]
    names = [*irconv.__all__, *irconv.passes.__all__]
    assert [word for word in flags + names if not re.search(f"`{word}[ `]", text)] == []


@pytest.mark.parametrize("verb", sorted(COMMANDS.keys() - {"formats"}))
def test_each_flag_is_a_keyword_argument(verb):
    flags = {option.name.replace("no_verify", "verify") for option in COMMANDS[verb].params}
    assert flags - {"json", "netron"} == set(inspect.signature(getattr(irconv, verb)).parameters)


def test_the_python_example(clone):
    exec(blocks("docs/reference.md", "python")[0], {})
    assert "BatchNorm" not in (clone / "build" / "fused" / "model.py").read_text()


def test_the_readme_shows_what_is_written(clone):
    irconv.convert("models/digits/deploy.prototxt", "torch", output="out", verify=False)
    written = (clone / "out" / "model.py").read_text().replace("\n    ", "\n")
    assert blocks("README.md", "python")[0] in written


def test_the_manifest_example(clone):
    (clone / "export.toml").write_text(blocks("docs/batch.md", "toml")[0])
    assert [job.status for job in irconv.batch("export.toml", jobs=1).jobs] == ["converted"] * 3


def test_the_operator_example_is_real():
    source = (ROOT / "backends" / "pytorch" / "operators" / "elementwise.py").read_text()
    assert blocks("docs/extending.md", "python")[0] in source


def test_the_frontend_example_as_a_plug_in(tmp_path, monkeypatch):
    (tmp_path / "my_package.py").write_text(blocks("docs/extending.md", "python")[1])
    (installed := tmp_path / "my_package-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    entries = "[irconv.frontends]\nmatrix = my_package:MatrixFrontend\n"
    (installed / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "a.matrix").write_text("1 2 3\n4 5 6\n")
    assert "matrix" in registry.frontends()
    report = irconv.convert(tmp_path / "a.matrix", output=tmp_path / "a.onnx")
    assert report.outputs[0].shape == ["batch", 3]
    del sys.modules["my_package"]


@pytest.mark.parametrize(
    "page", [x for x in PAGES if x.parent.name == "guides"], ids=lambda x: x.name
)
def test_a_guide_opens_with_a_command_and_is_in_the_readme(page):
    assert re.match(r"# .*\n\n    (irconv|pip) ", page.read_text())
    assert f"(docs/guides/{page.name})" in (ROOT / "README.md").read_text()


def test_the_recipes_are_valid(tmp_path):
    for text in blocks("docs/recipes.md", "toml"):
        (tmp_path / "recipe.toml").write_text(text)
        assert read_recipe(tmp_path / "recipe.toml").rename_pattern
