"""The file in LiteRT's interpreter, cut to the inputs and outputs that a check asks for."""

from __future__ import annotations

import copy
import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.errors import UnsupportedError
from irconv.graph.edit import remove_unused
from irconv.graph.metadata import layer_name
from irconv.graph.read import Array
from irconv.runtime.sessions import CannotRunError, Runner, open_session
from irconv.wording import some_of

from .file import File, Operator, Subgraph
from .floats import Floats, is_quantised
from .interpreter import Interpreter, Program
from .operators.detection import POST_PROCESS
from .operators.mediapipe import IN_XNNPACK, NOT_IN_LITERT
from .packing import callees, pack
from .scope import REAL
from .tensors import Tensor

_MOST_NOISE = 0.25
"""Of a layer that rounds its input or its state as it runs, relative to its result."""
_Packed = tuple[Program, dict[Tensor, int]]


class Reference:
    """Quantised layers run in floats, and each is held once to its integer kernel.

    `places` gives, for each name in the IR, the tensors that it stands for.
    """

    def __init__(
        self,
        file: File,
        graph: Subgraph,
        places: Mapping[str, list[Tensor]],
        layers: Mapping[Operator, str],
        model: ir.Model,
    ) -> None:
        self._file, self._graph, self._layers = file, graph, layers
        self._places = dict(places)
        for node in model.graph:  # --inputs and --outputs may name a layer
            if layer_name(node) not in places and node.outputs[0].name in places:
                self._places[layer_name(node)] = places[node.outputs[0].name or ""]
        self._interpreter, self._floats = Interpreter(), Floats()
        self._is_compared = False
        self._pack = functools.lru_cache(4)(
            functools.partial(_pack_piece, file, graph, self._floats)
        )
        pools = (x for x in graph.operators if x.name == IN_XNNPACK[1])
        hidden = {tensor for pool in pools for tensor in pool.outputs[1:]}  # XNNPACK's are integers
        rounded = {
            y
            for x in graph.operators
            if is_quantised(x) and x.name != "QUANTIZE"
            for y in x.outputs
        }
        self.traceable = {name for name, (x, *_) in places.items() if x not in hidden}
        self.traceable |= {name + REAL for name, (x, *_) in places.items() if x in rounded}

    def open(self, like: ir.Model) -> Runner:
        starts = [self._find(port.name or "") for port in like.graph.inputs]
        names = [port.name or "" for port in like.graph.outputs]
        is_real = [name not in self._places for name in names]
        ends = [
            self._find(name.removesuffix(REAL) if real else name)[0]
            for name, real in zip(names, is_real, strict=True)
        ]
        given = frozenset(tensor for tensors in starts for tensor in tensors)
        foreign, run_foreign = self._foreign(like, _needed(self._graph, given, ends))
        given |= set(foreign)

        def run(arrays: Sequence[Array]) -> list[Array]:
            feeds = {x: array for xs, array in zip(starts, arrays, strict=True) for x in xs}
            feeds |= zip(foreign, run_foreign(arrays), strict=True)
            wanted = tuple(zip(ends, is_real, strict=True))
            packed, shown = self._pack(given, wanted)
            results = self._run(packed, feeds, shown)
            if not self._is_compared:
                self._compare_kernels(feeds, dict(zip(shown, results, strict=True)))
                self._is_compared = True
            return results

        return run

    def _find(self, name: str) -> list[Tensor]:
        if name not in self._places:
            raise CannotRunError(f"the file has no tensor {name}")
        return self._places[name]

    def _foreign(self, like: ir.Model, needed: Sequence[Operator]) -> tuple[list[Tensor], Runner]:
        """The IR computes the operators that the interpreter lacks, so that it runs all others."""
        if not (lacking := [x for x in needed if x.name in NOT_IN_LITERT]):
            return [], lambda arrays: []
        events.warn(
            f"TFLite's interpreter lacks {some_of(sorted({x.name for x in lacking}))}. "
            "All other layers were compared with it."
        )
        model, tensors = like.clone(), [y for x in lacking for y in x.outputs]
        values = {
            x: y for n in model.graph for y in n.outputs for x in self._places.get(y.name or "", ())
        }
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[tensor] for tensor in tensors)
        remove_unused(model)
        return tensors, open_session(model)

    def _run(
        self, packed: _Packed, feeds: Mapping[Tensor, Array], wanted: Sequence[Tensor]
    ) -> list[Array]:
        program, places = packed
        numbered = {places[x]: array for x, array in feeds.items() if x in places}
        return self._interpreter.run(program, numbered, [places[x] for x in wanted])

    def _compare_kernels(
        self, feeds: Mapping[Tensor, Array], exact: Mapping[Tensor, Array]
    ) -> None:
        """Run the file as it is, and each quantised layer in floats too, on the same inputs."""
        if not any(is_quantised(x) for graph in self._file.subgraphs for x in graph.operators):
            return
        operators, twins = [], []
        for operator in _needed(self._graph, feeds.keys(), exact):
            operators.append(operator)
            if is_quantised(operator) and operator.name != POST_PROCESS:
                inputs = [copy.copy(x) if x and x.is_variable else x for x in operator.inputs]
                outputs = [copy.copy(x) for x in operator.outputs]
                beside = dataclasses.replace(operator, inputs=inputs, outputs=outputs)
                operators += self._floats.operators(beside)
                twins.append((operator, outputs[0]))
        wanted = [*exact, *(x for operator, twin in twins for x in (operator.outputs[0], twin))]
        packed = _program(self._graph, operators, feeds.keys(), wanted, self._file.subgraphs)
        stateless = {x: array for x, array in feeds.items() if not x.is_variable}
        results = dict(zip(wanted, self._run(packed, stateless, wanted), strict=True))
        for operator, twin in twins:
            if not _is_rounding(operator, results[operator.outputs[0]], results[twin]):
                raise UnsupportedError(
                    f"TFLite's integer kernel for {self._layers[operator]} ({operator.name}) "
                    "computes other numbers than its scales say, and irconv follows the scales."
                )
        gaps = [_gap(results[x], array) for x, array in exact.items()]
        if len(stateless) == len(feeds) and (gap := max(gaps, default=0)) > 1e-4:
            events.warn(
                "TFLite's integer kernels round as they run, and on the first sample that moves "
                f"the outputs by {gap:.1e}. The check is against its float kernels, on the same "
                "quantised weights."
            )


