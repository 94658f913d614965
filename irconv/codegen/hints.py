"""Choose what a tensor's variable is called: by what it holds, else after its layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from irconv.codegen.names import short_name
from irconv.graph.functions import is_attention
from irconv.graph.metadata import LAYER
from irconv.graph.modules import is_index, scope
from irconv.graph.read import is_op, is_stored, sole_reader

_OF_ATTENTION = "query", "key", "value", "mask"
_TELLING = {"Cos": "cos", "Sin": "sin", "Range": "positions", "Softmax": "weights"}
_PLAIN = {"Concat": "joined", "MatMul": "product", "Einsum": "product"}
_PLAIN |= {"ReduceMean": "mean", "ReduceSum": "total", "ConstantOfShape": "filled"}
_OF_SHORTCUTS = "Conv", "BatchNormalization", "AveragePool", "MaxPool"
_SHORT = {"q": "query", "k": "key", "v": "value"}


class Hint(NamedTuple):
    word: str
    is_telling: bool = False
    """Whether it is worth more than `x`."""


def hint_for(node: ir.Node, value: ir.Value, inherited: Sequence[Hint]) -> Hint:
    """`inherited` are those of the node's computed operands."""
    if value.is_graph_output() and not (value.name or "/").startswith(("/", "node_")):
        return Hint(short_name(value.name or "", "output"))
    for reader, index in value.uses():
        if is_attention(reader):
            return Hint(_OF_ATTENTION[index], is_telling=True)
    if value.dtype == ir.DataType.BOOL:
        return Hint("mask", is_telling=True)
    if node.op_type in _TELLING and not node.domain:
        return Hint(_TELLING[node.op_type], is_telling=node.op_type != "Softmax")
    if scope(node) and node.op_type in _OF_SHORTCUTS and is_op(sole_reader(value), "Add"):
        return Hint("shortcut")
    if node.op_type == "Split":
        return Hint("part")
    if not inherited and node.inputs and is_stored(stored := node.inputs[0]) and stored:
        return Hint(
            short_name(stored.name or "", "constant")
            if "val_" not in (stored.name or "")
            else "constant"
        )
    if word := _layer_word(node):
        word = _SHORT.get(stem := word.removesuffix("_proj"), stem)
        return Hint(word, is_telling=word in _OF_ATTENTION)
    if node.op_type in _PLAIN and not (inherited and all(x.is_telling for x in inherited)):
        return Hint(_PLAIN[node.op_type])
    first = inherited[0] if inherited and not is_op(node, "If") else Hint("hidden")
    return first if len({*inherited}) == 1 or is_op(node, "Where") else Hint("hidden")


def _layer_word(node: ir.Node) -> str:
    """Nothing for a name that an exporter made up."""
    name, kind = node.metadata_props.get(LAYER, ""), node.op_type.lower()
    last = name.rpartition(".")[2]
    is_made_up = name.startswith(("/", "node_")) or last.lower() == kind or is_index(last)
    if (path := scope(node)) is not None and ".".join(path) != name:
        is_made_up = True
    return "" if is_made_up or not name else short_name(name, kind)
