"""The checks of a transplant. Each link of the chain is held to the one before it.

source -- its edited graph -- the target's filled graph -- the written model
"""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events, pipeline
from irconv.edits import Edits
from irconv.errors import InputError, MismatchError
from irconv.graph import metadata
from irconv.graph.dims import dims, set_dims
from irconv.graph.read import Array
from irconv.graph.runtime import CannotRunError
from irconv.options import Checking, Editing, Reading, parse_source
from irconv.registry import Imported
from irconv.report import Check
from irconv.transplanting.comparison import NAME, Comparison
from irconv.transplanting.matching.by_place import pair_inputs
from irconv.transplanting.plan import Plan
from irconv.transplanting.source import read_alone
from irconv.transplanting.tracing import Feed
from irconv.verification.comparison import compare
from irconv.verification.given import read_expected, read_sample
from irconv.verification.measure import default_tolerance
from irconv.verification.samples import find_samples
from irconv.verification.subject import Sample, Subject, in_its_framework

WRITTEN = "written model against filled model"


class Checks:
    def __init__(self, plan: Plan, source: Imported, options: Checking) -> None:
        self._plan, self._source, self._options = plan, source, options
        self._samples: list[Sample] = []
        """For the target, in its own layout."""
        plan.fill_graph()

    def of_filled_graph(self) -> Iterator[Check]:
        plan = self._plan
        if plan.can_be_checked:
            yield from self._against_source()
            return
        side = "target" if plan.source.has_graph else "source"
        yield Check(NAME, detail=f"the numbers could not be checked: the {side} has no graph")
        if self._options.expect and not plan.target.has_graph:
            raise InputError("--expect needs a target with a graph to run. Leave it out.")

    def of_written_model(self, written: Imported) -> Iterator[Check]:
        events.step("Checking the written model")
        options, filled = self._options, Subject("filled model", self._plan.target.model)
        if not self._samples:
            graph = Subject("filled model", written.model)
            given = self._given(written.model, None)
            try:
                self._samples = find_samples(graph, default_tolerance(written.model), given)
            except CannotRunError as error:
                yield Check(WRITTEN, detail=f"onnxruntime cannot run the target: {error}")
                return
        if options.expect and not self._plan.source.has_graph:
            expected = read_expected(options.expect, written.model)
            yield compare(filled, expected, self._samples[:1], (), options.tolerance)
        yield _held_to(written, "written model", filled, self._samples, options.tolerance)

    def _against_source(self) -> Iterator[Check]:
        plan, options, raw = self._plan, self._options, self._source.model
        source, target = plan.source.model, plan.target.model
        inputs = pair_inputs(source, target)
        if (reason := _why_not_alike(inputs, source, target)) is not None:
            if all(map(plan.is_filled, plan.target.all_layers())):
                raise InputError(
                    f"The two networks cannot run on the same inputs: {reason}.\n"
                    "See --input-shape, --into-shape and --inputs, or give --no-verify."
                )
            yield Check(NAME, detail=f"the numbers could not be checked: {reason}")
            return
        events.step("Finding inputs to check with")
        edits = Edits(Editing(swap_rb=plan.recipe.swap_rb), raw)
        tolerance = options.tolerance
        limit = default_tolerance(source, target) if tolerance is None else tolerance
        try:
            found = self._find_samples(inputs, edits)
            feeds = [_feed(sample, inputs, source, target) for sample in found]
            yield Comparison(plan, inputs, limit).check(feeds, is_partial=plan.recipe.partial)
        except CannotRunError as error:
            raise InputError(
                f"onnxruntime cannot run both networks on the same inputs: {error}\n"
                "Give some with --sample, or skip the checks with --no-verify."
            ) from None
        pairs = list(zip(found, feeds, strict=True))
        self._samples = [_in_own_layout(sample, feed.target, target) for sample, feed in pairs]
        if plan.recipe.edit:
            yield Check("source against its graph", detail="the recipe's edits change the source")
            return
        graph = Subject("source's graph", source, prepare=edits.edited_inputs)
        samples = [_in_own_layout(sample, feed.source, source) for sample, feed in pairs]
        for sample in samples:
            sample.inputs = edits.source_inputs(sample.inputs)
        yield _held_to(self._source, "source", graph, samples, tolerance)
        if options.expect:
            yield compare(graph, read_expected(options.expect, raw), samples[:1], (), tolerance)

    def _given(self, model: ir.Model, edits: Edits | None) -> Sample | None:
        path, pixels, may_guess = (
            self._options.sample,
            self._options.pixels,
            not self._options.expect,
        )
        return read_sample(path, model, edits, pixels, may_guess=may_guess) if path else None

    def _find_samples(self, inputs: Mapping[ir.Value, ir.Value], edits: Edits) -> list[Sample]:
        """Channels-first, and at the sizes that both sides take."""
        source = self._plan.source.model
        if given := self._given(self._source.model, edits):
            ports = zip(source.graph.inputs, edits.edited_inputs(given.inputs), strict=True)
            given.inputs = [np.ascontiguousarray(x.transpose(_perm(port, x))) for port, x in ports]
        model = source.clone()
        twins = {mine.name: theirs for theirs, mine in inputs.items()}
        for port in model.graph.inputs:
            if (mine := dims(port)) and (theirs := dims(twins[port.name])):
                sizes = zip(mine, theirs, strict=True)
                set_dims(port, [b if isinstance(b, int) else a for a, b in sizes])
            metadata.set_perm(port, None)
        return find_samples(Subject("source", model), default_tolerance(model), given)


