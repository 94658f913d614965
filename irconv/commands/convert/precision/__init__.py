"""`--precision`: write a model in fewer bits, and check what that has cost.

The float32 artifact is written to a scratch folder and checked as any other. So what the last
check measures is the loss of precision alone, and its wide tolerance hides no other fault.
"""

from __future__ import annotations

import difflib
import fnmatch
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.checking.artifact import artifact, as_failure_to_run
from irconv.checking.checklist import Checklist
from irconv.checking.decisions import QUANTISERS
from irconv.checking.measures import INT8, HalfMeasure, Measure, QuantisedMeasure
from irconv.checking.subject import Sample, Subject
from irconv.commands.convert.checks import write_and_check
from irconv.edits import Edits
from irconv.errors import InputError, UnsupportedError
from irconv.files.names import temporary_folder
from irconv.files.staging import folder_size
from irconv.graph.dataflow import downstream
from irconv.graph.dims import total_size
from irconv.graph.expr import FLOAT
from irconv.graph.metadata import layer_name
from irconv.graph.quantisation import port_quantisation
from irconv.graph.read import Array, is_op, required
from irconv.options import Checking
from irconv.passes.quantise import Plan, Range, quantise
from irconv.passes.quantise.groups import weight_place
from irconv.passes.quantise.weights import dynamic_layers, quantise_dynamically
from irconv.registry import Backend, Imported, Reduction, Written
from irconv.report import Report
from irconv.runtime.sessions import CannotRunError, Runner
from irconv.wording import counted, some_of

from .agreement import agreements
from .data import Data, spread
from .ranges import Ranges
from .trials import MOST_SAMPLES, Trials
from .tuning import Tuned, tune

_MOST_CHECKED_IN_FP16 = 8
_ADVICE = {
    "int8": "Calibrate with typical inputs in the model's value range, name layers with "
    "--keep-float, use --precision fp16, or accept the error",
    "int8-dynamic": "Check on typical inputs with --calibrate, use --precision fp16, or accept the "
    "error",
    "fp16": "Check on real inputs with --sample, use --keep-float, or accept a larger error",
}


