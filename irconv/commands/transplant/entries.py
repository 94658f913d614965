"""Tensors that come with no graph, gathered into layers by their names or by their order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from irconv.commands.transplant import words
from irconv.errors import InputError
from irconv.graph import weights_alone
from irconv.graph.dims import static_dims

_PLAIN_GROUPS = {"1": ["weight"], "2": ["weight", "bias"]}


@dataclass
class Entry:
    """The tensors of one layer, as the file has them."""

    name: str
    tensors: dict[str, ir.TensorProtocol] = field(default_factory=dict)
    word: str = ""
    """What the file calls the weight."""

    @property
    def rank(self) -> int:
        return len(self.tensors["weight"].shape) if "weight" in self.tensors else 1


def named_entries(
    tensors: Mapping[str, ir.TensorProtocol],
    own_words: Mapping[str, str],
    aliases: Mapping[str, str] | None = None,
) -> tuple[list[Entry], list[str]]:
    """The layers that the names tell, and the keys of the tensors that are no weights."""
    entries: dict[str, Entry] = {}
    others = []
    names = {
        key: words.split_name((aliases or {}).get(key, key), own_words, len(x.shape))
        for key, x in tensors.items()
    }
    separable = {name for name, _, word in names.values() if word in words.POINTWISE}
    for key, tensor in tensors.items():
        if not tensor.dtype.is_floating_point() or words.is_optimiser_state(key, tensors):
            others.append(key)
            continue
        name, role, word = names[key]
        if name in separable:
            name += ".depthwise" if word in words.DEPTHWISE else ".pointwise"
        if role is None or (name in entries and role in entries[name].tensors):
            name, role = (aliases or {}).get(key, key), "scale"
        entry = entries.setdefault(name, Entry(name))
        entry.tensors[role] = tensor
        entry.word = word if role == "weight" else entry.word
    return [_settled(entry) for entry in entries.values()], others


def listed_entries(model: ir.Model, groups: Mapping[str, Sequence[str]]) -> list[Entry]:
    """The layers of an unnamed list, each under the name of its first array."""
    entries = []
    for group in weights_alone.groups(model):
        name = group[0].name or ""
        if (roles := (groups or _PLAIN_GROUPS).get(str(len(group)))) is None:
            arrays = ", ".join(f"{value.name} {list(static_dims(value))}" for value in group)
            raise InputError(
                f"The list does not give the roles of these {len(group)} arrays: {arrays}.\n"
                f"The candidates are {', '.join(words.LIST_ROLES)}.\n"
                f"Give their order in a recipe: under [groups], {len(group)} = [...]."
            )
        pairs = zip(roles, (value.const_value for value in group), strict=True)
        tensors = {role: tensor for role, tensor in pairs if tensor and role != "skip"}
        entries += [_settled(Entry(name, tensors))] if tensors else []
    return entries


def _settled(entry: Entry) -> Entry:
    """Many frameworks call a norm's scale and shift its weight and bias."""
    if entry.rank < 2:
        for old, new in ("weight", "scale"), ("bias", "shift"):
            if old in entry.tensors and new not in entry.tensors:
                entry.tensors[new] = entry.tensors.pop(old)
    return entry


def plain_statistics(entry: Entry, epsilon: float | None) -> float | None:
    """Turn sums into averages, and an inverse deviation into a variance. Return the epsilon."""
    tensors = entry.tensors

    def replace(role: str, old: ir.TensorProtocol, values: np.typing.ArrayLike) -> None:
        tensors[role] = ir.Tensor(np.asarray(values, np.float64))
        tensors[role].meta.update(old.meta)

    if count := tensors.pop("count", None):
        if count.size != 1 or not (total := float(count.numpy().item())) > 0:
            raise InputError(
                f"The count of {entry.name} is {count.numpy()!s:.40}, and not one number above 0.\n"
                "Were its statistics gathered before the model was saved?"
            )
        for role in tensors.keys() & {"mean", "variance"}:
            replace(role, tensors[role], tensors[role].numpy().astype(np.float64) / total)
    if inverse := tensors.pop("inverse_deviation", None):
        epsilon = epsilon or 0.0  # if it is unknown, it stays in the variance
        replace("variance", inverse, inverse.numpy().astype(np.float64) ** -2 - epsilon)
    return epsilon


def joined(entries: Sequence[Entry], belongs: Callable[[Entry, Entry], bool]) -> list[Entry]:
    """Make one of neighbours that belong together and have no role in common."""
    result: list[Entry] = []
    for entry in entries:
        last = result[-1] if result else None
        if last and last.tensors.keys().isdisjoint(entry.tensors) and belongs(last, entry):
            result[-1] = Entry(last.name, last.tensors | entry.tensors, last.word or entry.word)
        else:
            result.append(entry)
    return result


def is_scale_of(norm: Entry, entry: Entry) -> bool:
    """Whether this completes a batch norm that holds only its statistics, as Caffe's does."""
    tensors = norm.tensors
    is_bare = tensors.keys() == {"mean", "variance", "count"} and entry.rank == 1
    return is_bare and all(t.size == tensors["mean"].size for t in entry.tensors.values())


def is_norm_of(layer: Entry, entry: Entry) -> bool:
    if layer.rank < 2 or entry.rank > 1 or "variance" not in entry.tensors:
        return False
    return entry.tensors["variance"].size in layer.tensors["weight"].shape.numpy()
