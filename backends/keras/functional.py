"""Write a model as `keras.Model(inputs, outputs)`, which loads without any code of ours."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from irconv.codegen.expr import Bracketed, Expr, Name, Reference, literal, settled
from irconv.codegen.module import Helper
from irconv.codegen.names import Namespace, short_name
from irconv.codegen.operands import Tensor
from irconv.codegen.statements import Statement, Variable, render
from irconv.codegen.tidy import drop_dead
from irconv.graph.dims import Dim, dims
from irconv.graph.metadata import Role, role
from irconv.graph.modules import Scope, classes
from irconv.graph.read import Array, is_stored, required, subgraphs
from irconv.graph.tensors import derived
from irconv.graph.training import is_frozen

from .blocks import NESTING, write_functions
from .weights import is_shared
from .words import (
    KerasLayer,
    NotFunctional,
    helpers,
    keras,
    layer_dtype,
    layers,
    ops,
    type_name,
    with_options,
)
from .writer import CONSTANTS_FILE, LOAD, KerasWriter, Program, array_literal, is_literal

MAX_DEPTH = 800
"""Keras walks a Functional model recursively, and Python's stack ends at 1,000 calls."""

_HELPER_DEPTH = 12
_MOST_CONSTANT_ELEMENTS = 1 << 20
"""A Functional model holds its constants in its config, as JSON."""
_CONSTANTS = f'CONSTANTS = dict(np.load(Path(__file__).with_name("{CONSTANTS_FILE}")))'
_INFIX = {"add", "subtract", "multiply", "truedivide", "divide", "negative", "getitem"}


class _Label(Reference):
    """A layer's name, which may still have to give way to one that Keras makes up."""

    def __init__(self, text: str, weights: Sequence[ir.TensorProtocol] = ()) -> None:
        super().__init__()
        self._weights = list(weights)
        self._rename(text)

    def _rename(self, text: str) -> None:
        self._text, self._target = text, literal(text)


