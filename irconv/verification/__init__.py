"""Checks: run what was written, and compare it with onnxruntime.

    source -- IR -- rewritten IR -- artifact

Each is a `Subject`. `find_samples` finds inputs on which the first one runs, and `compare` holds
each to the one before it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.background import meanwhile
from irconv.edits import Edits
from irconv.errors import Error, UnsupportedError
from irconv.graph.runtime import CannotRunError, TooLargeError
from irconv.limits import LimitError
from irconv.options import Checking
from irconv.registry import Backend, Imported
from irconv.report import Check
from irconv.verification.artifact import artifact
from irconv.verification.blind import earlier_tensors
from irconv.verification.comparison import compare
from irconv.verification.given import read_expected, read_sample
from irconv.verification.measure import default_tolerance
from irconv.verification.samples import find_samples
from irconv.verification.subject import Sample, Subject, fits_numpy, in_its_framework

_NAMES = ("IR against source", "rewritten IR against IR", "artifact against rewritten IR")
_NO_REFERENCE = (
    "irconv does not run the source's framework. Save inputs and outputs there, and give them "
    "with --sample and --expect"
)

Finish = Callable[[Backend, Path], list[Check]]


@contextmanager
def checks_of(
    imported: Imported, edits: Edits, final: ir.Model, options: Checking
) -> Iterator[Finish]:
    """Begin the checks that need no artifact, so that it can be written meanwhile.

    What is yielded takes the artifact, and gives every check: made, or with the reason why not.
    It raises `MismatchError` if one fails.
    """
    if reason := _why_none(imported.model, options):
        yield lambda backend, path: _not_made(reason)
        return
    checks = _Checks(imported, edits, final, options)
    is_safe = imported.reference is None or imported.is_thread_safe
    with (meanwhile if is_safe else nullcontext)(checks.of_graphs) as of_graphs:
        is_written = False

        def finish(backend: Backend, path: Path) -> list[Check]:
            nonlocal is_written
            is_written = True
            events.step("Checking the graphs")
            with _failures_explained(edits):
                return [*of_graphs(), checks.of_artifact(backend, path)]

        try:
            yield finish
        except Exception as error:
            if not is_written and not isinstance(error, Error | OSError):
                with _failures_explained(edits):
                    of_graphs()  # a source that does not run is the likelier cause, and no bug
            raise


def _why_none(model: ir.Model, options: Checking) -> str | None:
    if not options.verify:
        return "--no-verify was given"
    for port in (*model.graph.inputs, *model.graph.outputs):
        if isinstance(port.type, ir.TensorType) and not fits_numpy(port):
            return f"onnxruntime cannot exchange {port.name}, of the type {port.dtype}"
    return None


@contextmanager
def _failures_explained(edits: Edits) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        advice = "Check with a smaller --sample, or skip the checks with --no-verify"
        raise LimitError.past(
            "memory for one run", f"the model runs, but for a check {error}.\n{advice}"
        ) from None
    except CannotRunError as error:
        if isinstance(error.__cause__, UnsupportedError):  # the target's runtime has its limits
            raise error.__cause__ from None
        if opset := edits.options.opset:
            raise UnsupportedError(
                f"onnxruntime cannot run this model at opset {opset}: {error}\n"
                "Choose another --opset, or write it unchecked with --no-verify."
            ) from None
        raise RuntimeError(
            f"The source runs, but what irconv made of it does not: {error}"
        ) from error


def _not_made(reason: str) -> list[Check]:
    return [Check(name, detail=reason) for name in _NAMES]


class _Checks:
    def __init__(
        self, imported: Imported, edits: Edits, final: ir.Model, options: Checking
    ) -> None:
        model = imported.model
        self._edits, self._tolerance = edits, options.tolerance
        self._imported = Subject("IR", model)
        self._rewritten = Subject("rewritten IR", final)
        self._source = in_its_framework("source", imported)
        self._why_no_source = _NO_REFERENCE
        sample = options.sample
        self._given = (
            read_sample(sample, model, edits, options.pixels, may_guess=not options.expect)
            if sample
            else None
        )
        self._expected = read_expected(options.expect, model) if options.expect else None
        self._last: tuple[list[Sample], list[str]] | Check
        """The samples and earlier tensors for the artifact, or why there are none."""

    def of_graphs(self) -> list[Check]:
        events.step("Finding inputs to check with")
        unedited, is_edited = self._imported, self._edits.changes_ports
        samples = self._samples_of_source()
        try:
            if not samples and is_edited and not self._given:
                unedited.open()  # no check needs samples for these ports
            elif not samples:
                samples = _find_samples(unedited, self._given)
        except CannotRunError as error:
            *checks, self._last = _not_made(f"onnxruntime cannot run this model: {error}")
            return checks

        earlier = self._earlier(unedited, samples) if self._source or not is_edited else []
        checks = list(self._of_reading(samples, earlier))
        checks = checks or [Check(_NAMES[0], detail=self._why_no_source)]
        if is_edited:
            unedited, samples = self._behind_edited_ports()
            earlier = self._earlier(unedited, samples)
        check = compare(self._rewritten, unedited, samples, earlier, self._tolerance)
        if self._edits.options.decode_boxes:
            check = dataclasses.replace(check, detail=f"{check.detail}; both decode boxes alike")
        self._last = samples, earlier
        return [*checks, check]

    def of_artifact(self, backend: Backend, path: Path) -> Check:
        if isinstance(self._last, Check):
            return self._last
        with artifact(backend, self._rewritten.model, path) as written:
            return compare(written, self._rewritten, *self._last, self._tolerance)

    def _samples_of_source(self) -> list[Sample]:
        """None, if its framework does not run it."""
        try:
            return _find_samples(self._source, self._given) if self._source else []
        except CannotRunError as error:
            self._source, self._why_no_source = None, f"the source does not load: {error}"
            return []

    def _of_reading(self, samples: Sequence[Sample], earlier: Sequence[str]) -> Iterator[Check]:
        if self._source:
            if not self._source.values.keys() >= set(earlier):
                earlier = earlier_tensors(self._imported, samples, self._source.values)
            yield compare(self._imported, self._source, samples, earlier, self._tolerance)
        if self._expected:
            yield compare(self._imported, self._expected, samples[:1], (), self._tolerance)

    def _behind_edited_ports(self) -> tuple[Subject, list[Sample]]:
        """The unedited graph, made to take and give what the edited one does, and its samples."""
        edits, given = self._edits, self._given
        graph = Subject("IR", edits.comparable(self._imported.model), prepare=edits.source_inputs)
        if given:
            given = dataclasses.replace(given, inputs=edits.edited_inputs(given.inputs))
        return graph, _find_samples(graph, given)

    def _earlier(self, graph: Subject, samples: Sequence[Sample]) -> list[str]:
        return earlier_tensors(graph, samples, set(graph.shared_with(self._rewritten)))


def _find_samples(subject: Subject, given: Sample | None) -> list[Sample]:
    return find_samples(subject, default_tolerance(subject.model), given)
