"""`--decode-boxes` is checked in two halves, which meet at the heads.

image -> heads            held to the IR, as in any conversion
heads -> detections       held to numpy, on heads that are full of boxes
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from irconv.checking.boxes import OUTPUTS, Decoding, distance_exponent
from irconv.checking.checklist import Checklist
from irconv.checking.segments import cut
from irconv.checking.subject import Sample, Subject, in_source_layout, named_values
from irconv.edits import Edits
from irconv.errors import UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.heads import heads
from irconv.graph.metadata import perm, set_perm
from irconv.graph.read import Array, is_op, reads
from irconv.wording import counted

DECODING = "box decoding against numpy"
_DROPPED = ("Identity", "Transpose")
_ENOUGH_FIELDS, _MOST_DRAWS = 4000, 16
"""Tiny heads hold few boxes, so they are made up several times."""


def check_in_halves(
    unedited: Subject,
    final: ir.Model,
    edits: Edits,
    samples: Sequence[Sample],
    checklist: Checklist,
) -> None:
    final = _with_heads(final, unedited.model)
    front = Subject("the rewritten IR", cut(final, unedited.outputs, ()))
    checklist.require(checklist.compare(unedited, front, samples))
    checklist.remark("up to the heads")
    _check_decoding(unedited, final, edits, samples, checklist)


def _with_heads(final: ir.Model, source: ir.Model) -> ir.Model:
    """A copy with every head by its name. Passes drop one that only copies or transposes."""
    final = final.clone()
    values = named_values(final) | {port.name or "": port for port in final.graph.inputs}
    for port in (port for port in source.graph.outputs if port.name not in values):
        before = port
        while before.name not in values and is_op(node := before.producer(), *_DROPPED):
            assert node is not None
            before = next(reads(node))
        if (value := values.pop(before.name or "", None)) is None:
            raise UnsupportedError(
                f"The result cannot be checked, since its graph no longer shows {port.name}.\n"
                "Leave out --decode-boxes, or write it unchecked with --no-verify."
            )
        readers = list(value.uses())
        head = Builder(final).Identity(value)
        head.name = port.name
        set_perm(head, perm(value))
        for reader, index in readers:
            reader.replace_input_with(index, head)
    final.graph.sort()
    return final


def _check_decoding(
    unedited: Subject,
    final: ir.Model,
    edits: Edits,
    samples: Sequence[Sample],
    checklist: Checklist,
) -> None:
    """The samples give the heads their sizes. The user's own also gives its heads."""
    described = heads(unedited.model)
    found = [head for head in described if head.output in unedited.outputs]
    exponent = None if edits.options.nms == "iou" else distance_exponent(described[-1])
    decoding = Decoding(found, exponent, **edits.thresholds)
    names = [head.output for head in found]
    segment = cut(final, OUTPUTS, names)
    ports = segment.graph.inputs
    images = {head.image for head in found if head.anchor_unit == "pixel"}

    def pixels(inputs: Sequence[Array]) -> Sequence[int]:
        sizes = (x.shape[2:] for port, x in zip(ports, inputs, strict=False) if port.name in images)
        return next(sizes, ())

    def detect(inputs: Sequence[Array]) -> list[Array]:
        inputs = list(map(in_source_layout, ports, inputs))
        return decoding.detect(inputs[-len(names) :], pixels(inputs))

    def fed() -> Iterator[Sample]:
        for turn, (sample, results) in enumerate(zip(samples, unedited.run(samples), strict=True)):
            real, size = [results[name] for name in names], pixels(sample.inputs)
            draws = min(math.ceil(_ENOUGH_FIELDS / sum(x.size for x in real)), _MOST_DRAWS)
            for seed in range(turn * _MOST_DRAWS, turn * _MOST_DRAWS + draws):
                tensors = decoding.without_ties(decoding.made_up(real, size, seed), size)
                yield Sample([*sample.inputs, *tensors], "synthetic heads", sample.is_given)
            if sample.is_given:
                inputs = [*sample.inputs, *decoding.without_ties(real, size)]
                yield Sample(inputs, f"the heads for {sample.description}", is_given=True)

    reference, given = Subject("numpy", segment, lambda model: detect, shown=()), list(fed())
    comparison = checklist.compare(reference, Subject("the box decoding", segment), given)
    checklist.require(comparison)
    count = sum(len(results["scores"]) for results in reference.run(given))
    checklist.remark(f"{counted(count, 'detection')} in {' and '.join(comparison.samples)}")
