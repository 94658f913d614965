"""From a source layer's tensors to those of its partner, which may have more or fewer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from irconv.errors import InputError
from irconv.graph.dims import static_dims
from irconv.graph.read import Array, attr
from irconv.transplanting.features import channels_last_order, feature_order
from irconv.transplanting.layers import DENSE, RECURRENT, Layer, Network
from irconv.transplanting.placement import Filling, element_numbers
from irconv.transplanting.recipe import Edit
from irconv.transplanting.words import NORM_ROLES

_NEUTRAL = {"bias": 0, "peepholes": 0, "scale": 1, "shift": 0, "mean": 0, "variance": 1}


@dataclass
class Block:
    """A layer and its norm, on both sides. A target's norm with no source does nothing."""

    source: Layer
    target: Layer
    source_norm: Layer | None = None
    target_norm: Layer | None = None
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The source's roles that the target has no place for."""


class Transfer:
    def __init__(
        self, source: Network, target: Network, filling: Filling, edits: Sequence[Edit]
    ) -> None:
        self._source, self._target, self._filling, self._edits = source, target, filling, edits

    def fill(self, block: Block) -> None:
        given = _arrays(block.source) | _arrays(block.source_norm)
        wanted = block.target.weights | (block.target_norm.weights if block.target_norm else {})
        is_guessed = block.source.is_sketch or block.target.is_sketch
        if is_guessed and len(block.source.weights) == len(wanted) == 1:
            [mine], [theirs] = block.source.weights, wanted
            given = {theirs: given[mine]}
        self._reorder_features(block, given)
        _fit_norm(block, given, set(wanted))
        if block.target.kind in RECURRENT:
            _fit_recurrent_bias(block, given)
        for role, value in wanted.items():
            assert value.const_value is not None
            shape = static_dims(value)
            if role in given:
                values = given.pop(role)
            elif role in _NEUTRAL:
                values = np.full(shape, _NEUTRAL[role], np.float32)
                block.notes += [f"{role} set to {_NEUTRAL[role]}"]
            else:
                continue
            if values.size == value.const_value.size:
                self._filling.put(value.const_value, values)
        learned = block.source.weights | (block.source_norm.weights if block.source_norm else {})
        block.lost = [
            role
            for role, values in given.items()
            if role in learned and (role not in _NEUTRAL or (values != _NEUTRAL[role]).any())
        ]

    def _reorder_features(self, block: Block, given: dict[str, Array]) -> None:
        """Where the two flatten an image in different orders."""
        source, target = block.source, block.target
        if source.is_major and DENSE not in (source.kind, target.kind):
            return
        mine = self._order(source, self._source, target, source)
        theirs = self._order(target, self._target, source, source)
        if mine is None and theirs is None:
            return
        count = len(mine if mine is not None else theirs if theirs is not None else ())
        picks = np.arange(count) if mine is None else np.argsort(mine)
        picks = picks if theirs is None else picks[theirs]
        if (np.diff(picks) == 1).all():
            return
        for role, values in given.items():
            if source.is_major and role == "weight":
                given[role] = values.reshape(len(values), count).take(picks, 1)
            elif not source.is_major and values.size == count:
                given[role] = values.ravel()[picks]
        block.notes.append("flattened in another order")

    def _order(self, layer: Layer, own: Network, other: Layer, source: Layer) -> Array | None:
        if not layer.is_sketch:
            return feature_order(layer.inputs[0]) if layer.inputs else None
        if not own.is_channels_last:
            return None
        if not other.is_sketch and other.inputs:
            if other.kind == "Conv" and layer.kind == DENSE:
                return channels_last_order(layer.shape[1], other.shape[1])
            return feature_order(other.inputs[0], channels_last=True)
        if self._source.is_channels_last == self._target.is_channels_last or layer.kind != DENSE:
            return None
        channels = self._flattened_channels(source)
        return channels_last_order(source.shape[1], channels) if channels else None

    def _flattened_channels(self, dense: Layer) -> int | None:
        """With no graph, only the recipe tells what image a dense layer reads, if any."""
        features = dense.shape[1]
        for edit in self._edits:
            if edit.flattens and edit.applies(dense.name, 2):
                if features % edit.flattens:
                    raise InputError(f"{dense} cannot read an image of {edit.flattens} channels.")
                return edit.flattens
        majors = [x for x in self._source.layers if x.is_major]
        widths = sorted({x.shape[0] for x in majors if len(x.shape) > 2})
        candidates = [width for width in widths if features % width == 0]
        if features in widths or not candidates:
            return None
        # One that may read another dense layer is suspect only if no layer else can read the image.
        denses = [x for x in majors if x.kind == DENSE]
        firsts = [x for x in denses if all(y is x or y.shape[0] != x.shape[1] for y in denses)]
        is_told = any(edit.flattens for edit in self._edits)
        if dense not in firsts and (firsts or is_told):
            return None
        raise InputError(
            f"{dense} may read a flattened image, which the two frameworks order differently.\n"
            f"The candidates for its channels: {', '.join(map(str, candidates))}.\n"
            "Give the number as `flattens` in a recipe's [[edit]], or 1 if it reads no image."
        )