class FunctionalWriter(KerasWriter):
    is_functional = True

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self._names = Namespace()
        self._unnamed = set(_INFIX)
        self._loose: dict[ir.Value, Expr] = {}
        self._implied: dict[Dim, int] = {}
        """The sizes that the source leaves open, although its weights allow only one."""
        self._named_outputs: set[ir.Value] = set()
        self._labels: dict[ir.Node, _Label] = {}
        self._constants: dict[object, tuple[str, Array]] = {}
        self._constant_names = Namespace(["file", "allow_pickle"])  # np.savez's own
        self._holders: dict[tuple[Scope, object], ir.Value] = {}
        """For each block and dynamic size, the first tensor in it that has one. Under ..., any."""
        self._note_holders(model.graph.inputs)

    def write(self) -> Program | None:
        """None if the graph needs a subclass."""
        graph = self.model.graph
        if not graph.inputs or any(map(subgraphs, graph)):
            return None
        labels = [self._label(value.name or "input") for value in graph.inputs]
        inputs, results = self.write_main()
        self.statements[:0] = [
            Statement([variable], self._input(value, label))
            for variable, value, label in zip(inputs, graph.inputs, labels, strict=True)
        ]
        outputs = [self._output(*pair) for pair in zip(graph.outputs, results, strict=True)]
        model = keras.Model(_one_or_list(inputs), _one_or_list(outputs), name=self.model_name)
        self.emit(Statement([], model, keyword="return ", operators=NESTING))
        if not _fits(self.statements):
            return None
        drop_dead(self.statements)
        expressions = [expr for line in self.statements for expr in line.expressions()]
        used = [expr for expr in expressions if isinstance(expr, _Label)]
        self._avoid_automatic_names(
            used, self.head(expressions) + "".join(render(self.statements, 1))
        )
        self.places = {node: label._text for node, label in self._labels.items()}
        code, expressions = write_functions(
            self.statements, classes(self.model) or {}, self.reserved
        )
        has_file = bool(self._constants)
        head = self.head([*expressions, *[Name("np", "import numpy as np")] * has_file])
        return Program(
            "\n".join([head, _CONSTANTS * has_file, code, LOAD]),
            {label._text: label._weights for label in used if label._weights},
            [label._text for label in labels],
            constants=dict(self._constants.values()),
            places=self.places_by_layer(),
        )

    def holder_of(self, size: Dim | None) -> tuple[Tensor, int] | None:
        """One that the innermost block has at hand."""
        for path in (self._scope[:end] for end in range(len(self._scope), -1, -1)):
            if (value := self._holders.get((path, size))) is not None:
                return self.operand(value), (dims(value) or ()).index(size)
        return None

    def emit(self, statement: Statement, node: ir.Node | None = None) -> None:
        """Operations may share a line, but a layer has its own."""
        super().emit(statement, node)
        if any(isinstance(expr, KerasLayer) for expr in statement.expressions()):
            statement.operators = NESTING

    def add_layer(self, layer: KerasLayer, constructor: Expr, name: str, node: ir.Node) -> Expr:
        weights = list(layer._weights.values())
        if layer._features and isinstance(size := (dims(required(node)) or (0,))[-1], str):
            if not any(size in (dims(value) or ()) for value in self.model.graph.inputs):
                return NotFunctional(constructor)
            self._implied[size] = layer._features
        if layer is self._last_layer and (output := node.outputs[0]).is_graph_output():
            name = name or output.name or ""
            self._named_outputs.add(output)
        if not name:
            self._unnamed.add(layer._kind.lower())
            return constructor
        label = self._label(name, [weight.tensor for weight in weights])
        self._labels.setdefault(node, label)
        constructor = with_options(constructor, name=label)
        if is_shared(*weights):
            return self.assign(constructor, short_name(name, "layer"), is_pinned=True)
        return constructor

    def stored(self, value: ir.Value) -> Expr:
        if role(value) != Role.PARAMETER:
            return self._constant(value)
        if value not in self._loose:
            hint = short_name(value.name or "", "weight")
            self._loose[value] = self.assign(self._embedded(value), hint, is_tensor=False)
        return self._loose[value]

    def _write_node(self, node: ir.Node) -> None:
        self._note_holders(filter(self._is_computed, node.inputs))
        super()._write_node(node)

    def _note_holders(self, values: Iterable[ir.Value | None]) -> None:
        for value in filter(None, values):
            sizes = [..., *(size for size in dims(value) or () if isinstance(size, str))]
            for end, size in itertools.product(range(len(self._scope) + 1), sizes):
                self._holders.setdefault((self._scope[:end], size), value)

    def _anchor(self) -> Tensor:
        """What ties a weight to the graph. The input of its block makes no chain longer."""
        paths = (self._scope[:end] for end in range(len(self._scope), -1, -1))
        return self.operand(next(filter(None, (self._holders.get((path, ...)) for path in paths))))

    def _constant(self, value: ir.Value) -> Expr:
        """It is no variable, so that nothing can train it, and no symbolic tensor by itself."""
        tensor = value.const_value
        assert tensor is not None
        if tensor.size > _MOST_CONSTANT_ELEMENTS:
            return NotFunctional(Expr())
        if is_literal(value):
            array = array_literal(value)
        else:
            elements = tensor.numpy()
            elements = (
                elements.astype("float32") if tensor.dtype == ir.DataType.BFLOAT16 else elements
            )
            if (
                content := (elements.dtype, elements.shape, elements.tobytes())
            ) not in self._constants:
                name = self._constant_names.claim(short_name(value.name or "", "constant"))
                self._constants[content] = name, elements
            array = ops.array(
                Name("CONSTANTS")[self._constants[content][0]], type_name(tensor.dtype)
            )
        is_beside = all(any(map(self._is_computed, node.inputs)) for node in value.consumers())
        if is_beside and not value.is_graph_output():
            return array
        return helpers.symbolic(self._anchor(), array) if tensor.size else NotFunctional(Expr())

    def _is_computed(self, value: ir.Value | None) -> bool:
        return value is not None and not is_stored(value) and self.integers.of(value) is None

    def _input(self, value: ir.Value, name: Expr) -> Expr:
        sizes = [s if isinstance(s, int) else self._implied.get(s) for s in dims(value) or ()]
        dtype = layer_dtype(value.dtype)
        if not sizes:
            return keras.Input(batch_shape=(), dtype=dtype, name=name)
        return keras.Input(tuple(sizes[1:]), batch_size=sizes[0], dtype=dtype, name=name)

    def _embedded(self, value: ir.Value) -> Expr:
        tensor = value.const_value
        assert tensor is not None
        if not tensor.size or not tensor.dtype.is_floating_point():
            return NotFunctional(Expr())
        row = derived(lambda w: w.reshape(1, -1), value, shape=(1, tensor.size))
        return helpers.weight(
            self._anchor(),
            tensor.shape.numpy(),
            trainable=False if is_frozen(value) else None,
            dtype=layer_dtype(tensor.dtype),
            name=self._label(value.name or "weight", [row]),
        )

    def _output(self, value: ir.Value, result: Expr) -> Expr:
        """Keras calls an output after the layer that it comes from."""
        if value in self._named_outputs or len(self.model.graph.outputs) == 1:
            return result
        name = value.name or "output"
        layer = layers.Identity(dtype=layer_dtype(value.dtype), name=self._label(name))
        return self.assign(layer(result), short_name(name, "output"))

    def _label(self, name: str, weights: Sequence[ir.TensorProtocol] = ()) -> _Label:
        return _Label(self._names.claim(name), weights)

    def _avoid_automatic_names(self, labels: Sequence[_Label], code: str) -> None:
        """Keras calls each operation `add`, `add_1` and so on, and refuses a name used twice."""
        calls = re.findall(r"ops\.(?:\w+\.)?(\w+)", code)
        taken = self._unnamed | {name.replace("_", "") for name in calls}
        for label in labels:
            if re.sub(r"_\d+$|_", "", label._text) in taken and label._text.islower():
                label._rename(self._names.claim(f"{label._text}_layer"))


def _one_or_list(items: Sequence[Expr]) -> Expr:
    return items[0] if len(items) == 1 else literal(list(items))


def _fits(statements: Sequence[Statement]) -> bool:
    """Whether all that the outputs depend on is symbolic, and not too long a chain."""
    live = set(statements[-1].reads())
    needed = [statements[-1]]
    for statement in reversed(statements):
        if live.intersection(statement.targets):
            live.update(statement.reads())
            needed.append(statement)
    depths: dict[Variable, int] = {}
    for statement in reversed(needed):
        steps = 0
        for expr in statement.expressions():
            if isinstance(expr, NotFunctional):
                return False
            steps += _HELPER_DEPTH if isinstance(expr, Helper) else _is_operation(expr)
        depth = max((depths[variable] for variable in statement.reads()), default=0) + steps
        depths.update(dict.fromkeys(statement.targets, depth))
    return max(depths.values()) <= MAX_DEPTH


def _is_operation(expr: Expr) -> bool:
    """Whether this is an infix operator, a subscript, or a call other than a layer's creation."""
    if isinstance(expr, Bracketed):
        head = expr._head and settled(expr._head)
        return head is not None and (isinstance(head, Bracketed) or "layers." not in str(head))
    return any(part in (" + ", " - ", " * ", " / ", "-") for part in expr._parts)
