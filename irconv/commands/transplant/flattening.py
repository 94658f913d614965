"""How a layer's weights move where the two sides flatten an image in different orders."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irconv.commands.transplant.features import channels_last_order, feature_order
from irconv.commands.transplant.layers import DENSE, Network, WeightLayer
from irconv.commands.transplant.recipe import Edit
from irconv.errors import InputError
from irconv.graph.read import Array


class Flattening:
    def __init__(self, source: Network, target: Network, edits: Sequence[Edit]) -> None:
        self._source, self._target, self._edits = source, target, edits

    def picks(self, source: WeightLayer, target: WeightLayer) -> Array | None:
        """For each feature that the target's layer reads, the source's. None if they agree."""
        is_stated = source.input_order is not None or target.input_order is not None
        if source.is_major and DENSE not in (source.kind, target.kind) and not is_stated:
            return None
        source_order = self._order(source, self._source, target, source)
        target_order = self._order(target, self._target, source, source)
        if source_order is None:
            picks = target_order
        else:
            picks = (
                np.argsort(source_order)
                if target_order is None
                else np.argsort(source_order)[target_order]
            )
        return None if picks is None or (np.diff(picks) == 1).all() else picks

    def _order(
        self, layer: WeightLayer, own: Network, other: WeightLayer, source: WeightLayer
    ) -> Array | None:
        """As `feature_order`. Without a graph, the `other` of the pair or the recipe tells."""
        if layer.input_order is not None or other.input_order is not None:
            return layer.input_order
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

    def _flattened_channels(self, dense: WeightLayer) -> int | None:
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
