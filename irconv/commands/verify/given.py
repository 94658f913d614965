"""`--sample` and `--expect` for a converted model: in its own terms, or in its source's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv.checking.measures import difference
from irconv.checking.ports import SOURCE_NAME, source_name
from irconv.checking.samples.given import read_expected, read_sample
from irconv.checking.subject import Recording, Sample, Subject, in_source_layout
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.images import is_image
from irconv.graph import metadata
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import dims, rank
from irconv.graph.functions import to_first, to_last
from irconv.graph.images import image_orders
from irconv.graph.read import Array
from irconv.options import Checking


def sample_for(model: ir.Model, edits: Edits | None, options: Checking) -> Sample | None:
    if options.sample is None or is_image(options.sample):
        sample = read_sample(options, model, edits)
    else:
        sample = _in_any_layout(model, options)
    if sample is None:
        return None
    inputs = edits.edited_inputs(sample.inputs) if edits else sample.inputs
    return dataclasses.replace(
        sample, inputs=list(map(in_source_layout, model.graph.inputs, inputs))
    )


def _in_any_layout(model: ir.Model, options: Checking) -> Sample | None:
    """In the model's own layout. Where a report tells the source's, the file is tried in that."""
    ports, orders = model.graph.inputs, image_orders(model)
    in_source, own = list(map(source_name, ports)), [port.name or "" for port in ports]
    reported = list(map(metadata.perm, ports))
    channels_last = [
        to_last(count) if port in orders and orders[port][1] == count - 1 else None
        for port in ports
        for count in [rank(port) or 0]
    ]
    errors = []
    for names, perms in (in_source, reported), (own, [None] * len(own)), (in_source, channels_last):
        stand_in = new_model("ports", "")
        for port, name, perm in zip(ports, names, perms, strict=True):
            if (sizes := dims(port)) and perm:
                sizes = tuple(sizes[axis] for axis in np.argsort(perm))
            Builder(stand_in).input(name, sizes, port.dtype or ir.DataType.FLOAT)
        try:
            sample = read_sample(options, stand_in)
        except InputError as error:
            errors.append(error)
        else:
            assert sample is not None
            return dataclasses.replace(sample, inputs=list(map(_transposed, sample.inputs, perms)))
    raise errors[0]


def recording_for(subject: Subject, sample: Sample, path: Path) -> Recording:
    """A recorded image may be channels-first or channels-last, unless a report rules that out."""
    ports = subject.model.graph.outputs
    recorded = read_expected(path, subject.model, {source_name(port): port for port in ports})
    [computed] = subject.run([sample], recorded.tensors)
    fixed = {p.name for p in ports if SOURCE_NAME in p.metadata_props and not metadata.perm(p)}
    tensors = {
        name: array if name in fixed else _laid_out(array, computed[name])
        for name, array in recorded.tensors.items()
    }
    return Recording(path.name, subject.model, tensors)


def _laid_out(recorded: Array, computed: Array) -> Array:
    if not isinstance(computed, np.ndarray) or not computed.ndim == recorded.ndim >= 3:
        return recorded
    perms = None, to_last(recorded.ndim), to_first(recorded.ndim)
    views = [x for x in (_transposed(recorded, p) for p in perms) if x.shape == computed.shape]
    return min(views, key=lambda view: difference(computed, view).error, default=recorded)


def _transposed(array: Array, perm: Sequence[int] | None) -> Array:
    return array.transpose(perm) if perm else array
