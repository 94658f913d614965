"""A slice of the mutation benchmark. `make mutations` runs all of it."""

import re

import pytest

import irconv
from benchmarks.mutations.__main__ import main


@pytest.mark.slow
def test_planted_faults_are_caught_and_twins_pass(tmp_path, capsys, monkeypatch):
    assert main(["^(cnn|lstm)/(?!twin/to_(torch|keras))", "--faults", "5"]) == 0
    printed = capsys.readouterr().out
    assert "10/10 faults" in printed
    assert re.search(r"^all .* 10/10 ", printed, re.MULTILINE)  # through the erring back end
    assert re.search(r"False alarms: 0/[1-9]", printed)

    monkeypatch.setattr(irconv, "verify", lambda a, b: None)  # the benchmark can fail, too
    assert main(["^cnn/weight/", "--faults", "5", "--save", str(tmp_path)]) == 1
    assert re.search(r"Not caught:\n  cnn/weight/.*: passed", capsys.readouterr().out)
    (saved,) = tmp_path.iterdir()
    assert (saved / "original.onnx").read_bytes() != (saved / "candidate.onnx").read_bytes()
