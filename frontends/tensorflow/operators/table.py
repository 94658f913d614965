"""The table of irconv's own translations.

A translation is written like a lowering rule: it takes a `NodeOps` to build with, then TensorFlow's
inputs, then by keyword the attributes that it needs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import onnx_ir as ir

from irconv.passes.lowering.rules import NodeOps, Rule

_Rule = TypeVar("_Rule", bound=Rule)

TRANSLATIONS: dict[str, Rule] = {}


def translates(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        TRANSLATIONS.update(dict.fromkeys(op_types, function))
        return function

    return register


def result_type(op: NodeOps, index: int = 0) -> ir.DataType:
    """The type that TensorFlow gives an output of the node."""
    dtype = op.node.outputs[index].dtype
    assert dtype is not None
    return dtype
