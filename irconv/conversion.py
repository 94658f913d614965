"""A source on its way to a target. `--precision` has a subclass, in `irconv.precision`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from irconv.edits import Edits
from irconv.options import Checking
from irconv.registry import Backend, Imported, Written
from irconv.report import Report
from irconv.verification import check_conversion


@dataclass
class Conversion:
    imported: Imported
    edits: Edits
    backend: Backend
    checking: Checking

    def write(self, model: ir.Model, path: Path) -> Written:
        return self.backend.write(model, path)

    def check(self, model: ir.Model, path: Path, report: Report) -> None:
        """Enter the checks of what was written into the report, or raise `MismatchError`."""
        report.checks = check_conversion(
            self.imported, self.edits, model, self.backend, path, self.checking
        )
