"""Names for the layers, from the names of tensors: `model/relu/Relu;model/conv/Conv2D`."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from .file import File, Operator, Subgraph
from .table import OPERATORS
from .tensors import Tensor

_GENERATED = re.compile(r"(arith|std|tfl)\..*|(Stateful)?PartitionedCall.*|Identity.*|Const.*|\d*")
_KERNEL = re.compile(r"/(conv|matmul|depthwise|separable|kernel|weights|embedding)[^/]*$", re.I)
_STEP = re.compile(r"(/(Tensordot|BiasAdd|ReadVariableOp|read|resource|batchnorm)\w*)*(/[^/]*)$")


class Unique:
    """Gives each name once, and numbers it from then on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._repeats = set(taken), Counter[str]()

    def __call__(self, name: str) -> str:
        free = name
        while free in self._taken:
            self._repeats[name] += 1
            free = f"{name}_{self._repeats[name]}"
        self._taken.add(free)
        return free


def layer_names(file: File, entry: Subgraph) -> dict[Operator, str]:
    """Layers with weights choose first. The scope that all share is left off."""
    graphs = [entry, *(graph for graph in file.subgraphs if graph is not entry)]
    wanted = [each for graph in graphs for each in _wanted(graph)]
    scopes = [name.split("/")[:-1] for _, name, has_weight in wanted if has_weight and "/" in name]
    levels = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    shared = "".join(f"{parts[0]}/" for parts in levels)
    unique = Unique()
    wanted.sort(key=lambda each: not each[2])
    return {operator: unique(name.removeprefix(shared)) for operator, name, _ in wanted}


def _wanted(graph: Subgraph) -> Iterator[tuple[Operator, str, bool]]:
    stored = {tensor: tensor for tensor in graph.tensors if tensor.data is not None}
    for operator in graph.operators:
        source = next(iter(operator.inputs), None)
        if operator.name in ("DEQUANTIZE", "DENSIFY") and source in stored:
            stored.update(dict.fromkeys(operator.outputs, stored[source]))
            yield operator, operator.name.lower(), False
            continue
        slots = OPERATORS[operator.name].weights if operator.name in OPERATORS else {}
        kernels = [
            stored[x]
            for index, x in enumerate(operator.inputs)
            if x in stored and index in slots and slots[index].is_certain
        ][:1]
        scopes = [*map(_kernel_scope, kernels), *map(_result_scope, operator.outputs[:1])]
        kind = re.sub(r".*_sequence_", "", operator.name.lower()) or "layer"
        yield operator, next(filter(None, scopes), kind), bool(kernels)


def _kernel_scope(tensor: Tensor) -> str:
    parts = [part for part in tensor.name.split(";") if "/" in part]
    return _scope(next(filter(_KERNEL.search, parts), parts[0])) if parts else ""


def _result_scope(tensor: Tensor) -> str:
    return _scope(tensor.name.split(";")[0])


def _scope(name: str) -> str:
    name = re.sub(r"(Stateful)?PartitionedCall(_\d+)?/|:\d+$", "", name[:256])
    return "" if _GENERATED.fullmatch(name) else _STEP.sub("", name)
