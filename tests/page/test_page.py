"""`--report FILE.html`, for `convert` and for `verify`."""

import re

import pytest

import irconv
from irconv.checking import locating
from tests.checking.support import bump, tamper
from tests.commands.verify.planting import bumped, network
from tests.page.browser import needs_chromium, parse, render, texts

DIGITS = "models/digits/deploy.prototxt"
LAYERS = ["conv1", "bn1", "relu1", "pool1", "conv2", "bn2", "relu2", "pool2", "fc", "prob"]
MARKUP = '</title></svg><script>document.title = "run"</script><img src="x"> & "q"'


def verdict(page):
    return page.find(".//*[@id='verdict']").get("class")


def assert_marks(page, layer):
    """The mark stands at the first point that lies above the tolerance."""
    assert verdict(page) == "differs"
    assert f"first at the layer {layer}" in texts(page, ".//*[@id='verdict']/strong")[0]
    assert texts(page, ".//tr[@class='fault']/td/code") == [layer]
    limit = float(page.find(".//line[@class='tolerance']").get("y1"))
    above = [dot for dot in page.iter("circle") if float(dot.get("cy")) < limit]
    first = min(above, key=lambda dot: float(dot.get("cx")))
    assert first.findtext("title").startswith(f"{layer}: ")
    assert page.find(".//*[@id='mark']/line").get("x1") == first.get("cx")


@pytest.mark.parametrize("target", ["onnx", "torch", "keras"])
def test_the_page_of_a_conversion_and_its_lines_that_load_the_result(target, tmp_path):
    path = tmp_path / "report.html"
    report = irconv.convert(DIGITS, target, output=tmp_path / "it's here", report=path)
    page = parse(html := path.read_text())
    assert verdict(page) == "agrees" and page.find(".//*[@id='mark']") is None
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", html)
    names = texts(page, ".//td/code")
    assert names[: len(LAYERS)] == LAYERS and {x.name for x in report.passes} <= set(names)
    *_, artifact = page.iterfind(".//g[polyline]")
    assert [title.partition(":")[0] for title in texts(artifact, "circle/title")] == LAYERS
    assert texts(page, ".//li")[0].startswith("IR against source: irconv does not run")
    exec(texts(page, ".//pre")[0], scope := {})
    assert type(scope["model"]).__name__ in ("InferenceSession", "Model", "Functional")


def test_a_failed_conversion_leaves_its_page_and_the_old_output(tmp_path, monkeypatch):
    (output := tmp_path / "digits.onnx").write_text("old")
    tamper(monkeypatch, bump("conv2.weight", 0.5, 4))
    with pytest.raises(irconv.MismatchError):
        irconv.convert(DIGITS, output=output, report=tmp_path / "new/report.html", force=True)
    assert output.read_text() == "old"
    assert sorted(path.name for path in tmp_path.rglob("*")) == [output.name, "new", "report.html"]
    page = parse((tmp_path / "new/report.html").read_text())
    assert_marks(page, "conv2")
    assert page.find(".//pre") is None


def test_an_unchecked_conversion_does_not_look_verified(tmp_path):
    irconv.convert(DIGITS, output=tmp_path / "d.onnx", report=tmp_path / "r.html", verify=False)
    page = parse((tmp_path / "r.html").read_text())
    assert verdict(page) == "unchecked" and page.find(".//svg") is None


def test_depth_is_measured_only_for_the_page(tmp_path, monkeypatch):
    monkeypatch.delattr(locating, "in_batches")
    irconv.convert(DIGITS, output=tmp_path / "d.onnx", report=tmp_path / "r.json")
    assert irconv.verify(network(), network()).comparisons[0].depth == []
    monkeypatch.undo()
    found = irconv.verify(network(), network(), report=tmp_path / "r.html")
    assert len(found.comparisons[0].depth) == 10
    assert verdict(parse((tmp_path / "r.html").read_text())) == "agrees"


def test_nan_and_a_tolerance_of_zero_are_drawn(tmp_path):
    broken = network(var2=lambda variance: -variance)
    with pytest.raises(irconv.MismatchError):
        irconv.verify(network(), broken, tolerance=0, report=tmp_path / "r.html")
    assert_marks(parse((tmp_path / "r.html").read_text()), "norm2")


def test_the_report_does_not_replace_a_source(tmp_path):
    irconv.convert(DIGITS, "onnx", output=(path := tmp_path / "model.html"), verify=False)
    with pytest.raises(irconv.InputError, match="would destroy"):
        irconv.verify(DIGITS, path, report=path)


@needs_chromium
def test_a_browser_shows_the_fault_at_its_layer_and_names_as_text(tmp_path):
    models = network(), network(w2=bumped)
    for model in models:
        model.graph.node[3].name = MARKUP
    with pytest.raises(irconv.MismatchError):
        irconv.verify(*models, report=tmp_path / "r.html")
    page, log = render((tmp_path / "r.html").as_uri(), tmp_path)
    assert_marks(page, MARKUP)
    assert page.find(".//script") is None and page.find(".//img") is None and log == []
