"""A long command says what it is doing. Each test waits for its line, and not for a time."""

import os
import pty
import re
from contextlib import contextmanager

import onnx
import pytest

import irconv
from irconv import events
from irconv.cli import progress
from tests.support.graphs import parse

NAME = "[bold]a[/b] :smile:\x1b[2J\n"
SHOWN = re.escape(r"Reading [bold]a[/b] :smile:\x1b[2J\n") + r" \(\d+:\d\d; \d+:\d\d in all\)"


@contextmanager
def stderr_to(descriptor):
    saved = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(descriptor)


@pytest.mark.parametrize(
    ("ends", "term", "pattern"),
    [
        (os.pipe, "xterm", f"(?m)^progress: {SHOWN}$"),
        (pty.openpty, "dumb", f"(?m)^progress: {SHOWN}\r$"),
        (pty.openpty, "xterm", f"(?<!progress:) {SHOWN}"),
    ],
    ids=["log", "dumb terminal", "terminal"],
)
def test_the_step_and_its_time_are_shown_as_plain_text(ends, term, pattern, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("COLUMNS", "100")
    (reader, writer), shown = ends(), b""
    with stderr_to(writer), progress.progress():
        os.write(2, b"a library's noise")
        events.step(f"Reading {NAME}")
        while b"in all)" not in shown.partition(b"Reading")[2]:
            shown += os.read(reader, 1 << 16)
    os.close(reader)
    assert re.search(pattern, shown.decode()) and b"noise" not in shown
    assert (b"\x1b" in shown) == ("progress: " not in shown.decode())


@pytest.mark.slow
def test_a_batch_names_the_jobs_that_it_waits_for(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in "abc":
        onnx.save(parse("(float[2] x) => (y) { y = Relu(x) }"), models / f"{name}.onnx")
    with events.on_step((steps := []).append):
        irconv.batch(models, "onnx", output=tmp_path / "out", jobs=1, verify=False)
    assert "Converting: 0 of 3 done; waiting for a.onnx, b.onnx and 1 more" in steps
    assert steps[-1] == "Converting: 3 of 3 done"
