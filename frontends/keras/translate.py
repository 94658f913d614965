"""Turn a model's description into ONNX, a layer at a time."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from irconv.errors import Error, InputError, UnsupportedError
from irconv.graph.build import new_model
from irconv.graph.dims import Dim, set_dims
from irconv.graph.read import producer, required
from irconv.graph.refusals import DOMAIN
from irconv.graph.training import note_lost
from irconv.options.values import Shape

from . import layers, ops  # noqa: F401  (they fill the table)
from .arguments import is_serialised
from .builder import LayerBuilder, Type, Value, data_type, is_float
from .foreign import convert_foreign, rehearse, unfold
from .network import Description, LayerSpec, Port, Variable, flatten, map_nest, pack
from .rehearsal import Rehearsal
from .session import Session
from .states import State
from .table import TABLE, UnknownError
from .walk import Walk

_POLICIES = {
    "bfloat16": (Type.BFLOAT16, Type.BFLOAT16),
    "float16": (Type.FLOAT16, Type.FLOAT16),
    "float32": (Type.FLOAT, Type.FLOAT),
    "float64": (Type.DOUBLE, Type.DOUBLE),
    "mixed_bfloat16": (Type.BFLOAT16, Type.FLOAT),
    "mixed_float16": (Type.FLOAT16, Type.FLOAT),
}
"""The types of a layer's computation and of its variables."""


