"""What the Functional and the subclassed form of a model have in common."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import onnx_ir as ir

from irconv.codegen.arguments import is_mixed_precision
from irconv.codegen.expr import Bracketed, Expr, Name, Reference, walk
from irconv.codegen.integers import Integers
from irconv.codegen.module import preamble
from irconv.codegen.names import BUILTINS, Namespace, identifier
from irconv.codegen.operands import Integer, Layer, Refusal, Tensor, Weight
from irconv.codegen.statements import unpack
from irconv.codegen.writer import Writer
from irconv.errors import InputError
from irconv.graph import functions
from irconv.graph.dims import Dim, rank
from irconv.graph.metadata import LAYER, Role, role
from irconv.graph.modules import is_nameless
from irconv.graph.read import Array, attr, required, sole_reader
from irconv.graph.training import is_frozen, training

from . import KerasBackend
from .operators.activations import activation_name
from .weights import is_shared
from .words import (
    DataDependent,
    KerasLayer,
    NotFunctional,
    Seed,
    clamped,
    helpers,
    layer_dtype,
    layers,
    op,
    ops,
    run_time,
    type_name,
    with_options,
)

ARCHIVE, CONSTANTS_FILE = "model.keras", "constants.npz"
LOAD = f'''def load() -> keras.Model:
    """The model with its trained weights."""
    model = build()
    model.load_weights(Path(__file__).with_name("{ARCHIVE}"))
    return model
'''

_MAX_LITERAL = 64  # characters; a longer constant is stored in a file
_TYPE_NAMES = """
    FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64
"""
_GLOBALS = (
    "keras",
    "layers",
    "ops",
    "np",
    "CONSTANTS",
    "Path",
    "partial",
    "build",
    "load",
    "self",
    "inputs",
    "training",
)
_TAKE_ACTIVATION = ("Conv", "DepthwiseConv", "Dense")
_FACTORIES = {
    f"{kind}Normalization": f"{kind.lower()}_norm" for kind in ("Batch", "Group", "Layer")
}
_ON_INTEGERS = {"Min": "smaller", "Max": "larger", "Where": "choose", "Div": "quotient"}


@dataclass
class Program:
    source: str
    weights: dict[str, list[ir.TensorProtocol]]
    """By the name of the layer, or of the attribute, that holds them."""
    input_names: Sequence[str]
    output_names: Sequence[str] = ()
    """Left empty where Keras names the outputs."""
    is_subclass: bool = False
    constants: Mapping[str, Array] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)


class Sizes(Integers):
    def is_natural(self, number: Integer) -> bool:
        return number >= 0 if isinstance(number, int) else number in self._natural

    def follow(self, node: ir.Node) -> bool:
        """While TensorFlow traces, a size is a tensor, which `and`, `or` and `not` refuse."""
        return node.op_type not in ("And", "Or", "Not") and super().follow(node)


class KerasWriter(Writer):
    operators = op
    framework = "Keras"
    data_types = frozenset(ir.DataType[name] for name in _TYPE_NAMES.split())
    is_functional: ClassVar[bool]

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.integers: Sizes = Sizes(self)
        self.batch_major: dict[ir.Value, Expr] = {}
        """The recurrent layers' results, for the values that hold them with time first."""
        self.reserved = {*BUILTINS, *_GLOBALS, *helpers.names(), *run_time.names()}
        """The file's global names."""
        self.model_name = identifier(model.graph.name or "", "model")
        self._namesakes = _namesakes(model)
        self._declared: dict[object, Expr] = {}
        self._settings = Counter(map(_settings, model.graph.all_nodes()))
        self._factories: dict[str, tuple[str, Expr]] = {}
        self.absorbed: set[ir.Node] = set()
        """The nodes that the layer before them does too."""
        self._last_layer: Expr | None = None
        for value in model.graph.inputs:
            if value.shape is None:
                raise InputError(f"Keras needs the rank of {value.name}. Give --input-shape.")

    @abstractmethod
    def add_layer(self, layer: KerasLayer, constructor: Expr, name: str, node: ir.Node) -> Expr:
        """Give the model a layer, under a form of `name`, which may be empty if it is stateless."""

    def holder_of(self, size: Dim | None) -> tuple[Tensor, int] | None:
        """A tensor and its axis that have this dynamic size, for a model that cannot read one."""
        return None

    def name_of(self, node: ir.Node) -> str:
        """The source's name for a node, if it has one and no other node has a better claim."""
        name = _given_name(node)
        return name if self._namesakes.get(name) is node else ""

    def declare(self, layer: Layer, node: ir.Node) -> Expr:
        assert isinstance(layer, KerasLayer)
        weights = list(layer._weights.values())
        key = (str(layer._constructor), *(weight.value for weight in weights))
        if weights and key in self._declared:
            return self._declared[key]
        learned = [weight.value for weight in weights if role(weight.value) == Role.PARAMETER]
        is_fixed = any(map(is_frozen, learned)) or (weights and training(node).has_fixed_statistics)
        is_last = layer is self._last_layer
        takes_activation = layer._kind.startswith(_TAKE_ACTIVATION) and not is_shared(*weights)
        constructor = with_options(
            layer._constructor,
            activation=self._fuse(node) if is_last and takes_activation else None,
            trainable=False if is_fixed else None,
            dtype=_policy(node.outputs[0].dtype, weights),
        )
        if layer._kind in _FACTORIES and self._settings[_settings(node)] > 2:
            constructor = self._factory(layer._kind, constructor)()
        if weights:
            name = _given_name(node) or layer._kind.lower()
        else:
            name = self.name_of(node) if is_last and not _is_learned(node) else ""
        self._declared[key] = self.add_layer(layer, constructor, name, node)
        return self._declared[key]

    @functools.cached_property
    def seed(self) -> Expr:
        """Only a subclass can hold a `SeedGenerator`."""
        return NotFunctional(Expr())

    def settle(self, reference: Reference, node: ir.Node | None) -> Expr:
        return self.seed if isinstance(reference, Seed) else super().settle(reference, node)

    def size(self, x: Expr, axis: int) -> Expr:
        return NotFunctional(ops.shape(x)[axis])

    def to_tensor(self, elements: Sequence[Integer], like: ir.Value) -> Expr:
        assert like.dtype is not None
        given = list(elements) if rank(like) else elements[0]
        return NotFunctional(ops.convert_to_tensor(given, type_name(like.dtype)))

    def to_integers(self, x: Tensor, count: int) -> list[Integer]:
        if not count:
            return []
        call = DataDependent(run_time.integers(x, count))
        return [*unpack(call, *["size"] * count, is_tensor=False)]

    def integer_call(self, op_type: str, *args: Integer) -> Expr:
        call: Expr = getattr(run_time, _ON_INTEGERS[op_type])(*map(clamped, args))
        return call

    def head(self, expressions: Sequence[Expr]) -> str:
        """What stands before the model: imports, helpers and the layers' common settings."""
        factories = dict(self._factories.values())
        code = [*expressions, *(expr for call in factories.values() for expr in walk(call))]
        text = preamble(self.model, code, ["import keras", "from pathlib import Path"])
        return "\n".join([text, "", *(f"{name} = {call}" for name, call in factories.items())])

    def _factory(self, kind: str, constructor: Expr) -> Expr:
        """Say once the settings that many layers have in common."""
        assert isinstance(constructor, Bracketed)
        if str(constructor) not in self._factories:
            partial = Bracketed(Name("partial"), "()", [getattr(layers, kind), *constructor._items])
            self.reserved.add(name := Namespace(self.reserved).claim(_FACTORIES[kind]))
            self._factories[str(constructor)] = name, partial
        return Name(self._factories[str(constructor)][0], "from functools import partial")

    def _fuse(self, node: ir.Node) -> str | None:
        reader = sole_reader(node.outputs[0])
        if reader is None or (name := activation_name(reader)) is None:
            return None
        self.absorbed.add(reader)
        return name

    def _translate(self, node: ir.Node) -> Expr | Sequence[Expr | None]:
        if node in self.absorbed:
            return self.operand(required(node))
        result = super()._translate(node)
        call = result if isinstance(result, Expr) else result[0]
        self._last_layer = call._head if isinstance(call, Bracketed) else None
        return result

    def _write_node(self, node: ir.Node) -> None:
        is_image = node.op_type in KerasBackend.channels_last and rank(required(node)) != 2
        if is_image and not functions.channels_last_rank(node):
            raise Refusal("this form cannot run channels-last")
        super()._write_node(node)


