"""TensorFlow's operators, each with the inputs that translations get wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tests.support.edge_values import FLOATS, INTEGERS, NOT_FINITE, pairs

M, RAW = tf.math, tf.raw_ops
RANDOM = np.random.default_rng(0)
_X, _Y = pairs(FLOATS)
_I, _J = pairs(INTEGERS)
_MODERATE = (abs(_X) <= 1e4) & (abs(_Y) <= 1e4) & (_Y != 0) & (abs(_Y) >= 1e-3)

INPUTS = {
    "v": FLOATS,
    "small": FLOATS[abs(FLOATS) <= 20],
    "double": FLOATS.astype(np.float64) * (1 + 1e-12),
    "odd": np.concatenate([NOT_FINITE, np.float32([0, 2, -2])]),
    "x": _X,
    "y": _Y,
    "p": _X[_MODERATE],
    "q": _Y[_MODERATE],
    "i": _I[_J != 0].astype(np.int32),
    "j": _J[_J != 0].astype(np.int32),
    "long": np.int64([2**24, 2**24 + 1, 2**40 + 1, 2**40, -(2**40), -3, 2**24 + 1]),
    "bytes_": np.int8([-128, -7, -1, 0, 5, 127]),
    "flags": np.array([True, False, True, False, False, True]),
    "table": RANDOM.normal(size=(6, 3)).astype(np.float32),
    "cube": RANDOM.normal(size=(2, 3, 3)).astype(np.float32),
    "ties": np.float32([[1, 3, 3, 0], [0, -0.0, 0, 0], [-2, -2, -5, -5]]),
    "masked": np.float32([[0, -np.inf, 1], [-1e9, -1e9, -1e9], [200, -200, 0]]),
    "rows": np.float32([[0, 0, 0], [1e-30, 0, 0], [1e-7, 1e-7, 0], [3, -4, 1e4]]),
    "ids": np.int32([3, -1, 0, 3, -4, 0]),
    "wild": np.int32([[0, -1, 4], [7, -9, 3]]),
    "runs": np.int32([0, 0, 2, 2, 2, 5]),
    "cells": np.int32([[0, 1], [2, 2], [0, 1], [1, 0], [0, 1], [2, 2]]),
    "picks": np.int32([[2, 0], [1, 1]]),
    "two": np.int32(2),
}


@dataclass
class Case:
    """The parameters of `compute` name its inputs."""

    compute: Callable
    atol: float = 1e-35
    in_tflite: bool = True
    """Whether TensorFlow's converter makes built-in operators of it."""


def flex(compute, atol=1e-35):
    return Case(compute, atol, in_tflite=False)


ROUNDED = 3e-7  # onnxruntime's activations are accurate in absolute terms only

