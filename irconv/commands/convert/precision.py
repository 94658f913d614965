"""`--precision`: the data that a conversion to fewer bits calibrates with, and its checks.

The float32 artifact is written to a scratch folder and checked as any other. So what the last
check measures is the loss of precision alone, and its wide tolerance hides no other fault.
"""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path

import onnx_ir as ir

from irconv.checking.artifact import artifact
from irconv.checking.checklist import Checklist
from irconv.checking.decisions import QUANTISERS
from irconv.checking.measures import HalfMeasure, Measure, QuantisedMeasure
from irconv.checking.samples.calibration import read_calibration
from irconv.checking.samples.given import read_sample
from irconv.checking.samples.ranges import draw
from irconv.checking.samples.saturation import require_unsaturated
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Sample, Subject, in_own_layout, is_float
from irconv.commands.convert.checks import checks_of
from irconv.edits import Edits
from irconv.errors import InputError, UnsupportedError
from irconv.files.names import temporary_folder
from irconv.files.staging import folder_size
from irconv.graph.dataflow import downstream
from irconv.graph.read import Array, is_op
from irconv.options import Checking
from irconv.passes.channels.pictures import find_pictures
from irconv.registry import Backend, Imported, Reduction, Written
from irconv.runtime.sessions import CannotRunError

_MAX_CHECKED, _MAX_CHECKED_IN_FP16 = 64, 8


class Reducer:
    """Writes and checks an artifact in the precision that the options ask for."""

    def __init__(
        self, imported: Imported, edits: Edits, backend: Backend, checking: Checking
    ) -> None:
        """Refuses, before any work is done, data that do not fit the source."""
        self._imported, self._edits, self._backend = imported, edits, backend
        options, source = edits.options, imported.model
        assert options.precision is not None
        self._precision, self._checking = options.precision, checking
        if any(is_op(node, *QUANTISERS) for node in source.graph.all_nodes()):
            raise UnsupportedError("The source is quantised already. Drop --precision.")
        if not any(v.dtype == ir.DataType.FLOAT for node in source.graph for v in node.outputs):
            raise UnsupportedError("The source computes nothing in float32. Drop --precision.")
        self._source = Subject("the IR", source, prepare=edits.source_inputs)
        self._calibration: list[Sample] = []
        if options.calibrate:
            samples = read_calibration(options.calibrate, source, edits, checking.pixels)
            if self._precision == "int8" and checking.verify:
                require_unsaturated(source, samples)
            self._calibration = list(map(self._edited, samples))
        given = read_sample(checking, source, edits, may_guess=False)
        self._given = [self._edited(given)] if given else []

    def write(self, model: ir.Model, path: Path) -> Written:
        feeds = functools.partial(self._feeds, model)
        return self._backend.write_reduced(model, path, Reduction(self._precision, feeds))

    def check_float32(self, model: ir.Model, name: str, checklist: Checklist) -> int | None:
        """The ordinary checks, to which `--tolerance` does not apply. Returns the size in bytes."""
        checking, checklist.tolerance = self._checking, None
        label = "the float32 artifact"
        with (
            temporary_folder() as scratch,
            checks_of(self._imported, self._edits, model, checking, checklist, label) as finish,
        ):
            if not checking.verify:
                return None
            self._backend.write(model, twin := Path(scratch, name))
            size = folder_size(twin.parent)
            finish(self._backend, twin)
        return size

    def check(self, model: ir.Model, path: Path, checklist: Checklist) -> None:
        name = f"{self._precision} artifact"
        if not self._checking.verify:
            checklist.skip(f"{name} against rewritten IR", "--no-verify was given")
            return
        graph = Subject("the rewritten IR", model)
        measure, groups, advice = (
            self._half(model) if self._precision == "fp16" else self._int8(model)
        )
        with artifact(f"the {name}", self._backend, model, path, self.write) as written:
            for samples in filter(None, groups):
                try:
                    found = checklist.compare(graph, written, samples, measure=measure)
                except CannotRunError as error:
                    raise UnsupportedError(
                        f"The {name} does not run, although the float32 one does: {error}\n"
                        "Choose another --precision."
                    ) from None
                checklist.require(found, f"In float32 they agree. {advice} with --tolerance.")

    def _half(self, model: ir.Model) -> tuple[Measure, list[list[Sample]], str]:
        real = [*self._given, *self._calibration[:_MAX_CHECKED_IN_FP16]]
        advice = "Accept" if real else "Check on real inputs with --sample, or accept"
        measure = HalfMeasure(tolerance=self._checking.tolerance)
        if self._edits.options.decode_boxes:
            # Near ties in a Loop cannot be followed, and noise gives boxes of sizes like exp(40).
            unsteady = ("Loop",) if real else ("Loop", "NonMaxSuppression", "TopK", "Exp")
            measure.skipped = downstream(model, lambda node: is_op(node, *unsteady))
        return measure, [real or self._drawn], f"{advice} a larger error"

    def _int8(self, model: ir.Model) -> tuple[Measure, list[list[Sample]], str]:
        stride = -(-len(self._calibration) // _MAX_CHECKED)
        advice = (
            "Calibrate with typical inputs in the model's value range, use --precision fp16, "
            "or accept the error"
        )
        measure = QuantisedMeasure(model, tolerance=self._checking.tolerance)
        return measure, [self._calibration[::stride], self._given], advice

    def _feeds(self, model: ir.Model) -> list[list[Array]]:
        """The user's data, else whatever the model runs on, in the layout of its inputs."""
        try:
            samples = self._calibration or self._given or [*self._drawn, *self._brightest()]
        except CannotRunError:
            return []
        return [list(map(in_own_layout, model.graph.inputs, x.inputs)) for x in samples]

    @functools.cached_property
    def _drawn(self) -> list[Sample]:
        try:
            return [sample for sample in find_samples(self._source) if not sample.is_further]
        except InputError as error:
            raise InputError(
                "--precision needs inputs on which the source runs, and irconv found none.\n"
                "Give some with --calibrate FILE.npz."
            ) from error

    def _brightest(self) -> list[Sample]:
        """With no data to tell the range of its pictures, a model must have room for 0..255."""
        model, inputs = self._source.model, list(self._drawn[0].inputs)
        try:
            pictures = find_pictures(model, "")
            for index, port in enumerate(model.graph.inputs):
                if port.name in pictures and is_float(port):
                    inputs[index] = draw(port, inputs[index].shape, (0, 255), (0, index))
            self._source.run(samples := [Sample(inputs, "random pictures in 0..255")])
        except (InputError, CannotRunError):  # it takes no pictures, or none so bright
            return []
        return samples

    def _edited(self, sample: Sample) -> Sample:
        return dataclasses.replace(sample, inputs=self._edits.edited_inputs(sample.inputs))
