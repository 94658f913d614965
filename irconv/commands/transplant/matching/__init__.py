"""Which source layer belongs to which layer of the target: by place, by name, or by order."""

from __future__ import annotations

from irconv import events
from irconv.commands.transplant.layers import Network
from irconv.commands.transplant.patterns import matches
from irconv.commands.transplant.recipe import Recipe

from .by_name import match_by_name
from .by_order import match_by_order
from .by_place import match_by_place
from .pairs import Choices, Matching


def match(source: Network, target: Network, recipe: Recipe, choices: Choices) -> Matching:
    """The recipe's names come first. Raises `InputError` if a match is ambiguous."""
    method = "order" if source.unnamed else "name"
    matching = Matching("place" if source.has_graph and target.has_graph else method)
    kept = [layer for layer in source.all_layers() if not matches(recipe.drop, layer.name)]
    matching.dropped = set(source.all_layers()) - set(kept)
    namesakes = {x.norm for x in source.layers if x.norm and x.norm.name == x.name}
    renamed = {x: name for x in kept if x not in namesakes and (name := recipe.new_name(x.name))}
    match_by_name(matching, renamed, target)
    taken = {*matching.pairs.values(), *matching.shape_mismatches.values()}
    known = {layer.name for layer in taken}
    if strays := [f"{x.name} as {name}" for x, name in renamed.items() if x.name not in known]:
        events.warn(f"The recipe's names are not in the target: {', '.join(strays)}.")
    matching.withheld = renamed.keys() - taken

    if matching.method == "place":
        match_by_place(matching, source, target, choices)
    elif matching.method == "order":
        match_by_order(matching, source, target, is_stated=bool(recipe.groups))
    else:
        free = matching.free_sources(source.all_layers())
        match_by_name(matching, {layer: layer.name for layer in free}, target)
    matching.pair_norms()
    return matching
