"""Choose a graph's inputs and outputs, and cut it there."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from irconv.errors import InputError
from irconv.options.values import Shape

from . import runtime
from .graph import (
    GraphDef,
    NodeDef,
    forget_shapes,
    imported,
    make_placeholder,
    node_of,
    pruned,
    readers,
    spelt_out,
)
from .training import switch_off_training

_NO_RESULT = re.compile(r"NoOp|Assert|Const|Placeholder.*|Switch|Exit|Assign.*|.*Summary.*|Save.*")
_PASSES_ON = re.compile(r"Switch|Exit|Assign(Add|Sub).*")
_TRAINING_OP = re.compile(r"(Resource)?(Sparse)?Apply.*")
_GRADIENT = re.compile(r"(^|/)gradients(_\d+)?/")
_MOST_LISTED = 20


def named(
    graph: GraphDef, names: Sequence[str], known: Mapping[str, str], flag: str
) -> dict[str, str]:
    """The tensors that the user names: by a signature's key, or as `node` or `node:1`."""
    nodes = [node.name for node in graph.node]
    for name in names:
        if name not in known and node_of(name) not in nodes:
            close = [node for node in nodes if name in node][-5:]
            close = close or difflib.get_close_matches(name, [*known, *nodes], 5)
            advice = f"Similar names: {', '.join(close)}.\n" if close else ""
            raise InputError(
                f"{flag} names {name}, and the graph has no such tensor.\n"
                f"{advice}{_candidates(graph, known)}"
            )
    return {name: known.get(name, spelt_out(name)) for name in names}


def default_outputs(graph: GraphDef) -> dict[str, str]:
    """What nothing reads, unless the graph also trains."""
    used = {node_of(tensor) for node in graph.node for tensor in node.input}
    sources = _sources(graph, _placeholders(graph))
    ends = [
        x.name for x in graph.node if x.name in sources and x.name not in used and _is_result(x)
    ]
    if not ends or any(_TRAINING_OP.fullmatch(node.op) for node in graph.node):
        raise InputError(
            "The graph does not say which tensors are its results. Name them with --outputs.\n"
            + _candidates(graph, {})
        )
    return {f"{name}:0": f"{name}:0" for name in ends}


def _placeholders(graph: GraphDef) -> list[NodeDef]:
    return [node for node in graph.node if node.op == "Placeholder"]


def _is_result(node: NodeDef) -> bool:
    return not (_NO_RESULT.fullmatch(node.op) or _TRAINING_OP.fullmatch(node.op))


def _sources(graph: GraphDef, placeholders: Sequence[NodeDef]) -> dict[str, set[str]]:
    """For each node of the forward pass, the placeholders behind it."""
    read, behind = readers(graph), dict[str, set[str]]()
    for placeholder in (node.name for node in placeholders):
        pending = [placeholder]
        while pending:
            name = pending.pop()
            if placeholder not in behind.setdefault(name, set()):
                behind[name].add(placeholder)
                pending += [node.name for node in read[name] if not _GRADIENT.search(node.name)]
    return behind


def _candidates(graph: GraphDef, known: Mapping[str, str]) -> str:
    """A likely output is the last tensor before further inputs, such as labels, join in."""
    if known:
        return f"The signature has {', '.join(known)}."
    flag = runtime.load("tensorflow").bool.as_datatype_enum
    data = [node for node in _placeholders(graph) if node.attr["dtype"].type != flag]
    sources, read = _sources(graph, data), readers(graph)

    def is_end(node: NodeDef) -> bool:
        later = (x for x in read[node.name] if _is_result(x) or _PASSES_ON.fullmatch(x.op))
        is_last = all(sources.get(x.name) != sources[node.name] for x in later)
        return is_last and _is_result(node) and node.op not in ("Shape", "Size", "Rank")

    ends = [f"{node.name}:0" for node in graph.node if node.name in sources and is_end(node)]
    starts = list(map(_described, _placeholders(graph)))
    listed = ", ".join(ends[:_MOST_LISTED]) + ", ..." * (len(ends) > _MOST_LISTED)
    return f"Likely inputs: {', '.join(starts) or 'none'}.\nLikely outputs: {listed or 'none'}."


