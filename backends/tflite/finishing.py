"""Complete a graph: compute what stood for quantised tensors, and close the subgraphs."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import is_static
from irconv.graph.expr import FLOAT
from irconv.graph.metadata import Role, role
from irconv.graph.quantisation import fits_float16
from irconv.graph.tensors import lazy

from .graph import Graph, Operator, Tensor
from .operators.quantisation import requantised
from .words import copy

_LAYERS = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def store_in_float16(main: Graph, kept_layers: Collection[str]) -> None:
    """Before: x -> CONV_2D(W) -> y

    After:  x -> CONV_2D(DEQUANTIZE(float16 W)) -> y
    """
    operators = [operator for graph in main.walk() for operator in graph.operators]
    kept = {x for operator in operators if operator.layer in kept_layers for x in operator.inputs}
    for operator in operators:
        is_layer = any(word in operator.name for word in _LAYERS)
        for x in filter(None, operator.inputs):
            is_weight = is_layer or role(x.value) in (Role.PARAMETER, Role.BUFFER)
            if not is_weight or x.stored is None or x.dtype != FLOAT or x.levels or x in kept:
                continue
            if fits_float16(x.constant()):
                half = lazy(x.constant, x.stored.shape.numpy(), ir.DataType.FLOAT16)
                x.levels = x.b.store(half, x.name)


def finish(graph: Graph, *, is_main: bool = True) -> None:
    _compute_stand_ins(graph, is_main)
    _separate_outputs(graph, is_main)
    for operator in graph.operators:
        for body in operator.subgraphs:
            finish(body, is_main=False)
        if operator.subgraphs:
            _pass_outer_tensors(operator)
    _remove_unused(graph)


def _compute_stand_ins(graph: Graph, is_main: bool) -> None:
    made: dict[Tensor, Tensor] = {}

    def computed(x: Tensor) -> Tensor:
        if x.levels is None:
            return x
        if x not in made:
            y = made[x] = x.b.tensor(x.dtype, x.shape)
            y.name = x.name
            if x.is_float:
                x.b.add("DEQUANTIZE", [x.levels], [y])
            else:  # kernels would read the scales of levels that ONNX takes as plain integers
                x.b.add("CAST", [_in_own_type(x)], [y])
        return made[x]

    operators, graph.operators = graph.operators, []
    with graph.outputs[0].b.within(graph):
        for operator in operators:
            operator.outputs[0].b.layer = operator.layer
            if operator.name == "SHAPE":
                operator.inputs[0] = operator.operand(0).levels or operator.operand(0)
            operator.inputs = [x and computed(x) for x in operator.inputs]
            graph.operators.append(operator)
        for index, y in enumerate(graph.outputs):
            if y.stored is not None:  # XNNPACK dequantises a weight only for its own operators
                graph.outputs[index] = y.b.store(y.stored, y.name)
            elif is_main and y.levels and not y.is_float:
                graph.outputs[index] = _in_own_type(y)
            else:
                graph.outputs[index] = computed(y)


def _in_own_type(x: Tensor) -> Tensor:
    assert x.levels is not None and x.levels.quantisation is not None
    return requantised(x.levels, x.levels.quantisation.as_type(x.dtype))


def _separate_outputs(graph: Graph, is_main: bool) -> None:
    """Only a loop's body may hand an input on, and only in its own place."""
    free = {y for operator in graph.operators for y in operator.outputs}
    for index, y in enumerate(graph.outputs):
        is_handed_on = (
            not is_main and len(graph.outputs) > 1 and graph.inputs[index : index + 1] == [y]
        )
        if is_main and is_static(y.shape) and 0 in y.shape:  # Python cannot read a computed one
            with y.b.within(graph):
                graph.outputs[index] = y.b.emit(
                    "CAST", np.zeros(y.shape, np.float32), shape=y.shape, dtype=y.dtype
                )
        elif y not in free and not is_handed_on:
            with y.b.within(graph):
                graph.outputs[index] = copy(y)
            graph.outputs[index].quantisation = y.quantisation
        free.discard(y)


def _pass_outer_tensors(operator: Operator) -> None:
    outer: dict[Tensor, None] = {}
    for graph in operator.subgraphs:
        own = {*graph.inputs, *(y for each in graph.operators for y in each.outputs)}
        read = (x for each in graph.operators for x in each.inputs)
        outer |= dict.fromkeys(x for x in read if x and x.stored is None and x not in own)
    operator.inputs += outer
    for graph in operator.subgraphs:
        graph.inputs += outer
    if operator.name == "WHILE":
        operator.options["bodySubgraphIndex"].outputs += outer
        for x in outer:
            operator.outputs.append(y := x.b.tensor(x.dtype, x.shape))
            y.quantisation = x.quantisation


def _remove_unused(graph: Graph) -> None:
    needed, kept = set[Tensor | None](graph.outputs), []
    for operator in reversed(graph.operators):
        if not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    graph.operators = kept[::-1]
