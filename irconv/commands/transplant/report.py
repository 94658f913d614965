"""The report of a transplant: what was filled, left and dropped, and what was checked."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

from irconv import events
from irconv.commands.transplant.layers import WeightLayer
from irconv.commands.transplant.parts.stated import with_derived_parts
from irconv.commands.transplant.placement import variables_in
from irconv.commands.transplant.plan import Plan
from irconv.commands.transplant.recipe import Edit, Recipe
from irconv.report import Check, Coverage
from irconv.wording import some_of

VERSION = 1
_FOLLOWS = "not matched, since a layer before has no match"


@dataclass(frozen=True)
class Filled:
    layer: str
    source: str
    tensors: list[str]
    changes: list[str]
    """What was done to the values, beyond putting their axes in the target's order."""


@dataclass(frozen=True)
class Omitted:
    name: str
    tensors: list[str]
    reason: str
    is_partial: bool = False
    """Whether it makes the fill a partial one."""


@dataclass
class TransplantReport:
    irconv: str
    source: dict[str, object]
    into: list[str]
    target: str
    matched_by: str
    filled: list[Filled]
    left: list[Omitted]
    """The target's layers and tensors that are as they were."""
    dropped: list[Omitted]
    """The source's that went nowhere."""
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    coverage: Coverage | None = None
    """Of all checks together; None if no graph was run."""

    @property
    def gaps(self) -> list[Omitted]:
        return [entry for entry in (*self.left, *self.dropped) if entry.is_partial]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n"


def filled(plan: Plan) -> list[Filled]:
    entries: dict[tuple[str, ...], Filled] = {}
    for block in plan.blocks:
        parts = [(block.target, block.source), (block.target_norm, block.source_norm)]
        notes = [*plan.notes.get(block.source, ()), *block.notes]
        for target, source in parts:
            if target and (
                keys := [key for key in _keys(plan, target) if plan.filling.is_whole(key)]
            ):
                origin = source.name if source else "(none: it does nothing)"
                entries.setdefault((target.part, *keys), Filled(target.name, origin, keys, notes))
                notes = []
    copies = [Filled(key, key, [key], []) for key in plan.copied]
    return [*entries.values(), *copies, *(Filled(k, "(the recipe)", [k], []) for k in plan.added)]


def _keys(plan: Plan, layer: WeightLayer) -> list[str]:
    """With the length of a weight that is normed."""
    normed = (x for x in plan.target.weight_norms if variables_in(x.direction).keys() & layer.keys)
    return [*layer.keys, *(key for weight in normed for key in variables_in(weight.length))]


def _why_left(plan: Plan, layer: WeightLayer) -> str:
    if mismatch := plan.matching.shape_mismatches.get(layer):
        return f"{mismatch} does not fit"
    if neighbours := plan.matching.neighbours.get(layer):
        return f"it has no source: at its place, the source has {some_of(map(str, neighbours))}"
    return _FOLLOWS if layer in plan.matching.placeless else "it has no source"


def _gathered(entries: Iterable[Omitted]) -> Iterator[Omitted]:
    """The layers that only follow an unmatched one are one entry, so that it stands out."""
    later = []
    for entry in entries:
        if entry.reason == _FOLLOWS:
            later.append(entry)
        else:
            yield entry
    if later:
        name = some_of([entry.name for entry in later], 1)
        keys = [key for entry in later for key in entry.tensors]
        yield Omitted(name, keys, _FOLLOWS, any(entry.is_partial for entry in later))


def left(plan: Plan) -> list[Omitted]:
    return list(_gathered(_left(plan)))


def dropped(plan: Plan) -> list[Omitted]:
    return list(_gathered(_dropped(plan)))


def _left(plan: Plan) -> Iterator[Omitted]:
    variables = plan.destination.variables
    rest = {key: None for key in variables if not plan.filling.is_whole(key)}
    for layer in sorted(plan.target.all_layers(), key=plan.matching.pairs.__contains__):
        if keys := [key for key in _keys(plan, layer) if key in rest]:
            yield Omitted(str(layer), keys, _why_left(plan, layer), is_partial=True)
            for key in keys:
                del rest[key]
    is_state = {
        key: key in plan.target.others or not variables[key].dtype.is_floating_point()
        for key in rest
    }
    if state := [key for key in rest if is_state[key]]:
        yield Omitted(some_of(state, 1), state, "no weights")
    for key in (key for key in rest if not is_state[key]):
        is_partial = not plan.can_be_checked or key not in plan.destination.buffers
        yield Omitted(key, [key], "it is in no layer that irconv can fill", is_partial)
    if plan.is_described:
        names = {layer.name for layer in plan.source_keys} | plan.source.names_in_file
        for old, new in plan.recipe.rename.items():
            if old not in names:
                yield Omitted(new, [], f"the source has no {old}", is_partial=True)


