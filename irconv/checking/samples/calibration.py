"""Read `--calibrate`: typical inputs, in the source's layout and value range."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.checking.samples.given import as_input, read_inputs
from irconv.checking.samples.images import ImageFileInput
from irconv.checking.subject import Sample, Subject
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.images import Pixels, images_in, is_image
from irconv.graph.dims import dims
from irconv.graph.read import Array
from irconv.runtime.sessions import CannotRunError

MAX_IMAGES = 500
_FEW = 10


def read_calibration(
    path: Path, model: ir.Model, edits: Edits, pixels: Pixels | None
) -> list[Sample]:
    if path.is_dir() or is_image(path):
        paths = _chosen_images(path)
        batches = ImageFileInput(model, edits, pixels).read_all(paths)
    else:
        batches = _batches(path, model)
    samples = [Sample(inputs, path.name) for inputs in batches]
    _require_running(path, model, samples[0])
    if len(samples) < _FEW:
        events.warn(
            f"{path.name} gives only {len(samples)} of the 100 or so samples that show how large "
            "each tensor gets. Other inputs may lose more precision than was measured."
        )
    return samples


def _chosen_images(path: Path) -> Sequence[Path]:
    paths = images_in(path) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path} holds no images. Give a folder of them, or a .npz file.")
    if len(paths) <= MAX_IMAGES:
        return paths
    events.warn(f"Of {len(paths):,} images in {path.name}, {MAX_IMAGES} were used.")
    return [paths[index * len(paths) // MAX_IMAGES] for index in range(MAX_IMAGES)]


def _batches(path: Path, model: ir.Model) -> list[list[Array]]:
    """An input that is given once, such as a threshold or a state, serves every sample."""
    ports, columns = model.graph.inputs, list[list[Array]]()
    for port, array in zip(ports, read_inputs(path, model), strict=True):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise InputError(f"{path} gives {port.name} NaN, which has no range.")
        if not array.size:
            raise InputError(f"{path} has no samples for {port.name}.")
        columns.append([as_input(path, port, piece) for piece in _pieces(port, array)])
    count = max(map(len, columns), default=1)
    if any(len(column) not in (1, count) for column in columns):
        found = ", ".join(f"{len(c)} for {p.name}" for p, c in zip(ports, columns, strict=True))
        raise InputError(f"{path} needs as many samples for each input, and has {found}.")
    return [[column[index % len(column)] for column in columns] for index in range(count)]


def _pieces(port: ir.Value, array: Array) -> list[Array]:
    """Samples lie along a further first axis, or along the batch axis."""
    sizes = dims(port)
    if sizes is not None and array.ndim == len(sizes) + 1:
        return [np.asarray(piece) for piece in array]
    if not array.ndim or (sizes is not None and array.ndim != len(sizes)):
        return [array]
    batch = sizes[0] if sizes and isinstance(sizes[0], int) else 1
    starts = range(0, len(array), batch)  # the last batch is filled up from the first
    return [array.take(range(start, start + batch), 0, mode="wrap") for start in starts]


def _require_running(path: Path, model: ir.Model, sample: Sample) -> None:
    try:
        Subject("IR", model).run([sample])
    except CannotRunError as error:
        raise InputError(f"The source does not run on the samples in {path}: {error}") from None
