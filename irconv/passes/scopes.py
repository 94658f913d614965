"""Find the module of each node, from exporters' notes or from the names of weights."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import onnx_ir as ir

from irconv.graph.contents import is_short_integers
from irconv.graph.metadata import LAYER, Role, role
from irconv.graph.modules import (
    Scope,
    classes,
    common_scope,
    is_index,
    is_within,
    scope,
    set_classes,
    set_scope,
    to_scope,
)
from irconv.graph.moves import MOVES
from irconv.graph.read import is_op, is_stored, reads, upstream_of
from irconv.passes.names import exported_scope

MAX_DEPTH = 24


def scopes_from_exporter(model: ir.Model) -> None:
    """As PyTorch's exporters note them, else as the names of the weights suggest."""
    if classes(model) is not None:
        return
    found = {node: exported_scope(node) for node in model.graph}
    if not any(found.values()):
        weighted = {node: name for node in model.graph if (name := _owner_of_weights(node))}
        found |= _by_layer_names(model, {to_scope(name)[:-1] for name in weighted.values()} - {()})
        found |= weighted
    kinds = dict(itertools.chain.from_iterable(map(_exported_classes, model.graph)))
    _set_scopes(model, found, kinds)


def scopes_from_layers(model: ir.Model) -> None:
    """For a frontend that names each layer by its path."""
    _set_scopes(model, {node: node.metadata_props.get(LAYER) for node in model.graph}, {})


def _set_scopes(model: ir.Model, found: dict[ir.Node, str | None], kinds: dict[Scope, str]) -> None:
    scopes = {node: to_scope(path) for node, path in found.items() if path is not None}
    is_list = any(path and is_index(path[0]) for path in scopes.values())
    if 1 - is_list < max(map(len, scopes.values()), default=0) <= MAX_DEPTH:
        set_classes(model, kinds)
        for node, path in scopes.items():
            set_scope(node, path)


def _owner_of_weights(node: ir.Node) -> str | None:
    origins = (
        upstream_of(value, *MOVES) for value in node.inputs if value and not is_op(node, *MOVES)
    )
    for weight in (value for value in origins if role(value) == Role.PARAMETER):
        owner, _, last = (weight.name or "").rpartition(".")
        if last in ("weight", "bias") or last.startswith(("weight_", "bias_")):
            return owner
    return None


def _by_layer_names(model: ir.Model, modules: set[Scope]) -> dict[ir.Node, str]:
    """irconv's own files name a node `module.relu`, or `module.add` if that is no module itself."""
    names = {node: node.metadata_props.get(LAYER, "") for node in model.graph}
    return {
        node: name.removesuffix(f".{node.op_type.lower()}")
        for node, name in names.items()
        if to_scope(name)[:-1] in modules
    }


