"""Detection heads. Each squashes its channels as Darknet does, and describes how to decode them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx_ir as ir

from irconv.graph.heads import Head

from ..dialects import Dialect
from ..layer import INPUT, DarknetLayer, sizes
from .softmax import read_tree, softmax_of_siblings

_Squash = Callable[[ir.Value], ir.Value]
_Fields = Sequence[tuple[int, _Squash | None]]
"""The channels of one anchor, in runs: how many, and what is done to them."""

MAX_ANCHORS = 256

_ORIGINS = {"center": 0.5, "left_top": 0.0, "right_bottom": 1.0}
_NMS_KINDS = ("default", "greedynms", "diounms", "cornersnms")


def yolo(layer: DarknetLayer) -> ir.Value:
    x, classes = layer.image(), layer.options.integer("classes", 20, least=0)
    head = _masked_head(layer, x, classes, 5)
    logistic: _Squash | None = layer.b.Sigmoid
    if layer.options.flag("new_coords"):  # the convolution before it has applied the logistic
        anchors = [(4 * width, 4 * height) for width, height in head.anchors]
        head, logistic = replace(head, anchors=anchors, growth="square"), None
    layer.head = head
    return _squash(layer, x, [(2, _stretched(layer, logistic)), (2, None), (1 + classes, logistic)])


def gaussian_yolo(layer: DarknetLayer) -> ir.Value:
    """Each of x, y, width and height is followed by its uncertainty."""
    x, classes = layer.image(), layer.options.integer("classes", 20, least=0)
    layer.head = replace(
        _masked_head(layer, x, classes, 9),
        box=(0, 2, 4, 6),
        uncertainties=(1, 3, 5, 7),
        objectness=8,
        origin=_ORIGINS[layer.options.keyword("yolo_point", list(_ORIGINS))],
    )
    logistic = layer.b.Sigmoid
    position, size = [(1, _stretched(layer, logistic)), (1, logistic)], [(1, None), (1, logistic)]
    return _squash(layer, x, [*position, *position, *size, *size, (1 + classes, logistic)])


def region(layer: DarknetLayer) -> ir.Value:
    b, options, x = layer.b, layer.options, layer.image()
    classes, coords = options.integer("classes", 20, least=0), options.integer("coords", 4, least=4)
    count, has_background = _anchor_count(layer), options.flag("background")
    _require_channels(layer, x, count, coords + 1, classes)
    head = Head(layer.name, classes, [], anchor_unit="cell", objectness=coords)
    head = _with_anchors(layer, head, range(count))
    layer.head = replace(
        head,
        objectness=None if has_background else coords,
        obstacle=_region_obstacle(layer, coords) or head.obstacle,
    )
    logistic, has_softmax = b.Sigmoid, options.flag("softmax")
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        return x

    def softmax(scores: ir.Value) -> ir.Value:
        return b.Softmax(scores, axis=1)

    scoring: _Squash | None = logistic if layer.dialect is Dialect.PJREDDIE else None
    if "tree" in options:
        scoring = _tree_softmax(layer, classes)
    elif has_softmax:
        scoring = softmax
    scores: _Fields = [(1, None if has_background else logistic), (classes, scoring)]
    if has_background and scoring is softmax:
        scores = [(1 + classes, softmax)]
    if layer.dialect is Dialect.ALEXEYAB:  # which looks for the scores after four coordinates
        return _squash(layer, x, [(2, logistic), (2, None), *scores, (coords - 4, None)])
    return _squash(layer, x, [(2, logistic), (coords - 2, None), *scores])


def detection(layer: DarknetLayer) -> ir.Value:
    """YOLOv1's vector: all cells' class scores, then all objectnesses, then all boxes."""
    b, options, x = layer.b, layer.options, layer.vector()
    classes, coords = options.integer("classes", 1, least=1), options.integer("coords", 1, least=1)
    count, side = _anchor_count(layer), options.integer("side", 7, least=1)
    lengths = [side**2 * classes, side**2 * count * (1 + coords)]
    if (given := layer.fixed_sizes(x)[0]) != sum(lengths):
        raise options.error(
            f"It needs side^2 x (classes + num x (coords + 1)) = {sum(lengths)} inputs, "
            f"and gets {given}.\nSet output={sum(lengths)} in the layer before it."
        )
    layer.head = Head(
        layer.name,
        classes,
        [(1.0, 1.0)] * count,
        anchor_unit="image",
        growth="square" if options.flag("sqrt") else "linear",
        packed_side=side,
        obstacle="" if coords == 4 else f"it has {coords} coordinates a box",
    )
    if not options.flag("softmax"):
        return x
    scores, boxes = b.node("Split", x, lengths, axis=1, outputs=2).outputs
    return b.Concat(
        b.Flatten(b.Softmax(b.Reshape(scores, [0, -1, classes]), axis=2)), boxes, axis=1
    )


def _masked_head(layer: DarknetLayer, x: ir.Value, classes: int, others: int) -> Head:
    """A head that uses those of the network's anchors, in pixels, that its `mask` picks."""
    options = layer.options
    mask: Sequence[int] = range(_anchor_count(layer))
    if "mask" in options:
        mask = options.integers("mask", has_comments=layer.dialect is Dialect.ALEXEYAB)
    if len(mask) > MAX_ANCHORS:
        raise options.error(f"Its mask lists over {MAX_ANCHORS} anchors.", "mask")
    _require_channels(layer, x, len(mask), others, classes)
    nms = options.keyword("nms_kind", _NMS_KINDS)
    beta = options.real("beta_nms", 0.6) if nms == "diounms" else None
    head = Head(layer.name, classes, [], image=INPUT, nms=nms, beta_nms=beta)
    return _with_anchors(layer, head, mask)


