"""`--precision`: a conversion that writes fewer bits, the data it calibrates with, and its check.

The float32 artifact is written to a scratch folder and checked as any other. So what the last
check measures is the loss of precision alone, and its wide tolerance hides no other fault.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from irconv.conversion import Checker, Conversion
from irconv.edits import Edits
from irconv.errors import InputError, MismatchError, UnsupportedError
from irconv.files.names import temporary_folder
from irconv.files.staging import folder_size
from irconv.graph import metadata
from irconv.graph.read import Array, is_op
from irconv.graph.runtime import CannotRunError
from irconv.options import Checking
from irconv.passes.channels.pictures import find_pictures
from irconv.precision.calibration import read_calibration
from irconv.precision.noise import measure_noise
from irconv.precision.saturation import require_unsaturated
from irconv.registry import Backend, Imported, Reduction, Written
from irconv.report import Check, Report
from irconv.verification.artifact import artifact
from irconv.verification.blind import earlier_tensors
from irconv.verification.comparison import compare
from irconv.verification.given import read_sample
from irconv.verification.measure import HALF, SINGLE
from irconv.verification.ranges import draw
from irconv.verification.samples import find_samples
from irconv.verification.steps import QUANTISERS
from irconv.verification.subject import Sample, Subject, is_float

_MAX_CHECKED = 64


class Reduced(Conversion):
    """A conversion that writes in the precision that the options ask for."""

    def __init__(
        self, imported: Imported, edits: Edits, backend: Backend, checking: Checking
    ) -> None:
        """Refuses, before any work is done, data that do not fit the source."""
        super().__init__(imported, edits, backend, checking)
        options, source = edits.options, imported.model
        assert options.precision is not None
        self._precision = options.precision
        if any(is_op(node, *QUANTISERS) for node in source.graph.all_nodes()):
            raise UnsupportedError("The source is quantised already. Drop --precision.")
        if not any(v.dtype == ir.DataType.FLOAT for node in source.graph for v in node.outputs):
            raise UnsupportedError("The source computes nothing in float32. Drop --precision.")
        self._calibration: list[Sample] = []
        if options.calibrate:
            samples = read_calibration(options.calibrate, source, edits, checking.pixels)
            if self._precision == "int8" and checking.verify:
                require_unsaturated(source, samples)
            self._calibration = list(map(self._edited, samples))
        self._given = self._read_sample()

    def write(self, model: ir.Model, path: Path) -> Written:
        feeds = functools.partial(self._feeds, model)
        return self.backend.write_reduced(model, path, Reduction(self._precision, feeds))

    @contextmanager
    def checker(self, model: ir.Model) -> Iterator[Checker]:
        yield functools.partial(self._check, model)

    def _check(self, model: ir.Model, path: Path, report: Report) -> None:
        """The ordinary checks in float32, then those of `path`, to which `--tolerance` applies."""
        options = dataclasses.replace(self.checking, tolerance=None)
        full = Conversion(self.imported, self.edits, self.backend, options)
        with (
            temporary_folder() as scratch,
            full.checker(model) as check,
        ):
            twin = Path(scratch, path.name)
            if options.verify:
                full.write(model, twin)
                report.float_size = folder_size(twin.parent)
            check(twin, report)
        last = report.checks.pop()
        report.checks.append(dataclasses.replace(last, name=f"float32 {last.name}"))
        if last.made:
            report.checks += self._check_loss(model, path)
        else:
            report.checks.append(dataclasses.replace(last, name=f"{self._precision} {last.name}"))

    def _check_loss(self, model: ir.Model, path: Path) -> list[Check]:
        graph, tolerance = Subject("rewritten IR", model), self.checking.tolerance
        with artifact(self.backend, model, path, self.write) as written:
            written.label = f"{self._precision} artifact"
            try:
                if self._precision == "fp16":
                    return [self._check_half(written, graph)]
                stride = -(-len(self._calibration) // _MAX_CHECKED)
                groups = [self._calibration[::stride], self._given]
                return [measure_noise(written, graph, g, tolerance) for g in groups if g]
            except CannotRunError as error:
                raise UnsupportedError(
                    f"The {written.label} does not run, although the float32 one does: {error}\n"
                    "Choose another --precision."
                ) from None

    def _check_half(self, written: Subject, graph: Subject) -> Check:
        real = [*self._given, *self._calibration[:8]]
        samples = real or self._drawn
        inner = earlier_tensors(graph, samples, graph.values)
        tolerance = self.checking.tolerance
        try:
            return compare(written, graph, samples, inner, HALF if tolerance is None else tolerance)
        except MismatchError as error:
            data = "" if real else "Check on real inputs with --sample, or accept"
            advice = f"In float32 they agree. {data or 'Accept'} a larger error with --tolerance."
            raise MismatchError(f"{error}\n{advice}", error.layer) from None

    def _feeds(self, model: ir.Model) -> list[list[Array]]:
        """The user's data, else whatever the model runs on, in the layout of its ports."""
        try:
            samples = self._calibration or self._given or [*self._drawn, *self._brightest()]
        except CannotRunError:
            return []
        perms = [metadata.perm(port) for port in model.graph.inputs]
        return [
            [x.transpose(p).copy() if p else x for x, p in zip(sample.inputs, perms, strict=True)]
            for sample in samples
        ]

    @functools.cached_property
    def _drawn(self) -> list[Sample]:
        try:
            return find_samples(self._source(), SINGLE)
        except InputError as error:
            raise InputError(
                "--precision needs inputs on which the source runs, and irconv found none.\n"
                "Give some with --calibrate FILE.npz."
            ) from error

    def _brightest(self) -> list[Sample]:
        """With no data to tell the range of its pictures, a model must have room for 0..255."""
        source, inputs = self._source(), list(self._drawn[0].inputs)
        try:
            pictures = find_pictures(source.model, "")
            for index, port in enumerate(source.model.graph.inputs):
                if port.name in pictures and is_float(port):
                    inputs[index] = draw(port, inputs[index].shape, (0, 255), (0, index))
            source.run(samples := [Sample(inputs, "random pictures in 0..255")])
        except (InputError, CannotRunError):  # it takes no pictures, or none so bright
            return []
        return samples

    def _source(self) -> Subject:
        return Subject("IR", self.imported.model, prepare=self.edits.source_inputs)

    def _read_sample(self) -> list[Sample]:
        path, pixels = self.checking.sample, self.checking.pixels
        if path is None:
            return []
        return [self._edited(read_sample(path, self.imported.model, self.edits, pixels))]

    def _edited(self, sample: Sample) -> Sample:
        return Sample(self.edits.edited_inputs(sample.inputs), sample.description)
