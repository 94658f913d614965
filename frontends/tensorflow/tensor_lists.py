"""Choose how each TensorArray of TF2 is kept. This works on tf2onnx's graphs, before its handlers.

tf2onnx stacks what a loop writes in the order of its steps, whatever the indices and the size are.
That is the cheap form, and the one in which it finds recurrent layers, so it keeps the lists for
which it is provably right. Any other becomes one tensor, whose first axis counts the elements, and
its nodes become `Dense<Operator>`, which `operators.lists` translates.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from irconv.errors import UnsupportedError

from .operators.table import TRANSLATIONS
from .repairs import Graph, Node, constant

Tensor = tuple[Graph, str]

_LOOPS, _BRANCHES = ("While", "StatelessWhile"), ("If", "StatelessIf")
_ELEMENTS = {"TensorListGetItem": -1, "TensorListSetItem": 2, "TensorListPushBack": 1}
_STACKS = {"TensorListFromTensor": 0, "TensorListScatterIntoExistingList": 1}
_STACKS |= {"TensorListStack": -1, "TensorListGather": -1}
"""Where a node has one element, or several stacked, among its inputs and then its output."""
_FREE = -1


def arrange_lists(main: Graph, functions: Sequence[Graph]) -> None:
    named = {function.graph_name: function for function in functions}
    for tensors in _lists([main, *functions], named):
        found = (
            node
            for graph, name in tensors
            for node in (graph.get_node_by_output(name), *graph.find_output_consumers(name))
        )
        nodes = [n for n in dict.fromkeys(found) if n.type not in ("Identity", "Placeholder")]
        own = [node for node in nodes if node.type not in (*_LOOPS, *_BRANCHES)]
        if not own or any(f"Dense{node.type}" not in TRANSLATIONS for node in own):
            continue
        dtype = own[0].get_attr_value("element_dtype")
        if dtype != ir.DataType.UNDEFINED and not _suits_tf2onnx(nodes, named):  # else it is ragged
            _make_dense(tensors, own)


def _lists(graphs: Sequence[Graph], named: Mapping[str, Graph]) -> list[list[Tensor]]:
    """For each list, the tensors that hold it at some time."""
    groups: dict[Tensor, list[Tensor]] = {}
    for node in (node for graph in graphs for node in graph.get_nodes()):
        for joined in _aliases(node, named):
            joined = [x for x in joined if x[0].get_dtype(x[1]) == ir.DataType.UNDEFINED]
            group = list(dict.fromkeys(y for x in joined for y in groups.get(x, [x])))
            groups.update(dict.fromkeys(group, group))
    return list({id(group): group for group in groups.values()}.values())


def _aliases(node: Node, named: Mapping[str, Graph]) -> Iterator[list[Tensor]]:
    """Groups of tensors, in each of which those that are lists are one list."""
    graph = node.graph
    if node.type in _LOOPS:
        body, test = (named[node.get_attr_str(key)] for key in ("body", "cond"))
        sides = [(graph, node.input), (graph, node.output), (test, test.input_names)]
        yield from _side_by_side([*sides, (body, body.input_names), (body, body.outputs)])
    elif node.type in _BRANCHES:
        both = [named[node.get_attr_str(key)] for key in ("then_branch", "else_branch")]
        yield from _side_by_side([(graph, node.input[1:]), *((g, g.input_names) for g in both)])
        yield from _side_by_side([(graph, node.output), *((g, g.outputs) for g in both)])
    elif node.type == "Identity" or "TensorList" in node.type:
        yield [(graph, name) for name in (*node.input[:1], *node.output[:1])]


def _side_by_side(sides: Sequence[tuple[Graph, Sequence[str]]]) -> Iterator[list[Tensor]]:
    columns = ([(graph, name) for name in names] for graph, names in sides)
    return map(list, zip(*columns, strict=False))


def _suits_tf2onnx(nodes: Sequence[Node], named: Mapping[str, Graph]) -> bool:
    """Whether one loop only reads the list, or fills it from the front to the end."""
    loops = [node for node in nodes if node.type in _LOOPS]
    if len(loops) != 1:
        return False
    loop = _Loop(loops[0], named)
    starts = [node for node in nodes if node.output[0] in loop.node.input]
    inner = [node for node in nodes if node.graph is loop.body]
    after = [node for node in nodes if node not in (*starts, *inner, loop.node)]
    if len(starts) != 1 or any(_source(n.graph, n.input[0]) is not loop.node for n in after):
        return False
    if starts[0].type == "TensorListFromTensor":
        reads = (n.type == "TensorListGetItem" and n.inputs[0].is_graph_input() for n in inner)
        return not after and all(reads)
    kinds = Counter(node.type for node in (*starts, *inner, *after))
    if kinds != Counter(TensorListReserve=1, TensorListSetItem=1, TensorListStack=len(after)):
        return False
    write, size = inner[0], _value(starts[0].graph, starts[0].input[1])
    if size == 1 and loop.invariant(loop.body, write.input[1]) == 0:  # Keras's last output
        for stack in after:
            last = [constant(stack.graph, [index]) for index in (-1, 2**31, 0)]
            stack.graph.insert_new_node_on_output(
                "Slice", stack.output[0], inputs=[stack.output[0], *last]
            )
        return True
    grows = size == 0 and write.get_attr_value("resize_if_index_out_of_bounds")
    return loop.counts_steps(loop.body, write.input[1]) and (grows or loop.reaches(size))


def _source(graph: Graph, tensor: str) -> Node:
    return graph.get_node_by_output(_origin(graph, tensor))


def _origin(graph: Graph, tensor: str) -> str:
    while (node := graph.get_node_by_output(tensor)).type == "Identity":
        tensor = node.input[0]
    return tensor


def _value(graph: Graph, tensor: str) -> object:
    """A constant's elements, or else a name that only equal tensors share."""
    node = _source(graph, tensor)
    return node.get_tensor_value() if node.is_const() else _origin(graph, tensor)