def _dropped(plan: Plan) -> Iterator[Omitted]:
    used = set(plan.matching.pairs.values())
    taken = {key for layer in used for key in plan.source_keys[layer]} | set(plan.copied)
    shape_mismatches = {source: target for target, source in plan.matching.shape_mismatches.items()}
    for layer in plan.source.all_layers():
        keys = plan.source_keys[layer]
        is_other_part = layer.rows is not None and all(x.name != layer.name for x in used)
        if layer in used or (keys and taken.issuperset(keys) and not is_other_part):
            continue
        taken.update(keys)
        if layer in plan.matching.dropped:
            yield Omitted(str(layer), keys, "the recipe drops it")
        elif layer in shape_mismatches:
            yield Omitted(str(layer), keys, f"it does not fit {shape_mismatches[layer]}")
        else:
            reason = (
                _FOLLOWS if layer in plan.matching.placeless else "it has no match in the target"
            )
            yield Omitted(str(layer), keys, reason, _is_missed(plan, layer))
    for block in plan.blocks:
        for role in block.lost:
            name, reason = f"{block.source.name}'s {role}", f"{block.target.name} has none"
            yield Omitted(name, [], reason, is_partial=not plan.can_be_checked)
    if others := plan.source.others:
        yield Omitted(some_of(others, 1), others, "no weights")


def _is_missed(plan: Plan, layer: WeightLayer) -> bool:
    """A batch norm that vanishes from among the layers that are kept changes their results."""
    if plan.can_be_checked or "variance" not in layer.weights:
        return False
    used, layers = set(plan.matching.pairs.values()), list(plan.source.all_layers())
    if not plan.source.is_ordered:  # it may belong to any layer of its width that has no other
        alike = [other for other in used if other.shape[:1] == layer.shape[:1]]
        return sum(x.is_major for x in alike) > sum("variance" in x.weights for x in alike)
    before = [other for other in layers[: layers.index(layer)] if other.is_major]
    return bool(before) and before[-1] in used


def as_recipe(plan: Plan, report: TransplantReport) -> Recipe:
    """The recipe that was used, with the whole mapping spelt out."""
    rename = dict(plan.recipe.rename)
    namesakes = {x.norm for x in plan.source.layers if x.norm and x.norm.name == x.name}
    for target, source in plan.matching.pairs.items():
        if source not in namesakes:
            rename.setdefault(source.name, target.name)
    taken = set(plan.copied)
    unused = [
        re.escape(layer.name)
        for layer in plan.matching.free_sources(plan.source.all_layers())
        if layer.name not in rename and taken.isdisjoint(plan.source_keys[layer])
    ]
    recipe = with_derived_parts(plan.recipe, plan.matching.pairs)
    return dataclasses.replace(
        recipe,
        edit=[*recipe.edit, *_transposes(plan, report)],
        to=report.target,
        rename=rename,
        drop=list(dict.fromkeys([*plan.recipe.drop, *unused])),
    )


def _transposes(plan: Plan, report: TransplantReport) -> Iterator[Edit]:
    """A state dict does not show that a matrix is not stored as Linear's is."""
    if any(edit.transpose for edit in plan.recipe.edit):
        return
    is_from_torch = report.source["format"] in ("torch", "huggingface")
    is_to_torch = report.target in ("torch", "safetensors")
    names: dict[str, None] = {}
    for target, source in plan.matching.pairs.items():
        is_turned = is_to_torch and target.is_stored_transposed
        if is_turned and (target.rows is not None or source.rows is not None):
            events.warn(f"The saved recipe needs the target's graph to fill {target.name}.")
        elif plan.source.has_graph and is_turned != (is_from_torch and source.is_stored_transposed):
            names[re.escape(source.name.partition(":")[0]) + "(:.*)?"] = None
    if names:
        yield Edit(list(names), transpose=(1, 0))
