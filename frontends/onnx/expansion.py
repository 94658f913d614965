"""Measure what a model becomes once its functions are inlined, without inlining them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx

from irconv import limits

_Arguments = Mapping[str, tuple[onnx.AttributeProto, "_Arguments"]]
"""A call's attributes, each with the arguments of the function that it was written in."""


def check_inlined_size(model: onnx.ModelProto, file_bytes: int) -> None:
    """Thirty functions that each call the next twice make a billion nodes."""
    functions = {_operator(f.domain, f.name, f.overload): f for f in model.functions}
    node_count = copied_bytes = 0

    def visit(nodes: Iterable[onnx.NodeProto], given: _Arguments | None, depth: int) -> None:
        nonlocal node_count, copied_bytes
        limits.check_depth(depth)
        for node in nodes:
            limits.check_nodes(node_count := node_count + 1)
            own = _resolved(node.attribute, given or {})
            function = functions.get(_operator(node.domain, node.op_type, node.overload))
            if given is not None:
                copied_bytes += node.ByteSize() + sum(a.ByteSize() for a, _ in own.values())
                limits.check_expansion(copied_bytes, file_bytes)
            if function:
                copied_bytes += len(function.attribute_proto)
                visit(function.node, {**_resolved(function.attribute_proto, {}), **own}, depth + 1)
                continue
            for attribute, scope in own.values():
                for graph in subgraphs(attribute):
                    visit(graph.node, None if given is None else scope, depth + 1)

    visit(model.graph.node, None, 0)


def subgraphs(attribute: onnx.AttributeProto) -> Iterable[onnx.GraphProto]:
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs


def _resolved(attributes: Iterable[onnx.AttributeProto], given: _Arguments) -> _Arguments:
    """A reference to an attribute that was not given leaves the attribute out."""
    return {
        a.name: given[a.ref_attr_name] if a.ref_attr_name else (a, given)
        for a in attributes
        if not a.ref_attr_name or a.ref_attr_name in given
    }


def _operator(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return "" if domain == "ai.onnx" else domain, name, overload
