"""`--sample` and `--expect` for a model that irconv wrote: in its terms, or in its source's."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv.diffing.ports import transposed
from irconv.diffing.sides import Side
from irconv.errors import InputError
from irconv.files.pictures import is_picture
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import dims, rank
from irconv.graph.functions import to_last
from irconv.graph.images import image_orders
from irconv.options import Checking
from irconv.verification.given import read_sample
from irconv.verification.subject import Sample


def sample_for(side: Side, model: ir.Model, path: Path, options: Checking) -> Sample:
    """`model` has the side's ports. Where a report tells the source's, those are tried first."""
    if is_picture(path):
        return read_sample(path, model, side.edits, options.pixels, may_guess=not options.expect)
    ports, orders = model.graph.inputs, image_orders(model)
    names = [side.source_name(port) for port in ports]
    reported = [entry.perm if entry else None for entry in map(side.reported, ports)]
    own = [port.name or "" for port in ports], [None] * len(ports)
    channels_last = [
        to_last(count) if port in orders and orders[port][1] == count - 1 else None
        for port in ports
        for count in [rank(port) or 0]
    ]
    errors = []
    for called, perms in (names, reported), own, (names, channels_last):
        stand_in = new_model("ports", "")
        for port, name, perm in zip(ports, called, perms, strict=True):
            if (sizes := dims(port)) and perm and len(perm) == len(sizes):
                sizes = tuple(sizes[axis] for axis in np.argsort(perm))
            Builder(stand_in).input(name, sizes, port.dtype or ir.DataType.FLOAT)
        try:
            sample = read_sample(path, stand_in)
        except InputError as error:
            errors.append(error)
        else:
            sample.inputs = list(map(transposed, sample.inputs, perms))
            return sample
    raise errors[0]
