"""A graph with the tensors that it computed, and parts of it that run by themselves."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv import passes, pipeline
from irconv.diffing.ports import transposed
from irconv.graph import metadata
from irconv.graph.edit import remove_unused
from irconv.graph.functions import is_linear
from irconv.graph.moves import MOVES
from irconv.graph.read import Array, all_values, is_op, reads
from irconv.graph.runtime import open_session
from irconv.verification.measure import Difference, difference
from irconv.verification.subject import Tensors, is_float, named_values

_ARRANGING = MOVES - {"Concat"} | {"Pad"}
"""Frameworks spell these in too many ways to pair them. They count to the layer behind them."""
_OWN = " (as computed)"


class Plain:
    """A model in a form that all frameworks share: layers recovered, images channels-first."""

    def __init__(self, source: ir.Model, *, fuse: bool) -> None:
        self.model = model = source.clone()
        for apply in pipeline.tidying():
            apply(model)
        passes.set_layout(model, "nchw")
        if fuse:
            passes.fuse_batch_norm(model)
        passes.recover_linear(model)
        self._input_perms = [metadata.perm(port) for port in model.graph.inputs]
        self._output_perms = [metadata.perm(port) for port in model.graph.outputs]
        for value in all_values(model.graph):
            metadata.set_perm(value, None)

    def inputs(self, arrays: Sequence[Array]) -> list[Array]:
        """From the layout of the source's ports."""
        return list(map(transposed, arrays, self._input_perms))

    def outputs(self, arrays: Sequence[Array]) -> list[Array]:
        return list(map(transposed, arrays, self._output_perms))

    def steps(self) -> list[str]:
        """The tensors that are worth pairing."""
        return [
            name
            for name, value in named_values(self.model).items()
            if is_float(value) and not is_op(value.producer(), *_ARRANGING)
        ]

    def trace(self, inputs: Sequence[Array]) -> Trace:
        return Trace(self.model, self.inputs(inputs), self.steps())


class Trace:
    def __init__(self, model: ir.Model, inputs: Sequence[Array], names: Collection[str]) -> None:
        """Computes the outputs, and these inner tensors."""
        self.model = model
        graph = model.graph
        self.inputs = {port.name or "": x for port, x in zip(graph.inputs, inputs, strict=True)}
        self.values = _by_name(model)
        wanted = {*names, *(port.name for port in graph.outputs)}
        self.steps = [name for name in named_values(model) if name in wanted]
        """In the order in which they are computed."""
        self.tensors = self.inputs | run(excerpt(model, self.steps, self.inputs), self.inputs)

    def node(self, name: str) -> ir.Node:
        node = self.values[name].producer()
        assert node is not None
        return node

    def layer(self, name: str) -> str:
        return metadata.layer_name(self.node(name))

    def region(self, name: str, bounds: Collection[str]) -> tuple[list[ir.Node], set[str]]:
        """The nodes that compute a tensor from the nearest of `bounds`, and those nearest."""
        nodes, starts, pending = dict[ir.Node, None](), set[str](), [self.node(name)]
        while pending:
            if (node := pending.pop()) in nodes or is_op(node, "Shape", "Size"):
                continue
            nodes[node] = None
            for value in reads(node):
                if value.name and value.name in bounds:
                    starts.add(value.name)
                elif (maker := value.producer()) and maker.graph is self.model.graph:
                    pending.append(maker)
        return list(reversed(nodes)), starts


def excerpt(model: ir.Model, ends: Iterable[str], fed: Collection[str]) -> ir.Model:
    """A copy that computes `ends`, in which whatever reads a `fed` tensor reads an input instead.

    Such an input has the tensor's name, and so an end that is fed as well has another.
    """
    model = model.clone()
    graph, values = model.graph, _by_name(model)
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in ends)
    for value in values.values():
        value.shape = None  # a trial may change them
    for name in fed:
        if (value := values[name]).producer():
            value.name = f"{name}{_OWN}"
            graph.inputs.append(start := ir.Value(name=name, type=value.type))
            for reader, index in value.uses():
                reader.replace_input_with(index, start)
    remove_unused(model)
    needed = [port for port in graph.inputs if port.uses()]
    graph.inputs.clear()
    graph.inputs.extend(needed)
    return model


def run(model: ir.Model, feeds: Mapping[str, Array]) -> Tensors:
    graph = model.graph
    results = open_session(model)([np.array(feeds[x.name or ""], order="C") for x in graph.inputs])
    names = [(port.name or "").removesuffix(_OWN) for port in graph.outputs]
    return dict(zip(names, results, strict=True))


def gap(got: Array, want: Array) -> Difference:
    """As `difference`, but the width of a number is the framework's own affair."""
    if isinstance(got, np.ndarray) and isinstance(want, np.ndarray):
        kinds = {got.dtype.kind, want.dtype.kind}
        if got.dtype != want.dtype and (kinds == {"f"} or kinds <= set("iu")):
            wide = np.promote_types(got.dtype, want.dtype)
            got, want = got.astype(wide), want.astype(wide)
    return difference(got, want)


def kind(node: ir.Node) -> str:
    return "Linear" if is_linear(node) or is_op(node, "Gemm", "MatMul") else node.op_type


def _by_name(model: ir.Model) -> dict[str, ir.Value]:
    return {port.name or "": port for port in model.graph.inputs} | named_values(model)
