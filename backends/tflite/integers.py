"""Take each float operator between quantised tensors as one integer operator."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from irconv.graph.expr import FLOAT, INT32
from irconv.graph.quantisation import FIXED, INT8, UINT8, Quantisation
from irconv.graph.tensors import lazy

from .graph import Graph, Operator, Tensor
from .kernels import KERNELS, OUTPUT_AXES, Integer
from .operators.quantisation import labelled, requantised

_FIXED = {"LOGISTIC": FIXED["Sigmoid"], "TANH": FIXED["Tanh"], "SOFTMAX": FIXED["Softmax"]}
_WITHOUT_UINT8 = ("BATCH_MATMUL", "ELU", "EXP", "TRANSPOSE_CONV")
_BOUNDS = ("MAXIMUM", "MINIMUM")
_GAINS = 2.0**-32, 2.0**8
"""XNNPACK fails on a layer whose sums must be rescaled by a factor outside these."""


def use_integer_kernels(main: Graph) -> None:
    """Before: q -> DEQUANTIZE -> CONV_2D(DEQUANTIZE(W), b) -> RESHAPE -> QUANTIZE -> r

    After:  q -> CONV_2D(W, int32 b) -> RESHAPE -> r

    An operator without an integer kernel for its scales stays in floats, and so stays exact.
    """
    _Rewriter(main).run(main)


class _Rewriter:
    def __init__(self, main: Graph) -> None:
        self._readers: dict[Tensor, list[Operator | None]] = defaultdict(list)
        self._same: dict[Tensor, Tensor] = {}
        """For the result of a QUANTIZE that has nothing left to do, its input."""
        for graph in main.walk():
            for tensor in graph.outputs:
                self._readers[tensor].append(None)
            for operator in graph.operators:
                for tensor in filter(None, operator.inputs) if operator.name != "SHAPE" else ():
                    self._readers[tensor].append(operator)

    def run(self, graph: Graph) -> None:
        operators, graph.operators = graph.operators, []
        for operator in operators:
            operator.inputs = [x and self._resolved(x) for x in operator.inputs]
            for body in operator.subgraphs:
                self.run(body)
            b = operator.outputs[0].b
            with b.within(graph):
                b.layer = operator.layer
                if not self._replace(operator):
                    graph.operators.append(operator)
        graph.outputs = list(map(self._resolved, graph.outputs))

    def _resolved(self, tensor: Tensor) -> Tensor:
        tensor.levels = tensor.levels and self._same.get(tensor.levels, tensor.levels)
        return self._same.get(tensor, tensor)

    def _wanted(self, tensor: Tensor) -> Quantisation | None:
        """The one quantisation that all readers give a tensor, perhaps after picking from it."""
        found: set[Quantisation | None] = set()
        for reader in self._readers[tensor]:
            if reader is not None and reader.name == "QUANTIZE":
                found.add(reader.outputs[0].quantisation)
            elif reader and (
                KERNELS[reader.name].integer == Integer.SELECTS or reader.name in _BOUNDS
            ):
                found.update(self._wanted(y) for y in reader.outputs if self._readers[y])
            else:
                return None
        return found.pop() if len(found) == 1 else None

    def _is_padding_of_pool(self, operator: Operator) -> bool:
        """Before a maximum, the lowest level serves as well as -inf."""
        if operator.name != "PADV2" or operator.operand(2).number() != -np.inf:
            return False
        return all(x and x.name == "MAX_POOL_2D" for x in self._readers[operator.outputs[0]])

    def _replace(self, operator: Operator) -> bool:
        """Add what stands for the operator, if anything does."""
        name, data, y = operator.name, operator.data, operator.outputs[0]
        own = [x.levels.quantisation for x in data.values() if x.levels and x.dtype == FLOAT]
        first = own[0] if own else None
        if operator.is_dynamic and name in ("CONV_2D", "FULLY_CONNECTED"):
            _use_hybrid_kernel(operator)
        if first is None or any(
            x is None or x.axis is not None or x.dtype != first.dtype for x in own
        ):
            return False
        if name in ("QUANTIZE", "ARG_MAX", "ARG_MIN") and first.dtype in (INT8, UINT8):
            if y.quantisation == first or None not in self._readers[data[0]]:
                operator.inputs[0] = data[0].levels  # else the floats, which are an output anyway
            if y.quantisation == first:
                self._same[y] = levels = operator.operand(0)
                levels.name = y.name or levels.name
            return y in self._same
        if first.dtype not in (INT8, UINT8) or (first.dtype == UINT8 and name in _WITHOUT_UINT8):
            return False
        wanted = self._wanted(y)
        wanted = wanted if wanted and wanted.dtype == first.dtype else None
        match KERNELS[name].integer:
            case Integer.SELECTS:
                is_exact = _holds(operator, first) or self._is_padding_of_pool(operator)
                target = first if is_exact and set(own) == {first} else wanted
                return target is not None and _on_one_scale(operator, target)
            case Integer.KEEPS if wanted and (wanted == first or name in _BOUNDS):
                return _on_one_scale(operator, wanted)
            case Integer.RESCALES if wanted and len(own) == len(data):
                if _FIXED.get(name, wanted).as_type(wanted.dtype) == wanted:
                    return _add(operator, {n: x.levels for n, x in data.items()}, wanted)
            case Integer.LAYER if wanted:
                return _add_layer(operator, first, wanted)
        return False


def _add(operator: Operator, inputs: dict[int, Tensor | None], result: Quantisation) -> bool:
    for y in operator.outputs:
        y.levels, y.maker = labelled(y, result), None
    operands = [inputs.get(index, x) for index, x in enumerate(operator.inputs)]
    results = [y.levels for y in operator.outputs if y.levels]
    results[0].b.add(operator.name, operands, results, **operator.options)
    return True


def _holds(operator: Operator, quantisation: Quantisation) -> bool:
    """Whether its float constants are among the levels."""
    constants = [x.constant() for x in operator.data.values() if not x.levels and x.stored]
    return all((quantisation.real(quantisation.levels(x)) == x).all() for x in constants)


def _on_one_scale(operator: Operator, quantisation: Quantisation) -> bool:
    data, inputs = operator.data, dict[int, Tensor | None]()
    if not all(x.levels or x.stored for x in data.values()):
        return False
    for index, x in data.items():
        if x.levels and (x.stored is None or x.levels.quantisation == quantisation):
            inputs[index] = requantised(x.levels, quantisation)
        else:
            inputs[index] = _stored_levels(x, quantisation)
    return _add(operator, inputs, quantisation)


def _stored_levels(x: Tensor, quantisation: Quantisation) -> Tensor:
    assert x.stored is not None
    elements = lazy(
        lambda: quantisation.levels(x.constant()), x.stored.shape.numpy(), quantisation.dtype
    )
    levels = x.b.store(elements, x.name)
    levels.quantisation = quantisation
    return levels


def _symmetric_weight(layer: Operator) -> Tensor | None:
    """The levels of a layer's weight, if the int8 kernels take them."""
    levels = layer.operand(1).levels
    if levels is None or levels.stored is None or (own := levels.quantisation) is None:
        return None
    fits = own.dtype == INT8 and own.axis in (None, OUTPUT_AXES[layer.name]) and not own.zero.any()
    return levels if fits else None


def _use_hybrid_kernel(layer: Operator) -> None:
    if weight := _symmetric_weight(layer):
        layer.inputs[1] = weight
        if layer.name == "FULLY_CONNECTED":
            layer.options["asymmetricQuantizeInputs"] = True


def _add_layer(layer: Operator, source: Quantisation, result: Quantisation) -> bool:
    weight, bias = _symmetric_weight(layer), layer.operand(-1)
    if source.dtype == UINT8:
        weight = layer.operand(1).levels
    own = weight and weight.quantisation
    if not weight or not own or own.dtype != source.dtype or bias.stored is None:
        return False
    scale = np.asarray(source.scale * own.scale)
    gains, sums = scale / result.scale, np.abs(bias.constant() / scale)
    if gains.min() < _GAINS[0] or gains.max() >= _GAINS[1] or not (sums < 2**31).all():
        return False
    of_sums = Quantisation(scale, np.zeros(scale.shape, INT32.numpy()), 0 if scale.ndim else None)
    ((index, x),) = layer.data.items()
    inputs = {index: x.levels, 1: weight, len(layer.inputs) - 1: _stored_levels(bias, of_sums)}
    return _add(layer, inputs, result)
