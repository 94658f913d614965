"""The docs describe today's product: their examples run, and their tables are current."""

import inspect
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer

import irconv
from irconv import registry
from irconv.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("models/*/README.md")]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    found = re.findall(rf"^(?:    )?irconv ((?:{'|'.join(COMMANDS)}) .*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_those_on_our_own_model_run(page, clone):
    for verb, *words in commands(page):
        COMMANDS[verb].make_context(verb, list(words))
        if words[0].startswith("models/digits") and "--netron" not in words:
            assert not app([verb, *words], standalone_mode=False), words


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
