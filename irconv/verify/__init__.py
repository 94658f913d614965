"""Checks: run what was written, and compare it with onnxruntime."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from irconv.edits import Edits
from irconv.options import Checking
from irconv.registry import Backend, Imported
from irconv.report import Check


def check_conversion(
    imported: Imported,
    edits: Edits,
    final: ir.Model,
    backend: Backend,
    path: Path,
    options: Checking,
) -> list[Check]:
    return [Check("artifact against IR", detail="not implemented")]
