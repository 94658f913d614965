"""Checks: run what was written, and compare it with onnxruntime.

    source -- IR -- rewritten IR -- artifact

Each is a `Subject`. `find_samples` finds inputs on which the first one runs, and `compare` holds
each to the one before it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.edits import Edits
from irconv.errors import UnsupportedError
from irconv.graph.runtime import CannotRunError
from irconv.options import Checking
from irconv.registry import Backend, Imported
from irconv.report import Check
from irconv.verification.artifact import artifact
from irconv.verification.blind import earlier_tensors
from irconv.verification.comparison import compare
from irconv.verification.given import read_expected, read_sample
from irconv.verification.measure import default_tolerance
from irconv.verification.samples import find_samples
from irconv.verification.subject import Sample, Subject, fits_numpy

_NAMES = ("IR against source", "rewritten IR against IR", "artifact against rewritten IR")
_NO_REFERENCE = (
    "irconv does not run the source's framework. Save inputs and outputs there, and give them "
    "with --sample and --expect"
)


def check_conversion(
    imported: Imported,
    edits: Edits,
    final: ir.Model,
    backend: Backend,
    path: Path,
    options: Checking,
) -> list[Check]:
    """Every check, made or with the reason why not. Raises `MismatchError` if one fails."""
    if not options.verify:
        return _not_made("--no-verify was given")
    graph = imported.model.graph
    for port in (*graph.inputs, *graph.outputs):
        if isinstance(port.type, ir.TensorType) and not fits_numpy(port):
            return _not_made(f"onnxruntime cannot exchange {port.name}, of the type {port.dtype}")
    try:
        return _Checks(imported, edits, final, options).run(edits, backend, path)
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
        self._imported = Subject("IR", model)
        self._rewritten = Subject("rewritten IR", final)
        self._source = Subject("source", model, imported.reference) if imported.reference else None
        if self._source and (shown := imported.traceable) is not None:
            self._source.values = {n: v for n, v in self._source.values.items() if n in shown}
        sample = options.sample
        self._given = read_sample(sample, model, edits, options.pixels) if sample else None
        self._expected = read_expected(options.expect, model) if options.expect else None
        self._tolerance = options.tolerance

    def run(self, edits: Edits, backend: Backend, path: Path) -> list[Check]:
        events.step("Finding inputs to check with")
        unedited, samples, why_not = self._imported, None, _NO_REFERENCE
        if self._source:
            try:
                samples = self._find_samples(self._source, self._given)
            except CannotRunError as error:
                self._source, why_not = None, f"the source does not load: {error}"
        try:
            samples = samples or self._find_samples(unedited, self._given)
        except CannotRunError as error:
            return _not_made(f"onnxruntime cannot run this model: {error}")

        is_needed = self._source or not edits.changes_ports
        earlier = self._earlier(unedited, samples) if is_needed else []
        checks = []
        if self._source:
            seen = earlier
            if not self._source.values.keys() >= set(earlier):
                seen = earlier_tensors(unedited, samples, self._source.values)
            checks.append(compare(unedited, self._source, samples, seen, self._tolerance))
        if self._expected:
            checks.append(compare(unedited, self._expected, samples[:1], (), self._tolerance))
        checks = checks or [Check(_NAMES[0], detail=why_not)]

        if edits.changes_ports:
            unedited = Subject("IR", edits.comparable(unedited.model), prepare=edits.source_inputs)
            given = self._given
            if given:
                given = dataclasses.replace(given, inputs=edits.edited_inputs(given.inputs))
            samples = self._find_samples(unedited, given)
            earlier = self._earlier(unedited, samples)
        check = compare(self._rewritten, unedited, samples, earlier, self._tolerance)
        if edits.options.decode_boxes:
            check = dataclasses.replace(check, detail=f"{check.detail}; both decode boxes alike")
        checks.append(check)
        with artifact(backend, self._rewritten.model, path) as written:
            checks.append(compare(written, self._rewritten, samples, earlier, self._tolerance))
        return checks

    def _find_samples(self, subject: Subject, given: Sample | None) -> list[Sample]:
        return find_samples(subject, default_tolerance(subject.model), given)

    def _earlier(self, graph: Subject, samples: Sequence[Sample]) -> list[str]:
        return earlier_tensors(graph, samples, set(graph.shared_with(self._rewritten)))