class Translation(Walk):
    def __init__(
        self,
        description: Description,
        name: str,
        source: str,
        keras: Session,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        super().__init__()
        self._description, self._keras, self._rehearsal = description, keras, rehearsal
        self._b = LayerBuilder(new_model(name, source), description.version, self._within)
        self._depth = 0
        self._shapes: Mapping[str, Shape] = {}
        self._named: set[Value] = set()
        self.traceable: set[str] = set()
        """The results of layers, which Keras can compute too."""

    @property
    def has_masks(self) -> bool:
        return bool(self._b.masks)

    @property
    def states(self) -> list[State]:
        return [state for states in self._b.states.values() for state in states]

    def build(self, shapes: Mapping[str, Shape]) -> ir.Model:
        b, root, self._shapes = self._b, self._description.model, shapes
        ports = self._description.inputs or [Port(name, None) for name in shapes]
        if not ports:
            raise InputError("The model does not say what it reads. Give --input-shape NAME=...")
        inputs = [self._input(port, shapes.get(port.name)) for port in ports]
        argument = pack(root, ports, inputs)
        with self._modes_of(root, {}):
            results = (self.enter if root.is_plain_model else self.apply)(root, [argument], {})
        if not flatten(results):
            raise InputError("The model has no outputs.")
        for name, value in zip(self._output_names(results), flatten(results), strict=True):
            is_named = value in self._named and value.name != name
            if value in b.complex:
                with b.layer(name):
                    [value] = b.refuse(UnsupportedError("its result is complex"), [value])
            b.output(b.Identity(value) if is_named else value, name)
        for state in self.states:
            with b.layer(state.layer.name):
                b.output(b.Identity(state.latest), state.output_name)
        return b.model

    def _input(self, port: Port, given: Shape | None) -> Value:
        if given is None and port.shape is None:
            raise InputError(f"The shape of {port.name} is unknown. Give --input-shape.")
        if given is not None and port.shape is not None and len(given) != len(port.shape):
            raise InputError(
                f"--input-shape gives {port.name} {len(given)} axes, and the model declares "
                f"{len(port.shape)}: {tuple(port.shape)}."
            )
        shape: list[Dim | None] = list((port.shape or ()) if given is None else given)
        if shape and shape[0] is None:
            shape[0] = "batch"
        try:
            return self._b.input(port.name, shape, data_type(port.dtype))
        except UnknownError:
            raise UnsupportedError(f"The input {port.name} is {port.dtype}.") from None

    def _output_names(self, results: Any) -> list[str]:
        """Its key in a dict, else its layer's name; numbered if that is taken."""
        values, names = flatten(results), list[str]()
        keys = sorted(results) if isinstance(results, dict) else []
        for index, value in enumerate(values):
            own = value.name if value in self._named else None
            name = str(keys[index]) if len(keys) == len(values) else own or "output"
            is_other = name != own and name in self.traceable
            if is_other:  # a layer has the name of this key
                next(v for v in self._named if v.name == name).name = f"{name}#0"
                self.traceable.remove(name)
            is_taken = name in names or any(name == x.name for x in self._b.graph.inputs)
            names.append(f"{name}_{index}" if is_taken else name)
        return names

    def call(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._modes_of(layer, kwargs):
            return super().call(layer, args, kwargs)

    @contextmanager
    def _modes_of(self, layer: LayerSpec, kwargs: dict[str, Any]) -> Iterator[None]:
        """Earlier releases of Keras 3 save these layers' default `training=False` as if given."""
        b, outer = self._b, (self._b.is_frozen, self._b.is_inference)
        b.is_frozen |= not getattr(layer.live, "trainable", layer.config.get("trainable", True))
        is_default = (3, 0) <= b.release < (3, 16) and re.search(
            "Dropout|Noise|LSTM|GRU|RNN|Attention", layer.kind
        )
        follows = self._rehearsal and id(layer.live) in self._rehearsal.following
        b.is_inference |= kwargs.get("training") is False and not (is_default or follows)
        try:
            yield
        finally:
            b.is_frozen, b.is_inference = outer

    def record(self, name: str, tensor: Any) -> Any:
        if not isinstance(tensor, Value):
            raise InputError(f"{name} gives {reprlib.repr(tensor)}, which is no tensor.")
        if self._depth or tensor in self._b.complex:
            return tensor
        b = self._b
        if tensor in self._named or tensor.producer() is None or b.is_weight(tensor):
            with b.layer(name):
                tensor = self._masked_like(tensor, b.Identity(tensor))
        if name in self._shapes:  # the network is to start here, and later layers fit that shape
            tensor.dtype = Type.FLOAT if _is_refused(tensor) else tensor.dtype or Type.FLOAT
            set_dims(tensor, self._shapes[name])
        tensor.name = name
        self._named.add(tensor)
        self.traceable.add(name)
        return tensor

    def attach_mask(self, tensor: Any, mask: Any) -> None:
        self._b.masks[tensor] = self._b.tensor(mask)

    def missing(self, first: Any) -> Any:
        return first if _is_refused(first) else super().missing(first)

    def apply(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        b = self._b
        args, kwargs = map_nest(self._operand, [args, kwargs])
        inputs = [item for item in flatten([args, kwargs]) if isinstance(item, Value)]
        refusal: Error | None = None
        try:
            try:
                if b.complex.intersection(inputs):
                    raise UnknownError("its input is complex")
                if not any(map(_is_refused, inputs)) or layer.kind not in TABLE:
                    return self._from_table(layer, args, kwargs)
            except UnknownError as unknown:
                return self._from_keras(layer, args, kwargs, f"{layer.kind}: {unknown}")
        except Error as error:
            refusal = error
        with b.layer(layer.name):
            return b.refuse(refusal, inputs)[0]

    def _operand(self, item: Any) -> Any:
        if isinstance(item, Variable):
            return self._b.variable(item, ".".join([*item.owner, item.name]))
        return item

    @contextmanager
    def _unnamed(self) -> Iterator[None]:
        """For the parts of a layer, whose results Keras does not show."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _within(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._unnamed():
            return self.call(layer, args, kwargs)

    def _from_table(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (entry := TABLE.get(layer.kind)) is None:
            raise UnknownError("irconv does not know it")
        b, keys = self._b, layer.config | kwargs
        if layer.kind.startswith(("ops.", "tf.")):
            policy = None
            keys = keys if layer.kind.startswith("ops.") else _without_policy(layer.config) | kwargs
        else:
            policy, keys = _policy(layer.config.get("dtype")), _without_policy(keys)
        compute, held = policy or (Type.FLOAT, Type.FLOAT)
        with b.translating(layer, held if entry.precise else compute):
            if policy and layer.config.get("autocast") is not False and layer.kind != "Embedding":
                args = map_nest(lambda x: self._autocast(x, b.dtype), args)
            results = entry.apply(b, args, keys)
            if entry.precise:
                results = map_nest(lambda y: self._autocast(y, compute), results)
            given = [x for x in flatten(args) if isinstance(x, Value)]
            results = map_nest(lambda y: b.Identity(y) if _is_among(y, given) else y, results)
            if entry.masks and given and isinstance(results, Value):
                self._masked_like(given[0], results)
        return results

    def _from_keras(
        self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any], reason: str
    ) -> Any:
        if any(isinstance(x, Value) and _is_refused(x) for x in flatten([args, kwargs])):
            raise UnsupportedError(reason)
        b = self._b
        try:
            layer = layer if layer.live is not None else self._keras.revive(layer)
            if layer.is_plain_model:  # a subclass that leaves `call` alone
                return self.enter(layer, args, kwargs)
            rehearsal = None if b.is_inference else self._rehearsal
            if rehearsal:
                rehearse(rehearsal, layer, args, kwargs)
            if layer.kind not in TABLE and (
                found := unfold(b, self._keras.describer, layer, args, kwargs)
            ):
                with self._unnamed():
                    results = self.run(*found, {})
                return self._as_in_training(rehearsal, layer, results) if rehearsal else results
            with b.layer(layer.name):
                return convert_foreign(b, layer, args, kwargs, self._rehearsal)
        except Error as error:
            raise UnsupportedError(f"{reason}, and {error}") from None

    def _as_in_training(self, rehearsal: Rehearsal, layer: LayerSpec, results: Any) -> Any:
        """Add what the layer's own code does in training. Its sublayers have added theirs."""
        if id(layer.live) in rehearsal.changing:
            note_lost(self._b.model, f"what {layer.name or 'the model'} does only in training mode")
        if noise := rehearsal.noises.get(id(layer.live)):
            with self._b.layer(layer.name):
                dropped = self._b.dropped(results, noise.rate, noise.shared_axes)
            return self._masked_like(results, dropped)
        return results

    def _autocast(self, x: Any, dtype: Type) -> Any:
        if not isinstance(x, Value) or not is_float(x):
            return x
        return self._masked_like(x, self._b.tensor(x, dtype))

    def _masked_like(self, x: Value, y: Value) -> Value:
        if x in self._b.masks:
            self._b.masks[y] = self._b.masks[x]
        return y


def _is_refused(value: Value) -> bool:
    if value.shape is not None:
        return False
    while copy := producer(value, "Identity"):
        value = required(copy)
    node = value.producer()
    return node is not None and node.domain == DOMAIN


def _is_among(item: Any, values: Sequence[Value]) -> bool:
    return isinstance(item, Value) and item in values


def _without_policy(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key != "dtype"}


def _policy(dtype: Any) -> tuple[Type, Type] | None:
    """None for a layer of old Keras that has no policy, or only the type of its input."""
    name = dtype["config"].get("name", dtype["class_name"]) if is_serialised(dtype) else dtype
    if not isinstance(name, str | None):
        raise UnknownError(f"irconv does not know the dtype policy {reprlib.repr(name)}")
    if name is None or (name.startswith(("int", "uint", "bool")) and "_from_" not in name):
        return None
    if name not in _POLICIES:
        raise UnknownError(f"irconv does not know the dtype policy {name}")
    return _POLICIES[name]
