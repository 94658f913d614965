"""Find repeated blocks in a graph whose names tell of no tree."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from irconv.graph.functions import is_attention
from irconv.graph.metadata import Role, role
from irconv.graph.modules import Scope, classes, scope, set_classes, set_scope, state_dict
from irconv.graph.read import is_stored
from irconv.passes.scopes import last_readers, tensors_read

_LONGEST = 200
"""The most nodes and inner blocks that a block has."""
_MOST_INPUTS = 4
_CALL_COST, _CLASS_COST = 3, 8
"""In nodes: what the code for a run of calls takes, and what a definition takes beside its body."""
_WORDS = {"Conv": "conv", "ConvTranspose": "deconv", "BatchNormalization": "bn", "PRelu": "prelu"}
_WORDS |= {"Linear": "fc", "LinearWithBias": "fc", "Gather": "embedding", "Dropout": "dropout"}
_WORDS |= {f"{kind}Normalization": "norm" for kind in ("Layer", "Group", "Instance", "RMS")}
_WORDS |= {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn", "Noise": "dropout"}


@dataclass(eq=False)
class _Item:
    """A node, or a block of items."""

    kind: object
    nodes: list[ir.Node]
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    end: int
    """The place of its last node in the graph."""
    weights: int
    body: list[_Item] = field(default_factory=list)


@dataclass(eq=False)
class _Window:
    """The items from `start` to `stop` of each of several bodies, which are all alike."""

    bodies: list[list[_Item]]
    start: int
    stop: int
    numbers: dict[ir.Value, int] = field(default_factory=dict)
    inputs: list[ir.Value] = field(default_factory=list)
    weights: int = 0
    outputs: list[ir.Value] = field(default_factory=list)

    def grow(self, last: dict[ir.Value, int]) -> object:
        """Take the next item, and return what it must have in common with other windows' next."""
        item = self.bodies[0][self.stop]
        self.stop, self.weights = self.stop + 1, self.weights + item.weights
        self.inputs += (x for x in dict.fromkeys(item.inputs) if x not in self.numbers)
        wiring = [self.numbers.setdefault(x, len(self.numbers)) for x in item.inputs + item.outputs]
        self.outputs = [x for x in self.outputs + item.outputs if last.get(x, 0) > item.end]
        return item.kind, *wiring


def find_blocks(model: ir.Model) -> None:
    """Give scopes to the runs of nodes that recur, wired alike, and have one result.

    Before: Conv -> Relu -> Conv -> Add -> Conv -> Relu -> Conv -> Add
    After:  blocks.0 (conv1, conv2) -> blocks.1 (conv1, conv2)

    The run that saves the most code goes first. Later ones may hold it, or lie within it.
    """
    if classes(model) is not None and (state_dict(model) is not None or _has_repeats(model)):
        return
    nodes = list(model.graph)
    last = last_readers(nodes)
    root = [_item(node, index) for index, node in enumerate(nodes)]
    families = [[root]]
    while windows := _best_repeat(families, last):
        families.append(_gather(windows, len(families)))
    kinds: dict[Scope, str] = {}
    _name(root, (), kinds, last)
    set_classes(model, kinds)


def _has_repeats(model: ir.Model) -> bool:
    """Whether its own tree is more than a layer with parts, or one wrapper around it all."""
    return len({path[:-1] for node in model.graph if len(path := scope(node) or ()) > 1}) > 1


def _item(node: ir.Node, index: int) -> _Item:
    kind = node.op_type, *map(is_stored, node.inputs)
    is_weighted = any(role(value) in (Role.PARAMETER, Role.BUFFER) for value in node.inputs)
    return _Item(kind, [node], tensors_read(node), list(node.outputs), index, is_weighted)


def _best_repeat(families: Sequence[list[list[_Item]]], last: dict[ir.Value, int]) -> list[_Window]:
    groups = [[_Window(bodies, i, i) for bodies in families for i in range(len(bodies[0]))]]
    best: list[_Window] = []
    most: float = _CLASS_COST
    for _ in range(_LONGEST):
        grown: dict[object, list[_Window]] = defaultdict(list)
        for number, group in enumerate(groups):
            for window in group:
                if window.stop < len(window.bodies[0]) and len(window.inputs) <= _MOST_INPUTS:
                    grown[number, window.grow(last)].append(window)
        groups = [group for group in grown.values() if len(group) > 1]
        for windows in map(_usable, groups):
            if (saving := _saving(windows)) > most:
                best, most = [_Window(x.bodies, x.start, x.stop) for x in windows], saving
    return best


def _usable(group: Sequence[_Window]) -> list[_Window]:
    """Those with one result, the last item's, that do not overlap."""
    chosen: list[_Window] = []
    for window in group:
        body = window.bodies[0]
        is_block = window.weights > 1 and 1 < window.stop - window.start < len(body)
        is_free = (
            not chosen or chosen[-1].bodies is not window.bodies or chosen[-1].stop <= window.start
        )
        if is_block and is_free and window.outputs == body[window.stop - 1].outputs[:1]:
            chosen.append(window)
    return chosen