def _is_rounding(operator: Operator, integer: Array, exact: Array) -> bool:
    """A level of eight bits on average; more where the kernel rounds what it reads, or where."""
    if integer.shape != exact.shape:
        return False
    quantisation = operator.outputs[0].quantisation
    if not quantisation and exact.dtype.kind != "f":
        return True  # a choice, which a near tie may turn
    allowed = 256 ** (exact.itemsize - 1) if quantisation else 0
    has_state = any(x and x.is_variable for x in operator.inputs)
    if not quantisation or has_state or operator.name == "RESIZE_BILINEAR":
        centred = exact.astype(float) - (quantisation.zero if quantisation else 0)
        allowed = max(allowed, _MOST_NOISE * _rms(centred))
    with np.errstate(all="ignore"):
        return not _rms(integer.astype(float) - exact) > allowed


def _rms(array: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.square(array).sum() / max(array.size, 1)))


def _gap(integer: Array, exact: Array) -> float:
    if integer.shape != exact.shape:
        return 0
    with np.errstate(all="ignore"):
        gap = np.abs(integer.astype(float) - exact).max(initial=0)
        return float(np.nan_to_num(gap / (np.abs(exact.astype(float)).max(initial=0) or 1)))


def _needed(graph: Subgraph, given: Collection[Tensor], ends: Collection[Tensor]) -> list[Operator]:
    """The operators between these tensors. One that writes a variable has no outputs."""
    wanted, kept, reads_variable = set(ends), [], False
    for operator in reversed(graph.operators):
        states = [x for x in operator.inputs if x and x.is_variable]
        computes = any(x in wanted and x not in given for x in operator.outputs)
        if computes or wanted.intersection(states) or (reads_variable and not operator.outputs):
            kept.append(operator)
            wanted.update(filter(None, operator.inputs))
            reads_variable |= operator.name == "READ_VARIABLE" or bool(callees(operator))
    return kept[::-1]


def _pack_piece(
    file: File,
    graph: Subgraph,
    floats: Floats,
    given: Collection[Tensor],
    ends: Sequence[tuple[Tensor, bool]],
) -> tuple[_Packed, list[Tensor]]:
    """Each end is a tensor, and whether it is wanted before its rounding."""

    def in_floats(operators: Sequence[Operator]) -> list[Operator]:
        return [y for x in operators for y in (floats.operators(x) if is_quantised(x) else [x])]

    operators = _needed(graph, given, [tensor for tensor, _ in ends])
    calls = any(map(callees, operators))
    others = [
        dataclasses.replace(each, operators=in_floats(each.operators))
        for each in (file.subgraphs if calls else ())
    ]
    operators = in_floats(operators)
    shown = [floats.unrounded[tensor] if is_real else tensor for tensor, is_real in ends]
    return _program(graph, operators, given, shown, others), shown


def _program(
    graph: Subgraph,
    operators: list[Operator],
    given: Collection[Tensor],
    ends: Sequence[Tensor],
    others: Sequence[Subgraph],
) -> _Packed:
    inputs = [x for x in graph.tensors if x in given and not x.is_variable]
    outputs = list(dict.fromkeys(ends))
    pieces, places = pack(Subgraph(graph.tensors, inputs, outputs, operators), others)
    cleared = [places[y] for x in operators if x.name == POST_PROCESS for y in x.outputs]
    has_delegate = any(x.name in IN_XNNPACK for x in operators)
    windowed = (x for x in operators if re.search(r"(CONV|POOL)_\dD$", x.name))
    is_dynamic = any(None in x.sizes for x in inputs)
    images = [places[x.outputs[0]] for x in windowed if is_dynamic]
    return Program(pieces, has_delegate, cleared, images), places
