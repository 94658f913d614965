"""The checks of a conversion. Each link of the chain is held to the one before it.

source -- IR -- rewritten IR -- artifact
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.checking.artifact import artifact
from irconv.checking.by_numbers import by_numbers
from irconv.checking.checklist import Checklist
from irconv.checking.comparing import compare
from irconv.checking.ports import pair_ports
from irconv.checking.results import Cause
from irconv.checking.samples.given import read_expected, read_sample
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Sample, Subject, in_its_framework
from irconv.commands import load
from irconv.commands.convert.decoding import DECODING, check_in_halves
from irconv.concurrency.background import in_background
from irconv.edits import Edits
from irconv.errors import Error, InputError, UnsupportedError
from irconv.limits import LimitError
from irconv.options import Checking, Reading
from irconv.registry import Backend, Imported
from irconv.runtime.sessions import CannotRunError, NoKernelError, TooLargeError

_READING, _REWRITING = "IR against source", "rewritten IR against IR"
_NO_REFERENCE = (
    "irconv does not run the source's framework. Save inputs and outputs there, and give them "
    "with --sample and --expect"
)


def write_and_check(
    imported: Imported,
    edits: Edits,
    final: ir.Model,
    options: Checking,
    checklist: Checklist,
    backend: Backend,
    path: Path,
    write: Callable[[], None],
    label: str = "the artifact",
) -> None:
    """`write` makes the artifact at `path`. Raises if a check fails.

    The checks that need no artifact run meanwhile, if either they or `write` can be in a thread.
    """
    if not options.verify:
        last = f"{label.removeprefix('the ')} against rewritten IR"
        for name in _READING, _REWRITING, *[DECODING] * edits.options.decode_boxes, last:
            checklist.skip(name, "--no-verify was given")
        write()
        return
    chain = _Chain(imported, edits, final, options, checklist)
    is_safe = imported.reference is None or imported.is_thread_safe
    with (in_background if is_safe else nullcontext)(chain.check_graphs) as in_turn:

        def check_graphs() -> None:
            events.step("Checking the graphs")
            with _failures_explained(edits):
                in_turn()

        if backend.is_thread_safe and not is_safe:
            with in_background(write) as wait:
                check_graphs()
                wait()
        else:
            try:
                write()
            except Exception as error:
                if not isinstance(error, Error | OSError):
                    check_graphs()  # a source that does not run is the likelier cause, and no bug
                raise
            check_graphs()
    with _failures_explained(edits), artifact(label, backend, final, path) as written:
        chain.check_artifact(written, path)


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
        if isinstance(error, NoKernelError) and not edits.options.opset:
            raise UnsupportedError(
                f"onnxruntime cannot run the result: {error}\n--no-verify writes it unchecked."
            ) from None
        if opset := edits.options.opset:
            raise UnsupportedError(
                f"onnxruntime cannot run this model at opset {opset}: {error}\n"
                "Choose another --opset, or write it unchecked with --no-verify."
            ) from None
        raise RuntimeError(
            f"The source runs, but what irconv made of it does not: {error}"
        ) from error


class _Chain:
    def __init__(
        self,
        imported: Imported,
        edits: Edits,
        final: ir.Model,
        options: Checking,
        checklist: Checklist,
    ) -> None:
        model = imported.model
        self._edits, self._list = edits, checklist
        self._source = in_its_framework("the source", imported)
        self._read = Subject("the IR", model)
        self._rewritten: Subject | None = Subject("the rewritten IR", final)
        """None once it is known that onnxruntime cannot run the graphs."""
        self._given = read_sample(options, model, edits)
        self._expected = read_expected(options.expect, model) if options.expect else None
        self._samples: list[Sample] = []

    def check_graphs(self) -> None:
        events.step("Finding inputs to check with")
        why_no_source = self._run_source()
        try:
            if not self._samples and self._edits.changes_ports and not self._given:
                self._read.open()  # no check needs samples for these ports
            elif not self._samples:
                self._samples = find_samples(self._read, self._given)
            if self._source:
                found = self._list.compare(self._source, self._read, self._samples)
        except CannotRunError as error:
            if self._source and not isinstance(error, NoKernelError):
                raise
            self._do_without_graphs(f"onnxruntime cannot run this model: {error}")
            return
        if self._source:
            self._list.require(found, conclusion=False)  # a framework may show too little
            self._source.forget()
        if self._expected:
            self._list.require(self._list.compare(self._expected, self._read, self._samples[:1]))
        elif not self._source:
            self._list.skip(_READING, why_no_source)
        self._check_rewriting()

    def _run_source(self) -> str:
        """Find samples that the source runs on in its own framework, or say why it does not."""
        try:
            self._samples = find_samples(self._source, self._given) if self._source else []
        except CannotRunError as error:
            self._source = None
            return f"the source does not load: {error}"
        return _NO_REFERENCE

    def _check_rewriting(self) -> None:
        assert self._rewritten is not None
        edits, unedited, rewritten = self._edits, self._read, self._rewritten
        if edits.changes_ports:
            unedited = Subject(unedited.label, unedited.model, prepare=edits.source_inputs)
            self._samples = self._edited_samples(unedited, rewritten)
        if edits.options.decode_boxes:
            check_in_halves(unedited, rewritten.model, edits, self._samples, self._list)
        else:
            self._list.require(self._list.compare(unedited, rewritten, self._samples))
        for done in self._read, unedited:
            done.forget()

    def _edited_samples(self, unedited: Subject, rewritten: Subject) -> list[Sample]:
        given = self._given and self._edited(self._given)
        if self._edits.options.decode_boxes:  # the artifact's check wants finite detections
            with suppress(InputError):  # the unedited graph tells whose fault that is
                return find_samples(rewritten, given)
        return find_samples(unedited, given)

    def _do_without_graphs(self, reason: str) -> None:
        """The artifact can still be held to the source itself, or to a recording of it."""
        if not (self._source or self._expected) or self._edits.options.decode_boxes:
            raise UnsupportedError(
                f"The result cannot be checked, since {reason}\n"
                "Give the source's own results with --sample and --expect, or write it unchecked "
                "with --no-verify."
            )
        self._rewritten = None
        for name in _READING, _REWRITING:
            self._list.skip(name, reason)

    def check_artifact(self, written: Subject, path: Path) -> None:
        if self._rewritten:
            found = self._list.compare(self._rewritten, written, self._samples)
            if found.fault and not found.fault.causes and not self._edits.changes_ports:
                found.fault.causes.extend(self._causes_in(path, written.label, found.layer))
            self._list.require(found)
            return
        written.prepare = self._edits.edited_inputs
        if self._source:
            self._list.require(self._list.compare(self._source, written, self._samples))
        if self._expected and self._given:
            self._list.require(self._list.compare(self._expected, written, [self._given]))

    def _causes_in(self, path: Path, label: str, layer: str | None) -> list[Cause]:
        """Running an artifact does not show its weights or settings. Reading it does."""
        with suppress(Error, CannotRunError), events.on_warning(lambda warning: None):
            read = Subject(label, load.read(Reading(path, trust=True)).model)
            found = compare(*pair_ports(self._read, read), self._samples, by_numbers)
            return found.fault.causes if found.fault and found.layer == layer else []
        return []

    def _edited(self, sample: Sample) -> Sample:
        return dataclasses.replace(sample, inputs=self._edits.edited_inputs(sample.inputs))
