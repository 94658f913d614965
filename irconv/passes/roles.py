"""Tell learned weights from constants, for a source that does not say which is which."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from irconv.graph.metadata import ROLE, Role, set_role
from irconv.graph.moves import MOVES
from irconv.graph.read import is_stored, upstream_of

_WEIGHT_INPUTS = {
    **dict.fromkeys(["Conv", "ConvTranspose", "BatchNormalization"], (1, 2)),
    **dict.fromkeys(["InstanceNormalization", "GroupNormalization", "LayerNormalization"], (1, 2)),
    **dict.fromkeys(["PRelu", "RMSNormalization"], (1,)),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (1, 2, 3, 7)),
    "CausalConvWithState": (1, 2),
    "DeformConv": (1, 3),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
}
_LEARNED_NAME = re.compile(r"weight|bias|gamma|beta|kernel|embed|token|lambda|alpha|gain", re.I)
_FIXED_NAME = re.compile(r"mask|grid|anchor|prior|stride|mean|std|var\b|freq|const|eps|cache", re.I)
_MASKED = 1e4  # what attention masks add is at least this large


def assign_roles(model: ir.Model, literals: Collection[ir.Value] = ()) -> None:
    """Give each initializer that has no role yet the one that its use suggests.

    A float tensor that a layer takes as its weight is a parameter. One that is only added,
    multiplied or looked up is a parameter unless it is a scalar, a mask, named like a constant,
    or among the `literals` that exporters write as Constant nodes.
    """
    for name, value in model.graph.initializers.items():
        if ROLE not in value.metadata_props:
            set_role(value, _guess(name, value, is_literal=value in literals))


def _guess(name: str, value: ir.Value, *, is_literal: bool) -> Role:
    tensor = value.const_value
    if tensor is None or not tensor.dtype.is_floating_point() or not tensor.size:
        return Role.CONSTANT
    uses = {(node.op_type, index) for node, index in final_uses(value)}
    if uses & {("BatchNormalization", 3), ("BatchNormalization", 4)}:
        return Role.BUFFER
    if any(index in _WEIGHT_INPUTS.get(op_type, ()) for op_type, index in uses):
        kinds = {op_type for op_type, _ in uses}
        is_norm = all(kind.endswith("Normalization") for kind in kinds)
        is_nameless = is_literal or (
            kinds == {"InstanceNormalization"} and not _LEARNED_NAME.search(name)
        )
        is_filler = is_nameless and is_norm and np.isin(tensor.numpy(), (0, 1)).all()
        return Role.CONSTANT if is_filler else Role.PARAMETER
    last_word = re.split(r"[./]", name)[-1]
    if is_literal or _FIXED_NAME.search(last_word) or not any(map(_is_data, uses)):
        return Role.CONSTANT
    if tensor.size == 1:
        return Role.PARAMETER if _LEARNED_NAME.search(last_word) else Role.CONSTANT
    if ("Gather", 0) not in uses and not tensor.numpy().min() > -_MASKED:
        return Role.CONSTANT
    is_generated = name.startswith(("val_", "/")) and np.ptp(tensor.numpy()) == 0
    return Role.CONSTANT if is_generated else Role.PARAMETER


def _is_data(use: tuple[str, int]) -> bool:
    """Whether gradients flow to this input, as they do not to Resize's scales or Clip's bounds."""
    op_type, index = use
    if op_type in ("Add", "Sub", "Mul", "Div", "Sum", "Concat", "Einsum", "Where", "Attention"):
        return True
    if op_type in ("RNN", "GRU", "LSTM", "Loop", "Scan"):
        return False
    return index == 0 and op_type not in ("Shape", "Size", "Equal", "Less", "Greater", "Range")


def final_uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The nodes, and their inputs, that a weight reaches once it has been moved into shape."""
    pending, seen = [value], {value}
    while pending:
        for node, index in pending.pop().uses():
            joins_data = node.op_type == "Concat" and not all(map(_is_weight, node.inputs))
            if node.op_type not in MOVES or joins_data:
                yield node, index
            elif fresh := set(node.outputs) - seen:
                seen |= fresh
                pending += fresh


def _is_weight(value: ir.Value | None) -> bool:
    return value is not None and is_stored(upstream_of(value, *MOVES))