def is_literal(value: ir.Value) -> bool:
    """Whether a stored tensor is small and fixed, and so can be written out in the code."""
    assert value.const_value is not None
    size = value.const_value.size
    is_small = size <= _MAX_LITERAL and role(value) == Role.CONSTANT
    return not size or (is_small and len(str(array_literal(value))) <= _MAX_LITERAL)


def array_literal(value: ir.Value) -> Expr:
    assert value.const_value is not None
    elements, dtype = value.const_value.numpy(), type_name(value.const_value.dtype)
    if not elements.size:
        return ops.zeros(elements.shape, dtype)
    return ops.array(elements.astype("float32") if dtype == "bfloat16" else elements, dtype)


def _policy(dtype: ir.DataType | None, weights: Sequence[Weight]) -> str | None:
    """A layer that computes in 16 bits keeps weights of 32 as they are."""
    is_mixed = dtype is not None and any(is_mixed_precision(dtype, w.tensor.dtype) for w in weights)
    return f"mixed_{layer_dtype(dtype)}" if is_mixed else layer_dtype(dtype)


def _given_name(node: ir.Node) -> str:
    name = node.metadata_props.get(LAYER, "")
    is_layer = _is_learned(node) or node.op_type == "Dropout"
    is_made_up = name.startswith(("/", "node_", "val_")) or name == node.op_type
    return "" if is_made_up or (is_nameless(node) and not is_layer) else name


def _settings(node: ir.Node) -> object:
    return (
        node.op_type,
        training(node),
        attr(node, "epsilon"),
        attr(node, "momentum"),
        attr(node, "num_groups"),
    )


def _is_learned(node: ir.Node) -> bool:
    return Role.PARAMETER in map(role, node.inputs)


def _namesakes(model: ir.Model) -> dict[str, ir.Node]:
    """Of the nodes that make up a layer, the one with the weights, else the last."""
    nodes = list(model.graph.all_nodes())
    learned = [node for node in nodes if _is_learned(node)]
    return {_given_name(node): node for node in nodes + learned}
