"""A source on its way to a target. `--precision` has a subclass, in `irconv.precision`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from irconv.edits import Edits
from irconv.options import Checking
from irconv.registry import Backend, Imported, Written
from irconv.report import Report
from irconv.verification import checks_of

Checker = Callable[[Path, Report], None]
"""Enters the checks of what was written into the report, or raises `MismatchError`."""


@dataclass
class Conversion:
    imported: Imported
    edits: Edits
    backend: Backend
    checking: Checking

    def write(self, model: ir.Model, path: Path) -> Written:
        return self.backend.write(model, path)

    @contextmanager
    def checker(self, model: ir.Model) -> Iterator[Checker]:
        """To be entered before writing, since some checks can be made meanwhile."""
        with checks_of(self.imported, self.edits, model, self.checking) as finish:

            def check(path: Path, report: Report) -> None:
                report.checks = finish(self.backend, path)

            yield check
