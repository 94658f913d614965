"""Look a graph over before TensorFlow runs any of it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from irconv.errors import InputError
from irconv.limits import check_expansion

from .graph import NodeDef

_EFFECTS = re.compile(
    r"(Read|Write)File|ImmutableConst|MatchingFiles.*|.*PyFunc.*|Debug(Identity|Numeric).*"
)
_SAVING = re.compile(r"Save(V2|Slices|Dataset.*)?|MergeV2Checkpoints|Create.*Writer")
_BYTES_EACH = 4


def screen(nodes: Iterable[NodeDef], *, trust: bool, may_save: bool = False) -> None:
    """`may_save` is for a whole SavedModel, which always holds the function that saved it."""
    stored = unpacked = 0
    for node in nodes:
        if not trust and (_has_effects(node) or (not may_save and _SAVING.fullmatch(node.op))):
            raise InputError(
                f"The node {node.name} ({node.op}) uses files or runs Python when TensorFlow runs "
                "the graph.\nCut it off with --inputs or --outputs, or allow it with --trust."
            )
        if node.op == "Const":  # which repeats its last number to fill its shape
            tensor = node.attr["value"].tensor
            stored += tensor.ByteSize()
            unpacked += abs(math.prod(dim.size for dim in tensor.tensor_shape.dim)) * _BYTES_EACH
    check_expansion(unpacked, stored)


def _has_effects(node: NodeDef) -> bool:
    if node.op == "PrintV2" and "output_stream" in node.attr:
        return bool(node.attr["output_stream"].s.startswith(b"file://"))
    return bool(_EFFECTS.fullmatch(node.op))
