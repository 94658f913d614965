"""How each verb shows what its checks reached."""

import json

import pytest

import irconv
from irconv.checking.checklist import Checklist
from irconv.cli import app
from irconv.report import Coverage, Tally, read_report
from tests.page.browser import parse, texts

DIGITS = "models/digits/deploy.prototxt"
MISSED = ["a\nb", "<c>", "d", "d.weight", "if/else"]
PARTIAL = Coverage(Tally(54, 51, MISSED[:3]), Tally(9, 8, MISSED[3:4]), Tally(4, 3, MISSED[4:]))


@pytest.fixture(params=["convert", "verify", "transplant"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.setattr(Checklist, "coverage", PARTIAL)
    rest = {
        "convert": ["-o", tmp_path / "out.onnx"],
        "verify": [DIGITS],
        "transplant": ["--into", DIGITS, "-o", tmp_path / "out.caffemodel"],
    }[request.param]

    def run(report):
        words = request.param, DIGITS, *rest, "--report", tmp_path / report
        assert not app(list(map(str, words)), standalone_mode=False)
        return (tmp_path / report).read_text()

    return run


def test_the_summary_has_one_line_and_the_json_all_names(run, capfd):
    stored = json.loads(run("report.json"))["coverage"]
    assert stored["branches"] == {"total": 4, "exercised": 3, "missed": ["if/else"]}
    assert [name for tally in stored.values() for name in tally["missed"]] == MISSED
    (line,) = [x for x in capfd.readouterr().out.splitlines() if "coverage" in x]
    assert line.split(maxsplit=1)[1] == (
        r"51 of 54 layers, 8 of 9 weights, 3 of 4 branches; not reached: a\nb, <c>, d and 2 more"
    )


def test_the_page_names_all_that_was_not_reached(run):
    page = parse(run("report.html"))
    kinds = "Layers", "Weights", "Branches"
    lists = [texts(page, f".//section[h2='{kind} not reached']/ul/li") for kind in kinds]
    assert lists == [MISSED[:3], MISSED[3:4], MISSED[4:]]


def test_a_model_without_branches_has_no_count_of_them():
    assert Coverage(Tally(2, 2), Tally(), Tally()).describe() == "2 of 2 layers, 0 of 0 weights"


def test_a_folder_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Checklist, "coverage", PARTIAL)
    report = irconv.convert(DIGITS, "torch", output=tmp_path / "out", verify=False)
    assert read_report(tmp_path / "out/report.json").coverage == report.coverage == PARTIAL