def _described(placeholder: NodeDef) -> str:
    shape = runtime.load("tensorflow").TensorShape(placeholder.attr["shape"].shape)
    return f"{placeholder.name}:0 {shape}"


def cut(
    graph: GraphDef,
    inputs: dict[str, str],
    outputs: Mapping[str, str],
    known: Mapping[str, str],
    shapes: Mapping[str, Shape],
) -> tuple[GraphDef, dict[str, str]]:
    """The part that computes the outputs, and its inputs: those given, then any others it needs."""
    live = imported(pruned(graph, [*outputs.values(), *inputs.values()]))
    for name, tensor in outputs.items():
        _tensor(live, name, tensor)
    graph = pruned(graph, outputs.values(), {node_of(t) for t in inputs.values()})
    origins = _detach_further_outputs(graph, live, inputs.values())
    stand_ins = {tensor: placeholder for placeholder, tensor in origins.items()}
    inputs = {name: stand_ins.get(tensor, tensor) for name, tensor in inputs.items()}
    graph = pruned(graph, outputs.values(), {node_of(t) for t in inputs.values()})
    fed = {node_of(tensor) for tensor in [*inputs.values(), *known.values()]}
    switch_off_training(graph, list(outputs.values()), fed)
    nodes = {node.name: node for node in graph.node}
    if idle := [name for name, tensor in inputs.items() if node_of(tensor) not in nodes]:
        raise InputError(f"No output depends on {', '.join(idle)}, which --inputs names.")
    needed = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder"]
    keys = {tensor: name for name, tensor in known.items()} | origins
    others = [
        t for t in dict.fromkeys([*keys, *needed]) if t in needed and t not in inputs.values()
    ]
    inputs = inputs | {keys.get(tensor, tensor): tensor for tensor in others}

    for name, tensor in inputs.items():
        found = _tensor(live, name, origins.get(tensor, tensor))
        make_placeholder(
            nodes[node_of(tensor)],
            found.dtype.base_dtype.as_datatype_enum,
            _shape(name, found.shape, shapes),
        )
    if shapes:
        forget_shapes(graph)
    return graph, inputs


def _detach_further_outputs(graph: GraphDef, live: Any, inputs: Iterable[str]) -> dict[str, str]:
    """Give each output of a node that is cut off a placeholder, and say which it stands for.

    The node itself will be that of its first output.
    """
    origins, taken = {}, {node.name for node in graph.node}
    for node in dict.fromkeys(_tensor(live, name, name).op for name in inputs):
        for index, tensor in enumerate(node.outputs[1:], 1):
            name = f"{node.name}/output_{index}"
            while name in taken:
                name += "_"
            origins[f"{name}:0"] = tensor.name
            for reader in graph.node:
                reader.input[:] = [name if x == tensor.name else x for x in reader.input]
            make_placeholder(graph.node.add(name=name), tensor.dtype.as_datatype_enum, tensor.shape)
    return origins


def _tensor(live: Any, name: str, tensor: str) -> Any:
    try:
        return live.get_tensor_by_name(tensor)
    except (KeyError, ValueError):
        raise InputError(f"The node {node_of(tensor)} has no output {name}.") from None


def _shape(name: str, declared: Any, shapes: Mapping[str, Shape]) -> list[int | None]:
    if name not in shapes:
        if declared.rank is None:
            raise InputError(f"The shape of {name} is unknown. Give it: --input-shape {name}=...")
        return list(declared.as_list())
    if declared.rank not in (None, len(shapes[name])):
        raise InputError(
            f"--input-shape gives {name} {len(shapes[name])} axes, and the model declares "
            f"{declared.rank}: {declared}."
        )
    return [size if isinstance(size, int) else None for size in shapes[name]]
