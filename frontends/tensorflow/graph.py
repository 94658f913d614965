"""A GraphDef whose variables have become constants, and the edits that it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import runtime
from .lookup_tables import freeze_tables

GraphDef = Any
NodeDef = Any


@dataclass(frozen=True)
class Weight:
    name: str
    is_trainable: bool = False
    """False also where the source does not say."""
    variable: Any = None


@dataclass
class Frozen:
    graph: GraphDef
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Each maps a port's name to its tensor's."""
    weights: dict[str, Weight] = field(default_factory=dict)
    """By the name of the Const node that was a variable."""


def node_of(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def spelt_out(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def reachable_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """Its own, and those of the functions that they call. The library may hold others."""
    functions = {function.signature.name: function for function in graph.library.function}
    pending = list(graph.node)
    while pending:
        yield (node := pending.pop())
        named = [f.name for a in node.attr.values() for f in (a.func, *a.list.func)]
        for name in functions.keys() & {node.op, *named}:
            pending += functions.pop(name).node_def


def readers(graph: GraphDef) -> Mapping[str, list[NodeDef]]:
    found = defaultdict(list)
    for node in graph.node:
        for tensor in node.input:
            if not tensor.startswith("^"):
                found[node_of(tensor)].append(node)
    return found


def pruned(graph: GraphDef, ends: Iterable[str], starts: Collection[str] = ()) -> GraphDef:
    """A copy with only what these tensors need. Nodes named in `starts` are not looked behind."""
    nodes = {node.name: node for node in graph.node}
    needed, pending = set(), list(map(node_of, ends))
    while pending:
        if (name := pending.pop()) not in needed and name in nodes:
            needed.add(name)
            pending += [] if name in starts else map(node_of, nodes[name].input)
    result = type(graph)(versions=graph.versions, library=graph.library)
    result.node.extend(node for node in graph.node if node.name in needed)
    for node in result.node:
        node.device = ""
        node.attr.pop("_class", None)  # it may name a node that is gone
    return result


def make_placeholder(node: NodeDef, dtype: int, shape: Sequence[int | None] | None) -> None:
    node.op = "Placeholder"
    node.ClearField("input")
    node.ClearField("attr")
    node.attr["dtype"].type = dtype
    node.attr["shape"].shape.CopyFrom(runtime.load("tensorflow").TensorShape(shape).as_proto())


def forget_shapes(graph: GraphDef) -> None:
    """Drop the shapes that were noted for the old inputs."""
    for node in all_nodes(graph):
        node.attr.pop("_output_shapes", None)
    for function in graph.library.function:
        function.attr.pop("_input_shapes", None)
        function.ClearField("arg_attr")


def imported(graph: GraphDef) -> Any:
    tf = runtime.load("tensorflow")
    with tf.Graph().as_default() as result:
        tf.import_graph_def(graph, name="")
    return result


def simplified(graph: GraphDef, ports: Iterable[str]) -> GraphDef:
    """Inline functions, even those that were marked for XLA, and drop branches never taken."""
    v1 = runtime.load("tensorflow").compat.v1
    meta = v1.MetaGraphDef(graph_def=graph)
    for holder in *all_nodes(meta.graph_def), *meta.graph_def.library.function:
        for key in "_XlaMustCompile", "_noinline", "api_implements", "api_preferred_device":
            holder.attr.pop(key, None)
    config = v1.ConfigProto()
    rewriting = config.graph_options.rewrite_options
    rewriting.optimizers[:] = ["function", "constfold", "loop", "dependency"]
    rewriting.min_graph_nodes = -1
    rewriting.experimental_disable_folding_quantization_emulation = True
    meta.collection_def["train_op"].node_list.value.extend(map(node_of, ports))
    return runtime.load("tensorflow.python.grappler.tf_optimizer").OptimizeGraph(config, meta)


def freeze_function(function: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Frozen:
    """`inputs` and `outputs` name the concrete function's flattened arguments and results."""
    converter = runtime.load("tensorflow.python.framework.convert_to_constants")
    frozen = converter.convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    variables = {id(variable.handle): variable for variable in function.variables}
    weights = {
        placeholder.op.name: Weight(node_of(variable.name), variable.trainable, variable)
        for captured, placeholder in function.graph.captures
        if (variable := variables.get(id(captured))) is not None
    }
    others = {
        placeholder.op.name: captured
        for captured, placeholder in function.graph.captures
        if captured.dtype.name == "resource" and id(captured) not in variables
    }
    freeze_tables(graph := frozen.graph.as_graph_def(), others)
    return Frozen(
        graph,
        dict(zip(inputs, (tensor.name for tensor in frozen.inputs), strict=False)),
        dict(zip(outputs, (tensor.name for tensor in frozen.outputs), strict=True)),
        weights,
    )
