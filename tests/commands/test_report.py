"""Within version 1 of the report, keys are only ever added."""

import json
from pathlib import Path

import pytest

import irconv
from irconv.report import read_report

DIGITS = Path(__file__).parents[2] / "models" / "digits" / "deploy.prototxt"
RELEASED = Path(__file__).with_name("report-0.1.0.json")
"""What release 0.1.0 wrote for DIGITS, with `--to torch --layout nhwc`."""


@pytest.fixture
def folder(tmp_path):
    irconv.convert(DIGITS, "torch", output=tmp_path / "digits", layout="nhwc")
    return tmp_path / "digits"


def kinds(record):
    return {key: type(value) for key, value in record.items()}.items()


def test_what_was_written_is_still_written(folder):
    old, new = (json.loads(path.read_text()) for path in (RELEASED, folder / "report.json"))
    assert kinds(old) <= kinds(new)
    for key in "version", "target", "needs_source", "files":
        assert old[key] == new[key]
    assert old["source"].items() <= new["source"].items()
    for key in "inputs", "outputs":
        assert all(a.items() <= b.items() for a, b in zip(old[key], new[key], strict=True))
    for a, b in zip(old["checks"], new["checks"], strict=True):
        assert kinds(a) <= kinds(b) and a["name"] == b["name"]
    assert all(kinds(old["passes"][0]) <= kinds(record) for record in new["passes"])


def test_what_was_written_is_still_read(folder):
    old, again = json.loads(RELEASED.read_text()), json.loads(read_report(RELEASED).to_json())
    for port in *again["inputs"], *again["outputs"]:
        assert port.pop("scale") is port.pop("zero_point") is None
    assert {key: again[key] for key in old} == old
    (folder / "report.json").write_bytes(RELEASED.read_bytes())
    assert irconv.verify(DIGITS, folder).mismatch is None
    irconv.convert(DIGITS, "torch", output=folder, verify=False, force=True)
    assert read_report(folder / "report.json").inputs[0].perm is None


def test_keys_that_a_later_release_adds_are_passed_over(tmp_path):
    later = json.loads(RELEASED.read_text(), object_hook=lambda x: x | {"new": 1} if x else x)
    (path := tmp_path / "report.json").write_text(json.dumps(later))
    assert read_report(path).inputs == read_report(RELEASED).inputs


@pytest.mark.parametrize(
    "text",
    ["", "[]", "3", "[" * 10**5, RELEASED.read_text().replace('"perm": null', '"perm": [7, 0]')],
    ids=["empty", "list", "number", "deep", "perm"],
)
def test_a_damaged_report_is_none(tmp_path, text):
    (path := tmp_path / "report.json").write_text(text)
    assert read_report(path) is None
