"""Find a small piece that fails as the model did, by running a command on the files of each."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.measures import SINGLE
from irconv.checking.results import Comparison
from irconv.checking.samples.given import read_sample
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Subject
from irconv.commands import load
from irconv.commands.reproducer.command import Command
from irconv.commands.reproducer.piece import Files, Piece
from irconv.errors import MismatchError, is_bug
from irconv.files.names import temporary_folder
from irconv.graph.metadata import layer_name
from irconv.graph.read import Array
from irconv.options import Checking, Reading
from irconv.runtime.sessions import CannotRunError
from irconv.wording import counted

MAX_TRIES = 60
"""Bisection takes up to 2 for each halving, and 4 if the fault needs two layers."""
_MAX_SAMPLES = 4
_FAINTEST = 0.02
"""An error below this part of the tolerance may be rounding."""


@dataclass(frozen=True)
class Suspect:
    """A graph, and the commands that may fail on a piece of it, the plainest first."""

    source: ir.Model | Reading
    """If the verb has not kept the graph as it was read, it is read again."""
    commands: Sequence[Command]

    @property
    def shows_mismatch(self) -> bool:
        """Whether the commands make the other side anew."""
        return self.commands[0].verb == "convert"


@dataclass(frozen=True)
class Reproduction:
    piece: Piece
    command: Command
    other_side: str = ""
    """Whose results the piece is held to, if to any."""


class Search:
    def __init__(self, error: Exception, failed: Comparison | None, checking: Checking) -> None:
        """`failed` is the comparison that found the mismatch."""
        self._error, self._failed, self._checking = error, failed, checking
        self._tries = 0

    def run(self, suspects: Sequence[Suspect]) -> Reproduction | None:
        failed = self._failed
        if isinstance(self._error, MismatchError):
            # Where the piece is the candidate, the reference is a framework or a recording.
            is_repeatable = failed and (failed.segment is None or failed.segment.is_reference)
            suspects = [suspect for suspect in suspects if suspect.shows_mismatch and is_repeatable]
        for suspect in suspects:
            with suppress(Exception):  # the bug may be in reading or cutting this very graph
                if found := self._repeated(suspect):
                    return found
        self._tries = 0
        return (self._recorded_layer(failed) or self._recorded_graph(failed)) if failed else None

    def _repeated(self, suspect: Suspect) -> Reproduction | None:
        for piece in self._first_pieces(suspect):
            for command in suspect.commands:
                if self._is_same(self._failure(piece, command)):
                    return Reproduction(self._shrunk(piece, command), command)
        return None

    def _first_pieces(self, suspect: Suspect) -> Iterator[Piece]:
        """The layer at fault, then ever more of its neighbours, then the whole graph."""
        failed = self._failed
        if failed and (segment := failed.segment):
            yield Piece.of(segment.model, list(segment.inputs.values()), {})
        source = suspect.source
        model = load.read(source).model if isinstance(source, Reading) else source
        for inputs in self._inputs(model) if len(model.graph) else ():
            whole = Piece.whole(model, inputs, {})
            steps, layer = list(whole.steps), failed and failed.layer
            places = [i for i, node in enumerate(whole.steps.values()) if layer_name(node) == layer]
            reach = 2
            while places and 2 * reach < len(steps):
                with suppress(CannotRunError):
                    yield whole.part(steps[max(places[0] - reach, 0) : places[-1] + reach + 1])
                reach *= 4
            yield whole

    def _inputs(self, model: ir.Model) -> list[Sequence[Array]]:
        trial = self._failed and self._failed.trial
        if trial and len(trial.sample.inputs) == len(model.graph.inputs):
            return [trial.graph.prepare(trial.sample.inputs)]
        try:
            samples = find_samples(Subject("the IR", model), read_sample(self._checking, model))
        except Exception:  # that may be the very bug, and a piece without inputs still shows it
            return [()]
        return [sample.inputs for sample in samples[:_MAX_SAMPLES]]

    def _shrunk(self, piece: Piece, command: Command) -> Piece:
        """Drop each half of the steps if the rest still fails, then each quarter, and so on."""
        size = len(piece.steps)
        while (size := min(size, len(piece.steps))) > 1:
            steps, size = list(piece.steps), (size + 1) // 2
            for start in reversed(range(0, len(steps), size)):
                kept = piece.steps.keys() - set(steps[start : start + size])
                if kept and self._tries < MAX_TRIES and self._keeps_the_layer(piece, kept):
                    with suppress(Exception):  # a part that cannot be made leaves the piece
                        if self._is_same(self._failure(part := piece.part(kept), command)):
                            piece = part
        return piece

    def _keeps_the_layer(self, piece: Piece, kept: set[str]) -> bool:
        """Without the layer that the message names, a mismatch would be another one."""
        layer = self._failed and self._failed.layer
        return layer not in piece.layers or any(layer_name(piece.steps[x]) == layer for x in kept)

    def _recorded_layer(self, failed: Comparison) -> Reproduction | None:
        """The layer at fault, held to what the other side gave for the same inputs."""
        if (segment := failed.segment) is None:
            return None
        piece = Piece.of(segment.model, list(segment.inputs.values()), segment.observed)
        commands = [self._verifying(failed)]
        alone = (failed.fault and failed.fault.step.isolated) or 0
        if _FAINTEST * failed.tolerance < alone <= failed.tolerance:  # later layers amplify it
            commands.append(Command("verify", {"tolerance": float(f"{alone / 2:.0e}")}))
        for command in commands:
            if isinstance(self._failure(piece, command), MismatchError):
                return Reproduction(
                    piece, command, failed.got if segment.is_reference else failed.want
                )
        return None

    def _recorded_graph(self, failed: Comparison) -> Reproduction | None:
        """All that leads to the outputs that differ. It must agree with one side, not with both."""
        names = [output.name for output in failed.outputs if output.error > output.tolerance]
        if (trial := failed.trial) is None:
            return None
        names = [name for name in names if isinstance(trial.computed[name], np.ndarray)]
        inputs, command = trial.graph.prepare(trial.sample.inputs), self._verifying(failed)
        pieces = [
            Piece.whole(trial.graph.model, inputs, {name: tensors[name] for name in names})
            for tensors in (trial.computed, trial.observed)
        ]
        failures = [self._failure(piece, command) for piece in pieces if names]
        for piece, failure, side in zip(pieces, failures, (failed.want, failed.got), strict=False):
            if isinstance(failure, MismatchError) and None in failures:
                return Reproduction(piece, command, side)
        return None

    def _verifying(self, failed: Comparison) -> Command:
        """A piece in float32 does not tell that the other side was in fewer bits."""
        wider = failed.tolerance if failed.tolerance > SINGLE else None
        given = self._checking.tolerance
        return Command("verify", {"tolerance": wider if given is None else given})

    def _failure(self, piece: Piece, command: Command) -> Exception | None:
        if self._tries >= MAX_TRIES:
            return None
        self._tries += 1
        events.step(
            f"Looking for a reproducer: try {self._tries}, {counted(len(piece.steps), 'node')}"
        )
        with temporary_folder() as folder, events.on_step(lambda inner: None):
            piece.save(files := Files.beside(Path(folder, "piece.onnx")))
            try:
                command.run(piece, files)
            except Exception as error:
                return error
        return None

    def _is_same(self, failure: Exception | None) -> bool:
        if self._failed:
            return isinstance(failure, MismatchError) and failure.check == self._failed.name
        return failure is not None and is_bug(failure) and _origin(failure) == _origin(self._error)


def _origin(error: BaseException) -> list[tuple[type, list[str]]]:
    """Of an exception and its causes: the type, and the function that raised it."""
    names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [(type(error), names[-1:]), *(_origin(error.__cause__) if error.__cause__ else ())]
