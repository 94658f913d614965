"""Translate the operators of one subgraph, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from irconv.errors import Error, InputError, UnsupportedError
from irconv.graph.dims import Dim, dims, set_dims
from irconv.graph.expr import FLOAT, Expr, Ops
from irconv.graph.inference import ShapeError
from irconv.limits import LimitError, check_depth, check_nodes

from .file import File, Operator, Subgraph
from .names import Unique
from .table import ACTIVATION, OPERATORS, STRUCTURAL, Complex, Translation, activated
from .tensors import Tensor
from .weights import Stored, Weights, scales_of

REAL = "_real"
"""Ends the name of a quantised tensor's floats, before they are rounded."""
PAST, PRESENT = "past.", "present."


@dataclass(frozen=True)
class Handle:
    """What a tensor of the type RESOURCE holds."""

    variable: str


Held = ir.Value | Stored | Complex | Handle


@dataclass
class State:
    """What TFLite keeps between calls, and the IR has as an input and an output."""

    port: ir.Value
    first: float
    """The number that it is filled with at the start."""
    reads: list[Tensor]
    last: Tensor | None = None


@dataclass
class Context:
    """What all subgraphs of one translation share."""

    file: File
    entry: Subgraph
    op: Ops
    weights: Weights
    layers: Mapping[Operator, str]
    names: Mapping[Tensor, str]
    """Those of the entry's tensors."""
    unique: Unique
    starts: Mapping[Tensor, Sequence[Dim | None] | None]
    """The inner tensors that become inputs, with their shapes if those are given."""
    variables: dict[str, Held] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)
    """The variables that the call has changed so far."""
    states: dict[str | Tensor, State] = field(default_factory=dict)
    zeroed: list[str] = field(default_factory=list)
    """The layers whose state starts at zero in each call."""
    translated: int = 0


