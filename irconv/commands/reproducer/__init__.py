"""`--reproducer`: after a mismatch or a bug, a small piece of the graph that still shows it.

piece      a part of a graph with its inputs, and the files that hold them
command    the command that is run on those files, and then printed for the user
search     which pieces are tried, and whether one fails as the model did
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from irconv import events
from irconv.checking.results import Comparison
from irconv.commands.reproducer.piece import Files
from irconv.commands.reproducer.search import Reproduction, Search, Suspect
from irconv.concurrency import stopping
from irconv.errors import InputError, MismatchError, is_bug
from irconv.files.snapshot import probing
from irconv.files.staging import Staging, check_destination, check_writable
from irconv.options import Checking
from irconv.wording import counted, some_of


@dataclass
class Reproducer:
    path: Path | None
    checking: Checking
    force: bool | None
    """None if the verb has no such flag."""
    suspects: list[Suspect] = field(default_factory=list)
    """The graphs that a piece may be cut from. A verb adds them as it comes to know them."""
    on_mismatch: bool = True
    """False while a mismatch only means that the verb will try something else."""

    def check_destinations(self, sources: Sequence[Path], others: Sequence[Path]) -> None:
        """`others` are what else the command writes."""
        if self.path is None:
            return
        for path in Files.beside(self.path):
            if any(
                Path(os.path.realpath(path)).is_relative_to(os.path.realpath(x)) for x in others
            ):
                raise InputError(
                    f"{path} is or is inside another output. Choose another --reproducer."
                )
            check_destination(path, sources, force=self.force is not False)
            if path.is_dir() or (self.force is None and path.exists()):
                raise InputError(f"{path} exists. Remove it, or choose another --reproducer.")
            check_writable(path)

    def add_to(
        self, error: Exception, comparisons: Sequence[Comparison], sources: list[Path]
    ) -> None:
        """Write the files, and say so in the error. Whatever goes wrong here, that error stays."""
        is_mismatch = isinstance(error, MismatchError)
        if not (self.on_mismatch if is_mismatch else is_bug(error)):
            return
        if self.path is None:
            if not is_mismatch or any(suspect.shows_mismatch for suspect in self.suspects):
                _append(error, "--reproducer FILE.onnx writes the smallest piece that shows this.")
            return
        stopping.state.on_failed(error)
        events.step("Looking for a reproducer")
        failed = next((found for found in comparisons if not found.agrees), None)
        try:
            with events.on_warning(lambda repeated: None), probing():
                search = Search(error, failed if is_mismatch else None, self.checking)
                if found := search.run(self.suspects):
                    with Staging(sources) as staging:
                        files = Files.beside(self.path)
                        found.piece.save(files, lambda x: staging.add(x, force=bool(self.force)))
                    text = _describe(found, files)
                else:
                    text = (
                        "No reproducer was written: no piece of the graph was found to show this."
                    )
        except Exception as failure:
            text = f"No reproducer was written: {type(failure).__name__}: {failure}"
        _append(error, text)


def _describe(found: Reproduction, files: Files) -> str:
    piece, layers = found.piece, found.piece.layers
    weights = "some" if piece.model.graph.initializers else "none"
    lines = [
        f"The reproducer {files.model} holds {counted(len(layers), 'layer')} "
        f"({some_of(layers)}), and {weights} of the model's weights."
    ]
    if piece.expected:
        lines.append(f"{files.expected} holds the results of {found.other_side} there.")
    return "\n".join([*lines, "To see the fault again:", f"  {found.command.line(piece, files)}"])


def _append(error: Exception, text: str) -> None:
    if isinstance(error, MismatchError):
        error.args = (f"{error}\n{text}",)
    else:  # another library's exception may not show its `args`
        error.add_note(text)
