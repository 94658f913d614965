"""`irconv inspect --netron`, as a browser sees it."""

import re
import signal
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

import irconv
from irconv.commands import viewing
from tests.page.browser import needs_chromium, render, texts

SOURCE = "models/digits/deploy.prototxt"
DRAWN = "document.body.className == 'default'"
LAYERS = {"conv1", "bn1", "relu1", "pool1", "conv2", "bn2", "relu2", "pool2", "fc", "prob"}


@needs_chromium
def test_netron_shows_the_layers_names_and_a_shape_on_every_edge(tmp_path, monkeypatch):
    irconv.convert(SOURCE, output=tmp_path / "digits.onnx", verify=False)
    monkeypatch.setenv("BROWSER", "true")
    words = [sys.executable, "-m", "irconv", "inspect", tmp_path / "digits.onnx", "--netron"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout if line.startswith("netron is at"))
            address = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            page, log = render(address, tmp_path, (700, 1300), ready=DRAWN)
        finally:
            server.send_signal(signal.SIGTERM)
    assert set(texts(page, ".//*[@id='nodes']//text")) >= LAYERS
    edges = [
        text.replace("\N{MULTIPLICATION SIGN}", "x")
        for text in texts(page, ".//*[@id='edge-labels']//text")
    ]
    assert len(edges) == 12 and all("batchx" in text for text in edges)
    assert {"batchx16x8x8", "batchx32x2x2", "batchx128"} <= set(edges)
    assert log == []  # a request to another host would be refused, and logged


def test_only_netron_and_the_model_are_served():
    fetch = build_opener(ProxyHandler({})).open
    with viewing.serve(irconv.load(SOURCE)) as address:
        with fetch(address) as page:
            assert "default-src 'self'" in page.headers["Content-Security-Policy"]
            assert b'name="date"' not in page.read()
        with fetch(f"{address}/data/model.onnx") as model:
            assert b"conv2" in model.read()
        with pytest.raises(HTTPError, match="404"):
            fetch(f"{address}/data/missing.onnx")