ELEMENTWISE = {
    "log1p": lambda v: M.log1p(v),
    "expm1": lambda small: M.expm1(small),
    "erfc": flex(lambda v: M.erfc(v)),
    "erf": flex(lambda v: M.erf(v)),
    "atan2": lambda x, y: M.atan2(x, y),
    "softplus": lambda small: M.softplus(small),
    "log_sigmoid": lambda small: M.log_sigmoid(small),
    "softsign": lambda v: M.softsign(v),
    "sigmoid": Case(lambda v: M.sigmoid(v), ROUNDED),
    "tanh": lambda v: M.tanh(v),
    "elu": Case(lambda v: tf.nn.elu(v), ROUNDED),
    "selu": flex(lambda v: tf.nn.selu(v), ROUNDED),
    "gelu": Case(lambda small: tf.nn.gelu(small), ROUNDED),
    "leaky_relu": lambda v: tf.nn.leaky_relu(v, 0.3),
    "relu6": lambda v: tf.nn.relu6(v),
    "rsqrt": lambda v: M.rsqrt(abs(v)),
    "sign": lambda v: M.sign(v),
    "round": lambda v: tf.stack([M.round(v), M.floor(v), M.ceil(v)]),
    "rint": flex(lambda v: M.rint(v)),
    "pow": lambda p, q: M.pow(p, tf.clip_by_value(q, -3.0, 3.0)),
    "log_double": flex(lambda double: M.log(abs(double))),
    "log1p_double": flex(lambda double: M.log1p(double)),
    "floor_div": lambda p, q: p // q,
    "floor_mod": lambda p, q: p % q,
    "truncate_div": flex(lambda p, q: tf.truncatediv(p, q)),
    "truncate_mod": flex(lambda p, q: tf.truncatemod(p, q)),
    "floor_div_int": lambda i, j: i // j,
    "floor_mod_int": lambda i, j: i % j,
    "truncate_div_int": flex(lambda i, j: tf.truncatediv(i, j)),
    "truncate_mod_int": flex(lambda i, j: tf.truncatemod(i, j)),
    "floor_div_of_a_size": flex(lambda table: (tf.shape(table)[0] - 9) // 2),
    "divide_no_nan": lambda x, y: M.divide_no_nan(x, y),
    "multiply_no_nan": lambda odd: M.multiply_no_nan(odd[:, None], odd),
    "xlogy": lambda x, y: M.xlogy(x, y),
    "xlog1py": flex(lambda x, y: M.xlog1py(x, y)),
    "xdivy": lambda x, y: M.xdivy(x, y),
    "is_finite": flex(lambda odd: tf.stack([M.is_finite(odd), M.is_nan(odd), M.is_inf(odd)])),
    "greater_long": lambda long: tf.stack([long[:, None] > long, long[:, None] < long]),
    "add_n_int": lambda i, j: tf.add_n([i, j, i]),
    "right_shift": lambda bytes_: tf.bitwise.right_shift(bytes_, tf.constant(2, tf.int8)),
    "shift_long": flex(lambda long: tf.bitwise.right_shift(tf.bitwise.left_shift(long, 3), 5)),
    "to_int": lambda small: tf.cast(small, tf.int32),
    "to_bool": lambda v: tf.cast(v, tf.bool),
    "narrowed": lambda i: tf.cast(i, tf.uint8),
}

CHOICES = {
    "select": lambda flags, odd: RAW.Select(condition=flags, x=odd[::-1], y=odd),
    "select_rows": lambda flags, table, odd: RAW.Select(
        condition=flags, x=table, y=table * odd[:, None]
    ),
    "where_double": flex(lambda double: tf.where(double > 0, M.sqrt(double), double)),
    "where_half": flex(lambda flags, odd: tf.where(flags, tf.cast(odd, tf.float16), 1)),
    "where_long": lambda long: tf.where(long > 0, long, -long),
    "where_bytes": lambda flags, bytes_: tf.where(flags, bytes_, bytes_[::-1]),
    "where_bool": lambda flags, odd: tf.where(flags, odd > 0, odd < 0),
    "band_part": flex(lambda masked: tf.linalg.band_part(masked, -1, 0)),
    "band": flex(lambda cube, two: tf.linalg.band_part(cube, two - 2, two - 1)),
    "diag": flex(lambda odd: tf.linalg.diag(odd)),
    "diag_part": flex(lambda masked: tf.linalg.diag_part(masked)),
    "set_diag": lambda masked, odd: tf.linalg.set_diag(masked, odd[:3]),
    "set_lower_diag": flex(lambda table, odd: tf.linalg.set_diag(table, odd[:2], k=-4)),
}

REDUCTIONS = {
    "argmax": lambda ties: tf.stack([tf.argmax(ties, 1), tf.argmin(ties, -1)]),
    "top_k": lambda ties: M.top_k(ties, 3).indices,
    "top_k_long": lambda long: M.top_k(long, 4).values,
    "argsort": lambda ties: tf.argsort(ties, stable=True),
    "unique": flex(lambda double: tf.unique(double + 1).idx),
    "sum_long": lambda long: tf.stack([tf.reduce_sum(long), tf.reduce_max(long)]),
    "mean_int": lambda wild: tf.reduce_mean(wild, 1),
    "max_masked": lambda masked: tf.stack([tf.reduce_max(masked, 0), tf.reduce_min(masked, 0)]),
    "sum_of_no_axes": lambda table: tf.reduce_sum(table, []),
    "any": lambda ties: tf.stack([tf.reduce_any(ties > 0, 1), tf.reduce_all(ties < 0, 1)]),
    "logsumexp": lambda masked: tf.reduce_logsumexp(masked, 1),
    "cumsum": lambda odd: tf.cumsum(odd, exclusive=True, reverse=True),
    "cumprod": flex(lambda ties: M.cumprod(ties, 1, exclusive=True)),
    "softmax": lambda masked: tf.nn.softmax(masked),
    "log_softmax": lambda masked: tf.nn.log_softmax(masked),
    "cross_entropy": flex(
        lambda masked, two: tf.nn.sparse_softmax_cross_entropy_with_logits([two, 0, 1], masked)
    ),
    "l2_normalize": lambda rows: M.l2_normalize(rows, -1),
    "einsum": lambda cube: tf.einsum("baA,bAc->bac", cube, cube),
}

INDEXING = {
    "one_hot": lambda wild: tf.one_hot(wild, 4),
    "one_hot_first": lambda wild: tf.one_hot(wild, 4, 5, -2, axis=0),
    "one_hot_scalar": lambda two: tf.one_hot(-two, 4),
    "one_hot_mask": lambda ids: tf.one_hot(ids, 4, 0.0, -np.inf),
    "gather_batch": lambda cube, picks: tf.gather(cube, picks, batch_dims=1),
    "gather_last": lambda cube, picks: RAW.GatherV2(
        params=cube, indices=picks, axis=-1, batch_dims=-1
    ),
    "gather_nd": lambda table, cells: tf.gather_nd(table, cells),
    "gather_nd_ignoring": flex(
        lambda table, ids: tf.gather_nd(table, ids[:, None], bad_indices_policy="IGNORE")
    ),
    "slice_to_end": lambda table, two: tf.slice(table, [two, 0], [-1, 2]),
    "reverse": lambda cube: tf.reverse(cube, [0, 1, 2]),
    "roll": flex(lambda table, two: tf.roll(table, -4 * two, 0)),
    "rows_of_another": lambda cube, table: tf.reshape(cube, [tf.shape(table)[0], -1]),
    "bias_first": flex(lambda cube, table: tf.nn.bias_add(cube[..., None], table[0], "NCHW")),
}

SCATTERING = {
    "scatter_nd": lambda cells, table: tf.scatter_nd(cells, table, [3, 4, 3]),
    "scatter_nd_int": lambda cells, ids: tf.scatter_nd(cells[None], ids[None], [3, 3]),
    "scatter_nd_ignoring": flex(
        lambda ids, table: tf.scatter_nd(ids[:, None], table, [3, 3], bad_indices_policy="IGNORE")
    ),
    "scatter_update": flex(
        lambda table, picks: tf.tensor_scatter_nd_update(table, picks, table[0, :2])
    ),
    "scatter_over_mask": flex(
        lambda masked, cells: tf.tensor_scatter_nd_update(masked, cells, tf.ones(6))
    ),
    **{
        f"scatter_{kind}": flex(
            lambda table, cells, kind=kind: getattr(tf, f"tensor_scatter_nd_{kind}")(
                table, cells, table[:, 0]
            )
        )
        for kind in ("add", "sub", "max", "min")
    },
    **{
        f"unsorted_{kind}": lambda table, ids, kind=kind: getattr(M, f"unsorted_segment_{kind}")(
            table, ids, 5
        )
        for kind in ("sum", "prod", "max", "min", "mean")
    },
    "unsorted_matrix": flex(lambda cube, wild: M.unsorted_segment_sum(cube, wild, 8)),
    "unsorted_max_int": lambda runs, ids: M.unsorted_segment_max(runs, ids, 5),
    "segment_sum": lambda table, runs: M.segment_sum(table, tf.minimum(runs, 1)),
    **{
        f"segment_{kind}": flex(
            lambda table, runs, kind=kind: getattr(M, f"segment_{kind}")(table, runs)
        )
        for kind in ("prod", "max", "min", "mean")
    },
    "sparse_mean": flex(lambda table, ids, runs: tf.sparse.segment_mean(table, abs(ids), runs)),
    "sparse_sqrt_n": flex(
        lambda table, ids, runs: tf.sparse.segment_sqrt_n(table, abs(ids), runs, num_segments=8)
    ),
    "bincount": flex(lambda runs: M.bincount(runs, maxlength=4)),
    "bincount_weights": flex(lambda runs, table: M.bincount(runs, table[:, 0], minlength=7)),
    "bincount_rows": flex(lambda cells: M.bincount(cells, axis=-1, binary_output=True)),
    "stitch": flex(
        lambda runs, picks, table: tf.dynamic_stitch([runs, picks[0]], [table, -table[:2]])
    ),
}


def looped(table, cells, ids):
    def step(index, total):
        grid = tf.scatter_nd(cells, total[:, 0], [6, 3]) + tf.one_hot(ids // 2, 3)
        return index + 1, RAW.Select(condition=ids >= 0, x=grid, y=total / 2)

    return tf.while_loop(lambda index, _: index // 2 < 0, step, [ids[4] + 1, table])[1]


@tf.function(autograph=False)
def called(small):
    return tf.where(small > -1, M.log1p(small), 0.0)


CONTROL_FLOW = {
    "in_a_loop": looped,
    "in_a_branch": lambda two, ids: tf.cond(
        two > 0, lambda: tf.one_hot(ids % 5 - 2, 3), lambda: tf.one_hot(ids, 3)
    ),
    "in_a_function": lambda small: called(small),
    "in_a_map": flex(lambda wild: tf.map_fn(lambda row: row // 2, wild)),
}

CASES = {
    name: case if isinstance(case, Case) else Case(case)
    for group in (ELEMENTWISE, CHOICES, REDUCTIONS, INDEXING, SCATTERING, CONTROL_FLOW)
    for name, case in group.items()
}