class _Loop:
    """What can be told of a While without running it. A `function` is its body or its test."""

    def __init__(self, node: Node, named: Mapping[str, Graph]) -> None:
        self.node = node
        self.body, self._test = (named[node.get_attr_str(key)] for key in ("body", "cond"))

    def invariant(self, function: Graph, tensor: str) -> object:
        """Its value outside the loop, or None if the steps may change it."""
        if _source(function, tensor).is_const():
            return _value(function, tensor)
        place = self._place(function, tensor)
        if place is None or self._place(self.body, self.body.outputs[place]) != place:
            return None
        return _value(self.node.graph, self.node.input[place])

    def counts_steps(self, function: Graph, tensor: str) -> bool:
        """Whether it is 0, 1, 2 and so on."""
        if (place := self._place(function, tensor)) is None:
            return False
        step = _source(self.body, self.body.outputs[place])
        return (
            _value(self.node.graph, self.node.input[place]) == 0
            and step.type in ("Add", "AddV2")
            and any(
                self._place(self.body, x) == place and self.invariant(self.body, y) == 1
                for x, y in itertools.permutations(step.input)
            )
        )

    def reaches(self, size: object) -> bool:
        """Whether nothing ends it before it has taken that many steps."""
        most = _value(self.node.graph, self.node.input[1])
        limits = [*self._limits(self._test.outputs[0]), size if most == -1 else most]
        return all(
            limit == size or (isinstance(limit, int) and isinstance(size, int) and limit > size)
            for limit in limits
        )

    def _limits(self, condition: str) -> Iterator[object]:
        node = _source(self._test, condition)
        if node.type == "LogicalAnd":
            for term in node.input:
                yield from self._limits(term)
        elif node.type == "Less" and self.counts_steps(self._test, node.input[0]):
            yield self.invariant(self._test, node.input[1])
        else:
            yield None

    @staticmethod
    def _place(function: Graph, tensor: str) -> int | None:
        names, origin = function.input_names, _origin(function, tensor)
        return names.index(origin) if origin in names else None


def _make_dense(tensors: Sequence[Tensor], nodes: Sequence[Node]) -> None:
    sizes = [_FREE, *_element_sizes(nodes)]
    dtype = next(filter(None, (node.get_attr_value("element_dtype") for node in nodes)))
    for graph, name in tensors:
        graph.set_dtype(name, dtype)
        graph.set_shape(name, list(sizes))
    for node in nodes:
        node.type = f"Dense{node.type}"
        node.set_attr("sizes", sizes)


def _element_sizes(nodes: Sequence[Node]) -> list[int]:
    """What TensorFlow knows of them anywhere. Elements that are stacked must all be alike."""
    shapes = []
    for node in nodes:
        place = (_ELEMENTS | _STACKS).get(node.type)
        shape = None if place is None else node.graph.get_shape([*node.input, *node.output][place])
        if shape is not None:
            shapes.append(shape[node.type in _STACKS :])
    axes = [set(sizes) - {_FREE} for sizes in zip(*shapes, strict=False)]
    is_stacked = any(node.type in ("TensorListStack", "TensorListGather") for node in nodes)
    written = [n for n in nodes if _ELEMENTS.get(n.type, -1) > 0]
    items = [node.graph.get_shape(node.input[_ELEMENTS[node.type]]) for node in written]
    is_alike = is_stacked or all(item is not None and _FREE not in item for item in items)
    if len(set(map(len, shapes))) != 1 or any(len(axis) > 1 for axis in axes) or not is_alike:
        raise UnsupportedError(
            f"The elements of the TensorArray at {nodes[0].name} may differ in shape.\n"
            "If they do not, fix the sizes of the inputs with --input-shape."
        )
    return [max(axis, default=_FREE) for axis in axes]