def _saving(windows: Sequence[_Window]) -> float:
    if len(windows) < 2:
        return 0
    first, pairs = windows[0], itertools.pairwise(windows)
    items = first.bodies[0][first.start : first.stop]
    lengths = [
        len([*run]) for kind, run in itertools.groupby(items, lambda x: x.body and x.kind) if kind
    ]
    if max(lengths, default=0) >= min(3, len(items)):
        return 0  # a loop says that
    if any(map(_cuts_a_run, windows)):
        return 0
    inputs = [window.inputs for window in windows]
    own = [row for row in zip(*inputs, strict=True) if len({x for x in row if x.producer()}) > 1]
    if len(own) > 1:
        return 0  # beside its input, a block reads only what all of them do, such as a mask
    runs = 1 + sum(a.bodies is not b.bodies or a.stop != b.start for a, b in pairs)
    starts_well = items[0].weights > 0 or items[0].nodes[0].op_type == "Pad"
    size = sum(1 if item.body else 1 + item.weights / 2 for item in items)
    return (len(windows) - 1) * size * (1 if starts_well else 0.7) - _CALL_COST * runs


def _cuts_a_run(window: _Window) -> bool:
    """Whether like blocks stand on both sides of an end. A skip connection makes a start right."""
    body = window.bodies[0]
    readers = [x for x in body[window.start : window.stop] if {*x.inputs} & {*window.inputs[:1]}]
    ends = [window.stop, *[window.start] * (len(readers) < 2)]
    return any(
        0 < i < len(body) and body[i].body and body[i].kind == body[i - 1].kind for i in ends
    )


def _gather(windows: Sequence[_Window], kind: int) -> list[list[_Item]]:
    """Replace each window by a block. Return the blocks' bodies."""
    bodies = []
    for window in reversed(windows):
        for outer in window.bodies:
            bodies.append(body := outer[window.start : window.stop])
            own = {value for item in body for value in item.outputs}
            inputs = dict.fromkeys(x for item in body for x in item.inputs if x not in own)
            nodes = [node for item in body for node in item.nodes]
            weights = sum(item.weights for item in body)
            block = _Item(kind, nodes, [*inputs], body[-1].outputs[:1], body[-1].end, weights, body)
            outer[window.start : window.stop] = [block]
    return bodies


def _runs(items: Sequence[_Item], last: dict[ir.Value, int]) -> Iterator[list[_Item]]:
    """Blocks that each feed only the next are one run. Any other item is one by itself."""
    run: list[_Item] = []
    for item in items:
        result = run[-1].outputs[0] if run and run[-1].body else None
        if run and not (
            item.body and result in item.inputs and result and last[result] <= item.end
        ):
            yield run
            run = []
        run.append(item)
    yield from filter(None, [run])


def _name(
    items: Sequence[_Item], path: Scope, kinds: dict[Scope, str], last: dict[ir.Value, int]
) -> None:
    runs = list(_runs(items, last))
    words = [_word(run, is_inner=bool(path)) for run in runs]
    totals, counts = Counter(words), Counter[str]()
    for run, word in zip(runs, words, strict=True):
        counts[word] += 1
        name = f"{word}{counts[word]}" if totals[word] > 1 else word.replace("stage", "blocks")
        own = (*path, name) if word else path
        for index, item in enumerate(run):
            place = (*own, str(index)) if len(run) > 1 else own
            if item.body:
                kinds[place] = _class(item)
                _name(item.body, place, kinds, last)
            else:
                set_scope(item.nodes[0], place or None)


def _word(run: Sequence[_Item], *, is_inner: bool) -> str:
    """A layer outside all blocks keeps its own name."""
    if run[0].body:
        return "stage" if len(run) > 1 else "block"
    kind = run[0].nodes[0].op_type
    is_layer = run[0].weights or _WORDS.get(kind) == "dropout"
    return _WORDS.get(kind, "") if is_inner and is_layer else ""


def _class(block: _Item) -> str:
    kinds = {node.op_type for node in block.nodes}
    joins = [x.nodes[0].op_type for x in block.body if not x.body and len({*x.inputs}) > 1]
    if any(map(is_attention, block.nodes)) or kinds >= {"Softmax", "MatMul"}:
        return "TransformerBlock"
    if joins[-1:] == ["Concat"]:
        return "DenseBlock" if block.inputs[0] in block.body[-1].inputs else "BranchedBlock"
    if {"Add", "Sum"} & {*joins}:
        last = next(x for x in reversed(block.body) if not x.body and len({*x.inputs}) > 1)
        return (
            "ResidualBlock"
            if len(joins) > 1 or block.inputs[0] in last.inputs
            else "ProjectionBlock"
        )
    return "GatedBlock" if "Mul" in joins else "ConvBlock" if "Conv" in kinds else "Block"
