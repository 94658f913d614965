"""Compare two models: their outputs as they are on disk, then their layers as graphs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from irconv import events
from irconv.diffing.excuses import excuse
from irconv.diffing.given import sample_for
from irconv.diffing.locating import Examination
from irconv.diffing.pairing import Pairing
from irconv.diffing.ports import Alignment
from irconv.diffing.sides import Side
from irconv.diffing.traces import Plain, gap
from irconv.diffing.verdict import Comparison, Output
from irconv.errors import InputError
from irconv.graph.read import Array, is_op
from irconv.graph.runtime import CannotRunError, TooLargeError
from irconv.options import Checking
from irconv.verification.blind import earlier_tensors, hidden_by_softmax
from irconv.verification.measure import default_tolerance, exceeds
from irconv.verification.samples import find_samples
from irconv.verification.subject import Recording, Sample, Subject

_EDITS = {"swap_rb": "--swap-rb", "normalise_input": "--mean or --std"}


def compare_models(a: Side, b: Side, options: Checking, *, with_depth: bool) -> Comparison:
    return _Models(a, b, options).compare(with_depth=with_depth)


class _Models:
    def __init__(self, a: Side, b: Side, options: Checking) -> None:
        self._a, self._b, self._asked = a, b, options.tolerance
        self._ports = Alignment(a, b)
        usual = default_tolerance(a.model, b.model)
        self._tolerance = usual if options.tolerance is None else options.tolerance

        events.step("Finding inputs to check with")
        model = self._ports.narrowed()
        given = sample_for(a, model, options.sample, options) if options.sample else None
        if given and a.edits:
            given.inputs = a.edits.edited_inputs(given.inputs)
        native = Subject(a.label, model, lambda _: a.run)
        self._samples = find_samples(native, usual, given)
        self._wanted = {
            sample: [tensors[name] for name in native.outputs]
            for sample, tensors in zip(self._samples, native.run(self._samples), strict=True)
        }
        events.step(f"Running {b.label}")
        self._got = {sample: self._run_b(sample) for sample in self._samples}
        self._remarks: list[str] = []

    def compare(self, *, with_depth: bool) -> Comparison:
        errors = {sample: self._errors(sample) for sample in self._samples}
        worst = [max(each, key=lambda x: x.error) for each in zip(*errors.values(), strict=True)]
        descriptions = [sample.description for sample in self._samples]
        found = Comparison(self._b.label, self._a.label, self._tolerance, descriptions, worst)
        failed = [
            sample
            for sample, outputs in errors.items()
            if any(exceeds(x.error, self._tolerance) for x in outputs) and not self._excused(sample)
        ]
        found.agrees = not failed
        if self._a.has_graph and self._b.has_graph:
            try:
                self._look_inside(found, failed, with_depth=with_depth)
            except TooLargeError as error:
                self._remarks.append(f"The layers were not compared: {error}. See --sample.")
            except CannotRunError as error:
                self._remarks.append(f"The layers were not compared: onnxruntime says {error}")
        if not found.agrees and not self._a.edits:
            self._remark_on_edits()
        found.remarks = list(dict.fromkeys(self._remarks))
        return found

    def _run_b(self, sample: Sample) -> list[Array]:
        try:
            sample.require_fewer(results := self._b.run(self._ports.inputs_for_b(sample.inputs)))
        except CannotRunError as error:
            raise InputError(
                f"{self._b.label} does not run on {sample.description}, as {self._a.label} does: "
                f"{error}\nIf it is not meant to, give inputs that suit both with --sample, and "
                "fix their size with --input-shape."
            ) from None
        return self._ports.outputs_for_a(results)

    def _errors(self, sample: Sample) -> list[Output]:
        mine, theirs = self._a.model.graph.outputs, self._b.model.graph.outputs
        return [
            Output(mine[link.a].name or "", theirs[link.b].name or "", *gap(got, want))
            for link, got, want in zip(
                self._ports.outputs, self._got[sample], self._wanted[sample], strict=True
            )
        ]

    def _excused(self, sample: Sample) -> bool:
        """Whether near ties, random numbers or rounding alone account for the outputs."""
        if not self._a.has_graph:
            return False
        graph = Subject(self._a.label, self._a.model)
        graph.remember(sample, dict(zip(graph.outputs, self._wanted[sample], strict=True)))
        results = dict(zip(graph.outputs, self._got[sample], strict=True))
        other = Recording(self._b.label, graph.model, results)
        other.values = {}  # it has nothing for the graph to follow
        if why := excuse(other, graph, sample, self._asked):
            self._remarks.append(why)
        return bool(why)

    @functools.cached_property
    def _plain(self) -> tuple[Plain, Plain]:
        """If batch norm is fused in one, it is in both."""
        models = self._a.model, self._b.model
        fuse = _has_batch_norm(models[0]) != _has_batch_norm(models[1])
        return Plain(models[0], fuse=fuse), Plain(models[1], fuse=fuse)

    def _look_inside(
        self, found: Comparison, failed: Sequence[Sample], *, with_depth: bool
    ) -> None:
        if failed:
            examination, _ = self._examine(failed[0], found)
            ends = [port.name or "" for port in self._plain[1].model.graph.outputs]
            self._locate(found, examination, ends)
        elif hidden := self._hidden():
            for sample in self._samples:
                if found.agrees:
                    self._look_behind_outputs(found, sample, hidden)
        elif with_depth:
            self._examine(self._samples[0], found)

    def _look_behind_outputs(
        self, found: Comparison, sample: Sample, hidden: Sequence[str]
    ) -> None:
        examination, partners = self._examine(sample, found)
        ends = [theirs for theirs, mine in partners.items() if mine in hidden]
        if len(ends) < len(hidden):
            self._remarks.append("The outputs can hide faults, and not all before them was paired.")
        if examination.differing(ends):
            found.agrees = False
            self._remarks.append("The outputs hide this: they are saturated, constant or indices.")
            self._locate(found, examination, ends)

    def _locate(self, found: Comparison, examination: Examination, ends: Sequence[str]) -> None:
        found.fault = examination.fault(ends, (self._b.label, self._a.label))
        found.depth = list(examination.steps.values())
        if found.fault is None:
            self._remarks.append(
                "In onnxruntime their graphs agree, so a framework runs one in another way."
            )

    def _hidden(self) -> list[str]:
        """The tensors of A that can show a fault which its outputs would hide."""
        plain = self._plain[0]
        graph = Subject(self._a.label, plain.model, prepare=plain.inputs)
        names: list[str | None] = []
        for sample in self._samples:
            got, want = plain.outputs(self._got[sample]), plain.outputs(self._wanted[sample])
            graph.remember(sample, dict(zip(graph.outputs, want, strict=True)))
            outputs = zip(plain.model.graph.outputs, got, want, strict=True)
            names += [hidden_by_softmax(*output, self._tolerance) for output in outputs]
        names += earlier_tensors(graph, self._samples, plain.steps())
        return [name for name in dict.fromkeys(names) if name]

    def _examine(self, sample: Sample, found: Comparison) -> tuple[Examination, dict[str, str]]:
        """Enters the error of each layer, and returns A's name for each paired tensor of B too."""
        events.step("Comparing the layers")
        mine = self._plain[0].trace(sample.inputs)
        sample.require_fewer(mine.tensors.values())
        theirs = self._plain[1].trace(self._ports.inputs_for_b(sample.inputs))
        sample.require_fewer(theirs.tensors.values())
        first, second = mine.model.graph, theirs.model.graph
        ports = [(first.inputs[x.a], second.inputs[x.b]) for x in self._ports.inputs]
        ports += [(first.outputs[x.a], second.outputs[x.b]) for x in self._ports.outputs]
        names = {x.name or "": y.name or "" for x, y in ports}
        pairing = Pairing(mine, theirs, names, self._tolerance)
        # How the ports are laid out is known, and is not left to the numbers.
        outputs = self._plain[1].outputs(self._ports.outputs_for_b(self._wanted[sample]))
        known = {port.name or "": x for port, x in zip(second.outputs, outputs, strict=True)}
        expected = pairing.expected() | theirs.inputs | known
        examination = Examination(theirs, expected, self._tolerance, mine, pairing.to_a)
        found.depth = list(examination.steps.values())
        return examination, pairing.to_a

    def _remark_on_edits(self) -> None:
        done = [
            {x.name for x in side.origin.report.passes if x.changed} if side.origin else set()
            for side in (self._a, self._b)
        ]
        for name, flag in _EDITS.items():
            if name in done[0] ^ done[1]:
                side = self._a if name in done[0] else self._b
                self._remarks.append(
                    f"{side.label} was converted with {flag}, so it is meant for other inputs."
                )


def _has_batch_norm(model: ir.Model) -> bool:
    return any(is_op(node, "BatchNormalization") for node in model.graph)
