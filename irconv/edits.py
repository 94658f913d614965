"""The edits that the user asks for: their passes, and what they change about the ports."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from irconv.graph.read import Array
from irconv.options import Editing


class Edits:
    def __init__(self, options: Editing, source: ir.Model) -> None:
        self._options = options
        self.files: list[Path] = []
        self.remarks: list[str] = []
        self.changes_ports = False

    def passes(self) -> Iterator[Callable[[ir.Model], object]]:
        yield from ()

    def comparable(self, source: ir.Model) -> ir.Model:
        """The unedited graph, with plain nodes around it that give it the edited one's ports."""
        return source

    def edited_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """What the edited graph must be fed to compute what the source does for `inputs`."""
        return list(inputs)

    def source_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        return list(inputs)
