"""The inputs that `--precision` calibrates with, and the other ones that it is checked on."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence

import onnx_ir as ir

from irconv.checking.samples.calibration import read_calibration
from irconv.checking.samples.given import read_sample
from irconv.checking.samples.ranges import draw
from irconv.checking.samples.saturation import require_unsaturated
from irconv.checking.samples.search import find_samples
from irconv.checking.subject import Sample, Subject, in_own_layout, is_float
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.graph.read import Array
from irconv.options import Checking
from irconv.passes.channels.images import find_images
from irconv.runtime.sessions import CannotRunError

_HELD_OUT_SHARE, _MOST_HELD_OUT = 5, 64


def spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    return list(samples[:: -(-len(samples) // most) or 1])


class Data:
    def __init__(self, source: ir.Model, edits: Edits, checking: Checking) -> None:
        """Refuses, before any work is done, data that do not fit the source."""
        self._edits, options = edits, edits.options
        self._source = Subject("the IR", source, prepare=edits.source_inputs)
        given = read_sample(checking, source, edits, may_guess=False)
        self.given = self._edited([given] if given else [])
        self.calibration: list[Sample] = []
        self.held_out: list[Sample] = []
        if options.calibrate is None:
            return
        samples = read_calibration(options.calibrate, source, edits, checking.pixels)
        is_checked_int8 = options.precision == "int8" and checking.verify
        if is_checked_int8:
            require_unsaturated(source, samples)
        distinct = self._edited(list({_digest(sample): sample for sample in samples}.values()))
        self.held_out = spread(distinct[1::_HELD_OUT_SHARE], _MOST_HELD_OUT)
        self.calibration = [sample for sample in distinct if sample not in self.held_out]
        if is_checked_int8 and not self.held_out and not self.given:
            raise InputError(
                f"{options.calibrate} has one sample, and int8 is checked on others than it is "
                "calibrated with.\nGive 100 or so, or another with --sample."
            )

    @functools.cached_property
    def drawn(self) -> list[Sample]:
        try:
            return [sample for sample in find_samples(self._source) if not sample.is_further]
        except InputError as error:
            raise InputError(
                "--precision needs inputs on which the source runs, and irconv found none.\n"
                "Give some with --calibrate FILE.npz."
            ) from error

    def feeds(self, model: ir.Model) -> list[list[Array]]:
        """The user's data, else whatever the model runs on, in the layout of its inputs."""
        try:
            real = [*self.calibration, *self.held_out] or self.given
            samples = real or [*self.drawn, *self._brightest()]
        except CannotRunError:
            return []
        return [list(map(in_own_layout, model.graph.inputs, x.inputs)) for x in samples]

    def _brightest(self) -> list[Sample]:
        """With no data to tell the range of its images, a model must have room for 0..255."""
        model, inputs = self._source.model, list(self.drawn[0].inputs)
        try:
            images = find_images(model, "")
            for index, port in enumerate(model.graph.inputs):
                if port.name in images and is_float(port):
                    inputs[index] = draw(port, inputs[index].shape, (0, 255), (0, index))
            self._source.run(samples := [Sample(inputs, "random images in 0..255")])
        except (InputError, CannotRunError):  # it takes no images, or none so bright
            return []
        return samples

    def _edited(self, samples: Sequence[Sample]) -> list[Sample]:
        return [dataclasses.replace(x, inputs=self._edits.edited_inputs(x.inputs)) for x in samples]


def _digest(sample: Sample) -> bytes:
    """A copy of a calibration sample would be no other sample."""
    return b"".join(hashlib.sha256(x.tobytes()).digest() for x in sample.inputs)
