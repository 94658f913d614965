"""Operators that tf2onnx lacks, or translates wrongly for some values.

Each is hidden from tf2onnx behind a stand-in node, and translated once the graph is in the IR.
"""

from __future__ import annotations

import inspect
from typing import Any

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph import refusals
from irconv.graph.build import Builder
from irconv.graph.dims import set_dims
from irconv.graph.edit import Replacement, rewrite
from irconv.graph.expr import Expr, ExprError
from irconv.graph.inference import infer
from irconv.graph.read import attr
from irconv.passes.lowering.rules import NodeOps

from . import (  # noqa: F401  (the table)
    elementwise,
    images,
    indexing,
    lists,
    quantisation,
    scattering,
    signals,
    training,
)
from .table import TRANSLATIONS

_PREFIX = "StandIn_"
_TYPES, _RANKS, _UNKNOWN = "result_types", "tensor_ranks", -1


def hide_from_tf2onnx(graph: Any, nodes: list[Any]) -> list[Any]:
    """A rewriter for tf2onnx. A stand-in notes the types and ranks that TensorFlow inferred."""
    for node in nodes:
        if node.type in TRANSLATIONS and not node.need_skip():
            ranks = map(graph.get_rank, [*node.input, *node.output])
            node.set_attr(_RANKS, [_UNKNOWN if rank is None else rank for rank in ranks])
            node.set_attr(_TYPES, node.output_dtypes)
            node.type = _PREFIX + node.type
    return nodes


def expand_stand_ins(model: ir.Model) -> None:
    """Translate the stand-ins, and refuse what else tf2onnx left as it was."""
    for node in model.graph.all_nodes():
        if node.op_type.startswith(_PREFIX):
            node.op_type = node.op_type.removeprefix(_PREFIX)
            _declare_results(node)
    rewrite(model, _expand)


def _declare_results(node: ir.Node) -> None:
    """Inference sees a loop's whole body before the stand-ins in it are translated."""
    for value, dtype in zip(node.outputs, attr(node, _TYPES), strict=True):
        value.dtype = ir.DataType(dtype)
    _declare_ranks(node)


def _declare_ranks(node: ir.Node) -> None:
    for value, rank in zip([*node.inputs, *node.outputs], attr(node, _RANKS), strict=True):
        if value is not None and value.shape is None and rank != _UNKNOWN:
            set_dims(value, [None] * rank)


def _expand(b: Builder, node: ir.Node) -> Replacement:
    """Offered each node in order, it also brings the types up to date that it needs."""
    if node.domain != refusals.DOMAIN:
        infer(node, b.model)
        return None
    if _TYPES not in node.attributes:
        refusals.attach(node, UnsupportedError(f"tf2onnx has no {node.op_type}"))
        return None
    _declare_ranks(node)
    translation, op = TRANSLATIONS[node.op_type], NodeOps(b.model, node)
    wanted = inspect.signature(translation).parameters.keys() & node.attributes.keys()
    try:
        results = translation(op, *op.inputs, **{name: attr(node, name) for name in wanted})
    except UnsupportedError as error:  # an earlier refusal explains the want of a shape
        refusals.attach(node, None if isinstance(error, ExprError) else error)
        return None
    assert results is not None
    return (
        results.value if isinstance(results, Expr) else [x.value for x in results if x is not None]
    )
