"""What a graph's samples reach. A result that is empty or never varies hands no influence on."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from irconv.checking.coverage.parts import Part, branch, parts_of, possible_bodies
from irconv.checking.decisions import is_selection, is_step
from irconv.checking.subject import Sample, Subject, Tensors, is_float, named_values
from irconv.graph.build import Builder
from irconv.graph.dataflow import downstream, from_inputs
from irconv.graph.edit import remove_unused
from irconv.graph.read import is_op, operand, required, scalar, subgraphs

_FLOAT, _STRING = ir.DataType.FLOAT, ir.DataType.STRING
_SPAN, _NORMS = ("ReduceMin", "ReduceMax"), ("ReduceSumSquare", "ReduceL1")
"""The ratio of the two norms is 1 for a softmax that has all its weight on one class."""
_RAN = "(ran)"
_SATURATING = ("Sigmoid", "Tanh")
_BENDS = {
    **dict.fromkeys(["Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu"], (0.0, 0.0)),
    "HardSigmoid": (0.0, 1.0),
    "HardSwish": (0.0, 3.0),
}
"""The results at which an activation has its first and its last bend."""
_GATES = (*_BENDS, *_SATURATING, "Clip", "Min", "Max", "Mul")
_ROUNDING = 1e-6
_KNOWN: WeakKeyDictionary[Subject, dict[frozenset[Sample], Reach]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Span:
    """The least and the largest element of a tensor."""

    low: float = math.inf
    high: float = -math.inf

    def __or__(self, other: Span) -> Span:
        return Span(min(self.low, other.low), max(self.high, other.high))

    @property
    def is_empty(self) -> bool:
        return self.low > self.high


@dataclass(frozen=True)
class Observed:
    """Of a tensor, in its own layout."""

    span: Span
    shape: tuple[int, ...]


@dataclass
class Walk:
    """What some tensors depend on, within subgraphs too."""

    nodes: dict[ir.Node, None]
    bodies: list[tuple[ir.Node, ir.Graph]]

    def parts(self) -> dict[Part, None]:
        branches = (branch(*each) for each in self.bodies)
        return dict.fromkeys([*parts_of(self.nodes), *branches])


def everything(model: ir.Model) -> Walk:
    """All that could influence the outputs, in the order of computing."""
    found = _walk(model.graph.outputs, _operands, possible_bodies)
    nodes = dict.fromkeys(node for node in model.graph.all_nodes() if node in found.nodes)
    return Walk(nodes, found.bodies[::-1])


class Reach:
    """Runs the graph with a few numbers for each gate as further outputs."""

    def __init__(self, graph: Subject, samples: Sequence[Sample]) -> None:
        """If the graph has not run on the samples yet, these runs serve for that too."""
        model = graph.model
        self._model, self._spans = model, dict[str, Span]()
        self._sharpness: dict[str, float] = {}
        self._ran: set[ir.Graph] = set()
        data, selected = from_inputs(model), downstream(model, is_selection)
        numbers = {n: x.producer() for n, x in graph.values.items() if x.dtype != _STRING}
        computed = [node for name, node in numbers.items() if node and name in data]
        names = numbers.keys() & (selected | data.intersection(map(_watched, computed)))
        softmaxes = {node.outputs[0].name or "" for node in computed if is_op(node, "Softmax")}
        bodies = list(model.graphs())[1:]
        if not (names or softmaxes or bodies):
            return
        is_first = graph.is_graph and not all(map(graph.has_run, samples))
        gauges = {name: _SPAN * (name in names) + _NORMS * (name in softmaxes) for name in numbers}
        run = _instrumented(graph, gauges, keeps_outputs=is_first, with_bodies=True)
        for sample in samples:
            results = run(sample)
            if is_first:
                graph.remember(sample, {name: results[name] for name in graph.outputs})
            for name in names:
                self._spans[name] = self._spans.get(name, Span()) | _span(results, name)
            for name in softmaxes:
                squares, total = (float(results[_gauge(name, norm)]) for norm in _NORMS)
                self._sharpness[name] = min(squares / (total or 1), self._sharpness.get(name, 1))
            self._ran.update(bodies[index] for index in np.flatnonzero(results.get(_RAN, ())))
            if not (is_first or len(self._ran) < len(bodies) or any(map(self.is_narrow, computed))):
                break

    def influencing(self, compared: Collection[str]) -> Walk:
        values = named_values(self._model) | {x.name or "": x for x in self._model.graph.outputs}
        ends = (values[name] for name in compared if name in values)
        return _walk(ends, self._live_operands, self._bodies_that_ran, self._is_silent)

    def is_narrow(self, node: ir.Node) -> bool:
        """Whether the samples left out some of what a node of the main graph can do."""
        if self._is_silent(node.outputs[0]):
            return True
        if (span := self._spans.get(_watched(node) or "")) is None:
            return False
        bends = bends_of(node)
        return bool(bends) and not (
            span.low <= min(bends) + _ROUNDING and span.high >= max(bends) - _ROUNDING
        )

    def _is_silent(self, value: ir.Value) -> bool:
        node, name = value.producer(), value.name or ""
        if node is None or node.graph is not self._model.graph:
            return False
        if self._sharpness.get(name, 0) > 1 - _ROUNDING:
            return True
        if (span := self._spans.get(name)) is None or span.is_empty:
            return span is not None
        is_gate = _watched(node) == name and not is_selection(node)
        return is_gate and span.high - span.low <= _ROUNDING * is_op(node, *_SATURATING)

    def _live_operands(self, node: ir.Node) -> Iterable[ir.Value]:
        is_watched = is_op(node, "Where") and node.graph is self._model.graph
        span = self._spans.get(required(node).name or "") if is_watched else None
        if span and span.low == span.high:
            return required(node), required(node, 1 if span.low else 2)
        return _operands(node)

    def _bodies_that_ran(self, node: ir.Node) -> list[ir.Graph]:
        return [body for body in subgraphs(node) if body in self._ran]


def reach_of(graph: Subject, samples: Sequence[Sample]) -> Reach:
    """A graph in the middle of a chain of checks is traced once."""
    known = _KNOWN.setdefault(graph, {})
    if (key := frozenset(samples)) not in known:
        known[key] = Reach(graph, samples)
    return known[key]


def bends_of(node: ir.Node) -> list[float]:
    """The results at which a piecewise function goes from one piece to the next."""
    if is_op(node, "Clip", "Min", "Max"):
        limits = (scalar(operand(node, index)) for index in range(len(node.inputs)))
        return [limit for limit in limits if limit is not None and abs(limit) < 1e30]
    return list(_BENDS.get(node.op_type, ())) if not node.domain else []


def observe(graph: Subject, names: Collection[str], sample: Sample) -> dict[str, Observed]:
    """Of inputs too. No tensor is held longer than the graph needs it."""
    results = _instrumented(graph, dict.fromkeys(names, (*_SPAN, "Shape")))(sample) if names else {}
    shapes = {name: tuple(map(int, results[_gauge(name, "Shape")])) for name in names}
    return {name: Observed(_span(results, name), shapes[name]) for name in names}


def _watched(node: ir.Node) -> str | None:
    """The tensor that tells whether a gate is open."""
    if is_op(node, "Where"):
        return required(node).name
    is_gate = is_step(node) or (is_op(node, *_GATES) and is_float(node.outputs[0]))
    return node.outputs[0].name if is_gate else None


def _operands(node: ir.Node) -> Iterable[ir.Value]:
    return () if is_op(node, "Shape", "Size") else filter(None, node.inputs)


def _walk(
    ends: Iterable[ir.Value],
    operands: Callable[[ir.Node], Iterable[ir.Value]],
    bodies: Callable[[ir.Node], Iterable[ir.Graph]],
    is_silent: Callable[[ir.Value], bool] = lambda value: False,
) -> Walk:
    found, pending = Walk({}, []), list(ends)
    while pending:
        node = (value := pending.pop()).producer()
        if node is None or node in found.nodes or is_silent(value):
            continue
        found.nodes[node] = None
        pending += operands(node)
        for body in bodies(node):
            found.bodies.append((node, body))
            pending.extend(body.outputs)
    return found


def _span(results: Tensors, name: str) -> Span:
    low, high = (float(results[_gauge(name, op_type)]) for op_type in _SPAN)
    return Span(-math.inf, math.inf) if math.isnan(low) or math.isnan(high) else Span(low, high)


def _gauge(name: str, op_type: str) -> str:
    return f"{name} ({op_type})"


def _instrumented(
    graph: Subject,
    gauges: Mapping[str, Sequence[str]],
    *,
    keeps_outputs: bool = False,
    with_bodies: bool = False,
) -> Callable[[Sample], Tensors]:
    """`gauges` has the operators to apply to each tensor."""
    model = graph.model.clone()
    main = model.graph
    values = {port.name or "": port for port in main.inputs} | named_values(model)
    ran = _flags(model, main, list(model.graphs())[1:]) if with_bodies else None
    if not keeps_outputs:
        main.outputs.clear()
    # onnxruntime begins with the last result, so each tensor is reduced as soon as it is there.
    for name, x in reversed(values.items()):
        for op_type in gauges.get(name, ()):
            x = x if x.dtype == _FLOAT else Builder(model).Cast(x, to=_FLOAT)
            is_shape = op_type == "Shape"
            dtype = ir.TensorType(ir.DataType.INT64 if is_shape else _FLOAT)
            main.outputs.append(result := ir.Value(name=_gauge(name, op_type), type=dtype))
            main.append(
                ir.node(op_type, [x], {} if is_shape else {"keepdims": 0}, outputs=[result])
            )
    if ran:
        Builder(model).output(ran, _RAN)
    remove_unused(model)
    return Subject(graph.label, model, prepare=graph.prepare).open()


def _flags(model: ir.Model, graph: ir.Graph, bodies: Sequence[ir.Graph]) -> ir.Value | None:
    """A number for each of `bodies`, which is above 0 if it ran within `graph`."""
    if not bodies:
        return None
    b = Builder(model, graph)
    total = b.Identity(np.array([body is graph for body in bodies], np.float32))
    for node in [node for node in graph if subgraphs(node)]:
        if not is_op(node, "If", "Loop"):  # the body of any other always runs
            within = set(_nested(node))
            total = b.Add(total, np.array([body in within for body in bodies], np.float32))
            continue
        for body in subgraphs(node):
            flags = _flags(model, body, bodies)
            assert flags is not None
            Builder(model, body).output(flags, f"(ran {bodies.index(body)})")
        node.resize_outputs(len(node.outputs) + 1)
        (result := node.outputs[-1]).name = f"(ran within {bodies.index(subgraphs(node)[0])})"
        result.type = ir.TensorType(_FLOAT)
        rows = b.Reshape(result, [-1, len(bodies)])  # a loop gives one for each turn
        total = b.Add(total, b.ReduceL1(rows, [0], keepdims=0))
    return total


def _nested(node: ir.Node) -> Iterator[ir.Graph]:
    for body in subgraphs(node):
        yield body
        yield from body.subgraphs()
