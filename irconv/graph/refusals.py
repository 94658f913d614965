"""Stand-ins for layers that a frontend cannot translate, so that `--outputs` can cut them off."""

from __future__ import annotations

import onnx_ir as ir

from irconv.errors import Error, UnsupportedError
from irconv.graph.metadata import layer_name

DOMAIN = "irconv.refused"


def attach(node: ir.Node, error: Error | None) -> None:
    node.meta["error"] = error


def raise_remaining(model: ir.Model) -> None:
    """Raise for the stand-ins left: all unsupported layers at once, else the first fault."""
    nodes = [node for node in model.graph.all_nodes() if node.domain == DOMAIN]
    errors = [(layer_name(node), node.meta["error"]) for node in nodes]
    unsupported = [(name, str(e)) for name, e in errors if isinstance(e, UnsupportedError)]
    if unsupported:
        raise UnsupportedError.listing("irconv cannot read these layers:", unsupported)
    for _, error in errors:
        if error:
            raise error
    if errors:
        raise UnsupportedError(
            f"The shape of what {errors[0][0]} reads is unknown. Give it with --input-shape."
        )
