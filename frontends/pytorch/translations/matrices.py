"""Inverses and linear systems of small matrices, for which ONNX has no operator."""

from __future__ import annotations

import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder
from irconv.graph.expr import Expr, Ops

from .table import aten, translates

_MOST_ROWS = 64


@translates(aten.linalg_inv.default, aten.inverse.default)
def inverse(b: Builder, x: ir.Value) -> ir.Value:
    matrix = Ops(b)(x)
    op, rows = matrix.op, matrix.op.arange(matrix.fixed_size(-1))
    identity = op.Equal(rows.unsqueeze(1), rows).cast(matrix.dtype)
    return _solve(matrix, op.Expand(identity, op.Shape(matrix))).value


@translates(aten.linalg_inv_ex.default)
def unchecked_inverse(b: Builder, x: ir.Value, _checks: bool) -> ir.Value:
    return inverse(b, x)


@translates(aten.linalg_solve.default)
def solve(b: Builder, x: ir.Value, y: ir.Value, is_left: bool) -> ir.Value:
    op = Ops(b)
    matrix, known = op(x), op(y)
    given, rows = ([n if isinstance(n, int) else None for n in m.dims] for m in (known, matrix))
    is_vector = known.rank == 1 or given == rows[:-1]
    known = known.unsqueeze(-1) if is_vector else known
    if not is_left:
        matrix, known = matrix.move_axis(-1, -2), known.move_axis(-1, -2)
    if matrix.dims[:-2] != known.dims[:-2]:
        matrix, known = (
            op.Expand(own, [*other.shape[:-1], 1])
            for own, other in ((matrix, known), (known, matrix))
        )
    result = _solve(matrix, known)
    result = result if is_left else result.move_axis(-1, -2)
    return (result.squeeze(-1) if is_vector else result).value


def _solve(matrix: Expr, known: Expr) -> Expr:
    """Gauss-Jordan elimination with partial pivoting. Each step drops the column it has cleared."""
    op, count = matrix.op, matrix.fixed_size(-1)
    if count > _MOST_ROWS:
        raise UnsupportedError(f"it inverts a matrix of {count} rows, and {_MOST_ROWS} is the most")
    rows, system = op.arange(count).unsqueeze(1), op.concat([matrix, known], -1)
    for step in range(count):
        candidates = op.Abs(system.slice(-1, 0, 1).slice(-2, step))
        is_pivot = op.Equal(rows, op.ArgMax(candidates, axis=-2) + step)
        pivot = op.Where(is_pivot, system, 0).sum(-2, keepdims=True)
        pivot = pivot.slice(-1, 1) / pivot.slice(-1, 0, 1)
        system = op.Where(is_pivot, system.slice(-2, step, step + 1), system)
        cleared = system.slice(-1, 1) - system.slice(-1, 0, 1) * pivot
        system = op.Where(op.Equal(rows, step), pivot, cleared)
    return system
