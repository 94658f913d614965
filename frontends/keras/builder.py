"""What a layer's function builds with: ONNX nodes, its variables, and Keras's conventions."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.graph.build import Builder, Operand, unwrap
from irconv.graph.dims import Dim, Dims, dims
from irconv.graph.expr import Ops
from irconv.graph.metadata import Role
from irconv.graph.moves import MOVES
from irconv.graph.read import is_stored, upstream_of
from irconv.graph.training import NoiseKind, freeze, is_frozen, marked

from .arguments import Ints
from .network import LayerSpec, Variable, Version, release_of
from .states import State
from .table import UnknownError

Value = ir.Value
Type = ir.DataType

ORIGIN = "irconv.keras.variable"
MAX_TABLE = 1 << 24
"""The elements of a constant that no file holds, and that only a config asks for."""
MAX_RESULTS = 10_000
_MASKS_END_AT_RECURRENT_LAYERS = (3, 16)
"""From this release on, they and TimeDistributed obey a mask, but do not pass it on."""


def origin(value: Value) -> tuple[tuple[str, ...], int] | None:
    """An initializer's variable: the path of its layer, and its place in `layer.weights`."""
    if ORIGIN not in value.metadata_props:
        return None
    *path, index = json.loads(value.metadata_props[ORIGIN])
    return tuple(path), index


def data_type(name: str) -> Type:
    if name == "string":
        return Type.STRING
    if name.isalnum():  # numpy would parse anything else as a record
        with suppress(TypeError):
            return Type.from_numpy(np.dtype(name))
    raise UnknownError(f"ONNX has no type {name}")


def is_float(x: Value) -> bool:
    return x.dtype is not None and x.dtype.is_floating_point()


def shape_of(x: Value) -> Dims:
    if (sizes := dims(x)) is None:
        raise UnknownError("the rank of its input is unknown")
    return sizes


def rank_of(x: Value) -> int:
    return len(shape_of(x))


def axis_of(x: Value, axis: int) -> int:
    """Counted from the front."""
    if not -rank_of(x) <= axis < rank_of(x):
        raise UnknownError(f"its input has no axis {axis}")
    return axis % rank_of(x)


