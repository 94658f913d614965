"""Walk a graph and write a statement for each node. A back end supplies its framework's words."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import onnx_ir as ir

from irconv.codegen.expr import Expr, Reference, literal, template, walk
from irconv.codegen.hints import Hint, hint_for
from irconv.codegen.integers import Integers
from irconv.codegen.operands import Integer, Layer, Refusal, Result, Tensor
from irconv.codegen.operators import Operators
from irconv.codegen.statements import Statement, Variable, returning
from irconv.errors import UnsupportedError
from irconv.graph import functions
from irconv.graph.functions import ATTENTIONS, MULTI_HEADS
from irconv.graph.metadata import layer_name
from irconv.graph.modules import Scope, scope
from irconv.graph.moves import MOVES
from irconv.graph.read import is_stored, is_used, subgraphs
from irconv.graph.window import WINDOWED

_STARTS_LINE = WINDOWED | {
    *("ConvTranspose", "Gemm", "MatMul", "Linear", "LinearWithBias", "Resize", "LRN", "Softmax"),
    *("GlobalAveragePool", "GlobalMaxPool", "LSTM", "GRU", "RNN"),
    *ATTENTIONS,
    *MULTI_HEADS,
}


class Writer(ABC):
    operators: ClassVar[Operators[Result]]
    framework: ClassVar[str]
    data_types: ClassVar[frozenset[ir.DataType]]

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.statements: list[Statement] = []
        self.integers = Integers(self)
        self.loose: set[ir.Value | None] = set()
        """The weights that no layer may hold."""
        self.places: dict[ir.Node, str] = {}
        """Where each node stands in the model: its layer, else its module."""
        self._expressions: dict[ir.Value, Expr] = {}
        self._provided: set[ir.Value] = set()
        self._hints: dict[ir.Value, Hint] = {}
        self._scope: Scope = ()
        self._floating: set[Variable] = set()
        self._refused: list[tuple[str, str]] = []

    @abstractmethod
    def stored(self, value: ir.Value) -> Expr:
        """A weight or constant that an operator uses directly. Called for each use."""

    @abstractmethod
    def declare(self, layer: Layer, node: ir.Node) -> Expr:
        """Add a layer to the model, and return the expression for it."""

    @abstractmethod
    def size(self, x: Expr, axis: int) -> Expr:
        """The size of a dynamic axis."""

    @abstractmethod
    def to_tensor(self, elements: Sequence[Integer], like: ir.Value) -> Expr:
        """A scalar or vector made of Python integers."""

    @abstractmethod
    def to_integers(self, x: Tensor, count: int) -> list[Integer]:
        """The elements of a scalar or vector that is computed at run time."""

    @abstractmethod
    def integer_call(self, op_type: str, *args: Integer) -> Expr:
        """Min, Max, Where, or a Div that rounds towards zero, on integers."""

    def accepts(self, node: ir.Node) -> bool:
        """Whether the node can be written as it is; the nodes within it answer for themselves."""
        return self._refusal(node) is None

    def check(self) -> None:
        """Raise for the nodes that cannot be written, without writing any."""
        for node in self.model.graph.all_nodes():
            if refusal := self._refusal(node):
                self._refuse(node, refusal)
        self._raise_refusals()

    def write_main(self) -> tuple[list[Variable], list[Expr]]:
        """Write the model's graph, and return its parameters and its results."""
        graph = self.model.graph
        parameters = [Variable(value.name or "input", is_pinned=True) for value in graph.inputs]
        for variable, value in zip(parameters, graph.inputs, strict=True):
            variable._value, variable._is_telling = value, True
            is_mask = variable._hint.endswith("mask")
            self._hints[value] = Hint("mask", is_telling=True) if is_mask else Hint("hidden")
        results = self.write_graph(graph, parameters)
        self._scope = ()
        self._raise_refusals()
        return parameters, results

    def write_graph(self, graph: ir.Graph, inputs: Sequence[Expr | None]) -> list[Expr]:
        """An input of None is one that `integers.bind` was told of."""
        for value, expr in zip(graph.inputs, inputs, strict=True):
            if expr is not None:
                self._expressions[value] = expr
                self.integers.measure(value)
        for node in graph:
            if graph is self.model.graph:
                self._scope = self.scope_of(node)
            try:
                if node.outputs[0] not in self._provided and not self.integers.follow(node):
                    self._write_node(node)
            except Refusal as refusal:
                self._refuse(node, refusal)
                self._expressions.update(dict.fromkeys(node.outputs, Variable("refused")))
        return [self.operand(value) for value in graph.outputs]

    def scope_of(self, node: ir.Node) -> Scope:
        return scope(node) or ()

    def operand(self, value: ir.Value, axes: Sequence[int] | None = None) -> Tensor:
        return Tensor(value, self, axes)

    def provide(self, value: ir.Value, expr: Expr) -> None:
        """Say that a later value is at hand already, so that its node is not written."""
        self._provided.add(value)
        self._expressions[value] = expr

    def emit(self, statement: Statement, node: ir.Node | None = None) -> None:
        """Add a statement, after those that it waits for; settle the references in it."""
        for expr in walk(statement.value):
            if isinstance(expr, Variable):
                if pending := expr._pending:
                    for target in pending.targets:
                        target._pending = None
                    pending.starts_line, pending.is_move = statement.starts_line, statement.is_move
                    self.emit(pending, node)
            elif isinstance(expr, Reference) and expr._target is None:
                expr._target = self.settle(expr, node)
        statement.scope = self._scope
        self.statements.append(statement)

    def emit_return(self, results: Sequence[Expr]) -> None:
        self.emit(returning(results))

    def places_by_layer(self) -> dict[str, str]:
        """For each source layer that has nodes. Of several, the one with a layer counts."""
        nodes = list(self.model.graph.all_nodes())
        modules = {layer_name(node): ".".join(self.scope_of(node)) for node in nodes}
        return modules | {
            layer_name(x): self.places[x] for x in reversed(nodes) if x in self.places
        }

    def assign(
        self, value: Any, hint: str, *, is_tensor: bool = True, is_pinned: bool = False
    ) -> Variable:
        variable = Variable(hint, is_tensor=is_tensor, is_pinned=is_pinned)
        self.emit(Statement([variable], literal(value)))
        return variable

    def let_float(
        self, variable: Variable, measure: Callable[[Expr, ir.Value], Expr | None] | None = None
    ) -> None:
        """Say that the number just assigned can be measured anywhere, or follows from such."""
        statement, variable._measure = self.statements[-1], measure
        if measure or self._floating.issuperset(statement.reads()):
            statement.is_floating = True
            self._floating.add(variable)

    @contextmanager
    def block(self, head: str, *values: Any, binds: Sequence[Variable] = ()) -> Iterator[None]:
        """Write into an indented block: `with writer.block("if {}:", condition): ...`."""
        body: list[Statement] = []
        self.emit(Statement([], template(head, *values), body, binds=binds))
        outer, self.statements = self.statements, body
        try:
            with self.integers.scope():
                yield
        finally:
            self.statements = outer

    def settle(self, reference: Reference, node: ir.Node | None) -> Expr:
        """What a reference stands for. A back end with references of its own extends this."""
        if isinstance(reference, Layer):
            assert node is not None
            return self.declare(reference, node)
        assert isinstance(reference, Tensor)
        value = reference.value
        if is_stored(value):
            return self.stored(value)
        elements = self.integers.of(value)
        return self._expressions[value] if elements is None else self.to_tensor(elements, value)

    def _refusal(self, node: ir.Node) -> Refusal | None:
        try:
            self.operators.find(node) if subgraphs(node) else self._translate(node)
        except Refusal as refusal:
            return refusal
        return None

    def _refuse(self, node: ir.Node, refusal: Refusal) -> None:
        self._refused.append((layer_name(node), f"{node.op_type}: {refusal}"))

    def _raise_refusals(self) -> None:
        if self._refused:
            headline = f"These layers have no exact form in {self.framework}:"
            raise UnsupportedError.listing(headline, self._refused)

    def _translate(self, node: ir.Node) -> Expr | Sequence[Expr | None]:
        self.operators.find(node)
        for value in *node.inputs, *filter(is_used, node.outputs):
            if value is not None and not isinstance(value.type, ir.TensorType | None):
                raise Refusal("sequences and optionals are not supported")
            if value is not None and value.dtype and value.dtype not in self.data_types:
                raise Refusal(f"the type {value.dtype.name.lower()} is not supported")
        rank = functions.channels_last_rank(node)
        axes = functions.to_first(rank) if rank else None
        inputs = [
            None if value is None else self.operand(value, None if index else axes)
            for index, value in enumerate(node.inputs)
        ]
        extras = {"node": node, "out": self.operand(node.outputs[0], axes), "writer": self}
        result = self.operators.apply(node, inputs, self.model.opset_imports[""], extras)
        if not isinstance(result, Expr):
            given = [*result, *[None] * len(node.outputs)]
            if any(is_used(v) and e is None for v, e in zip(node.outputs, given, strict=False)):
                raise Refusal("an optional output is not supported")
        return result

    def _write_node(self, node: ir.Node) -> None:
        result = self._translate(node)
        computed = [v for v in node.inputs if v and not is_stored(v) and not self.integers.of(v)]
        starts_line = node.op_type in _STARTS_LINE
        is_move = node.op_type in (*MOVES, "Pad", "Gather") and len(computed) == 1
        is_move &= not is_stored(node.inputs[0] if node.inputs else None)
        pairs = (
            [(list(node.outputs), result)]
            if isinstance(result, Expr)
            else [([v], e) for v, e in zip(node.outputs, result, strict=False) if e and is_used(v)]
        )
        for values, expr in pairs:
            hints = [self._hint(node, value, computed) for value in values]
            if len(values) == 1 and isinstance(expr, Variable | Tensor):
                self.emit(Statement([Variable("unused")], expr, starts_line=starts_line), node)
                self._expressions[values[0]] = expr
                continue
            targets = [Variable(hint.word) for hint in hints]
            for target, value, hint in zip(targets, values, hints, strict=True):
                target._value, target._is_telling = value, hint.is_telling
            statement = Statement(targets, expr, starts_line=starts_line, is_move=is_move)
            statement.operators -= is_move
            self.emit(statement, node)
            self._expressions.update(zip(values, targets, strict=True))

    def _hint(self, node: ir.Node, value: ir.Value, computed: Sequence[ir.Value]) -> Hint:
        inherited = [self._hints.get(each, Hint("hidden")) for each in computed]
        return self._hints.setdefault(value, hint_for(node, value, inherited))
