"""Mutation operators. Each takes a node, and yields (kind, detail, change) for its faults.

A change works on a node in place, so it serves for the original and for the graph that a back end
is given. It raises `AbsentError` if what it would change is not there.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass, RemoveUnusedNodesPass

from .builder import OPSET
from .oracle import differ, seeded


class AbsentError(Exception):
    pass


@dataclass(frozen=True)
class Fault:
    name: str
    group: tuple[str, str, str]
    """The family, the kind and the operator. The choice is spread evenly over each in turn."""
    node: str
    tensor: str
    change: Callable[[ir.Node], None]

    def planted(self, model):
        """A clone of the model, with the fault if its node is there."""
        model = model.clone()
        for node in list(model.graph.all_nodes()):
            is_named = node.name == self.node or node.outputs[0].name == self.tensor
            if is_named and node.op_type == self.group[2]:
                try:
                    self.change(node)
                except AbsentError:
                    continue
        return model

    def mutant(self, original):
        """As a file would hold it: with no dead nodes, and no shapes of inner tensors."""
        model = self.planted(original.model)
        IdentityEliminationPass()(model)
        RemoveUnusedNodesPass()(model)
        for node in model.graph.all_nodes():
            for value in node.outputs:
                if value not in model.graph.outputs:
                    value.shape = None
        return ir.to_proto(model)


def stored(node, index):
    value = node.inputs[index] if index < len(node.inputs) else None
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def store(node, index, array):
    """Give one node another operand. Those that shared the old one keep it."""
    old = node.inputs[index]
    if old.is_initializer() and len(old.uses()) == 1:
        old.const_value = ir.tensor(array, name=old.name)
    else:
        node.replace_input_with(index, initializer(node, f"{node.name}.{index}.own", array))


def initializer(node, name, array):
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    value.dtype, value.shape = value.const_value.dtype, ir.Shape(array.shape)
    node.graph.register_initializer(value)
    return value


def _operands(node):
    """The stored ones: their label, their elements, and a maker of changes to them."""

    def alter(index, shape, function, node):
        if (old := stored(node, index)) is None or old.shape != shape:
            raise AbsentError
        new = np.asarray(function(old.astype(np.float64)))
        if old.dtype.kind != "f":
            new = np.rint(new).clip(np.iinfo(old.dtype).min, np.iinfo(old.dtype).max)
        store(node, index, np.array(new, old.dtype, order="C"))

    formal = onnx.defs.get_schema(node.op_type, OPSET).inputs
    for index in range(len(node.inputs)):
        if (array := stored(node, index)) is not None and array.dtype != bool:
            label = formal[min(index, len(formal) - 1)].name
            yield label, array, partial(partial, alter, index, array.shape)


def _is_weight(array):
    return array.size > 4 and array.dtype != np.int64


def _at(place, function, array):
    array[place] = function(array[place])
    return array


def _swap(first, second, array):
    array[first], array[second] = array[second].copy(), array[first].copy()
    return array


_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}
"""PyTorch's order."""


def _gates(order, array):
    parts = 2 if array.ndim == 2 else 1  # the biases of the input and the state lie end to end
    blocks = array.reshape(len(array), parts, len(order), -1)
    return blocks[:, :, order].reshape(array.shape)


def weight(node, rng, original):
    for label, array, change in _operands(node):
        if not _is_weight(array):
            continue
        shape, spread = array.shape, array.std() or 1
        axis = 1 if node.op_type in _GATES else int(np.argmax(np.array(shape) > 1))
        element = tuple(int(rng.integers(size)) for size in shape)
        i, j = rng.choice(shape[axis], 2, replace=False)
        row, other = (*element[:axis], i), (*element[:axis], j)
        functions = {
            "element": partial(_at, element, partial(np.add, spread)),
            "scaled": partial(np.multiply, rng.choice([0.9, 0.99, 1.02])),
            "rows-swapped": partial(_swap, row, other),
        }
        if array.ndim == 1 or (node.op_type in _GATES and label == "B"):
            functions["zeroed"] = np.zeros_like
        if array.ndim > 1:
            functions["row"] = partial(_at, row, np.negative)
            functions["flipped"] = partial(np.flip, axis=-1)
            functions["transposed"] = lambda x: x.swapaxes(-1, -2).reshape(x.shape)
        if order := _GATES.get(node.op_type):
            functions["gates"] = partial(_gates, order)
        for kind, function in functions.items():
            yield kind, label, change(function)


