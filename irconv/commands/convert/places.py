"""Tell where each layer of the source has ended up."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from irconv.graph.metadata import layer_name
from irconv.graph.read import is_stored


def trace_places(source: ir.Model, final: ir.Model, places: Mapping[str, str]) -> dict[str, str]:
    """`places` are those of the final graph's layers.

    A layer that was merged into another is found by its weights or its result. One that has gone
    takes the place of its reader.
    """
    if not places:
        return {}
    holders = {
        value.name: places[layer_name(node)]
        for node in final.graph
        for value in (*filter(is_stored, node.inputs), *node.outputs)
        if value is not None
    }
    found: dict[str, str] = {}
    for node in reversed(source.graph):
        own = [
            x for x in (*node.outputs, *filter(is_stored, node.inputs)) if x and x.name in holders
        ]
        readers = (layer_name(reader) for value in node.outputs for reader in value.consumers())
        place = holders[own[0].name] if own else found.get(next(readers, ""), "")
        found.setdefault(name := layer_name(node), places.get(name, place))
    return dict(reversed(found.items()))
