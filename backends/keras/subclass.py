"""Write a model as a `keras.Model` subclass, whose `call` may read sizes and branch."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, literal, walk
from irconv.codegen.formatting import INDENT
from irconv.codegen.names import Namespace
from irconv.codegen.statements import Statement, Variable, render
from irconv.codegen.tidy import tidy
from irconv.graph.dims import dims
from irconv.graph.metadata import Role, role
from irconv.graph.modules import Scope
from irconv.graph.read import required
from irconv.graph.training import is_frozen

from .session import import_keras, isolated
from .words import DataDependent, KerasLayer, keras, layer_dtype, ops, type_name, with_options
from .writer import LOAD, KerasWriter, Program, array_literal, is_literal

# What a model has only once it is compiled or fitted, or only on the torch backend.
_LATER_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compiled_loss compiled_metrics cpu
    cuda double dump_patches eval extra_repr float forward half history inputs ipu loss
    loss_weights modules mtia optimizer output_names outputs parameters share_memory signatures
    state_dict stop_evaluating stop_predicting stop_training to torch_params train training type
    xpu zero_grad
"""
_SHAPED_BY_INPUT = ("LayerNormalization", "RMSNormalization", "PReLU")


class _Attribute(Name):
    """`self.name`, with what `__init__` assigns to it."""

    def __init__(self, name: str, value: Expr, weights: Sequence[ir.TensorProtocol]) -> None:
        super().__init__(f"self.{name}")
        self._name, self._value, self._weights = name, value, list(weights)
        self._build: Expr | None = None


class SubclassWriter(KerasWriter):
    is_functional = False

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self._loose: dict[ir.Value, _Attribute] = {}
        self._attributes: list[_Attribute] = []

    @functools.cached_property
    def _names(self) -> Namespace:
        members = isolated(lambda: dir(import_keras().Model()))
        return Namespace([*members, *_LATER_ATTRIBUTES.split()])

    @functools.cached_property
    def seed(self) -> Expr:
        attribute = _Attribute(self._names.claim("seed"), keras.random.SeedGenerator(), [])
        self._attributes.append(attribute)
        return attribute

    def write(self) -> Program:
        graph = self.model.graph
        inputs, results = self.write_main()
        self.statements[:0] = _restore_types(graph.inputs, inputs)
        result = results[0] if len(results) == 1 else literal(results)
        self.emit(Statement([], result, keyword="return ", starts_line=True))
        tidy(self.statements, inputs, Namespace(self.reserved), depth=2, nesting=3)

        expressions = [expr for line in self.statements for expr in line.expressions()]
        used = set(expressions)
        attributes = [attribute for attribute in self._attributes if attribute in used]
        body = [*self._init(attributes, expressions), "", *self._call(inputs)]
        head = self.head([*expressions, *(e for each in attributes for e in walk(each._value))])
        return Program(
            "\n\n\n".join([head, _class(body), _build(self.model_name), LOAD]),
            {each._name: each._weights for each in attributes if each._weights},
            [str(variable) for variable in inputs],
            list(map(Namespace().claim, (value.name or "output" for value in graph.outputs))),
            is_subclass=True,
            places=self.places_by_layer(),
        )

    def scope_of(self, node: ir.Node) -> Scope:
        """Its layers are attributes of the one class."""
        return ()

    def add_layer(self, layer: KerasLayer, constructor: Expr, name: str, node: ir.Node) -> Expr:
        name = self._names.claim(name or layer._kind.lower())
        weights = [weight.tensor for weight in layer._weights.values()]
        attribute = _Attribute(name, with_options(constructor, name=name), weights)
        self.places[node] = name
        if layer._kind == "MultiHeadAttention":
            query, key, value = ((None, None, x.shape and x.shape[2]) for x in node.inputs[:3] if x)
            attribute._build = attribute.build(query, value, key)
        elif weights:
            attribute._build = attribute.build(_input_shape(layer, node))
        self._attributes.append(attribute)
        return attribute

    def stored(self, value: ir.Value) -> Expr:
        tensor = value.const_value
        assert tensor is not None
        if is_literal(value):
            return array_literal(value)
        if value not in self._loose:
            name = self._names.claim(value.name or "", "weight")
            variable = Name("self").add_weight(
                tensor.shape.numpy(),
                "zeros",
                dtype=layer_dtype(tensor.dtype),
                trainable=None if role(value) == Role.PARAMETER and not is_frozen(value) else False,
                name=name,
            )
            self._loose[value] = _Attribute(name, variable, [tensor])
            self._attributes.append(self._loose[value])
        return self._loose[value]

    def _init(self, attributes: Sequence[_Attribute], code: Sequence[Expr]) -> list[str]:
        types = {value.dtype for value in self.model.graph.inputs if value.dtype}
        keeps_types = any(t.is_floating_point() and t != ir.DataType.FLOAT for t in types)
        settings = {"autocast": False} if keeps_types else {}
        if any(isinstance(expr, DataDependent) for expr in code):
            settings["supports_jit"] = False
        lines = [f"{INDENT * 2}super().__init__(**kwargs)"]
        for name, setting in settings.items():
            lines.append(f"{INDENT * 2}self.{name} = {setting}")
        for attribute in attributes:
            lines.append(f"{INDENT * 2}{attribute} = {attribute._value}")
        if builds := [attribute._build for attribute in attributes if attribute._build]:
            lines += [
                "",
                f"{INDENT * 2}# With the weights in place, loading need not trace `call`.",
            ]
            lines += [f"{INDENT * 2}{build}" for build in builds]
        return [f"{INDENT}def __init__(self, **kwargs):", *lines, f"{INDENT * 2}self.built = True"]

    def _call(self, inputs: Sequence[Variable]) -> list[str]:
        parameter = inputs[0] if len(inputs) == 1 else Name("inputs")
        unpacking = [Statement(inputs, parameter)] * (len(inputs) > 1)
        head = f"{INDENT}def call(self, {parameter}, training=None):"
        return [head, *render([*unpacking, *self.statements], 2)]


def _restore_types(values: Sequence[ir.Value], inputs: Sequence[Variable]) -> list[Statement]:
    """`predict` and `fit` hand over all floats as float32."""
    return [
        Statement([variable], ops.cast(variable, type_name(value.dtype)))
        for value, variable in zip(values, inputs, strict=True)
        if value.dtype and value.dtype.is_floating_point() and value.dtype != ir.DataType.FLOAT
    ]


def _input_shape(layer: KerasLayer, node: ir.Node) -> tuple[int | None, ...]:
    """The sizes that the layer's weights depend on."""
    if layer._kind == "Embedding":
        return (None,)
    sizes = [size if isinstance(size, int) else None for size in dims(required(node)) or ()]
    leading = sizes[:-1] if layer._kind in _SHAPED_BY_INPUT else [None] * (len(sizes) - 1)
    return (*leading, layer._features or sizes[-1])


def _class(body: Sequence[str]) -> str:
    """It is registered under a digest of its code, so that two converted models never clash."""
    code = "\n".join(["class Model(keras.Model):", *body])
    digest = hashlib.sha256(code.encode()).hexdigest()[:8]
    return f'@keras.saving.register_keras_serializable(package="model_{digest}")\n{code}'


def _build(name: str) -> str:
    return f"def build() -> keras.Model:\n{INDENT}return {Name('Model')(name=name)}"
