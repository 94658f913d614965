"""How exporters read the output of a recurrent operator."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.dims import dims, product
from irconv.graph.read import attr, is_op, sole_reader


def joined_directions(node: ir.Node) -> ir.Value | None:
    """The value, if any, that holds the output as (time, batch, directions * units).

    That is how the frameworks' own layers give it, where ONNX has (time, directions, batch, units).
    """
    sizes, reader = dims(node.outputs[0]), sole_reader(node.outputs[0])
    if sizes is None or reader is None or attr(node, "layout"):
        return None
    time, directions, batch, units = sizes
    if is_op(reader, "Transpose") and attr(reader, "perm") == [0, 2, 1, 3]:
        reader = sole_reader(reader.outputs[0])
    elif directions != 1:
        return None
    if reader is None or not is_op(reader, "Reshape", "Squeeze") or reader.graph is not node.graph:
        return None
    joined = reader.outputs[0]
    return joined if dims(joined) == (time, batch, product([directions, units])) else None
