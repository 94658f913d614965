"""The parts and orders that a recipe states, and the rules that state those which were derived."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from irconv import events
from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.commands.transplant.patterns import matches
from irconv.commands.transplant.recipe import Edit, Joint, Recipe
from irconv.errors import InputError
from irconv.graph.edit import remove_unused
from irconv.graph.read import Array
from irconv.wording import some_of

from .cutting import Parts, by_joint_name, cut, feature_axis


def cut_joints(network: Network, joints: Sequence[Joint], key: str) -> None:
    """Apply a recipe's `split` to the source, or its `join` to the target."""
    if not joints:
        return
    groups = by_joint_name([x for x in network.layers if feature_axis(x) and not x.norm])
    for pattern in (pattern for joint in joints for pattern in joint.layers):
        if not any(matches([pattern], name) for name in groups):
            raise InputError(
                f"The recipe's [[{key}]] has {pattern}, which matches no dense layer or "
                f"convolution without a norm.\nThose are {some_of(list(groups), 8) or 'none'}."
            )
    for name, group in groups.items():
        if joint := next((each for each in joints if matches(each.layers, name)), None):
            parts = rows_of(joint, name, 1 + max(int(rows.max()) for rows in group.values()))
            for layer, own in group.items():
                shares = {part: np.flatnonzero(np.isin(own, rows)) for part, rows in parts.items()}
                cut(network, layer, {part: x for part, x in shares.items() if x.size}, name)
    remove_unused(network.model)


def rows_of(joint: Joint, name: str, count: int) -> Parts:
    sizes = joint.sizes or [count // len(joint.parts)] * len(joint.parts)
    if sum(sizes) != count or any(size % joint.heads for size in sizes):
        stated = f"parts of {list(joint.sizes)}" if joint.sizes else f"{len(sizes)} equal parts"
        stated += f" with {joint.heads} heads" * (joint.heads > 1)
        raise InputError(f"{name} has {count} outputs, which are not the recipe's {stated}.")
    by_head = np.arange(count).reshape(joint.heads, -1)
    columns = np.split(by_head, np.cumsum(sizes[:-1]) // joint.heads, axis=1)
    return {part: rows.ravel() for part, rows in zip(joint.parts, columns, strict=True)}


def reorder(source: Network, edits: Sequence[Edit]) -> None:
    for edit in (edit for edit in edits if edit.input_order or edit.output_order):
        for layer in [x for x in source.layers if edit.applies(x.name, len(x.shape))]:
            if edit.input_order:
                count = layer.shape[1] if layer.is_major else int(np.prod(layer.shape))
                layer.input_order = np.argsort(repeated(edit.input_order, count, layer))
            if edit.output_order:
                if not feature_axis(layer) or layer.norm:
                    raise InputError(
                        "`output_order` is for a dense layer or a convolution without a norm, "
                        f"and the recipe has it for {layer}."
                    )
                rows = repeated(edit.output_order, layer.shape[0], layer)
                cut(source, layer, {layer.part: rows}, None)
        remove_unused(source.model)


def repeated(order: Sequence[int], count: int, layer: WeightLayer) -> Array:
    """The same order in each run of features."""
    if count % len(order):
        raise InputError(
            f"The recipe reorders each run of {len(order)} features in {layer}, which has {count}."
        )
    return np.arange(count).reshape(-1, len(order))[:, order].ravel()


def with_derived_parts(recipe: Recipe, pairs: dict[WeightLayer, WeightLayer]) -> Recipe:
    """`pairs` has the source layer of each target layer."""
    if recipe.states_parts:
        return recipe
    orders: dict[tuple[str, tuple[int, ...]], dict[str, None]] = defaultdict(dict)
    for target, source in pairs.items():
        for key, source_order, target_order in (
            ("output_order", _from_file(source.rows), _from_file(target.rows)),
            ("input_order", source.input_order, target.input_order),
        ):
            if order := _shortest_order(source_order, target_order):
                orders[key, order][re.escape(source.name)] = None
    edits = [Edit(list(names), **{key: order}) for (key, order), names in orders.items()]  # type: ignore[arg-type]
    return dataclasses.replace(
        recipe,
        split=list(_joints(list(pairs.values()))),
        join=list(_joints(list(pairs))),
        edit=[*recipe.edit, *edits],
    )


def _from_file(rows: Array | None) -> Array | None:
    """For each of a part's features in the file's order, its place in the role's order."""
    return None if rows is None else np.argsort(rows)


def _shortest_order(source: Array | None, target: Array | None) -> tuple[int, ...]:
    """For each of the target's features in a run, the source's. Empty if they are in one order."""
    count = max((len(each) for each in (source, target) if each is not None), default=0)
    plain = np.arange(count)
    picks = np.argsort(plain if source is None else source)[plain if target is None else target]
    for run in (run for run in range(1, count + 1) if not count % run):
        if ((picks - plain).reshape(-1, run) == (picks - plain)[:run]).all():
            return tuple(picks[:run].tolist()) if run > 1 else ()
    return ()


def _joints(layers: Sequence[WeightLayer]) -> Iterator[Joint]:
    groups: dict[str, Parts] = defaultdict(dict)
    for layer in layers:
        if layer.rows is not None and layer.name.endswith(f":{layer.part}"):
            groups[layer.name.removesuffix(f":{layer.part}")][layer.part] = np.sort(layer.rows)
    alike: dict[Joint, list[str]] = defaultdict(list)
    for name, parts in groups.items():
        if len(parts) < 2:  # the others have no match, which the report says
            continue
        names, rows = zip(*sorted(parts.items(), key=lambda item: item[1][0]), strict=True)
        sizes, heads = tuple(map(len, rows)), 1 + int((np.diff(rows[0]) > 1).sum())
        joint = Joint((), names, sizes if len(set(sizes)) > 1 else (), heads)
        stated = None if any(n % heads for n in sizes) else rows_of(joint, name, sum(sizes))
        if stated and all(np.array_equal(stated[part], parts[part]) for part in names):
            alike[joint].append(re.escape(name))
        else:
            events.warn(f"The saved recipe lacks the parts of {name}: no rule can state them.")
    return (dataclasses.replace(joint, layers=names) for joint, names in alike.items())
