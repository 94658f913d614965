"""Run a graph with noise, to learn how far any runtime can be trusted on a sample."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from irconv.checking.decisions import is_step
from irconv.checking.measures import difference, magnitude
from irconv.checking.subject import Sample, Subject, Tensors, fits_numpy, is_float
from irconv.graph.build import Builder
from irconv.graph.dataflow import from_inputs
from irconv.graph.edit import remove_unused
from irconv.graph.moves import MOVES, origin
from irconv.graph.read import Array, attr, is_op, is_stored, is_used, required
from irconv.runtime.sessions import CannotRunError

HEADROOM = 8
"""A sample is steady if rounding moves the outputs by no more than this part of the tolerance."""

_FLOAT = ir.DataType.FLOAT
_TRIALS = 4
_SHAKES = [(1, False), (0.1, False), (0.01, False)] * 10 + [(0.01, True)] * 10
_INEXACT = "irconv.inexact"
_MASKING = 5e3
_COORDINATES = 2.0**-26
"""Runtimes round a resize's coordinates differently, which tells in proportion to the size."""
_ROUNDING = {ir.DataType.FLOAT16: 2.0**-11, ir.DataType.BFLOAT16: 2.0**-8}
_ROUNDING |= dict.fromkeys([_FLOAT, ir.DataType.DOUBLE], 2.0**-23)  # attributes are float32
_SATURATING = {"Sigmoid", "Tanh", "Erf", "LSTM", "GRU", "RNN", "Elu", "Selu", "Celu", "Softplus"}
_GATED = {"SiLU", "Swish", "Gelu", "Mish"}
"""Runtimes compute these, and the former, to a fixed number of places, however small the result."""


def share_precision(value: ir.Value, twin: ir.Value) -> None:
    """A tensor is no more exact than the saturating function that gives its twin."""
    if is_op(origin(twin), *_SATURATING):
        value.metadata_props[_INEXACT] = "true"


def with_rounding(
    graph: Subject, sample: Sample, names: Collection[str], *, operands: bool
) -> list[Tensors]:
    """Some runs in which saturating functions are as far off as they are in any runtime.

    With `operands`, so is every operand of every node, by about its rounding, and every resize.
    """
    model = graph.model.clone()
    ports, data = set(model.graph.inputs), from_inputs(model)
    bodies, noise = [list(body) for body in model.graphs()], _Noise()
    for node, following in (x for nodes in bodies for x in itertools.zip_longest(nodes, nodes[1:])):
        is_exact = not operands or is_step(node) or is_op(node, *MOVES, "Shape", "Size")
        for index, x in enumerate(() if is_exact else node.inputs):
            if x and _rounding(x) and (x in ports or x.name in data or _is_inner(x, model)):
                b = Builder(model, node)
                reach = b.Mul(b.Cast(x, to=_FLOAT), _rounding(x))
                node.replace_input_with(index, noise.added(b, x, reach))
        for y in node.outputs:
            is_inexact = node.op_type in _SATURATING | _GATED or _INEXACT in y.metadata_props
            if is_inexact and _rounding(y) and is_used(y):
                b = Builder(model, following or node.graph)
                size = (
                    b.Cast(required(node), to=_FLOAT) if node.op_type in _GATED else b.constant(1.0)
                )
                noise.put_after(b, y, b.Mul(size, _rounding(y)))
        if operands and _interpolates(node):
            b, x, y = Builder(model, following or node.graph), required(node), node.outputs[0]
            largest = b.ReduceMax(b.Abs(b.Cast(x, to=_FLOAT)), keepdims=0)
            side = b.Cast(b.ReduceMax(b.Shape(x, start=-2), keepdims=0), to=_FLOAT)
            noise.put_after(b, y, b.Mul(b.Mul(largest, side), _COORDINATES))
    run = Subject(graph.label, model, prepare=graph.prepare).open(names)
    return [run(sample) for _ in range(_TRIALS)]


def _interpolates(node: ir.Node) -> bool:
    is_smooth = is_op(node, "Resize") and attr(node, "mode", "nearest") != "nearest"
    return is_smooth and _rounding(node.outputs[0]) > 0 and is_used(node.outputs[0])


def _rounding(value: ir.Value) -> float:
    """0 for what is no tensor of floats."""
    return _ROUNDING.get(value.type.dtype, 0) if isinstance(value.type, ir.TensorType) else 0


def _is_inner(value: ir.Value, model: ir.Model) -> bool:
    return value.graph is not model.graph and not is_stored(value)


