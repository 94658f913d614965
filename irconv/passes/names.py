"""Find the name of the layer that each node came from, in a graph that does not say."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

import onnx_ir as ir

from irconv.graph.build import Builder
from irconv.graph.dims import rank
from irconv.graph.metadata import LAYER, Role, role, set_layer_name
from irconv.graph.moves import MOVES
from irconv.graph.read import upstream_of

_WEIGHT_SUFFIX = re.compile(
    r"[._/](weight|kernel|depthwise_kernel|gamma|scale|slope|alpha|embeddings|w|W|bias|beta|b|B)"
    r"(_[ih]h_l\d+)?(_0)?(:0|/read:0|/ReadVariableOp.*)?$"
)
_NAMELESS = re.compile(r"onnx::|val_\d")
_GENERATED = re.compile(r"(onnx::|node_|val_|const_fold|_v_).*|[A-Z][A-Za-z]*_*\d*|n?\d*")


def name_layers(model: ir.Model) -> None:
    """Name a node after its weight, else after its module's scope, else leave its own name.

    Conv(x, "stem.conv.weight")                        -> stem.conv
    "/encoder/layer.0/query/MatMul"(x, "onnx::MatMul_7") -> encoder.layer.0.query
    """
    for node in model.graph.all_nodes():
        if LAYER not in node.metadata_props and (name := _best_name(node)):
            set_layer_name(node, name)
            _name_weights(Builder(model), node, name)


def _name_weights(b: Builder, node: ir.Node, layer: str) -> None:
    for value in node.inputs:
        if value and role(value) == Role.PARAMETER and _NAMELESS.match(value.name or ""):
            is_bias = node.op_type == "Add" or rank(value) == 1
            value.name = b.free_name(f"{layer}.{'bias' if is_bias else 'weight'}")


def _best_name(node: ir.Node) -> str | None:
    own = node.name or ""
    is_chosen = not _GENERATED.fullmatch(own) and not own.startswith("/")
    if is_chosen:
        return own
    origins = [upstream_of(value, *MOVES) for value in node.inputs if value]
    weights = [value for value in origins if role(value) == Role.PARAMETER]
    if node.op_type in MOVES or not weights:
        return None
    for weight in weights:
        stem = _WEIGHT_SUFFIX.sub("", weight.name or "")
        if stem != weight.name and not _GENERATED.fullmatch(stem) and len(weight.uses()) == 1:
            return stem
    return exported_scope(node) or _WEIGHT_SUFFIX.sub("", weights[0].name or "")


def exported_scope(node: ir.Node) -> str | None:
    """The module path that either of PyTorch's exporters recorded."""
    with suppress(KeyError, ValueError, SyntaxError, IndexError, TypeError):
        return str(ast.literal_eval(node.metadata_props["pkg.torch.onnx.name_scopes"])[-2])
    if not (node.name or "").startswith("/"):
        return None
    path: list[str] = []
    for part in (node.name or "").split("/")[1:-1]:
        # A child of a Sequential repeats its parent: /features/features.0/Conv
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)
