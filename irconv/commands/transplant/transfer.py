"""From a source layer's tensors to those of its partner, which may have more or fewer."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from irconv.commands.transplant.edits import epsilon_to_fold
from irconv.commands.transplant.flattening import Flattening
from irconv.commands.transplant.layers import RECURRENT, Network, WeightLayer
from irconv.commands.transplant.placement import Filling, element_indices
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.tables import Table
from irconv.commands.transplant.words import NORM_ROLES
from irconv.errors import InputError
from irconv.graph.dims import static_dims
from irconv.graph.read import Array

_NEUTRAL = {"bias": 0, "peepholes": 0, "scale": 1, "shift": 0, "mean": 0, "variance": 1}


@dataclass
class Block:
    """A layer and its norm, on both sides. A target's norm with no source does nothing."""

    source: WeightLayer
    target: WeightLayer
    source_norm: WeightLayer | None = None
    target_norm: WeightLayer | None = None
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The source's roles that the target has no place for."""


class Transfer:
    def __init__(self, source: Network, target: Network, filling: Filling, recipe: Recipe) -> None:
        self._flattening, self._filling = Flattening(source, target, recipe.edit), filling
        self._has_epsilon = recipe.epsilon is not None

    def fill(self, block: Block) -> None:
        if block.source.table and block.target.table:
            self._fill_table(block, block.source.table, block.target.table)
            return
        given = _arrays(block.source) | _arrays(block.source_norm)
        wanted = block.target.weights | (block.target_norm.weights if block.target_norm else {})
        is_guessed = block.source.is_sketch or block.target.is_sketch
        if is_guessed and len(block.source.weights) == len(wanted) == 1:
            [origin], [destination] = block.source.weights, wanted
            given = {destination: given[origin]}
        self._reorder_features(block, given)
        if not self._has_epsilon:
            _require_plain_variance(block)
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

    def _fill_table(self, block: Block, source: Table, target: Table) -> None:
        [(role, weight)] = block.source.weights.items()
        is_whole = weight.const_value and weight.const_value.size == source.tensor.size
        values = _arrays(block.source)[role] if is_whole else source.tensor.numpy()  # with edits
        self._filling.put(target.tensor, values.ravel()[: target.tensor.size])
        block.notes += [f"the first {target.shape[0]} rows"] * (source.shape != target.shape)

    def _reorder_features(self, block: Block, given: dict[str, Array]) -> None:
        """Where the two flatten an image in different orders."""
        source = block.source
        if (picks := self._flattening.picks(source, block.target)) is None:
            return
        count = len(picks)
        for role, values in given.items():
            if source.is_major and role == "weight":
                given[role] = values.reshape(len(values), count, -1).take(picks, 1)
            elif not source.is_major and values.size == count:
                given[role] = values.ravel()[picks]
        is_flattened = source.input_order is None and block.target.input_order is None
        block.notes.append("flattened in another order" if is_flattened else "inputs reordered")


def _arrays(layer: WeightLayer | None) -> dict[str, Array]:
    operands = layer.operands.items() if layer else ()
    return {role: v.const_value.numpy() for role, v in operands if v.const_value is not None}


def _require_plain_variance(block: Block) -> None:
    """One made from an inverse deviation includes an epsilon, and the target will add its own."""
    source, target = block.source_norm or block.source, block.target_norm or block.target
    includes_epsilon = source.is_sketch and source.epsilon == 0 and "variance" in source.weights
    if includes_epsilon and target.epsilon is None and "variance" in target.weights:
        raise InputError(
            f"The variance of {source.name} cannot be computed from its inverse deviation "
            "without its epsilon.\nGive `epsilon` in a recipe. Lasagne's is 1e-4 by default."
        )


def _fit_norm(block: Block, given: dict[str, Array], wanted: set[str]) -> None:
    """Rewrite the source's bias and norm, exactly, in the roles that the target has."""
    origin = block.source_norm or block.source
    destination = block.target_norm or block.target
    if wanted.isdisjoint(NORM_ROLES):
        return
    own_epsilon = origin.epsilon if "variance" in given else 0.0
    scale = given.get("scale", np.float64(1)).ravel()
    if "variance" in given and "variance" not in wanted:
        epsilon = epsilon_to_fold(origin)
        scale = scale / np.sqrt(given.pop("variance").ravel().astype(np.float64) + epsilon)
        given["shift"] = np.ravel(given.get("shift", 0)) - scale * given.pop("mean").ravel()
        given["scale"] = scale
        block.notes += ["statistics folded into scale and shift"] * ("variance" in origin.weights)
    if "bias" in given and "bias" not in wanted and "mean" in wanted:
        given["mean"] = np.ravel(given.get("mean", 0)) - given.pop("bias").ravel()
        block.notes.append("bias moved into the norm")
    elif "bias" in given and "bias" not in wanted and "shift" in wanted:
        given["shift"] = np.ravel(given.get("shift", 0)) + scale * given.pop("bias").ravel()
        block.notes.append("bias moved into the norm")
    # Between two graphs, another epsilon is another network, and is for the check to judge.
    if "variance" not in wanted or ("variance" in given and not origin.is_sketch):
        return
    if own_epsilon is None or destination.epsilon is None:
        return
    if not math.isclose(own_epsilon, destination.epsilon, rel_tol=1e-6):
        variance = given.get("variance", np.ones(destination.shape)).astype(np.float64)
        given["variance"] = variance + own_epsilon - destination.epsilon
        block.notes.append("variance makes up for the target's epsilon")


def _fit_recurrent_bias(block: Block, given: dict[str, Array]) -> None:
    """ONNX adds a bias to the input and one to the state. A target with one takes their sum."""
    bias = block.target.weights.get("bias")
    if bias is None or bias.const_value is None or "bias" not in given:
        return
    halves = given["bias"].reshape(len(given["bias"]), 2, -1).copy()
    is_absent = (element_indices(bias.const_value) < 0).reshape(halves.shape)[:, 1]
    if halves[:, 1][is_absent].any():
        halves[:, 0] += halves[:, 1] * is_absent
        given["bias"] = halves
        block.notes.append("two biases summed")
