"""What the standard asks of a node, and its inference does not check."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx_ir as ir

from irconv.graph.dims import Dims, dims
from irconv.graph.read import attr, operand

_LEAST = {
    "Conv": {"group": 1},
    "ConvInteger": {"group": 1},
    "ConvTranspose": {"group": 1},
    "DeformConv": {"group": 1, "offset_group": 1},
    "DequantizeLinear": {"block_size": 0},
    "GlobalLpPool": {"p": 1},
    "GroupNormalization": {"num_groups": 1},
    "LpPool": {"p": 1},
    "LRN": {"size": 1},
    "QLinearConv": {"group": 1},
    "QuantizeLinear": {"block_size": 0},
    "RoiAlign": {"output_height": 1, "output_width": 1},
    "Scan": {"num_scan_inputs": 1},
    "TfIdfVectorizer": {"min_gram_length": 1, "max_skip_count": 0},
}
_AXES = {
    "Compress": ["axis"],
    "GatherElements": ["axis"],
    "Hardmax": ["axis"],
    "ReverseSequence": ["batch_axis", "time_axis"],
    "ScatterElements": ["axis"],
    "Split": ["axis"],
}
# The inputs that have one axis.
_VECTORS = {
    "Conv": [2],
    "ConvTranspose": [2],
    "GroupNormalization": [1, 2],
    "InstanceNormalization": [1, 2],
    "Resize": [2, 3],
}


def violations(node: ir.Node) -> Iterator[str]:
    for name, least in _LEAST.get(node.op_type, {}).items():
        if (number := attr(node, name, least)) < least:
            yield f"its {name} is {number}, and must be at least {least}"
    yield from _missing_axes(node, *_AXES.get(node.op_type, ()))
    for index in _VECTORS.get(node.op_type, ()):
        if (sizes := _dims(node, index)) is not None and len(sizes) != 1:
            yield f"its input {index + 1} has {len(sizes)} axes, and must have one"
    match node.op_type:
        case "Conv" | "ConvInteger" | "ConvTranspose":
            image, filters = _dims(node), _dims(node, 1)
            if image is not None and filters is not None and len(image) != len(filters):
                yield f"its weights have {len(filters)} axes"
        case "DFT":
            if (sizes := _dims(node)) and isinstance(sizes[-1], int) and sizes[-1] > 2:
                yield "the last axis holds more than a real and an imaginary part"
        case "DequantizeLinear" | "QuantizeLinear" if attr(node, "block_size"):
            yield from _missing_axes(node, "axis")
        case "GRU" | "LSTM" | "RNN":
            x, w, r = ((_dims(node, index) or [None])[-1] for index in range(3))
            if _differ(x, w):
                yield f"its weights are for {w} features"
            if _differ(units := attr(node, "hidden_size"), r):
                yield f"its hidden_size is {units}, and its weights are for {r}"
        case "LayerNormalization" | "RMSNormalization":
            x, scale = ((_dims(node, index) or [None])[-1] for index in range(2))
            if attr(node, "axis", -1) == -1 and scale != 1 and _differ(x, scale):
                yield f"its scale is for {scale} features"
        case "Scan" if attr(node, "num_scan_inputs", 1) > len(node.inputs):
            yield "it is to scan more inputs than it has"
        case "TfIdfVectorizer":
            pool = attr(node, "pool_int64s") or attr(node, "pool_strings", [])
            starts = attr(node, "ngram_counts", [])
            spans = enumerate(zip(starts, [*starts[1:], len(pool)], strict=False), 1)
            if any(not 0 <= start <= end or (end - start) % n for n, (start, end) in spans):
                yield "its ngram_counts do not divide the pool into n-grams"


def _missing_axes(node: ir.Node, *names: str) -> Iterator[str]:
    for name in names:
        axis, sizes = attr(node, name), _dims(node)
        if axis is not None and sizes is not None and not -len(sizes) <= axis < len(sizes):
            yield f"its {name} is {axis}, and there is no such axis"


def _dims(node: ir.Node, index: int = 0) -> Dims | None:
    return None if (x := operand(node, index)) is None else dims(x)


def _differ(a: object, b: object) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def is_countable(value: ir.Value) -> bool:
    """Every framework counts a tensor's elements in 64 bits."""
    return math.prod(size for size in dims(value) or () if isinstance(size, int)) < 2**63