class Reducer:
    """Writes and checks an artifact in the precision that the options ask for."""

    def __init__(
        self, imported: Imported, edits: Edits, backend: Backend, checking: Checking
    ) -> None:
        """Refuses, before any work is done, options and data that do not fit the source."""
        self._imported, self._edits, self._backend = imported, edits, backend
        options, nodes = edits.options, list(imported.model.graph.all_nodes())
        assert options.precision is not None
        self._precision, self._checking = options.precision, checking
        if any(is_op(node, *QUANTISERS) for node in nodes):
            raise UnsupportedError(
                "The source is quantised already, and stays so. Drop --precision."
            )
        if not any(value.dtype == FLOAT for node in nodes for value in node.outputs):
            raise UnsupportedError("The source computes nothing in float32. Drop --precision.")
        self._kept = _matching(options.keep_float or (), list(map(layer_name, nodes)))
        self._data = Data(imported.model, edits, checking)
        self._tuned = Tuned(Plan(kept=self._kept))

    def check_float32(self, model: ir.Model, name: str, checklist: Checklist) -> int | None:
        """The ordinary checks, to which `--tolerance` does not apply. Returns the size in bytes."""
        checking, checklist.tolerance = self._checking, None
        with temporary_folder() as scratch:
            twin, sizes = Path(scratch, name), list[int]()

            def write() -> None:
                if checking.verify:
                    self._backend.write(model, twin)
                    sizes.append(folder_size(twin.parent))

            sides = self._imported, self._edits, model
            write_and_check(
                *sides, checking, checklist, self._backend, twin, write, "the float32 artifact"
            )
        return sizes[0] if sizes else None

    def reduce(self, model: ir.Model, report: Report) -> ir.Model:
        """Settle the ranges and the layers, and return the model that `write` takes."""
        if self._precision != "fp16":
            self._tuned = tuned = self._tune(Subject("the rewritten IR", model))
            report.kept_float = list(tuned.kept)
            report.ranges = tuned.method if self._precision == "int8" else None
            if tuned.kept:
                listed = ", ".join(layer.describe() for layer in tuned.kept)
                events.warn(
                    f"To hold the tolerance, irconv keeps {counted(len(tuned.kept), 'layer')} in "
                    f"float32. With the error that int8 in each alone gives: {listed}."
                )
        return self._reduced(model, self._tuned.plan)

    def write(self, reduced: ir.Model, path: Path, plan: Plan | None = None) -> Written:
        feeds = functools.partial(self._data.feeds, reduced)
        plan = plan or self._tuned.plan
        reduction = Reduction(self._precision, feeds, plan.kept, bool(plan.ports))
        return self._backend.write_reduced(reduced, path, reduction)

    def check(self, model: ir.Model, path: Path, checklist: Checklist, report: Report) -> None:
        name = f"{self._precision} artifact"
        if not self._checking.verify:
            checklist.skip(f"{name} against rewritten IR", "--no-verify was given")
            return
        graph, (measure, groups) = Subject("the rewritten IR", model), self._checks(model)
        advice = f"In float32 they agree. {_ADVICE[self._precision]} with --tolerance."
        if costs := self._tuned.costliest:
            advice += f"\nint8 costs most in {some_of(cost.describe() for cost in costs)}."
        with self._opened(model, path) as written:
            for samples in groups:
                try:
                    found = checklist.compare(graph, written, samples, measure=measure)
                except CannotRunError as error:
                    raise UnsupportedError(
                        f"The {name} does not run, although the float32 one does: {error}\n"
                        "Choose another --precision."
                    ) from None
                checklist.require(found, advice)
            samples = list(itertools.chain(*groups))
            report.agreement = list(agreements(graph, written, samples, measure.skipped))

    def _checks(self, model: ir.Model) -> tuple[Measure, list[list[Sample]]]:
        """The samples of each check. The calibration's own count only if it failed on them."""
        data, tolerance = self._data, self._checking.tolerance
        if self._precision != "fp16":
            failed = spread(data.calibration, MOST_SAMPLES) if self._tuned.costliest else []
            groups = list(filter(None, [data.held_out, data.given, failed]))
            return QuantisedMeasure(model, tolerance=tolerance), groups or [data.drawn]
        real = [*data.given, *[*data.held_out, *data.calibration][:_MOST_CHECKED_IN_FP16]]
        measure = HalfMeasure(tolerance=tolerance)
        if self._edits.options.decode_boxes:
            # Near ties in a Loop cannot be followed, and noise gives boxes of sizes like exp(40).
            unsteady = ("Loop",) if real else ("Loop", "NonMaxSuppression", "TopK", "Exp")
            measure.skipped = downstream(model, lambda node: is_op(node, *unsteady))
        return measure, [real or data.drawn]

    def _tune(self, graph: Subject) -> Tuned:
        model, samples, plan = graph.model, self._data.calibration, self._tuned.plan
        layers = self._layers(model)
        others: Iterable[tuple[str, dict[str, Range]]] = ()
        if self._precision == "int8":
            events.step("Calibrating")
            ranges, ports = Ranges(graph, samples), [*model.graph.inputs, *model.graph.outputs]
            dtype = ir.DataType[(self._edits.options.io_type or "float").upper()]
            integer = {x.name or "": dtype for x in ports if x.dtype == FLOAT and dtype != FLOAT}
            plan, others = Plan(ranges.whole, plan.kept, integer), ranges.narrower()
        tolerance = INT8 if self._checking.tolerance is None else self._checking.tolerance
        with temporary_folder() as scratch, suppress(CannotRunError):  # the check will say so
            if samples := samples or (self._data.drawn if self._checking.verify else []):
                trials = Trials(graph, samples, functools.partial(self._load, Path(scratch)))
                return tune(plan, others, layers, trials, tolerance)
        return Tuned(plan)

    def _layers(self, model: ir.Model) -> dict[str, int]:
        """Those that would be quantised, with the numbers of their weights."""
        if self._precision == "int8":
            places = {x: [n] for x in model.graph if (n := weight_place(x)) is not None}
        else:
            places = dynamic_layers(model)
        counts = Counter[str]()
        for node in (node for node in places if layer_name(node) not in self._kept):
            counts[layer_name(node)] += total_size(required(node, n) for n in places[node])
        if not counts:
            within = (
                ", outside a loop or a branch," if self._precision == "int8" else " large enough"
            )
            raise UnsupportedError(
                f"The model has no convolution, dense layer or embedding in float32{within} for "
                f"{self._precision} to apply to. Drop --precision."
            )
        return counts

    def _load(self, scratch: Path, model: ir.Model, plan: Plan) -> Runner:
        for earlier in list(scratch.iterdir()):
            earlier.unlink()
        self.write(reduced := self._reduced(model, plan), path := scratch / "trial", plan)
        run = as_failure_to_run()(self._backend.open(path))
        return _with_float_ports(run, reduced) if plan.ports else run

    def _reduced(self, model: ir.Model, plan: Plan) -> ir.Model:
        copy = model.clone()
        if self._precision == "int8":
            quantise(copy, plan)
        elif self._precision == "int8-dynamic":
            quantise_dynamically(copy, plan.kept)
        return copy

    @contextmanager
    def _opened(self, model: ir.Model, path: Path) -> Iterator[Subject]:
        plan = self._tuned.plan

        def write(variant: ir.Model, place: Path) -> None:
            self.write(self._reduced(variant, plan), place)

        def adapt(run: Runner) -> Runner:
            return _with_float_ports(run, self._reduced(model, plan)) if plan.ports else run

        label = f"the {self._precision} artifact"
        with artifact(label, self._backend, model, path, write, adapt) as written:
            yield written


def _matching(patterns: Sequence[str], layers: Sequence[str]) -> frozenset[str]:
    found: set[str] = set()
    for pattern in patterns:
        if not (names := [x for x in layers if x == pattern or fnmatch.fnmatchcase(x, pattern)]):
            close = difflib.get_close_matches(pattern, set(layers), 5, cutoff=0.4)
            raise InputError(
                f"--keep-float {pattern} matches no layer. In a pattern, * stands for any text.\n"
                + (
                    f"Similar names: {', '.join(close)}."
                    if close
                    else "`irconv inspect` lists them."
                )
            )
        found.update(names)
    return frozenset(found)


def _with_float_ports(run: Runner, reduced: ir.Model) -> Runner:
    """Quantise the inputs and dequantise the outputs, as the user's own code will."""
    graph = reduced.graph
    inputs, outputs = (list(map(port_quantisation, x)) for x in (graph.inputs, graph.outputs))

    def run_on_floats(arrays: Sequence[Array]) -> list[Array]:
        results = run([own.levels(x) if own else x for own, x in zip(inputs, arrays, strict=True)])
        return [own.real(y) if own else y for own, y in itertools.zip_longest(outputs, results)]

    return run_on_floats
