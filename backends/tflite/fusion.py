"""Move biases and activations into the operators before them, as TFLite's kernels have them."""

from __future__ import annotations

from collections import Counter

from .graph import Graph, Operator, Tensor
from .kernels import OUTPUT_AXES
from .words import reshape

ACTIVATION = "fusedActivationFunction"
_ACTIVATIONS = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}
_WITH_ACTIVATION = (*OUTPUT_AXES, "CONV_3D", "ADD", "SUB", "MUL")


def fuse(main: Graph) -> None:
    """Before: x -> FULLY_CONNECTED(W, zeros) -> ADD(b) -> RELU -> y

    After:  x -> FULLY_CONNECTED<RELU>(W, b) -> y
    """
    readers = Counter(main.reads())
    for graph in main.walk():
        kept: dict[Operator, None] = {}
        for operator in graph.operators:
            computed = [x for x in operator.data.values() if x.stored is None]
            layer = computed[0].maker if len(computed) == 1 and readers[computed[0]] == 1 else None
            if layer in kept and ACTIVATION not in layer.options and _absorb(layer, operator):
                layer.outputs, operator.outputs[0].maker = operator.outputs, layer
            else:
                kept[operator] = None
        graph.operators = list(kept)


def _absorb(layer: Operator, operator: Operator) -> bool:
    if operator.name in _ACTIVATIONS and layer.name in _WITH_ACTIVATION:
        layer.options[ACTIVATION] = _ACTIVATIONS[operator.name]
        return True
    if operator.name == "ADD" and layer.name in OUTPUT_AXES:
        bias = next(x for x in operator.data.values() if x.stored is not None)
        if _fits(bias, layer):
            layer.inputs[-1] = reshape(bias, layer.operand(-1).dims)
            return True
    return False


def _fits(bias: Tensor, layer: Operator) -> bool:
    own, shape = layer.operand(-1), layer.outputs[0].shape
    if own.stored is None or own.constant().any() or not 0 < bias.rank <= len(shape or (1,)):
        return False
    return bias.dims[-1] == own.dims[0] and all(size == 1 for size in bias.dims[:-1])