class Scope:
    def __init__(self, context: Context, graph: Subgraph, depth: int = 0) -> None:
        check_depth(depth)
        self.context, self.graph, self.depth, self.op = context, graph, depth, context.op
        self.held: dict[Tensor, Held] = {}
        self.is_initialising = False
        self._dequantised: dict[ir.Value, ir.Value] = {}

    def run(self) -> None:
        for operator in self.graph.operators:
            self.context.translated += 1
            check_nodes(self.context.translated)
            with self.op.builder.layer(layer := self.context.layers[operator]):
                try:
                    results = self._results(operator)
                except LimitError:
                    raise
                except (UnsupportedError, ShapeError) as error:
                    results = self._refuse(operator, error)
                except InputError as error:
                    fault = InputError(f"{layer} ({operator.name}) is damaged: {error}.")
                    results = self._refuse(operator, fault)
                for tensor, result in zip(operator.outputs, results, strict=True):
                    self._bind(tensor, result)

    def call(self, index: int, inputs: Sequence[Held], *, initialises: bool = False) -> list[Held]:
        """Translate another subgraph in this place."""
        graphs = self.context.file.subgraphs
        if not 0 <= index < len(graphs) or len(graphs[index].inputs) != len(inputs):
            raise InputError(f"the file has no subgraph {index} with {len(inputs)} inputs")
        inner = Scope(self.context, graphs[index], self.depth + 1)
        inner.is_initialising = initialises
        inner.held.update(zip(inner.graph.inputs, inputs, strict=True))
        inner.run()
        return [inner.get(tensor) for tensor in inner.graph.outputs]

    def get(self, tensor: Tensor | None) -> Held:
        if tensor is None:
            raise InputError("an input is missing")
        if tensor in self.held:
            return self.held[tensor]
        if tensor.data is None:
            raise InputError(f"{tensor.name or 'a tensor'} is read before it is computed")
        return Stored(tensor)

    def value(self, held: Held) -> Expr:
        """Still quantised, if it is."""
        if isinstance(held, Stored):
            return self.context.weights.levels(held)
        if not isinstance(held, ir.Value):
            raise UnsupportedError("a complex tensor or a variable cannot leave its subgraph")
        return self.op(held)

    def add_state(self, key: str | Tensor, name: str, like: Tensor, first: float) -> State:
        if self.depth:
            raise UnsupportedError("a branch or a loop keeps a state between calls")
        port = self.op.builder.input(self.context.unique(PAST + name), like.sizes, like.dtype)
        return self.context.states.setdefault(key, State(port, first, []))

    def _results(self, operator: Operator) -> Sequence[Held]:
        if operator.name not in OPERATORS and operator.name not in STRUCTURAL:
            kind = "the custom operator " * bool(operator.code.customCode)
            raise UnsupportedError(f"{kind}{operator.name} is not supported")
        try:
            if operator.name in STRUCTURAL:
                results: Sequence[Held] = STRUCTURAL[operator.name](self, operator)
            else:
                results = self._compute(operator, OPERATORS[operator.name])
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            # Nothing in the schema ties an operator to its number of inputs, or to their ranks.
            raise InputError("its inputs or options do not fit it") from error
        if len(results) != len(operator.outputs):
            raise InputError(f"it has {len(operator.outputs)} outputs, and not {len(results)}")
        return results

    def _compute(self, operator: Operator, translation: Translation) -> list[Held]:
        keywords, taken = translation.keywords(operator), translation.signature.parameters
        activation = 0 if ACTIVATION in taken else keywords.pop(ACTIVATION, 0)
        if "dtype" in taken:
            keywords["dtype"] = operator.outputs[0].dtype
        first, *rest = self._operands(operator, translation)

        def apply(x: Expr | Complex | None) -> list[Expr | Complex]:
            results = translation.function(self.op, x, *rest, **keywords)
            return [results] if isinstance(results, Expr | Complex) else list(results)

        takes_complex = "z" in taken
        if isinstance(first, Complex) and translation.moves:
            pairs = zip(*map(apply, first), strict=True)
            results: list[Expr | Complex] = [Complex(*pair) for pair in pairs]
        elif any(isinstance(x, Complex) for x in [*rest, *[first] * (not takes_complex)]):
            raise UnsupportedError(f"{operator.name} is not supported on complex numbers")
        else:
            results = apply(first)
        if isinstance(results[0], Expr):
            results[0] = activated(results[0], activation)
        count = len(operator.outputs)
        variables = [x for x in operator.inputs if x and x.is_variable]
        for variable, result in zip(variables, results[count:], strict=False):
            self.held[variable] = self._as_declared(variable, result)
        if len(results) > count + len(variables):
            raise InputError(f"it has {count} outputs, and not {len(results)}")
        return list(map(self._as_declared, operator.outputs, results))

    def _operands(
        self, operator: Operator, translation: Translation
    ) -> list[Expr | Complex | None]:
        held = [x and self._input(x, translation) for x in operator.inputs]
        siblings = [each for each in held if isinstance(each, Stored)]
        operands: list[Expr | Complex | None] = []
        for index, (tensor, each) in enumerate(zip(operator.inputs, held, strict=True)):
            slot = translation.weights.get(index)
            if isinstance(each, Stored):
                operands.append(self.context.weights.real(each, slot, siblings))
            elif isinstance(each, Handle):
                raise InputError("it reads a variable's handle")
            elif tensor and isinstance(each, ir.Value):
                x = self.real(tensor, each)
                operands.append(x.transpose(*slot.order) if slot and slot.order else x)
            else:
                operands.append(each if isinstance(each, Complex) else None)
        return operands

    def _input(self, tensor: Tensor, translation: Translation) -> Held | None:
        """None for a state of zeros."""
        if not tensor.is_variable or tensor in self.held:
            return self.get(tensor)
        layer = self.op.builder.current_layer
        if not translation.streams and not self.depth:
            self.context.zeroed.append(layer)
            return None
        if tensor.quantisation:
            raise UnsupportedError("its state is quantised")
        state = self.add_state(tensor, f"{layer}.state", tensor, 0)
        state.reads, state.last = [tensor], tensor
        return state.port

    def real(self, tensor: Tensor, value: ir.Value) -> Expr:
        """The numbers that a computed tensor stands for."""
        if tensor.quantisation and value not in self._dequantised:
            scales = scales_of(self.op, tensor.quantisation)
            self._dequantised[value] = self.op.DequantizeLinear(value, *scales).value
        return self.op(self._dequantised[value] if tensor.quantisation else value)

    def _as_declared(self, tensor: Tensor, x: Expr | Complex) -> Held:
        if isinstance(x, Complex):
            return x
        if tensor.quantisation and x.dtype == FLOAT:
            return self.quantised(tensor, x)
        if x.dtype != tensor.dtype and not (x.dtype.is_integer() and tensor.dtype.is_integer()):
            raise InputError(f"it gives {x.dtype.name}, and {tensor.name} is {tensor.type_name}")
        return x.cast(tensor.dtype).value

    def quantised(self, tensor: Tensor, x: Expr) -> ir.Value:
        assert tensor.quantisation
        if not self.depth and self._is_nameless(x.value):
            x.value.name = self.context.names[tensor] + REAL
        return self.op.QuantizeLinear(x, *scales_of(self.op, tensor.quantisation)).value

    def _is_nameless(self, value: ir.Value) -> bool:
        is_inner = value.producer() is not None and value.graph is self.op.builder.graph
        return is_inner and (value.name or "val_").startswith("val_") and "named" not in value.meta

    def _bind(self, tensor: Tensor, result: Held) -> None:
        """In the entry, a value takes its tensor's name."""
        if tensor in self.held or tensor.is_variable:
            raise InputError(f"The file is damaged: {tensor.name} is computed twice.")
        name = self.context.names.get(tensor)
        if not self.depth and name and tensor in self.context.starts:
            known = dims(result) if isinstance(result, ir.Value) else None
            sizes = self.context.starts[tensor] or known or tensor.sizes
            result = self.op.builder.input(name, sizes, tensor.dtype)
        elif not self.depth and isinstance(result, ir.Value) and self._is_nameless(result):
            result.name, result.meta["named"] = name, True
        self.held[tensor] = result

    def _refuse(self, operator: Operator, error: Error) -> Sequence[Held]:
        """The results are as the file declares them, so that later layers are still tried."""
        read = (self.held.get(x) for x in operator.inputs if x)
        inputs = [x for x in read if isinstance(x, ir.Value)]
        if not operator.outputs:  # nothing would depend on a stand-in
            layer = self.context.layers[operator]
            is_unsupported = isinstance(error, UnsupportedError)
            raise (
                UnsupportedError(f"irconv cannot read {layer}: {error}")
                if is_unsupported
                else error
            )
        results = self.op.builder.refuse(error, inputs, len(operator.outputs))
        for tensor, value in zip(operator.outputs, results, strict=True):
            if tensor.has_numbers:
                value.dtype = tensor.dtype
                set_dims(value, tensor.sizes)
        return results