def _anchor_count(layer: DarknetLayer) -> int:
    return layer.options.integer("num", 1, least=1, most=MAX_ANCHORS)


def _with_anchors(layer: DarknetLayer, head: Head, mask: Sequence[int]) -> Head:
    numbers = layer.options.reals("anchors")[: 2 * layer.options.integer("num", 1)]
    pairs = dict(enumerate(zip(numbers[::2], numbers[1::2], strict=False)))
    if missing := [index for index in mask if index not in pairs]:
        return replace(head, obstacle=f"its anchors= and num= do not give anchor {missing[0]}")
    return replace(head, anchors=[pairs[index] for index in mask])


def _region_obstacle(layer: DarknetLayer, coords: int) -> str:
    if layer.dialect is Dialect.SINGLESHOTPOSE:
        return "it predicts keypoints"
    if "tree" in layer.options:
        return "its classes form a tree"
    if layer.dialect is Dialect.ALEXEYAB and coords != 4:
        return f"it has {coords} coordinates a box"
    if layer.dialect is Dialect.ALEXEYAB and layer.options.integer("classfix", 0) == -1:
        return "classfix=-1 is not implemented"
    return ""


def _require_channels(
    layer: DarknetLayer, x: ir.Value, anchors: int, others: int, classes: int
) -> None:
    if (needed := anchors * (others + classes)) != sizes(x)[0]:
        raise layer.options.error(
            f"It needs {anchors} x ({others} + {classes} classes) = {needed} channels, "
            f"and gets {sizes(x)[0]}.\n"
            "Set classes= here and filters= in the layer before as they were in training."
        )


def _stretched(layer: DarknetLayer, squash: _Squash | None) -> _Squash | None:
    """`scale_x_y` stretches an offset about 0.5, so that it can reach the edges of its cell."""
    scale = layer.options.real("scale_x_y", 1.0)
    if scale == 1:
        return squash
    return lambda x: (layer.op(squash(x) if squash else x) * scale - (scale - 1) / 2).value


def _tree_softmax(layer: DarknetLayer, classes: int) -> _Squash:
    b, counts = layer.b, read_tree(layer, classes)

    def squash(x: ir.Value) -> ir.Value:
        pixels = b.Transpose(x, perm=[0, 2, 3, 1])
        rows = softmax_of_siblings(b, b.Reshape(pixels, [-1, classes]), counts)
        shape = b.Shape(pixels) if layer.network.has_free_size else [-1, *sizes(pixels)]
        return b.Transpose(b.Reshape(rows, shape), perm=[0, 3, 1, 2])

    return squash


def _squash(layer: DarknetLayer, x: ir.Value, fields: _Fields) -> ir.Value:
    """Split the channels into runs that are treated alike, treat them, and join them again.

    No softmax stands next to another, so joining neighbours never widens one.
    """
    anchors = sizes(x)[0] // sum(count for count, _ in fields)
    present = [(count, squash) for count, squash in fields if count] * anchors
    runs = [
        (sum(count for count, _ in run), squash)
        for squash, run in itertools.groupby(present, key=lambda field: field[1])
    ]
    if not any(squash for _, squash in runs):
        return x
    split = layer.b.node("Split", x, [count for count, _ in runs], axis=1, outputs=len(runs))
    pairs = zip(split.outputs, runs, strict=True)
    return layer.b.Concat(
        *(squash(part) if squash else part for part, (_, squash) in pairs), axis=1
    )
