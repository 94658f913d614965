"""Move a model's weights from transformers' mapping of the checkpoint to irconv's own.

That one is of a private copy, so saving the folder again changes no model, and its pages can be
given back while onnxruntime holds the same weights.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch

from irconv.files.mapped import release
from irconv.graph.read import Array

from ..pytorch.network import Network
from ..pytorch.quiet import quietly


def remap_weights(network: Network, arrays: Iterable[Array]) -> dict[str, Array]:
    """Return those that were moved, by key. The model must have run once.

    They are paired by their contents, since transformers renames them as it loads.
    """
    stored, moved = {_summary(array): array for array in arrays}, dict[str, Array]()
    for key, weight in network.state().items():
        if weight.untyped_storage().resizable():
            continue  # it is in memory of its own
        own = weight.numpy(force=True)
        mapped = stored.get(_summary(own))
        # The mapping is read-only, and a few models write to their weights as they run.
        if mapped is None or weight._version or not np.array_equal(own, mapped):
            mapped = own.copy()
        release(mapped)
        with quietly():
            weight.data = torch.from_numpy(moved.setdefault(key, mapped))
    return moved


def _summary(array: Array) -> object:
    return array.dtype, array.shape, array.flat[:16].tobytes()