def of_written_file(path: Path, tensors: Mapping[str, Array]) -> Check:
    """For weights alone: read the file again, and find every tensor in it."""
    options = Reading(parse_source(path))
    with events.on_warning(lambda _: None):
        stored = (read_alone(options) or pipeline.read(options)).model.graph.initializers.values()
    found = {_digest(x.const_value.numpy()) for x in stored if x.const_value is not None}
    if lost := [key for key, array in tensors.items() if _digest(array) not in found]:
        raise MismatchError(f"The written file does not give back {lost[0]}.", lost[0])
    return Check("written file against filled tensors", 0.0, 0.0, f"{len(tensors)} tensors")


def _digest(array: Array) -> tuple[int, int]:
    """In float32, which is all that a caffemodel has."""
    with np.errstate(over="ignore"):
        return array.size, zlib.crc32(array.astype(np.float32).tobytes())


def _held_to(
    model: Imported, label: str, graph: Subject, samples: Sequence[Sample], tolerance: float | None
) -> Check:
    """Run a model in its framework, else as it was read, and compare it with a graph made of it."""
    remark = "read by irconv"
    if subject := in_its_framework(label, model):
        try:
            return compare(subject, graph, samples, (), tolerance)
        except CannotRunError as error:
            remark += f", since {error}"
    check = compare(Subject(label, model.model), graph, samples, (), tolerance)
    return dataclasses.replace(check, detail=f"{check.detail}; {remark}")


def _why_not_alike(
    inputs: Mapping[ir.Value, ir.Value], source: ir.Model, target: ir.Model
) -> str | None:
    counts = len(source.graph.inputs), len(target.graph.inputs)
    if counts[0] != counts[1]:
        return f"the source has {counts[0]} inputs, and the target {counts[1]}"
    for theirs, mine in inputs.items():
        if sizes_clash(mine, theirs):
            return f"{mine.name} is {mine.shape} in the source, and {theirs.shape} in the target"
    return None


def sizes_clash(first: ir.Value, second: ir.Value) -> bool:
    mine, theirs = dims(first), dims(second)
    if mine is None or theirs is None:
        return False
    return len(mine) != len(theirs) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(mine, theirs, strict=True)
    )


def _feed(
    sample: Sample, inputs: Mapping[ir.Value, ir.Value], source: ir.Model, target: ir.Model
) -> Feed:
    arrays = dict(zip(source.graph.inputs, sample.inputs, strict=True))
    theirs = [
        arrays[inputs[port]].astype(port.dtype.numpy()) if port.dtype else arrays[inputs[port]]
        for port in target.graph.inputs
    ]
    return Feed(sample.inputs, theirs, sample.description)


def _perm(port: ir.Value, array: Array) -> Sequence[int]:
    return metadata.perm(port) or range(array.ndim)


def _in_own_layout(sample: Sample, arrays: Sequence[Array], model: ir.Model) -> Sample:
    ports = zip(model.graph.inputs, arrays, strict=True)
    inputs = [x.transpose(np.argsort(_perm(port, x))) for port, x in ports]
    return dataclasses.replace(sample, inputs=inputs)
