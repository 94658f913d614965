"""Find each layer's blobs: by the layer's name, or by the name under which layers share them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from irconv.errors import InputError
from irconv.wording import some_of

from .blobs import Blob, Blobs
from .files import own_weights, read_weights, weights_beside
from .net import CaffeLayer, Net

_OTHER_NETWORK = "Are these the weights of another network?"


class Weights:
    def __init__(self, net: Net, layers: Sequence[CaffeLayer], path: Path | None) -> None:
        """With no `path`, the weights are looked for beside the prototxt."""
        self._net, self.path, self._absence = net, path, ""
        try:
            self.path = path or weights_beside(net.path)
        except InputError as error:  # which matters only to a layer that has weights
            self._absence = str(error)
        self._stored = own_weights(net)
        if self.path and self.path != net.path:
            self._stored |= read_weights(self.path)
        self._users: dict[str, CaffeLayer] = {}
        # Caffe loads every sharer into the same memory, so the last in the file wins.
        order = {name: position for position, name in enumerate(self._stored)}
        holders = sorted(filter(self.holds, layers), key=lambda layer: order[layer.name])
        others = [layer for layer in net.layers if self.holds(layer)]
        self._shared = {
            name: (layer.name, self._stored[layer.name][index])
            for layer in [*others, *holders]
            for index, name in enumerate(layer.shared_names)
            if name and index in self._stored[layer.name]
        }

    def holds(self, layer: CaffeLayer) -> bool:
        return layer.name in self._stored

    def is_learned(self, layer: CaffeLayer) -> bool:
        return self.holds(layer) or any(name in self._shared for name in layer.shared_names)

    def first_shape(self, layer: CaffeLayer) -> tuple[int, ...]:
        blob = self._stored.get(layer.name, {}).get(0)
        return blob.shape if blob else ()

    def blob(self, layer: CaffeLayer, index: int, shape: Sequence[int]) -> Blob:
        shared = self._shared.get(shared_name(layer, index))
        holder, blob = shared or (layer.name, self._own(layer).get(index))
        if blob is None:
            raise InputError(self._lacks(layer, index))
        if not blob.is_whole:
            raise InputError(
                f"its blob {index} has the shape {list(blob.shape)} and {blob.size:,} numbers.\n"
                f"{self._name} is damaged, or comes from a fork that stores them in another way."
            )
        # Sharers may see one blob in different shapes.
        is_view = holder != layer.name and blob.size == math.prod(shape)
        if not is_view and not blob.fits(shape):
            raise InputError(
                f"its blob {index} should have the shape {list(shape)}, and {self._name} "
                f"holds {list(blob.shape)}.\n{_OTHER_NETWORK} Is the input's shape right?"
            )
        return blob

    def check_count(self, layer: CaffeLayer, count: int) -> None:
        if (held := max(self._stored.get(layer.name, ()), default=-1) + 1) > count:
            raise InputError(
                f"it has {count} blob{'s' * (count > 1)}, and {self._name} holds {held}.\n"
                f"{_OTHER_NETWORK}"
            )

    @property
    def _name(self) -> str:
        return (self.path or self._net.path).name

    @functools.cached_property
    def _unclaimed(self) -> list[str]:
        """The layers that have weights, and are not in the net."""
        names = {layer.name for layer in self._net.layers}
        return [name for name in self._stored if name not in names]

    def _own(self, layer: CaffeLayer) -> Blobs:
        if self._net.is_snapshot:
            return layer.blobs
        if self._users.setdefault(layer.name, layer) is not layer:
            raise InputError("an earlier layer with weights has the same name. Rename one.")
        return self._stored.get(layer.name, {})

    def _lacks(self, layer: CaffeLayer, index: int) -> str:
        if self.holds(layer):
            return f"it needs blob {index}, which {self._name} lacks.\n{_OTHER_NETWORK}"
        if self.path is None:
            return f"it needs weights. {self._absence}"
        unclaimed = self._unclaimed
        listed = some_of(unclaimed, 5)
        if unclaimed and len(unclaimed) == len(self._stored):
            return (
                f"{self._name} has no weights for it, nor for any other layer; "
                f"it holds {listed}.\n{_OTHER_NETWORK}"
            )
        others = f", and unused ones for {listed}" if unclaimed else ""
        return (
            f"{self._name} has no weights for it{others}.\n"
            "Was the layer renamed? If these are a backbone's weights, cut with --outputs."
        )


def shared_name(layer: CaffeLayer, index: int) -> str:
    return layer.shared_names[index] if index < len(layer.shared_names) else ""
