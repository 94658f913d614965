"""Give each layer and tensor its path in the generated module, and collect the state dict.

From a PyTorch source, a weight's path is its key there, and nothing else enters the state dict.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, Reference
from irconv.codegen.names import Namespace
from irconv.codegen.operands import Layer, Weight
from irconv.codegen.outline import Member
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.modules import (
    Scope,
    classes,
    common_scope,
    is_index,
    is_within,
    scope,
    state_dict,
    to_scope,
)
from irconv.graph.tensors import lazy
from irconv.graph.training import is_frozen

from . import loader
from .words import MODULE_MEMBERS, SELF, fixed_dtype, nn, torch

_CONVERSIONS = {
    ir.DataType.FLOAT16: "half",
    ir.DataType.BFLOAT16: "bfloat16",
    ir.DataType.DOUBLE: "double",
}
_SPELLED_OUT = 8  # a constant of up to this many elements is worth reading
_MADE_UP = re.compile(r"(val|const|_?tensor_constant|lifted_tensor)?[_\d]*")
_COUNT = "num_batches_tracked"


class Members:
    def __init__(self, model: ir.Model) -> None:
        self.constructors: dict[Scope, Expr | None] = {}
        """Of layers and tensors. One that is only tied to another has none."""
        self.layers: set[Scope] = set()
        self.parameters: dict[Scope, bool] = {}
        """Whether each is frozen."""
        self.state: dict[str, ir.TensorProtocol] = {}
        self.constants: dict[str, ir.TensorProtocol] = {}
        """The long ones that are in no state dict."""
        self.ties: dict[Scope, list[Scope]] = defaultdict(list)
        """For a path in `state`, the others that hold the same tensor."""
        self.source = state_dict(model)
        self._has_tree = classes(model) is not None
        self.is_large = loader.is_large(x.const_value for x in model.graph.initializers.values())
        self._keys: dict[str, list[Scope]] = defaultdict(list)
        self._children: dict[Scope, set[str]] = defaultdict(set)
        self._names: dict[Scope, Namespace] = {}
        self._paths: dict[Scope, Scope] = {(): ()}
        self._homes: dict[object, Scope] = {}
        self._shared: dict[object, Scope] = {}
        self._uses: list[tuple[Reference, ir.Value, Scope]] = []
        self._digests: dict[object, str] = {}
        for key, entry in (self.source or {}).items():
            self._keys[entry.first_key].append(self.path_of(to_scope(key)))
        for node in model.graph.all_nodes():
            self.path_of(scope(node) or ())

    def path_of(self, original: Scope) -> Scope:
        """Only the names of a PyTorch source stay as they are, whatever they hold."""
        if original not in self._paths:
            parent, name = self.path_of(original[:-1]), original[-1]
            is_kept = self.source is not None or is_index(name)
            self._children[parent].add(name := name if is_kept else self._claim(parent, name)[-1])
            self._paths[original] = (*parent, name)
        return self._paths[original]

    def fits(self, layer: Layer, node: ir.Node) -> bool:
        """Whether the layer's own names for its weights are the source's."""
        return not self._keyed(layer) or self._source_home(layer, node) is not None

    def layer(self, layer: Layer, node: ir.Node) -> Member:
        own = self.path_of(scope(node) or ())
        home = self._source_home(layer, node) if self._keyed(layer) else None
        if home is None and (layer._weights or own):
            home = self._shared.get(_identity(layer, () if layer._weights else own))
        if home is None or home not in self.layers:
            is_leaf = bool(own) and not self._children[own] and own not in self.layers
            home = home or (own if is_leaf else self._new_layer_path(own, node))
            self._declare(layer, home)
            if layer._weights or is_leaf:
                self._shared[_identity(layer, () if layer._weights else own)] = home
        return Member(home, "nn.Module")

    def is_empty_item(self, path: Scope) -> bool:
        return (
            bool(path) and is_index(path[-1]) and not (path in self.layers or self._children[path])
        )

    def add_item(self, path: Scope, constructor: Expr) -> Member:
        self.constructors[path] = constructor
        self.layers.add(path)
        return Member(path, "nn.Module")

    def tensor(self, value: ir.Value, user: Scope) -> Reference:
        """It is settled by `finish`, when all layers have their places."""
        self._uses.append((reference := Reference(), value, user))
        reference._target = SELF
        return reference

    def finish(self, used: Iterable[Expr]) -> None:
        """Place the tensors among these expressions, and what else the source's state dict has."""
        wanted = set(used)
        uses = [use for use in self._uses if use[0] in wanted]
        users: dict[ir.Value, list[Scope]] = defaultdict(list)
        for _, value, user in uses:
            users[value].append(user)
        for reference, value, user in uses:
            reference._target = Member(self._place(value, user, users[value]), "Tensor")
        self._add_unused_keys()

    def foreign_keys(self) -> list[str]:
        """Those that stand for weights of the source, under other names or in other shapes."""
        held = {*self.state, *(".".join(x) for paths in self.ties.values() for x in paths)}
        if self.source is None or held >= self.source.keys():
            return []
        return [key for key in self.state if key not in self.source]

    def _keyed(self, layer: Layer) -> dict[str, Weight]:
        return {slot: x for slot, x in layer._weights.items() if x.value.name in self._keys}

    def _source_home(self, layer: Layer, node: ir.Node) -> Scope | None:
        first = next(iter(self._keyed(layer).values()))
        homes = [key[:-1] for key in self._keys[first.value.name or ""]]
        homes.sort(key=lambda home: not is_within(home, scope(node) or ()))
        return next((home for home in homes if home and self._can_hold(home, layer)), None)

    def _can_hold(self, home: Scope, layer: Layer) -> bool:
        assert self.source is not None
        if home in self.layers:
            return self._shared.get((home, *_identity(layer, ()))) == home
        if "running_mean" in layer._weights and ".".join((*home, _COUNT)) not in self.source:
            return False
        for slot, weight in layer._weights.items():
            if (entry := self.source.get(".".join((*home, slot)))) is None:
                if weight.value.name in self._keys or role(weight.value) != Role.PARAMETER:
                    return False
            elif entry.tensor.shape != weight.tensor.shape or not (
                weight.is_rearranged or entry.first_key == weight.value.name
            ):
                return False
        return True

    def _new_layer_path(self, own: Scope, node: ir.Node) -> Scope:
        kind = node.op_type.lower()
        if not own:
            return self._claim((), layer_name(node), kind)
        return self._claim(self._holder(own), layer_name(node).rpartition(".")[2], kind)

    def _declare(self, layer: Layer, home: Scope) -> None:
        constructor = layer._constructor
        dtype = next((weight.tensor.dtype for weight in layer._weights.values()), None)
        if dtype in _CONVERSIONS:
            constructor = getattr(constructor, _CONVERSIONS[dtype])()
        else:
            dtype = ir.DataType.FLOAT
        self.constructors[home] = constructor
        self.layers.add(home)
        self._shared[home, *_identity(layer, ())] = home
        for slot, weight in layer._weights.items():
            path, tensor, is_statistic = (*home, slot), weight.tensor, slot.startswith("running_")
            if tensor.dtype != dtype:  # a layer has one type, which the file must give
                tensor = lazy(tensor.numpy, tensor.shape.numpy(), dtype)
            if not is_statistic:
                is_learned = role(weight.value) == Role.PARAMETER
                self.parameters[path] = not is_learned or is_frozen(weight.value)
            # `.to()` replaces a buffer, which would break a tie.
            is_tied = not (
                is_statistic or weight.is_rearranged or role(weight.value) != Role.PARAMETER
            )
            self._store(path, tensor, weight.value.name if is_tied else path)

    def _store(self, path: Scope, tensor: ir.TensorProtocol, identity: object) -> None:
        if (first := self._homes.setdefault(identity, path)) == path:
            self.state[".".join(path)] = tensor
        else:
            self.ties[first].append(path)

    def _place(self, value: ir.Value, user: Scope, users: list[Scope]) -> Scope:
        tensor, name, kind = value.const_value, value.name or "", role(value) or Role.CONSTANT
        assert tensor is not None
        if name in self._keys and self.source and self.source[name].tensor.shape == tensor.shape:
            keys = self._keys[name]
            path = next((x for x in keys if is_within(x, user)), self._homes.get(name, keys[0]))
            if not self._is_held(path):
                self._add_tensor(path, tensor, kind, is_frozen(value), name)
            return path
        if kind == Role.CONSTANT and (self.source is not None or tensor.size <= _SPELLED_OUT):
            return self._constant(value, self._holder(user))
        if name not in self._homes:
            named = to_scope(name)
            is_named = self._has_tree and len(named) > 1 and named[:-1] in self._paths
            holder = self._holder(self._paths[named[:-1]] if is_named else common_scope(users))
            path = self._claim(holder, self._tensor_name(value, holder), "weight")
            self._add_tensor(path, tensor, kind, is_frozen(value), name)
        return self._homes[name]

    def _constant(self, value: ir.Value, holder: Scope) -> Scope:
        """Each module has its own, so that it need not be handed down."""
        if (holder, value) not in self._homes:
            tensor, path = (
                value.const_value,
                self._claim(holder, self._tensor_name(value, holder), "weight"),
            )
            assert tensor is not None
            if self.source is None:
                self._add_tensor(path, tensor, Role.CONSTANT, False, (holder, value))
            else:
                self.constructors[path] = nn.Buffer(self._contents(tensor, path), persistent=False)
                self._homes[holder, value] = path
        return self._homes[holder, value]

    def _contents(self, tensor: ir.TensorProtocol, path: Scope) -> Expr:
        """A large model is built on the meta device, where a literal would be lost."""
        if not self.is_large and (literal := _spelled_out(tensor)):
            return literal
        digest = tensor.dtype, tensor.shape.numpy(), hashlib.sha256(tensor.tobytes()).digest()
        self.constants.setdefault(key := self._digests.setdefault(digest, ".".join(path)), tensor)
        return Name(loader.CONSTANTS)[key]

    def _add_tensor(
        self, path: Scope, tensor: ir.TensorProtocol, kind: Role, frozen: bool, identity: object
    ) -> None:
        dtype = None if tensor.dtype == ir.DataType.FLOAT else fixed_dtype(tensor.dtype)
        zeros = torch.zeros(*tensor.shape.numpy() or ((),), dtype=dtype)
        if kind == Role.PARAMETER:
            self.constructors[path], self.parameters[path] = nn.Parameter(zeros), frozen
        else:
            is_shown = kind == Role.CONSTANT or self.source is None
            self.constructors[path] = nn.Buffer((is_shown and _spelled_out(tensor)) or zeros)
        if identity in self._homes and kind == Role.PARAMETER:
            self.constructors[path] = None
        self._store(path, tensor, identity)

    def _add_unused_keys(self) -> None:
        for key, entry in (self.source or {}).items():
            if self._is_held(path := to_scope(key)):
                continue
            if path[:-1] in self.layers and path[-1] == _COUNT:
                self.state[key] = entry.tensor
            elif (
                entry.is_unused
                or entry.role == Role.CONSTANT
                or any(map(self._is_held, self._keys[entry.first_key]))
            ):
                self._add_tensor(path, entry.tensor, entry.role, entry.is_frozen, entry.first_key)

    def _is_held(self, path: Scope) -> bool:
        return path in self.constructors or path in self.parameters or ".".join(path) in self.state

    def _tensor_name(self, value: ir.Value, holder: Scope) -> str:
        name = value.name or ""
        name = name.rpartition(".")[2] if holder or self.source is not None else name
        return "constant" if _MADE_UP.fullmatch(name) and role(value) == Role.CONSTANT else name

    def _holder(self, path: Scope) -> Scope:
        """The nearest module that is neither a layer nor a list."""
        while path and (path in self.layers or any(map(is_index, self._children[path]))):
            path = path[:-1]
        return path

    def _claim(self, parent: Scope, name: str, fallback: str = "layer") -> Scope:
        if parent not in self._names:
            self._names[parent] = Namespace([*MODULE_MEMBERS, *self._children[parent]])
        self._children[parent].add(unique := self._names[parent].claim(name, fallback))
        return *parent, unique


def _identity(layer: Layer, place: Scope) -> tuple[object, ...]:
    return place, str(layer._constructor), *((k, x.value) for k, x in layer._weights.items())


def _spelled_out(tensor: ir.TensorProtocol) -> Expr | None:
    if not tensor.size or tensor.dtype == ir.DataType.BFLOAT16:
        return None
    is_implied = tensor.dtype in (ir.DataType.INT64, ir.DataType.BOOL, ir.DataType.FLOAT)
    if tensor.size <= _SPELLED_OUT:
        return torch.tensor(tensor.numpy(), dtype=None if is_implied else fixed_dtype(tensor.dtype))
    is_row = tensor.dtype == ir.DataType.INT64 and tensor.shape.numpy()[:-1] in ((), (1,))
    if is_row and np.array_equal(tensor.numpy().ravel(), np.arange(tensor.size)):
        return (
            torch.arange(tensor.size)[None] if len(tensor.shape) > 1 else torch.arange(tensor.size)
        )
    return None
