"""Convert trained neural networks between frameworks, and prove that they compute the same."""

import importlib
import os
import pkgutil
import sys
from typing import TYPE_CHECKING

from irconv.errors import ConversionWarning, Error, InputError, MismatchError, UnsupportedError

if TYPE_CHECKING:
    from irconv import passes
    from irconv.api import batch, convert, inspect, load, transplant, verify
    from irconv.report import Report

    __version__: str

# onnxruntime reports each model that it loads to its makers. It reads this variable, which child
# processes inherit, when it is imported. If that has happened, only its own switch is left.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if "onnxruntime" in sys.modules:
        importlib.import_module("onnxruntime").disable_telemetry_events()

# `frontends/` and `backends/` lie beside this folder in a clone, and inside it once installed.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "ConversionWarning",
    "Error",
    "InputError",
    "MismatchError",
    "Report",
    "UnsupportedError",
    "batch",
    "convert",
    "inspect",
    "load",
    "passes",
    "transplant",
    "verify",
]

_HOMES = {
    "Report": "irconv.report",
    "batch": "irconv.api",
    "convert": "irconv.api",
    "inspect": "irconv.api",
    "load": "irconv.api",
    "transplant": "irconv.api",
    "verify": "irconv.api",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `irconv --help` does not wait for onnx."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("irconv")
    if name == "passes":
        return importlib.import_module("irconv.passes")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'irconv' has no attribute {name!r}")
