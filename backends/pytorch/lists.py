"""Call the items of a list as a Sequential, or in a loop."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from irconv.codegen.expr import Bracketed, Expr, Keyword, Literal, settled, walk
from irconv.codegen.loops import Step, chain_length, loop, roll
from irconv.codegen.outline import Function, Member
from irconv.codegen.statements import Statement, Variable
from irconv.graph.modules import Scope

from .tree import Tree
from .words import nn

_MODULES = """
    ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish Hardswish Hardsigmoid Softplus Softsign
    Sigmoid Tanh Softmax LogSoftmax PixelShuffle MaxPool# AvgPool# AdaptiveAvgPool#
"""
_BY_FUNCTION = {
    name.lower(): name
    for word in _MODULES.split()
    for name in (word.replace("#", f"{count}d") for count in (1, 2, 3))
} | {"interpolate": "Upsample"}


def as_module(statement: Statement) -> tuple[Expr, Variable] | None:
    """`F.max_pool2d(x, 2)` gives `nn.MaxPool2d(2)` and `x`: they take the same arguments."""
    call, operands = settled(statement.value), statement.reads()
    if not isinstance(call, Bracketed) or call._head is None or len(operands) != 1:
        return None
    if str(call) == f"{operands[0]}.flatten(1)":
        return nn.Flatten(), operands[0]
    found = re.fullmatch(r"(?:F|torch)\.(\w+)", str(call._head))
    name = found and _BY_FUNCTION.get(found[1].replace("_", ""))
    if not name or settled(call._items[0]) is not operands[0]:
        return None
    parts = (part for item in call._items[1:] for part in walk(item))
    if not all(isinstance(part, Literal | Keyword | Bracketed) for part in parts):
        return None
    return Bracketed(getattr(nn, name), "()", call._items[1:]), operands[0]


def roll_lists(function: Function, tree: Tree) -> None:
    """The innermost first, since a Sequential may be an item itself."""
    own, pending = [], [function.path]
    while pending:
        own += [path for path in pending if path in tree.lists]
        pending = [x for path in pending for x in tree.children[path] if x not in tree.classes]
    for path in reversed(own):
        is_call, rolled = (
            functools.partial(_calls_item, path),
            functools.partial(_rolled, path, tree),
        )
        function.statements = roll(function.statements, is_call, rolled)


def _calls_item(path: Scope, statement: Statement) -> bool:
    return _index(statement, path) is not None


def _index(statement: Statement, path: Scope) -> int | None:
    """Which item of the list this statement calls, if it does nothing else."""
    call = statement.value
    if (
        not isinstance(call, Bracketed)
        or not isinstance(call._head, Member)
        or not statement.targets
    ):
        return None
    is_plain = call._brackets == "()" and all(isinstance(x, Variable) for x in call._items)
    item = call._head._path
    return int(item[-1]) if is_plain and item[:-1] == path and item[-1].isdecimal() else None


def _rolled(
    path: Scope, tree: Tree, statements: Sequence[Statement], reads: Counter[Variable]
) -> list[Statement]:
    steps = [Step(each, each.reads()) for each in statements]
    indices, taken = [_index(each, path) or 0 for each in statements], tree.items(path)
    whole, done = Member(path, "nn.Module"), []
    while steps:
        is_unary = len(steps[0].inputs) == len(steps[0].statement.targets) == 1
        # A missing item is an Identity, which takes one tensor.
        following = (
            [x for x in taken if x >= indices[0]] if is_unary else itertools.count(indices[0])
        )
        in_order = itertools.takewhile(
            lambda pair: pair[0] == pair[1], zip(indices, following, strict=False)
        )
        count = min(chain_length(steps, reads), len([*in_order]))
        run, first, last = steps[:count], indices[0], indices[count - 1]
        is_whole = (first, last) == (taken[0], taken[-1]) and (is_unary or not first)
        if is_whole and is_unary and path:
            tree.sequences.add(path)
            done.append(
                Statement(run[-1].statement.targets, whole(*run[0].inputs), starts_line=True)
            )
        elif count > 2 or (count > 1 and is_whole):
            items = (
                whole
                if is_whole
                else whole[first or None : None if last == taken[-1] else last + 1]
            )
            item = Variable("layer", is_tensor=False, is_pinned=True)
            done += loop(run, reads, item, items, lambda inputs, callee=item: callee(*inputs))  # type: ignore[misc]
        else:
            done += (step.statement for step in run)
        del steps[:count], indices[:count]
    return done