def axes_of(x: Value, axes: Ints) -> list[int]:
    found = [axis_of(x, axis) for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise UnknownError("it names an axis twice")
    return found


def dim_of(x: Value, axis: int) -> Dim:
    return shape_of(x)[axis_of(x, axis)]


def size_of(x: Value, axis: int) -> int:
    if not isinstance(size := dim_of(x, axis), int):
        raise UnknownError(f"axis {axis} of its input has no fixed size; see --input-shape")
    return size


def listed(item: Any, count: int | None = None) -> list[Any]:
    """A list as it is, which must have `count` items if that is given; anything else repeated."""
    if isinstance(item, np.ndarray):
        item = item.tolist()
    if not isinstance(item, list | tuple):
        return [item] * (1 if count is None else count)
    if count not in (None, len(item)):
        raise UnknownError(f"it has {reprlib.repr(item)}, where {count} items are needed")
    return list(item)


def at_most(limit: int, count: int, what: str) -> int:
    """Not left to Keras, which would try to make them."""
    if count > limit:
        raise UnsupportedError(f"it asks for {count:,} {what}, and {limit:,} are allowed")
    return count


@dataclass
class _Scope:
    layer: LayerSpec
    dtype: Type
    taken: int = 0


class LayerBuilder(Builder):
    def __init__(
        self, model: ir.Model, version: str, call: Callable[[LayerSpec, Sequence[Any], Any], Any]
    ) -> None:
        super().__init__(model)
        self.op = Ops(self)
        self.release = release_of(version)
        self._knows_minor_release = "." in version
        self.call = call
        """Translates a layer within this one."""
        self.masks: dict[Value, Value] = {}
        """For a sequence, which of its steps count."""
        self.states: dict[tuple[LayerSpec, str], list[State]] = {}
        """For each stateful layer, and each side of a Bidirectional one."""
        self.complex: set[Value] = set()
        """Those whose last axis, which Keras does not have, holds real and imaginary parts."""
        self.is_frozen = self.is_inference = False
        """Whether the layer, or a model around it, is not trainable, or has training=False."""
        self._scopes: list[_Scope] = []
        self._initializers: dict[object, Value] = {}
        self._moves: dict[str, ir.Node] = {}
        self._arranged: set[Value] = set()

    @contextmanager
    def translating(self, layer: LayerSpec, dtype: Type) -> Iterator[None]:
        self._scopes.append(scope := _Scope(layer, dtype))
        try:
            with self.layer(layer.name):
                yield
        finally:
            self._scopes.pop()
        if scope.taken < len(layer.variables):
            raise UnknownError(f"it has {len(layer.variables)} weights, not {scope.taken}")

    @property
    def current(self) -> LayerSpec:
        return self._scopes[-1].layer

    @property
    def is_tensorflow(self) -> bool:
        """Whether the layer is a `tf` function, which may differ from its like in `keras.ops`."""
        return self.current.kind.startswith("tf.")

    @property
    def dtype(self) -> Type:
        """What the layer computes in."""
        return self._scopes[-1].dtype

    def is_older_than(self, release: Version, change: str) -> bool:
        """Raises `InputError` if the file does not tell. `change` is what that release changed."""
        if self.release[0] == release[0] and not self._knows_minor_release:
            raise InputError(
                f"{self.current.name}: Keras {release[0]}.{release[1]} changed {change}, and the "
                'model names no release.\nState it as "keras_version" in the JSON config or HDF5 '
                "file, or install the Keras that the model is used with."
            )
        return self.release < release

    def passes_masks_of_lists(self) -> bool:
        """Whether the result of a layer that takes a list of tensors can have a mask."""
        return self.release[0] == 2 or not self.is_older_than((3, 4), "the masks of merged tensors")

    def pass_mask_on(self, mask: Value, sequences: Sequence[Value]) -> None:
        """For the results of a recurrent layer or of TimeDistributed."""
        try:
            if not self.is_older_than(_MASKS_END_AT_RECURRENT_LAYERS, "how far masks reach"):
                return
        except InputError as error:  # which matters only if a later layer reads the mask
            [unknown] = self.refuse(error, [mask])
            unknown.type, unknown.shape, mask = mask.type, mask.shape, unknown
        self.masks.update(dict.fromkeys(sequences, mask))

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        with self.layer(f"{self._layer}.{name}"):
            yield

    @contextmanager
    def within(self, body: ir.Graph) -> Iterator[None]:
        """Add nodes to the body of a Scan."""
        outer, self.graph = self.graph, body
        try:
            yield
        finally:
            self.graph = outer

    def weight(
        self, name: str, shape: Sequence[int | str | None] | None, role: Role = Role.PARAMETER
    ) -> Value:
        """The layer's next variable, arranged as Keras holds it. Only fixed sizes are checked."""
        scope = self._scopes[-1]
        if scope.taken == len(scope.layer.variables):
            raise InputError(
                f"The layer {scope.layer.name} has no {name} among its {scope.taken} weights.\n"
                "Has the model been built, and are these its weights?"
            )
        variable = scope.layer.variables[scope.taken]
        scope.taken += 1
        stored = variable.tensor.shape.numpy()
        expected = (
            stored if shape is None else tuple(s if isinstance(s, int) else None for s in shape)
        )
        if len(expected) != len(stored) or any(
            a not in (b, None) for a, b in zip(expected, stored, strict=True)
        ):
            raise InputError(
                f"The {name} of {scope.layer.name} has the shape {stored}, "
                f"where {expected} is needed.\n"
                "Are these the model's weights, and does --input-shape suit them?"
            )
        return self.tensor(self.variable(variable, f"{self._layer}.{name}", role), scope.dtype)

    def skip_weights(self, count: int) -> None:
        """Pass over variables that only training reads."""
        self._scopes[-1].taken += count

    def variable(self, variable: Variable, name: str, role: Role = Role.PARAMETER) -> Value:
        if variable not in self._initializers:
            value = self._initializers[variable] = self.stored(name, variable.tensor, role)
            value.metadata_props[ORIGIN] = json.dumps([*variable.owner, variable.index])
            stays = self.is_frozen if variable.is_trainable is None else not variable.is_trainable
            self._arranged.add(freeze(value, stays))
        return self._initializers[variable]

    def zero_weight(self, name: str, like: Value) -> Value:
        """A parameter that ONNX's operator has, and Keras's layer lacks."""
        if like not in self._initializers:
            zeros = np.zeros(like.shape.numpy() if like.shape else (), self.dtype.numpy())
            self._initializers[like] = freeze(
                self.parameter(name, zeros), is_frozen(upstream_of(like, *MOVES))
            )
            self._arranged.add(self._initializers[like])
        return self._initializers[like]

    def node(self, op_type: str, *operands: Operand, **options: Any) -> ir.Node:
        """A shared layer's weights are arranged once, so that the arranging can be folded."""
        operands = tuple(map(unwrap, operands))
        values = [operand for operand in operands if isinstance(operand, Value)]
        if op_type not in MOVES or not values or not self._arranged.issuperset(values):
            return super().node(op_type, *operands, **options)
        key = repr((op_type, [id(x) if isinstance(x, Value) else x for x in operands], options))
        if key not in self._moves:
            self._moves[key] = super().node(op_type, *operands, **options)
            self._arranged.update(self._moves[key].outputs)
        return self._moves[key]

    def dropped(
        self, x: Value, rate: float, shared_axes: Sequence[int] = (), noise: NoiseKind = "dropout"
    ) -> Value:
        """`x`, with the noise that training gives it."""
        if not rate or self.is_inference or not is_float(x):
            return x
        if noise == "dropout" and not shared_axes and x.dtype == Type.FLOAT:
            return self.Dropout(x, rate)
        return marked(
            self.Identity(x), noise=noise, rate=float(rate), shared_axes=tuple(shared_axes)
        )

    def floats(self, x: Any) -> Value:
        y = self.tensor(x)
        return y if is_float(y) else self.tensor(y, self.dtype)

    def constant(self, data: Any, dtype: Type | None = None, name: str = "const") -> Value:
        _own_type(data)
        try:
            return super().constant(data, dtype, name)
        except (OverflowError, ValueError):
            raise UnknownError(f"{reprlib.repr(data)} does not fit its type") from None

    def table(self, shape: Sequence[int], fill: Any, name: str = "const") -> Value:
        """A constant in the layer's type, to whose shape `fill` broadcasts."""
        at_most(MAX_TABLE, math.prod(shape), "elements")
        _own_type(fill)
        try:
            return self.constant(np.broadcast_to(fill, shape).copy(), self.dtype, name)
        except ValueError:
            raise UnknownError(f"{reprlib.repr(fill)} does not fit {list(shape)}") from None

    def tensor(self, x: Any, dtype: Type | None = None) -> Value:
        """A value for anything that Keras takes as a tensor, such as a list with values in it."""
        if isinstance(x, Value):
            return self.op(x).cast(dtype).value if dtype else x
        if isinstance(x, list | tuple) and any(isinstance(item, Value) for item in x):
            parts = [self.tensor(item, dtype) for item in x] if dtype else self.promoted(*x)
            return self.Concat(*(self.Unsqueeze(part, [0]) for part in parts), axis=0)
        return self.constant(x, dtype or _own_type(x))

    def promoted(self, *operands: Any) -> list[Value]:
        """In their common type. A constant adapts to the tensors, unless it is of a wider kind."""
        types = [x.dtype for x in operands if isinstance(x, Value) and x.dtype]
        loose = [_own_type(x) for x in operands if not isinstance(x, Value)]
        if not operands:
            raise UnknownError("it has no inputs")
        kind = max(map(_kind, [*types, *loose]))
        fitting = [t for t in types if _kind(t) == kind] or [t for t in loose if _kind(t) == kind]
        if Type.BFLOAT16 in fitting and len(set(fitting)) > 1:  # which numpy cannot promote
            fitting = [Type.FLOAT if dtype == Type.BFLOAT16 else dtype for dtype in fitting]
        common = Type.from_numpy(np.result_type(*(dtype.numpy() for dtype in fitting)))
        return [self.tensor(x, common) for x in operands]

    def channels_first(self, x: Value, data_format: str | None) -> Value:
        if rank_of(x) < 3:
            raise UnknownError("its input has no spatial axis")
        return x if data_format == "channels_first" else self.op(x).move_axis(-1, 1).value

    def restored(self, x: Value, data_format: str | None) -> Value:
        """Undoes `channels_first`."""
        return x if data_format == "channels_first" else self.op(x).move_axis(1, -1).value

    def is_weight(self, x: Value) -> bool:
        return is_stored(x) or x in self._arranged


def _kind(dtype: Type) -> int:
    return 2 if dtype.is_floating_point() else int(dtype != Type.BOOL)


def _own_type(constant: Any) -> Type:
    """Keras takes Python's numbers for 32 bits wide."""
    if isinstance(constant, np.ndarray) and constant.dtype != np.float64:
        return data_type(constant.dtype.name)
    if isinstance(constant, list | tuple) and any(isinstance(x, Value) for x in constant):
        return next(x.dtype for x in constant if isinstance(x, Value) and x.dtype)
    kinds = {"b": Type.BOOL, "i": Type.INT32, "f": Type.FLOAT}
    with suppress(KeyError, ValueError):  # no numbers, or rows of several lengths
        return kinds[np.asarray(constant).dtype.kind]
    raise UnknownError(f"irconv does not know the operand {reprlib.repr(constant)}")
