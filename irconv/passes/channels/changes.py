"""Changes to a graph that are planned first, and made only if all of them can be."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.edit import remove_unused
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.read import required
from irconv.graph.training import freeze, is_frozen


class CannotFoldError(Exception):
    """Names the layer that is in the way."""

    def __init__(self, obstacle: ir.Node | ir.Value) -> None:
        if isinstance(obstacle, ir.Node):
            super().__init__(f"{layer_name(obstacle)} ({obstacle.op_type})")
        else:
            super().__init__(f"the output {obstacle.name}")


@dataclass
class _Version:
    tensor: ir.TensorProtocol
    readers: list[tuple[ir.Node, int]] = field(default_factory=list)


class Changes:
    def __init__(self, model: ir.Model, suffix: str) -> None:
        """`suffix` goes on the names of the values that no longer hold what they did."""
        self.model = model
        self.added: dict[Hashable, ir.Value] = {}
        """New weights, so that layers which share their others can share these too."""
        self._suffix = suffix
        self._versions: dict[ir.Value, dict[Hashable, _Version]] = {}
        self._altered: dict[ir.Value, None] = {}
        self._actions: list[Callable[[], object]] = []

    def weight(self, node: ir.Node, index: int, tensor: ir.TensorProtocol, key: Hashable) -> None:
        """Give a node's stored input other elements. Equal keys stand for equal changes."""
        versions = self._versions.setdefault(required(node, index), {})
        versions.setdefault(key, _Version(tensor)).readers.append((node, index))

    def alters(self, value: ir.Value) -> None:
        self._altered[value] = None

    def then(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    def commit(self) -> None:
        """A weight keeps its name and role. It is copied only for readers that need it unlike."""
        for weight, by_key in self._versions.items():
            versions = list(by_key.values())
            is_needed = len(weight.uses()) > sum(len(version.readers) for version in versions)
            in_place = None if is_needed or weight.is_graph_output() else versions.pop(0)
            for version in versions:
                kind = role(weight) or Role.CONSTANT
                copy = Builder(self.model).stored(weight.name or "", version.tensor, kind)
                freeze(copy, is_frozen(weight))
                for node, index in version.readers:
                    node.replace_input_with(index, copy)
            if in_place:
                weight.const_value = in_place.tensor
                weight.shape = ir.Shape(in_place.tensor.shape.numpy())
        for value in self._altered:
            value.name = f"{value.name}_{self._suffix}"
        for action in self._actions:
            action()
        remove_unused(self.model)


def insert_after(model: ir.Model, port: ir.Value, build: Callable[[Builder], ir.Value]) -> None:
    """Make all that reads an input read what `build` computes from it."""
    readers = port.uses()
    result = build(Builder(model, next(iter(model.graph), None)))
    for node, index in readers:
        node.replace_input_with(index, result)