def _arrays(layer: Layer | None) -> dict[str, Array]:
    operands = layer.operands.items() if layer else ()
    return {role: v.const_value.numpy() for role, v in operands if v.const_value is not None}


def _fit_norm(block: Block, given: dict[str, Array], wanted: set[str]) -> None:
    """Rewrite the source's bias and norm, exactly, in the roles that the target has."""
    mine = block.source_norm or block.source
    theirs = block.target_norm or block.target
    if wanted.isdisjoint(NORM_ROLES):
        return
    own_epsilon = mine.epsilon if "variance" in given else 0.0
    scale = given.get("scale", np.float64(1)).ravel()
    if "variance" in given and "variance" not in wanted:
        epsilon = attr(mine.node, "epsilon", 1e-5)
        scale = scale / np.sqrt(given.pop("variance").ravel().astype(np.float64) + epsilon)
        given["shift"] = np.ravel(given.get("shift", 0)) - scale * given.pop("mean").ravel()
        given["scale"] = scale
        block.notes += ["statistics folded into scale and shift"] * ("variance" in mine.weights)
    if "bias" in given and "bias" not in wanted and "mean" in wanted:
        given["mean"] = np.ravel(given.get("mean", 0)) - given.pop("bias").ravel()
        block.notes.append("bias moved into the norm")
    elif "bias" in given and "bias" not in wanted and "shift" in wanted:
        given["shift"] = np.ravel(given.get("shift", 0)) + scale * given.pop("bias").ravel()
        block.notes.append("bias moved into the norm")
    # Between two graphs, another epsilon is another network, and is for the check to judge.
    if "variance" not in wanted or ("variance" in given and not mine.is_sketch):
        return
    if own_epsilon is None or theirs.epsilon is None:
        return
    if not math.isclose(own_epsilon, theirs.epsilon, rel_tol=1e-6):
        variance = given.get("variance", np.ones(theirs.shape)).astype(np.float64)
        given["variance"] = variance + own_epsilon - theirs.epsilon
        block.notes.append("variance makes up for the target's epsilon")


def _fit_recurrent_bias(block: Block, given: dict[str, Array]) -> None:
    """ONNX adds a bias to the input and one to the state. A target with one takes their sum."""
    bias = block.target.weights.get("bias")
    if bias is None or bias.const_value is None or "bias" not in given:
        return
    halves = given["bias"].reshape(len(given["bias"]), 2, -1).copy()
    is_absent = (element_numbers(bias.const_value) < 0).reshape(halves.shape)[:, 1]
    if halves[:, 1][is_absent].any():
        halves[:, 0] += halves[:, 1] * is_absent
        given["bias"] = halves
        block.notes.append("two biases summed")