def table(node, rng, original):
    """A row that is drawn from a whole table is seldom one that an ordinary input reads."""
    if (rows := original.rows_used.get(node.name)) is None:
        return
    _, array, change = next(_operands(node))
    if _is_weight(array):
        for row in {*rng.choice(rows, 2), rows[-1]}:
            element = row, rng.integers(array.shape[1])
            yield "row", row, change(partial(_at, row, np.zeros_like))
            yield "element", row, change(partial(_at, element, partial(np.add, array.std())))
            yield "rows-swapped", row, change(partial(_swap, row, row - 1))


def constant(node, rng, original):
    for label, array, change in _operands(node):
        if _is_weight(array):
            continue
        place = tuple(int(rng.integers(size)) for size in array.shape)
        old = array[place].item()
        if array.dtype.kind != "f":
            values = {old + 1, old - 1, old * 2, old // 2}
        else:
            values = {old * 1.05, old * 0.8, old * 2} if old else {0.1, -0.1}
        for new in sorted(values - {old}):
            function = partial(_at, place, partial(np.add, new - old))
            yield f"{node.op_type}.{label}", f"{old:.6g}-to-{new:.6g}", change(function)


_MODES = {
    "mode": ["constant", "reflect", "edge"],
    "direction": ["forward", "reverse"],
}
_FLAGS = (
    *("ceil_mode", "count_include_pad", "center_point_box", "linear_before_reset"),
    *("keepdims", "transB"),
)
_LEFT_OUT = {
    "Gemm": {"alpha": 1.0, "beta": 1.0},
    "LSTM": {"input_forget": 0},
}
"""Attributes that the models leave at these defaults."""


def _other_values(name, old):
    if name in _MODES:
        return [mode for mode in _MODES[name] if mode != old]
    if name in (*_FLAGS, "input_forget"):
        return [1 - old]
    if name == "epsilon":
        return [old * 10, old / 100]
    if isinstance(old, float):
        return [old * 1.2, old / 10]
    if name == "axis":
        return [old - 1, old + 1]
    if name == "pads":  # the same size, with all the padding on one side
        half = len(old) // 2
        total = [a + b for a, b in zip(old[:half], old[half:], strict=True)]
        return [[0] * half + total, total + [0] * half, [0] * len(old)]
    if name in ("strides", "kernel_shape", "axes"):
        return [[*old[:-1], old[-1] + step] for step in (-1, 1) if old[-1] + step > 0]
    if name == "perm":
        return [[*old[:-2], old[-1], old[-2]], [old[1], old[0], *old[2:]]]
    return []


def _set(node, **attributes):
    node.attributes.update({a.name: a for a in ir.convenience.convert_attributes(attributes)})


def attribute(node, rng, original):
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    for name, old in (_LEFT_OUT.get(node.op_type, {}) | given).items():
        for new in _other_values(name, old):
            detail = f"{new:.3g}" if isinstance(new, float) else str(new).replace(" ", "")
            yield name, detail, partial(_set, **{name: new})
    if node.op_type == "Conv" and any(given.get("pads", [])):
        pads, count = [2 * pad for pad in given["pads"]], len(given["pads"]) // 2
        yield "dilations", 2, partial(_set, pads=pads, dilations=[2] * count)
    if node.op_type in ("LSTM", "GRU"):
        yield "clip", 3, partial(_set, clip=3.0)


_SIMILAR = {
    "Add": ["Sub"],
    "And": ["Or"],
    "AveragePool": ["MaxPool"],
    "Clip": ["Relu"],
    "Div": ["Mul"],
    "Equal": ["GreaterOrEqual", "LessOrEqual"],
    "Erf": ["Tanh"],
    "GlobalAveragePool": ["GlobalMaxPool"],
    "Greater": ["GreaterOrEqual", "Less"],
    "GreaterOrEqual": ["Greater"],
    "HardSigmoid": ["Sigmoid"],
    "HardSwish": ["Relu"],
    "LeakyRelu": ["Relu", "Elu"],
    "Less": ["LessOrEqual", "Greater"],
    "LogSoftmax": ["Softmax"],
    "Max": ["Min"],
    "MaxPool": ["AveragePool"],
    "Min": ["Max"],
    "Mul": ["Add"],
    "ReduceMax": ["ReduceMean", "ReduceMin"],
    "ReduceMean": ["ReduceMax"],
    "Relu": ["LeakyRelu", "HardSwish"],
    "Sigmoid": ["HardSigmoid"],
    "Softmax": ["LogSoftmax"],
    "Sqrt": ["Abs"],
    "Sub": ["Add"],
    "Tanh": ["Softsign"],
}
_ONE_OPERAND = "Relu", "Sigmoid", "Identity"


def _become(op_type, node):
    node.op_type = op_type
    node.attributes.pop("count_include_pad", None)
    if op_type in _ONE_OPERAND:
        node.attributes.clear()
        node.resize_inputs(1)


def operator(node, rng, original):
    for other in _SIMILAR.get(node.op_type, []):
        yield f"{node.op_type}-to-{other}", "", partial(_become, other)


def _swap_inputs(first, second, node):
    if len(node.inputs) <= second:
        raise AbsentError
    a, b = node.inputs[first], node.inputs[second]
    node.replace_input_with(first, b)
    node.replace_input_with(second, a)


def swap_branches(node):
    then, otherwise = (node.attributes[f"{side}_branch"].value for side in ("then", "else"))
    _set(node, then_branch=otherwise, else_branch=then)


def _earlier(node):
    """The tensors of the node's own graph that are computed before it."""
    before = itertools.takewhile(lambda other: other is not node, node.graph)
    return [*node.graph.inputs, *(value for other in before for value in other.outputs)]


def _rewire(index, name, node):
    found = [value for value in _earlier(node) if value.name == name]
    if index >= len(node.inputs) or (name and not found):
        raise AbsentError
    node.replace_input_with(index, found[0] if name else None)


def _are_alike(a, b):
    def sizes(value):
        return [size if isinstance(size, int) else None for size in value.shape]

    is_known = a.shape is not None and b.shape is not None
    return a.dtype == b.dtype and (not is_known or sizes(a) == sizes(b))


_ORDERED = {
    **dict.fromkeys(["Sub", "Div", "Concat", "Pow"], (0, 1)),
    **dict.fromkeys(["Where", "BatchNormalization", "LayerNormalization"], (1, 2)),
    "NonMaxSuppression": (3, 4),
    "LSTM": (5, 6),
}
_OPTIONAL = {"LSTM": (4, 5, 6), "GRU": (4,), "NonMaxSuppression": (4,), "Clip": (1,)}


def wiring(node, rng, original):
    if node.op_type == "If":
        yield "branches-swapped", "", swap_branches
        return
    if pair := _ORDERED.get(node.op_type):
        yield "operands-swapped", "", partial(_swap_inputs, *pair)
    for index in _OPTIONAL.get(node.op_type, ()):
        yield "input-dropped", index, partial(_rewire, index, None)
    if len(node.outputs) == 1 and _are_alike(node.inputs[0], node.outputs[0]):
        yield "dropped", "", partial(_become, "Identity")
    for index, value in enumerate(node.inputs):
        if not value.is_initializer():
            alike = [x for x in _earlier(node) if x is not value and _are_alike(x, value)]
            for other in alike[-2:]:
                yield "crossed", f"{index}:{other.name}", partial(_rewire, index, other.name)


def candidates(original):
    for node in original.model.graph.all_nodes():
        for mutate in weight, table, constant, attribute, operator, wiring:
            family = mutate.__name__
            rng = seeded(original.name, original.seed, node.name, family)
            for kind, detail, change in mutate(node, rng, original):
                name = "/".join(map(str, [original.name, family, kind, node.name, detail]))
                group = family, kind, node.op_type
                yield Fault(name.rstrip("/"), group, node.name, node.outputs[0].name, change)


def _in_turn(faults, counts, rng, depth=0):
    """Those that count, one of each group in turn, so that common kinds crowd out no rare ones."""
    faults = [faults[index] for index in rng.permutation(len(faults))]
    if depth == len(faults[0].group):
        yield from filter(counts, faults)
        return
    groups = {}
    for fault in faults:
        groups.setdefault(fault.group[depth], []).append(fault)
    names = rng.permutation(sorted(groups))
    streams = [_in_turn(groups[name], counts, rng, depth + 1) for name in names]
    while streams:
        for stream in list(streams):
            if fault := next(stream, None):
                yield fault
            else:
                streams.remove(stream)


def choose(original, count):
    """Faults that change an ordinary result, no two of them in the same way."""
    seen = set()

    def counts(fault):
        proto = fault.mutant(original)
        try:
            results = original.run(proto)
        except Exception:  # onnxruntime's errors have no other common base
            return False
        arrays = list(itertools.chain(*results))
        key = hash(tuple(array.tobytes() for array in arrays))
        if key in seen or not all(np.isfinite(array).all() for array in arrays):
            return False
        seen.add(key)
        return differ(original.results, results)

    rng = seeded(original.name, original.seed, "choice")
    return list(itertools.islice(_in_turn(list(candidates(original)), counts, rng), count))
