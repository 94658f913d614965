"""How the outputs of a detector encode its boxes. A frontend says it; `decode_boxes` reads it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import onnx_ir as ir

from irconv.errors import InputError

HEADS = "irconv.heads"


@dataclass(frozen=True)
class Head:
    """An output of the shape (N, anchors x fields, rows, columns): a box for each anchor and cell.

    The fields end with a score for each class. A box's score is that times its objectness, times
    1 less the mean of its uncertainties.
    """

    output: str
    classes: int
    anchors: Sequence[tuple[float, float]]
    """Widths and heights."""
    anchor_unit: Literal["pixel", "cell", "image"] = "pixel"
    image: str = ""
    """The input whose pixels the anchors count."""
    box: Sequence[int] = (0, 1, 2, 3)
    """The fields of x and y, in cells from the cell's corner, and of the width and height."""
    growth: Literal["exp", "square", "linear"] = "exp"
    """What turns the width and height fields into multiples of the anchor."""
    origin: float = 0.5
    """Where x and y lie in the box: 0 is its top left corner, and 1 its bottom right."""
    objectness: int | None = 4
    uncertainties: Sequence[int] = ()
    packed_side: int | None = None
    """If set, the output is a vector for a square grid with this side: each cell's class scores,
    then each box's objectness, then each box's x, y, width and height."""
    nms: str = ""
    """Darknet's `nms_kind`. Any but `greedynms` and `diounms` is plain IoU."""
    beta_nms: float | None = None
    """For `diounms`, the exponent of the distance between two boxes."""
    obstacle: str = ""
    """Why this head cannot be decoded, if it cannot."""


def heads(model: ir.Model) -> list[Head]:
    try:
        return [Head(**fields) for fields in json.loads(model.metadata_props.get(HEADS, "[]"))]
    except (TypeError, ValueError) as error:
        raise InputError(f"The model's {HEADS} metadata is damaged: {error}") from None


def set_heads(model: ir.Model, new: Sequence[Head]) -> None:
    model.metadata_props.pop(HEADS, None)
    if new:
        model.metadata_props[HEADS] = json.dumps([asdict(head) for head in new])
