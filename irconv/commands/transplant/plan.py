"""Match the two sides, and work out every new value. Nothing is written or run here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from irconv.commands.transplant import edits, parts
from irconv.commands.transplant.additions import constants
from irconv.commands.transplant.arrangement import best_match, sole_network
from irconv.commands.transplant.described import described_by
from irconv.commands.transplant.destination import Destination
from irconv.commands.transplant.flipping import undecided_layers
from irconv.commands.transplant.inputs import share_layout
from irconv.commands.transplant.layers import NORM, Network, WeightLayer
from irconv.commands.transplant.matching.pairs import Choices
from irconv.commands.transplant.parts.stated import cut_joints
from irconv.commands.transplant.placement import Filling, rebuilt, variables_in
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.source import Source
from irconv.commands.transplant.transfer import Block, Transfer
from irconv.graph.read import Array
from irconv.weight_formats import WeightFormat


class Plan:
    def __init__(
        self,
        source: Source,
        into: Destination | None,
        to: WeightFormat,
        recipe: Recipe,
        choices: Choices,
    ) -> None:
        """`to` is the format of the target's framework."""
        self.recipe, self.source_variables = recipe, source.variables
        self.notes: dict[WeightLayer, list[str]] = defaultdict(list)
        """What was done to each source layer."""
        self.copied: list[str] = []
        """The keys of the tensors that are in no matched layer, and came over by name."""
        self.folded: set[str] = set()
        """The keys of the source's tensors that now are a part of others."""
        self.is_described = into is None
        if source.has_graph and not (into and into.network.has_graph):
            edits.refuse_transposes(source.graph, recipe.edit)
        if into:
            cut_joints(into.network, recipe.join, "join")
            if source.has_graph and into.network.has_graph:
                share_layout(source.graph.model, into.network.model)
                if not recipe.states_parts:
                    parts.align(source.graph, into.network)
            self.source, self.matching = best_match(source, into.network, recipe, choices)
            self._prepare_source(into.network)
        else:
            self.source = sole_network(source)
            self._prepare_source(None)
            into, self.matching = described_by(recipe, self.source, to)
        used = {layer: self.source_keys[layer] for layer in self.matching.pairs.values()}
        self.undecided_flips = undecided_layers(source.format, self.source, used, recipe)
        """The source layers whose filters went unflipped, though nothing says that they may."""
        self.destination, self.target = into, into.network
        self.filling = Filling(into.variables)
        self.blocks = list(self._blocks())
        transfer = Transfer(self.source, self.target, self.filling, recipe)
        for block in self.blocks:
            transfer.fill(block)
        normed = [x for x in self.target.weight_norms if x.is_filled(self.filling)]
        if source.convention is to.convention and not self.is_described:
            self._copy_namesakes()
        if recipe.swap_rb and self._swaps_in(self.target):
            self._swap_in_target()
        for weight in normed:
            weight.fill_length(self.filling)
        for mean, count in into.counts.items():
            if self.filling.is_whole(mean):
                self.filling.set(count, np.ones_like(into.variables[count].numpy()))
        self.added = constants(recipe.add, into)
        for key, constant in self.added.items():
            self.filling.set(key, constant)

    @property
    def can_be_checked(self) -> bool:
        return self.source.has_graph and self.target.has_graph

    def is_filled(self, layer: WeightLayer) -> bool:
        return all(map(self.filling.is_whole, layer.keys))

    def tensors(self) -> dict[str, Array]:
        """All that a file of weights alone is to hold."""
        values, variables = self.filling.values, self.destination.variables
        return {key: variables[key].numpy() for key in variables if key not in values} | values

    def fill_graph(self) -> None:
        """Give the target's graph the weights that its variables now make."""
        for value in self.target.model.graph.initializers.values():
            if value.const_value is not None:
                value.const_value = rebuilt(value.const_value, self.filling.values)

    def _note(self, notes: Iterable[edits.Note]) -> None:
        for layer, note in notes:
            self.notes[layer].append(note)

    def _prepare_source(self, target: Network | None) -> None:
        source, recipe = self.source, self.recipe
        self.source_keys = {layer: layer.keys for layer in source.all_layers()}
        if target:
            for known, layer in self.matching.pairs.items():
                if layer.is_sketch and not known.is_sketch:
                    edits.adopt_operator(layer, known)
        self._note(edits.apply_edits(source, recipe.edit))
        fused = list(self._to_fuse(target)) if target else source.layers if recipe.fuse_bn else []
        norms = {layer.norm for layer in fused if layer.norm}
        self.folded = {key for norm in norms for key in self.source_keys[norm]}
        self._note(edits.fuse_norms(source, fused))
        if target:
            self.matching.pairs = {t: s for t, s in self.matching.pairs.items() if s not in norms}
        if recipe.swap_rb and not (target and self._swaps_in(target)):
            images = None if source.has_graph else edits.image_inputs(source, recipe.image_layers)
            changed = set(edits.swap_channels(source.model, images))
            swapped = [x for x in source.layers if changed.intersection(x.weights.values())]
            self._note((layer, "red and blue swapped") for layer in swapped)

    def _to_fuse(self, target: Network) -> Iterator[WeightLayer]:
        """The source layers whose norm is to go, or has no place of its own."""
        matching = self.matching
        has_vacancy = any(x.kind == NORM for x in matching.free_targets(target.layers))
        for layer in dict.fromkeys(matching.pairs.values()):
            if layer.norm is None or layer.norm in matching.dropped:
                continue
            is_homeless = matching.free_sources([layer.norm]) and (
                target.has_graph or not has_vacancy
            )
            if self.recipe.fuse_bn or is_homeless:
                yield layer

    def _swaps_in(self, target: Network) -> bool:
        """Whether only the target's graph tells which layers read the image."""
        return target.has_graph and not self.source.has_graph and not self.recipe.image_layers

    def _blocks(self) -> Iterator[Block]:
        pairs = self.matching.pairs
        for target in self.target.layers:
            norm = target.norm
            if (source := pairs.get(target)) is None:
                if norm in pairs:
                    yield Block(pairs[norm], norm)
            elif norm in pairs:
                yield Block(source, target, pairs[norm], norm)
            else:
                # Names alone do not tell a source without this norm from one that misspells it.
                is_known = self.source.has_graph or self.source.unnamed or self.recipe.fuse_bn
                is_idle = is_known and norm not in self.matching.shape_mismatches
                yield Block(source, target, None, norm if is_idle else None)

    def _copy_namesakes(self) -> None:
        """Within one framework, a tensor that no layer accounts for needs no change."""
        used = {key for layer in self.matching.pairs.values() for key in self.source_keys[layer]}
        barred = self.matching.dropped | self.matching.withheld
        used |= self.folded | {key for layer in barred for key in self.source_keys[layer]}
        used |= {*self.source.others, *self.target.others}
        if self.can_be_checked:
            used |= {key for layer in self.target.all_layers() for key in layer.keys}
        for key, tensor in self.destination.variables.items():
            twin = self.source_variables.get(key)
            if twin is None or key in used or key in self.filling.values:
                continue
            if twin.shape == tensor.shape and tensor.dtype.is_floating_point():
                self.filling.set(key, twin.numpy().astype(tensor.dtype.numpy()))
                self.copied.append(key)

    def _swap_in_target(self) -> None:
        model = self.target.model
        originals = {value: value.const_value for value in model.graph.initializers.values()}
        self.fill_graph()
        changed = {value: value.const_value for value in edits.swap_channels(model)}
        arrays = {value: np.array(t.numpy()) for value, t in changed.items() if t is not None}
        for value, original in originals.items():
            value.const_value = original
            keys = variables_in(original) if original is not None else {}
            if original is not None and value in arrays and all(map(self.filling.is_whole, keys)):
                self.filling.put(original, arrays[value])
        for block in self.blocks:
            if not arrays.keys().isdisjoint(block.target.weights.values()):
                block.notes.append("red and blue swapped")
