"""Show the IR in netron."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from irconv.registry import require_extra
from irconv.rewriting import write_for_viewing


def require_netron() -> None:
    require_extra("--netron", "view", "netron")


@contextmanager
def serve(model: ir.Model) -> Iterator[str]:
    """Serve the model on loopback, at a free port, and yield the address."""
    import netron

    with tempfile.TemporaryDirectory(prefix="irconv-") as scratch:
        write_for_viewing(model, path := Path(scratch, "model.onnx"))
        host, port = netron.start(str(path), address=("127.0.0.1", 0), browse=False)
        try:
            yield f"http://{host}:{port}"
        finally:
            netron.stop((host, port))
