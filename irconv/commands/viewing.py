"""Show the IR in netron.

netron's own server gives out a page that looks up the user's country, sends usage data, expires
after half a year and hides the layers' names. So its files are served here, with other settings.
"""

from __future__ import annotations

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path

import onnx_ir as ir

from irconv.commands.rewriting import write_for_viewing
from irconv.graph.metadata import layer_name, set_layer_name
from irconv.graph.read import all_values
from irconv.registry import require_extra
from irconv.report import describe_shape

_DATA = "/data/"
_POLICY = "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"
# Version 0.0.0 is netron's mark for a copy without telemetry, and one without a date never expires.
_HEAD = (
    f'<meta name="version" content="0.0.0"><meta name="file" content="{_DATA}model.onnx">'
    '<script src="settings.js"></script>'
)
_SETTINGS = """
document.cookie = 'consent=local';  // nothing is collected, so there is nothing to ask
localStorage.options ??= JSON.stringify({names: true});
"""


def require_netron() -> None:
    require_extra("--netron", "view", "netron")


@contextmanager
def serve(model: ir.Model) -> Iterator[str]:
    """Serve the model on loopback, at a free port, and yield the address."""
    with tempfile.TemporaryDirectory(prefix="irconv-") as scratch:
        folder, netron = Path(scratch), Path(str(resources.files("netron")))
        write_for_viewing(_with_shapes_as_names(model), folder / "model.onnx")
        page = (netron / "index.html").read_text(encoding="utf-8")
        page = re.sub(r'<meta name="(version|date)"[^>]*>', "", page)
        (folder / "index.html").write_text(page.replace("<script", f"{_HEAD}<script", 1), "utf-8")
        (folder / "settings.js").write_text(_SETTINGS, "utf-8")
        with ThreadingHTTPServer(("127.0.0.1", 0), _handler(folder, netron)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def _with_shapes_as_names(model: ir.Model) -> ir.Model:
    """When netron shows the names of nodes, an edge gets the first line of its tensor's name."""
    model = model.clone()
    for node in model.graph.all_nodes():
        set_layer_name(node, layer_name(node))  # it may stem from a tensor's name
    for value in all_values(model.graph):
        if value.name and (sizes := describe_shape(value)):
            shape = "\N{MULTIPLICATION SIGN}".join("?" if n is None else str(n) for n in sizes)
            is_port = value.is_graph_input() or value.is_graph_output()
            value.name = f"{value.name} {shape}" if is_port else f"{shape}\n{value.name}"
    return model


def _handler(ours: Path, netron: Path) -> type[SimpleHTTPRequestHandler]:
    files = {f"/{path.name}": path for folder in (netron, ours) for path in folder.iterdir()}
    files |= {f"{_DATA}{path.name}": path for path in ours.iterdir()} | {"/": ours / "index.html"}

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            file = files.get(path.partition("?")[0])
            return str(file) if file and file.is_file() else ""

        def end_headers(self) -> None:
            self.send_header("Content-Security-Policy", _POLICY)
            super().end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """Requests are of no interest."""

    return Handler
