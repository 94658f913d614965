"""Import a generated model.py, leaving no trace in its folder."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType


def import_generated(file: Path) -> ModuleType:
    module = ModuleType("model")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), module.__dict__)
    return module
