"""Freeze the hash tables that a function has captured, where they map integers to numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import runtime

_FIND = "LookupTableFindV2"


def freeze_tables(graph: Any, handles: Mapping[str, Any]) -> None:
    """`handles` has the live resource for each placeholder of the GraphDef that stands for one."""
    tf = runtime.load("tensorflow")
    for name, handle in handles.items():
        holders = [node for node in graph.node if node.name == name]
        finds: list[Any] = []
        for holder in holders:  # and the copies of it that inlining has left
            for reader in (node for node in graph.node if holder.name in node.input):
                (holders if reader.op == "Identity" else finds).append(reader)
        if not finds or any(node.op != _FIND for node in finds):
            continue
        key_type, value_type = (tf.as_dtype(finds[0].attr[key].type) for key in ("Tin", "Tout"))
        if not key_type.is_integer or value_type == tf.string:
            continue
        keys, values = map(
            np.asarray,
            tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_type, Tvalues=value_type),
        )
        if not keys.size or values.ndim != 1:
            continue
        order = np.argsort(keys)
        for node in finds:
            _search_instead(graph, node, keys[order], values[order])
        for holder in holders:  # others may still wait for them
            holder.op = "NoOp"
            holder.ClearField("attr")
            holder.input[:] = [tensor for tensor in holder.input if tensor.startswith("^")]


def _search_instead(graph: Any, node: Any, keys: Any, values: Any) -> None:
    tf = runtime.load("tensorflow")
    with tf.Graph().as_default() as scratch, tf.name_scope(f"{node.name}/search/"):
        x, default = (tf.compat.v1.placeholder(each.dtype) for each in (keys, values))
        after = tf.raw_ops.UpperBound(sorted_inputs=keys[None], values=tf.reshape(x, [1, -1]))
        place = tf.reshape(tf.maximum(after - 1, 0), tf.shape(x))
        y = tf.where(tf.equal(tf.gather(keys, place), x), tf.gather(values, place), default)
    sources = {x.op.name: node.input[1], default.op.name: node.input[2]}
    for part in scratch.as_graph_def().node:
        if part.name in sources:
            _make_identity(part, sources[part.name], part.attr["dtype"].type)
        graph.node.append(part)
    _make_identity(node, y.op.name, y.dtype.as_datatype_enum)


def _make_identity(node: Any, source: str, dtype: int) -> None:
    node.op, node.input[:] = "Identity", [source]
    node.ClearField("attr")
    node.attr["T"].type = dtype
