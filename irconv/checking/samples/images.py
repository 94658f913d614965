"""Images as a model's inputs: which input takes them, at what size, and with which values."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.images import Pixels, Size, read_image
from irconv.graph import metadata
from irconv.graph.dims import dims
from irconv.graph.read import Array
from irconv.passes.channels.images import find_images

_LONGEST_SIDE = 512
_STRIDE = 32


class ImageFileInput:
    """The one input of a source model, fed from image files.

    An image is meant for the converted model: `--swap-rb`, `--mean` and `--std` apply to it.
    """

    def __init__(
        self,
        model: ir.Model,
        edits: Edits | None,
        stated: Pixels | None,
        *,
        may_guess: bool = False,
    ) -> None:
        """`may_guess` is for an image that is only fed to two sides, where any values will do."""
        ports = model.graph.inputs
        sizes = list(dims(ports[0]) or ()) if len(ports) == 1 else []
        axis = _channel_axis(model) if len(sizes) in (3, 4) else None
        channels = None if axis is None else sizes[axis]
        if axis is None or channels not in (1, 2, 3, 4):
            found = ", ".join(f"{port.name} {port.shape}" for port in ports) or "none"
            raise InputError(
                f"Image files need a model whose only input is an image. It has: {found}.\n"
                "Save the inputs with numpy.savez instead."
            )
        assert ports[0].dtype is not None
        self._dtype, self._edits = ports[0].dtype.numpy(), edits
        self._axis, self._channels = axis, int(channels)
        del sizes[axis]
        *self._batch, height, width = (size if isinstance(size, int) else None for size in sizes)
        self._size: Size = height, width
        self._pixels = stated or self._usual_pixels(model, may_guess=may_guess)

    def read(self, path: Path, size: Size | None = None) -> list[Array]:
        """The source's inputs. A dynamic height or width is the image's own."""
        x = read_image(path, self._channels, size or self._size, self._pixels)
        x = np.broadcast_to(x, (*(count or 1 for count in self._batch), *x.shape))
        if self._dtype.kind in "iu":
            limits = np.iinfo(self._dtype)
            if min(self._pixels.black, self._pixels.white) < limits.min or x.max() > limits.max:
                raise InputError(f"--pixels names a range that the input's {self._dtype} lacks.")
            x = np.rint(x)
        inputs = [np.ascontiguousarray(np.moveaxis(x, -1, self._axis), self._dtype)]
        return self._edits.source_inputs(inputs) if self._edits else inputs

    def read_all(self, paths: Sequence[Path]) -> list[list[Array]]:
        """All at one size. Where that is free, it is near the first one's, and suits any stride."""
        own = read_image(paths[0], self._channels, (None, None), self._pixels).shape[:2]
        shrunk = [round(side * min(_LONGEST_SIDE / max(own), 1)) or 1 for side in own]
        height, width = (
            fixed or (side if side < 2 * _STRIDE else side - side % _STRIDE)
            for fixed, side in zip(self._size, shrunk, strict=True)
        )
        return [self.read(path, (height, width)) for path in paths]

    def _usual_pixels(self, model: ir.Model, *, may_guess: bool) -> Pixels:
        """Darknet has one way to read an image, and so has a grey byte. All else is custom."""
        source = model.metadata_props.get(metadata.SOURCE, "")
        is_caffe, is_darknet = source.endswith("(Caffe)"), source.endswith("(Darknet)")
        is_swapped = bool(self._edits and self._edits.options.swap_rb)
        statistic = self._edits.largest_statistic if self._edits else None
        if self._dtype.kind in "iu":
            is_bytes = True
        else:
            is_bytes = is_caffe if statistic is None else statistic > 1
        black = -128 if self._dtype == np.int8 else 0
        pixels = Pixels(is_caffe != is_swapped, black, black + 255 if is_bytes else 1)
        if (is_darknet and statistic is None) or (self._dtype == np.uint8 and self._channels < 3):
            return pixels
        guess = pixels.describe(self._channels)
        if not may_guess:
            raise InputError(
                "The model does not say in which colour order and value range it takes images.\n"
                f"State those that it was trained on with --pixels, such as --pixels {guess}."
            )
        events.warn(
            f"Images were read as {guess}, which the model does not confirm. "
            "If it takes another order or range, state it with --pixels."
        )
        return pixels


def _channel_axis(model: ir.Model) -> int | None:
    try:
        [axis] = find_images(model, "").values()
    except InputError:
        return None
    is_signal = axis == 1 and len(dims(model.graph.inputs[0]) or ()) == 3
    return None if is_signal else axis
