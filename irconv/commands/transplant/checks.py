"""The checks of a transplant. Each link of the chain is held to the one before it.

source -- its edited graph -- the target's filled graph -- the written model
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.by_numbers import by_numbers
from irconv.checking.checklist import Checklist
from irconv.checking.measures import difference
from irconv.checking.pair import Pair, Pairing
from irconv.checking.ports import match_ports, narrowed, pair_ports, sizes_fit
from irconv.checking.samples.given import read_expected, read_sample
from irconv.checking.samples.search import find_samples, without_refused
from irconv.checking.subject import (
    Sample,
    Subject,
    in_its_framework,
    in_own_layout,
    in_source_layout,
)
from irconv.commands.transplant.ends import Ends
from irconv.commands.transplant.plan import Plan
from irconv.edits import Edits
from irconv.errors import InputError, MismatchError, UnsupportedError
from irconv.graph.dims import dims
from irconv.graph.read import Array
from irconv.options import Checking, Editing
from irconv.registry import Imported
from irconv.report import Check
from irconv.runtime.sessions import CannotRunError
from irconv.wording import counted

FILLED = "filled model against source"


class Checks:
    def __init__(self, plan: Plan, source: Imported, options: Checking, checklist: Checklist):
        self._plan, self._source, self._options, self._list = plan, source, options, checklist
        self._samples: list[Sample] = []
        """For the target, in its own layout."""
        plan.fill_graph()

    def check_filled_graph(self) -> None:
        plan = self._plan
        if not plan.can_be_checked:
            side = "target" if plan.source.has_graph else "source"
            self._skip(f"the {side} has no graph", may_expect=plan.target.has_graph)
            return
        inputs = match_ports(plan.target.model.graph.inputs, plan.source.model.graph.inputs)
        if reason := _why_not_alike(inputs, plan.source.model, plan.target.model):
            if all(map(plan.is_filled, plan.target.all_layers())):
                raise InputError(
                    f"The two networks cannot run on the same inputs: {reason}.\n"
                    "See --input-shape, --into-shape and --inputs, or give --no-verify."
                )
            self._skip(reason, may_expect=False)
            return
        try:
            self._against_source(inputs)
        except CannotRunError as error:
            raise InputError(
                f"onnxruntime cannot run both networks on the same inputs: {error}\n"
                "Give some with --sample, or skip the checks with --no-verify."
            ) from None

    def _skip(self, reason: str, *, may_expect: bool) -> None:
        if self._options.expect and not may_expect:
            raise InputError(f"--expect cannot be checked, since {reason}. Leave it out.")
        self._list.skip(FILLED, f"the numbers could not be checked: {reason}")

    def agreement(self) -> float:
        """The share of the matched layers and the outputs that give the source's numbers."""
        plan = self._plan
        inputs = match_ports(plan.target.model.graph.inputs, plan.source.model.graph.inputs)
        if _why_not_alike(inputs, plan.source.model, plan.target.model):
            return 0
        try:
            return Ends(plan, inputs).agreement(self._source_samples(inputs)[0])
        except CannotRunError:
            return 0

    @functools.cached_property
    def _edits(self) -> Edits:
        return Edits(Editing(swap_rb=self._plan.recipe.swap_rb), self._source.model)

    @functools.cached_property
    def _graph(self) -> Subject:
        return Subject("the source's graph", self._plan.source.model)

    def _source_samples(self, inputs: dict[ir.Value, ir.Value]) -> list[Sample]:
        events.step("Finding inputs to check with")
        sizes = {other: dims(own) for own, other in inputs.items()}
        if given := read_sample(self._options, self._source.model, self._edits):
            given.inputs = self._edits.edited_inputs(given.inputs)
        ports = self._graph.model.graph.inputs
        return find_samples(narrowed(self._graph, [sizes[port] for port in ports]), given)

    def _against_source(self, inputs: dict[ir.Value, ir.Value]) -> None:
        plan, options, raw = self._plan, self._options, self._source.model
        graph, edits, samples = self._graph, self._edits, self._source_samples(inputs)
        self._samples = [_for_target(sample, inputs, graph.model) for sample in samples]
        self._compare_graphs(Ends(plan, inputs), samples)

        if plan.recipe.edit:
            self._list.skip("source against its graph", "the recipe's edits change the source")
        else:
            self._hold_to(self._source, "the source", graph, samples, by_numbers, edits)
        if options.expect:
            read = Subject(graph.label, raw, prepare=edits.source_inputs)
            self._list.require(
                self._list.compare(read_expected(options.expect, raw), read, samples[:1])
            )

    def _compare_graphs(self, ends: Ends, samples: Sequence[Sample]) -> None:
        plan = self._plan
        if not (found := ends.find(samples[0])):
            self._list.skip(FILLED, "every filled layer reads one that is not filled")
            return
        source, filled, known = ends.cut(found)
        pairing = functools.partial(by_numbers, known=known)
        comparison = self._list.compare(*pair_ports(source, filled), samples, pairing)
        try:
            advice = "Make the two networks alike, or end the source earlier with --outputs."
            self._list.require(comparison, advice)
        except MismatchError as error:
            error.layer = comparison.fault.step.other_layer if comparison.fault else None
            raise
        if len(ends.layers) < (count := sum(x in plan.matching.pairs for x in plan.target.layers)):
            self._list.remark(f"through {len(ends.layers)} of the {count} filled layers")

    def check_written_model(self, written: Imported) -> None:
        events.step("Checking the written model")
        options, filled = self._options, Subject("the filled model", self._plan.target.model)
        try:
            self._samples = self._samples or find_samples(
                filled, read_sample(options, written.model)
            )
        except CannotRunError as error:
            raise UnsupportedError(
                f"The written model cannot be checked, since onnxruntime cannot run it: {error}\n"
                "--no-verify writes it anyway."
            ) from None
        if options.expect and not self._plan.source.has_graph:
            recording = read_expected(options.expect, written.model)
            self._list.require(self._list.compare(recording, filled, self._samples[:1]))
        self._hold_to(written, "the written model", filled, self._samples, _outputs_alone)

    def _hold_to(
        self,
        model: Imported,
        label: str,
        graph: Subject,
        samples: Sequence[Sample],
        pairing: Pairing,
        edits: Edits | None = None,
    ) -> None:
        """Run a model in its framework, else as it was read, against a graph made of it."""
        remark = "read by irconv"
        for subject in filter(None, [in_its_framework(label, model), Subject(label, model.model)]):
            subject.prepare = edits.source_inputs if edits else list
            try:
                found = self._list.compare(
                    graph, subject, without_refused(subject, samples), pairing
                )
            except CannotRunError as error:
                if subject.is_graph:
                    raise
                remark += f", since {error}"
            else:
                self._list.require(found, conclusion=False)
                if subject.is_graph:
                    self._list.remark(remark)
                return

    def check_written_tensors(
        self, read: Mapping[str, ir.TensorProtocol], filled: Mapping[str, Array]
    ) -> None:
        """Each must come back under its name, with its shape and values, in the file's own type."""
        for key, array in filled.items():
            if key not in read:
                raise MismatchError(f"The written file lacks {key}.", key)
            found = read[key].numpy()
            with np.errstate(over="ignore"):
                gap = difference(found, array.astype(found.dtype))
            if gap.error:
                raise MismatchError(f"In the written file, {key} {gap.reason or 'differs'}.", key)
        detail = f"names, shapes and values of {counted(len(filled), 'tensor')}"
        self._list.checks.append(Check("written file against filled tensors", 0.0, 0.0, detail))


def _outputs_alone(reference: Subject, candidate: Subject, sample: Sample) -> Pair:
    """A written model's graph may be older than its weights, which are compared by themselves."""
    shown = Subject(candidate.label, candidate.model, candidate.load, shown=())
    return Pair(reference, shown)


def _why_not_alike(
    inputs: Mapping[ir.Value, ir.Value], source: ir.Model, target: ir.Model
) -> str | None:
    counts = len(source.graph.inputs), len(target.graph.inputs)
    if counts[0] != counts[1]:
        return f"the source has {counts[0]} inputs, and the target {counts[1]}"
    for own, other in inputs.items():
        if not sizes_fit(dims(own), dims(other)):
            return f"{other.name} is {other.shape} in the source, and {own.shape} in the target"
    return None


def _for_target(sample: Sample, inputs: Mapping[ir.Value, ir.Value], source: ir.Model) -> Sample:
    """Both graphs are channels-first, whatever the layout that each was read in."""
    arrays = dict(zip(source.graph.inputs, sample.inputs, strict=True))
    moved = [in_source_layout(own, in_own_layout(x, arrays[x])) for own, x in inputs.items()]
    return dataclasses.replace(sample, inputs=moved)
