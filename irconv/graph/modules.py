"""The source's module tree: the module of each node, their classes, and its state dict."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from irconv.graph.metadata import LAYER, Role

Scope = tuple[str, ...]
"""The path of a module. The model's own is empty."""

_SCOPE, _CLASSES, _STATE, _PINNED = (
    f"irconv.{word}" for word in ("scope", "classes", "state", "pinned")
)


@dataclass(frozen=True)
class Entry:
    """One key of a state dict."""

    tensor: ir.TensorProtocol
    role: Role
    first_key: str
    """The name of its initializer. Tied weights have the same."""
    is_frozen: bool = False
    is_unused: bool = False
    """Whether the source's results do not depend on it, as on the count of a batch norm."""


def scope(node: ir.Node) -> Scope | None:
    """The innermost module that a node ran in, if that is known."""
    found: Scope | None = node.meta.get(_SCOPE)
    return found


def set_scope(node: ir.Node, new: Scope | None) -> None:
    node.meta[_SCOPE] = new


def to_scope(path: str) -> Scope:
    return tuple(path.split(".")) if path else ()


def common_scope(scopes: Collection[Scope]) -> Scope:
    first, last = min(scopes), max(scopes)
    pairs = enumerate(zip(first, last, strict=False))
    return first[: next((index for index, (a, b) in pairs if a != b), len(first))]


def is_within(inner: Scope, outer: Scope) -> bool:
    return inner[: len(outer)] == outer


def is_index(part: str) -> bool:
    """Whether this is the name of an item of a Sequential or a ModuleList."""
    return part.isascii() and part.isdecimal() and len(part) < 5 and part == str(int(part))


def is_nameless(node: ir.Node) -> bool:
    """Whether its layer is only called after its module and its operator, as `encoder.add` is."""
    name = to_scope(node.metadata_props.get(LAYER, ""))
    return bool(name) and name[:-1] == scope(node) and name[-1].isalpha() and name[-1].islower()


def classes(model: ir.Model) -> Mapping[Scope, str] | None:
    """As far as they are known. None if the source's names tell of no tree."""
    found: Mapping[Scope, str] | None = model.graph.meta.get(_CLASSES)
    return found


def set_classes(model: ir.Model, new: Mapping[Scope, str]) -> None:
    model.graph.meta[_CLASSES] = new


def state_dict(model: ir.Model) -> Mapping[str, Entry] | None:
    """That of a PyTorch source."""
    found: Mapping[str, Entry] | None = model.graph.meta.get(_STATE)
    return found


def set_state_dict(model: ir.Model, new: Mapping[str, Entry] | None) -> None:
    model.graph.meta[_STATE] = new
    pin_weights(model, ())


def pinned_weights(model: ir.Model) -> Collection[str]:
    """Those that no pass may store in another arrangement."""
    names: Collection[str] = model.graph.meta.get(_PINNED, ())
    return names


def pin_weights(model: ir.Model, names: Collection[str]) -> None:
    model.graph.meta[_PINNED] = frozenset(names)