def _exported_classes(node: ir.Node) -> list[tuple[Scope, str]]:
    with suppress(KeyError, ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        paths, kinds = (
            ast.literal_eval(node.metadata_props[f"pkg.torch.onnx.{key}"])[:-1]
            for key in ("name_scopes", "class_hierarchy")
        )
        return [(to_scope(x), y.rpartition(".")[2]) for x, y in zip(paths, kinds, strict=True)]
    return []


def complete_scopes(model: ir.Model) -> None:
    """Put each node that has no module into that of a neighbour.

    Before: layer1.0.bn2 -> Add -> Relu -> layer1.1.conv1
    After:  the Add and the Relu are in layer1.0, which has seen all that they read

    The nodes between two modules are divided where the fewest tensors are alive.
    """
    if classes(model) is None:
        return
    nodes, tree = list(model.graph), _Tree(model)
    alive = alive_after(nodes)
    for is_known, group in itertools.groupby(
        range(len(nodes)), lambda i: scope(nodes[i]) is not None
    ):
        places = list(group)
        first, end = places[0], places[-1] + 1
        if is_known:
            for index in places:
                tree.enter(nodes[index], scope(nodes[index]) or ())
            continue
        before = (scope(nodes[first - 1]) or ()) if first else ()
        after = (scope(nodes[end]) or ()) if end < len(nodes) else ()
        cut = min(reversed(range(first, end + 1)), key=lambda i: alive[i - 1] if i else 0)
        cut -= cut > first and is_op(nodes[cut - 1], "Pad")
        for node in nodes[first:cut]:
            tree.enter(node, before := tree.following(node, before, after))
        for node in nodes[cut:end]:
            tree.enter(node, tree.preceding(node, before, after))


def tensors_read(node: ir.Node) -> list[ir.Value]:
    """Without weights, sizes, and what its own subgraphs compute."""
    found = (x for x in reads(node) if x.graph is node.graph and not is_stored(x))
    return [value for value in found if not is_short_integers(value)]


def last_readers(nodes: Sequence[ir.Node]) -> dict[ir.Value, int]:
    """An output is read after the last node."""
    last = {value: index for index, node in enumerate(nodes) for value in tensors_read(node)}
    outputs = (value for node in nodes for value in node.outputs if value.is_graph_output())
    return last | dict.fromkeys(outputs, len(nodes))


def alive_after(nodes: Sequence[ir.Node]) -> list[int]:
    last, changes = last_readers(nodes), [0] * (len(nodes) + 1)
    for index, node in enumerate(nodes):
        for value in filter(last.__contains__, node.outputs):
            changes[index] += 1
            changes[last[value]] -= 1
    return list(itertools.accumulate(changes))


class _Tree:
    def __init__(self, model: ir.Model) -> None:
        paths = {
            path[: end + 1]
            for x in model.graph
            for path in [scope(x) or ()]
            for end in range(len(path))
        }
        self._modules = {path[:-1] for path in paths} | {()}
        self._lists = {path[:-1] for path in paths if is_index(path[-1])}
        self._paths = paths
        self._seen: dict[Scope, set[ir.Value]] = defaultdict(set)
        self._operators: dict[Scope, set[str]] = defaultdict(set)

    def enter(self, node: ir.Node, path: Scope) -> None:
        set_scope(node, path)
        for end in range(1, len(path) + 1):
            self._seen[path[:end]].update(tensors_read(node), node.outputs)
            self._operators[path[: end - 1]].add(node.op_type)

    def following(self, node: ir.Node, before: Scope, after: Scope) -> Scope:
        shared, operands = len(common_scope([before, after])), tensors_read(node)
        for path in (before[:end] for end in range(len(before), shared - 1, -1)):
            is_free = path in self._modules and (
                len(path) == shared or self._takes(path, node, after)
            )
            if is_free and path not in self._lists:
                return path
            if (
                is_free
                and len(before) == len(path) + 1
                and len(operands) == 1
                and is_index(before[-1])
            ):
                item = (*path, str(int(before[-1]) + 1))
                if item not in self._paths and before not in self._modules:
                    return item
        return before[:shared]

    def preceding(self, node: ir.Node, before: Scope, after: Scope) -> Scope:
        shared = common_scope([before, after])
        readers = [scope(reader) for value in node.outputs for reader in value.consumers()]
        inner = (after[:end] for end in range(len(after), len(shared), -1))
        for path in (x for x in inner if x in self._modules and x not in self._lists):
            if all(other is not None and is_within(other, path) for other in readers):
                return path
        return shared

    def _takes(self, path: Scope, node: ir.Node, after: Scope) -> bool:
        """The last item of a list takes no operator that the others lack, such as a final pool."""
        if not self._seen[path].issuperset(tensors_read(node)):
            return False
        ends = [end for end, part in enumerate(path) if is_index(part) and part != "0"]
        left = [path[:end] for end in ends if not is_within(after, path[:end])]
        return all(node.op_type in self._operators[each] for each in left)
