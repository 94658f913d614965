"""The edits that the user asks for: their passes, and what they change about the ports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events, passes
from irconv.files.mean import read_statistic
from irconv.graph.read import Array
from irconv.options import Editing
from irconv.options.values import PerChannel
from irconv.passes.channels.images import COLOUR, ImageAxes, find_images
from irconv.passes.channels.statistics import find_normalised, fitted
from irconv.passes.set_opset import check_opset


@dataclass(frozen=True)
class _Preparation:
    """What the edits do to one input, in plain numpy: the passes are checked against this."""

    swapped_axis: int | None
    statistics: tuple[Array, Array] | None

    def apply(self, x: Array) -> Array:
        x = self._swapped(x)
        if self.statistics:
            mean, std = self.statistics
            x = ((x - mean) / std).astype(x.dtype)
        return x

    def undo(self, x: Array) -> Array:
        if self.statistics:
            mean, std = self.statistics
            x = (x * std + mean).astype(x.dtype)
        return self._swapped(x)

    def _swapped(self, x: Array) -> Array:
        if self.swapped_axis is None:
            return x
        return x.take([2, 1, 0, *range(3, x.shape[self.swapped_axis])], self.swapped_axis)


class Edits:
    """`edited(x) == source((swap(x) - mean) / std)`"""

    def __init__(self, options: Editing, source: ir.Model) -> None:
        """Refuses, before any work is done, options that do not fit the source."""
        self.options = options
        self.files: list[Path] = []
        if options.opset is not None:
            check_opset(options.opset)
        self._mean = self._read(options.mean, "--mean", 0)
        self._std = self._read(options.std, "--std", 1)
        self._swapped: ImageAxes = {}
        self._normalised: ImageAxes = {}
        if options.swap_rb:
            self._swapped = find_images(source, "--swap-rb", COLOUR)
        if options.mean is not None or options.std is not None:
            self._normalised = find_normalised(source, self._mean, self._std)
        self._preparations = [self._preparation(port) for port in source.graph.inputs]
        for flag, images in ("--swap-rb", self._swapped), ("--mean or --std", self._normalised):
            if 0 < len(images) < len(source.graph.inputs):
                events.warn(f"Of the inputs, {flag} changes only {', '.join(images)}.")

    def passes(self) -> Iterator[Callable[[ir.Model], object]]:
        """The swap comes after the mean, and so reorders it with the weights."""
        if self.options.decode_boxes:
            yield functools.partial(passes.decode_boxes, nms=self.options.nms, **self.thresholds)
        if self.options.fuse_bn or self.options.precision == "int8":
            yield passes.fuse_batch_norm
        if self._normalised:
            yield functools.partial(
                passes.normalise_input, mean=self._mean, std=self._std, images=self._normalised
            )
        if self._swapped:
            yield functools.partial(passes.swap_rb, images=self._swapped)

    @property
    def thresholds(self) -> dict[str, Any]:
        """Those of `--decode-boxes` that the user gave."""
        names = "score_threshold", "iou_threshold"
        return {name: x for name in names if (x := getattr(self.options, name)) is not None}

    @property
    def largest_statistic(self) -> float | None:
        """Of those that `--mean` and `--std` give. It tells in which range pixels are expected."""
        pairs = (self.options.mean, self._mean), (self.options.std, self._std)
        sizes = [float(np.abs(values).max()) for given, values in pairs if given is not None]
        return max(sizes, default=None)

    @property
    def changes_ports(self) -> bool:
        return bool(self._swapped or self._normalised or self.options.decode_boxes)

    def source_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """What the source must be fed to compute what the edited graph does for `inputs`."""
        return [p.apply(x) for p, x in zip(self._preparations, inputs, strict=True)]

    def edited_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """What the edited graph must be fed to compute what the source does for `inputs`."""
        return [p.undo(x) for p, x in zip(self._preparations, inputs, strict=True)]

    def _read(self, given: PerChannel, flag: str, default: float) -> Array:
        if given is None:
            return np.array(default, np.float64)
        values, path = read_statistic(given, flag)
        self.files += [path] if path else []
        return values

    def _preparation(self, port: ir.Value) -> _Preparation:
        name, statistics = port.name or "", None
        if (axis := self._normalised.get(name)) is not None:
            mean = fitted(self._mean, "--mean", port, axis)
            statistics = mean, fitted(self._std, "--std", port, axis)
        return _Preparation(self._swapped.get(name), statistics)
