"""Cut joint layers, such as a QKV projection, into parts that match the other side's one to one."""

from __future__ import annotations

import numpy as np

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.graph.edit import remove_unused
from irconv.graph.read import Array

from .cutting import Parts, by_joint_name, cut
from .roles import Roles


def align(source: Network, target: Network) -> None:
    """Give the layers their roles, and cut them if the two graphs arrange those differently."""
    sides = Roles(source), Roles(target)
    known, wanted = (side.arrangements() for side in sides)
    for side in sides if known and wanted else ():
        if wanted <= known:
            for layer, parts in side.parts.items():
                layer.part = "+".join(parts)
        else:
            _cut_by_role(side)


def _cut_by_role(roles: Roles) -> None:
    network = roles.network
    layers = [layer for layer in roles.parts if not layer.norm]
    readers = {layer: list(roles.readers(layer)) for layer in layers}
    for layer in layers:
        places = np.argsort(np.concatenate([*roles.parts[layer].values()]))
        for reader, features in readers[layer]:
            reader.input_order = _order(places[features])
    for name, group in by_joint_name(layers).items():
        is_joint = len({part for layer in group for part in roles.parts[layer]}) > 1
        for layer, layer.rows in group.items():
            parts = roles.parts[layer]
            if not is_joint and _order(np.concatenate([*parts.values()])) is None:
                [layer.part] = parts
                continue
            pieces = cut(network, layer, parts, name if is_joint else None)
            for reader, features in readers[layer]:
                reader.unread = set() if reader.is_major else _unread(pieces, parts, features)
    remove_unused(network.model)


def _order(places: Array) -> Array | None:
    """Each one's rank. None if they ascend, or repeat as for heads that share their values."""
    is_plain = (np.diff(places) > 0).all() or len(np.unique(places)) < len(places)
    return None if is_plain else np.argsort(np.argsort(places))


def _unread(pieces: dict[str, WeightLayer], parts: Parts, features: Array) -> set[WeightLayer]:
    return {pieces[part] for part, rows in parts.items() if not np.isin(rows, features).any()}
