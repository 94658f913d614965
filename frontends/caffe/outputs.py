"""Leave out what only training needs, and find the outputs of what is left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .net import CaffeLayer
from .registry import find_translator
from .weights import Weights

_SCORERS = ("accuracy", "detectionevaluate", "hdf5output")


@dataclass(frozen=True)
class Inference:
    layers: Sequence[CaffeLayer]
    dropped: Sequence[CaffeLayer]
    outputs: Sequence[str]


def for_inference(layers: Sequence[CaffeLayer], weights: Weights) -> Inference:
    """The outputs are the tops that nothing reads, and the predictions that a loss read."""
    kept, dropped = [], []
    is_output: dict[str, bool] = {}  # in the order in which the blobs were last written
    learned: set[str] = set()
    predictions: set[str] = set()
    losses: set[str] = set()
    for layer in layers:
        is_output |= {name: False for name in layer.bottoms if name in is_output}
        if not losses.isdisjoint(layer.bottoms) or _is_scorer(layer):
            dropped.append(layer)
            if losses.isdisjoint(layer.bottoms):
                # The other bottoms are labels, or are computed from labels.
                predictions.update(learned.intersection(layer.bottoms) or layer.bottoms[:1])
            losses.update(layer.tops)
            continue
        kept.append(layer)
        losses.difference_update(layer.tops)
        if weights.is_learned(layer) or not learned.isdisjoint(layer.bottoms):
            learned.update(layer.tops)
        for name in layer.tops:
            is_output.pop(name, None)
            is_output[name] = True
    has_labels = bool(predictions & learned)
    outputs = [
        name
        for name, is_unread in is_output.items()
        if name in predictions or (is_unread and (name in learned or not has_labels))
    ]
    return Inference(kept, dropped, outputs)


def _is_scorer(layer: CaffeLayer) -> bool:
    if find_translator(layer):
        return False
    kind = layer.message.python_param.layer.lower() if layer.kind == "python" else layer.kind
    is_named = kind.removesuffix("layer").endswith(("loss", *_SCORERS))
    return is_named or any(layer.message.loss_weight)