def with_shaken_steps(
    graph: Subject, sample: Sample, names: Collection[str], tolerance: float
) -> list[Tensors]:
    """Many runs in which the inputs of step functions are off by up to the tolerance.

    In some, all elements of a tensor are off alike: a kernel breaks every tie in one direction.
    """
    model = graph.model.clone()
    strength, noise = Builder(model).input("strength of the shake", ()), _Noise()
    is_even = Builder(model).input("whether the shake is even", (), ir.DataType.BOOL)
    for node in filter(is_step, list(model.graph.all_nodes())):
        b = Builder(model, node)
        for index, x in enumerate(node.inputs):
            if x and x.producer() and is_float(x) and fits_numpy(x):
                size = b.Abs(b.Cast(x, to=_FLOAT))
                finite = b.Where(b.Less(size, math.inf), size, 0.0)
                # A mask's huge values set no scale, and a ReLU's exact zero is no near tie.
                usual = b.ReduceMax(b.Where(b.Less(size, _MASKING), size, 0.0), keepdims=0)
                reach = b.Mul(b.Sign(finite), b.Mul(b.Max(finite, usual), strength))
                node.replace_input_with(index, noise.added(b, x, reach, is_even))
    run, inputs = Subject(graph.label, model).open(names), graph.prepare(sample.inputs)
    shakes = ([np.float32(part * tolerance), np.bool(is_even)] for part, is_even in _SHAKES)
    return [run(dataclasses.replace(sample, inputs=[*inputs, *map(np.array, x)])) for x in shakes]


class _Noise:
    """Seeded, and other in each run of a session."""

    def __init__(self) -> None:
        self._seeds = itertools.count()

    def added(
        self, b: Builder, x: ir.Value, reach: ir.Value, is_even: ir.Value | None = None
    ) -> ir.Value:
        wide = b.Cast(x, to=_FLOAT)
        noise = b.RandomUniformLike(wide, low=-1.0, high=1.0, seed=float(next(self._seeds)))
        if is_even:
            common = b.RandomUniform(shape=[], low=-1.0, high=1.0, seed=float(next(self._seeds)))
            noise = b.Where(is_even, common, noise)
        # The reach of an infinite element is no number, and must leave it as it is.
        noisy = b.Add(wide, b.Mul(noise, reach))
        return b.Cast(b.Where(b.IsNaN(noisy), wide, noisy), to=x.dtype)

    def put_after(self, b: Builder, y: ir.Value, reach: ir.Value) -> None:
        """The noisy tensor takes the place and the name of `y`."""
        readers, noisy = list(y.uses()), self.added(b, y, reach)
        for reader, index in readers:
            reader.replace_input_with(index, noisy)
        for index in [index for index, port in enumerate(b.graph.outputs) if port is y]:
            b.graph.outputs[index] = noisy
        noisy.metadata_props.update(y.metadata_props)
        noisy.name, y.name = y.name, f"{y.name} (exact)"


def nudge_noise(
    run: Callable[[Sample], Tensors], sample: Sample, names: Collection[str], outputs: Tensors
) -> float:
    """A cheap guess at rounding: how far outputs move when each input moves by its last bit."""
    if not names or not any(array.dtype.kind == "f" for array in sample.inputs):
        return 0
    try:
        moved = run(Sample([_nudged(array) for array in sample.inputs], sample.description))
    except CannotRunError:
        return 0
    errors = (difference(moved[name], outputs[name]).error for name in names)
    return max(filter(math.isfinite, errors), default=0)


def _nudged(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    is_up = np.random.default_rng(0).integers(2, size=array.shape, dtype=bool)
    return np.asarray(np.nextafter(array, np.where(is_up, array * 2, array / 2)))


def lrn_drift(subject: Subject) -> Callable[[Sample], float]:
    """Estimates an error that no nudge shows.

    onnxruntime's LRN keeps a running sum over the channels, and what a large one leaves behind in
    it spoils the small ones that follow.
    """
    if not any(is_op(node, "LRN") for node in subject.model.graph):
        return lambda sample: 0.0
    model = subject.model.clone()
    nodes = [node for node in model.graph if is_op(node, "LRN")]
    model.graph.outputs.clear()
    model.graph.outputs.extend(dict.fromkeys(v for n in nodes for v in (required(n), *n.outputs)))
    remove_unused(model)
    run = Subject(subject.label, model, prepare=subject.prepare).open()

    def drift(sample: Sample) -> float:
        tensors, errors = run(sample), [0.0]
        for node in nodes:
            x, y = (tensors[value.name or ""] for value in (required(node), node.outputs[0]))
            gain = attr(node, "alpha", 1e-4) / attr(node, "size")
            divisors = attr(node, "bias", 1.0) + gain * np.square(x, dtype=float)
            residue = np.finfo(np.float32).eps * divisors.max(1, keepdims=True, initial=0)
            errors.append(float((np.abs(y) * residue / divisors).max(initial=0)) / magnitude(y))
        return max(errors)

    return drift
