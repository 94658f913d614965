"""Write a model's statements as classes: one for each kind of module, and `Model` for the whole."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from irconv.codegen.expr import Expr, Name, rebuilt, template
from irconv.codegen.formatting import INDENT
from irconv.codegen.merging import Definition, Merger, Setting, Signature, settings_in
from irconv.codegen.names import Namespace, class_name, kind_of
from irconv.codegen.outline import Function, Member, outline
from irconv.codegen.statements import Statement, Variable, count_reads, render, transform
from irconv.codegen.tidy import name_parameters, tidy
from irconv.graph.modules import Scope, is_index, is_within

from .lists import roll_lists
from .members import Members
from .tree import Tree
from .words import GLOBALS, MODULE_MEMBERS, SELF, nn

_LEAST_STATEMENTS = 5
"""A module without weights that has fewer is written in its caller."""
_NESTING = 4
_CONVOLUTION = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True}
_SIGNATURES = {
    r"nn\.Conv\w+": Signature(["in_channels", "out_channels", "kernel_size"], _CONVOLUTION),
    r"nn\.Linear": Signature(["in_features", "out_features"], {"bias": True}),
    r"nn\.GroupNorm": Signature(["groups", "channels"]),
    r"nn\.(\w+Norm\dd|PReLU)": Signature(["channels"]),
    r"nn\.\w+Norm": Signature(["features"]),
    r"nn\.\w*Dropout\w*": Signature(["dropout"]),
    r"nn\.Embedding": Signature(["rows", "features"]),
    r"nn\.(LSTM|GRU|RNN)": Signature(["input_size", "hidden_size"]),
    r"nn\.\w+Pool\dd": Signature(["kernel_size"]),
    r"F\.\w+_pool\dd": Signature(["", "kernel_size"]),
}


@dataclass
class Classes:
    source: str
    expressions: list[Expr]
    input_names: list[str]


class _UnlikeCallsError(Exception):
    """These modules are called more than once, and do not do the same each time."""


def write_classes(
    statements: Sequence[Statement],
    inputs: Sequence[Variable],
    members: Members,
    kinds: Mapping[Scope, str],
) -> Classes:
    """`kinds` are the source's classes, in its order."""
    counts = Counter(
        each.scope[: end + 1]
        for each in statements
        for end in range(len(each.scope) * (not each.is_floating))
    )
    holders = {path[:end] for path in members.constructors for end in range(len(path))}
    modules = [
        path
        for path, count in counts.items()
        if path in holders or count >= _LEAST_STATEMENTS or is_index(path[-1])
    ]
    order = [*kinds] if members.source is not None else _by_first_use(statements)
    lists = Tree(members, modules, order).lists
    kept = {path: None for path in modules if path not in members.layers and path not in lists}
    while True:
        try:
            root = outline(statements, inputs, kept.__contains__)
            return _Writer(Tree(members, kept, order), members, kinds).write(root)
        except _UnlikeCallsError as error:
            kept = {path: None for path in kept if path not in error.args}


def _by_first_use(statements: Sequence[Statement]) -> list[Scope]:
    paths = (
        path
        for each in statements
        for path in (each.scope, *(x._path for x in each.expressions() if isinstance(x, Member)))
    )
    return [*dict.fromkeys(path[: end + 1] for path in paths for end in range(len(path)))]


class _Writer:
    def __init__(self, tree: Tree, members: Members, kinds: Mapping[Scope, str]) -> None:
        self._tree, self._members, self._kinds = tree, members, kinds
        self._merger = Merger(_SIGNATURES)
        self._names = Namespace(GLOBALS, separator="")
        self._definitions: list[Definition] = []

    def write(self, root: Function) -> Classes:
        for level in root.by_height()[:-1]:
            alike: dict[object, list[Function]] = defaultdict(list)
            for function in level:
                self._prepare(function)
                alike[kind_of(function.path, self._kinds), self._merger.form(function)].append(
                    function
                )
            unlike = [path for functions in alike.values() for path in self._define(functions)]
            if unlike:
                raise _UnlikeCallsError(*unlike)
        self._prepare(root)
        root.members += (Statement([], line) for line in (*self._ties(), *self._freezing(())))
        places = {function.path: n for n, function in enumerate(root.callees_first())}
        definitions = sorted(self._definitions, key=lambda each: places[each._code.path])
        definitions.append(Definition("Model", root, []))
        texts = [self._text(each) for each in definitions]
        bodies = (x for each in definitions for x in (*each._code.members, *each._code.statements))
        expressions = [expr for statement in bodies for expr in statement.expressions()]
        return Classes("\n".join(texts), expressions, [*map(str, root.parameters)])

    def _prepare(self, function: Function) -> None:
        def reach(expr: Expr) -> Expr | None:
            return (
                self._tree.access(expr._path, function.path) if isinstance(expr, Member) else None
            )

        for statement, call in function.calls():
            statement.value = Member(call._callee.path, "nn.Module")(*call._inputs)
        roll_lists(function, self._tree)
        transform(function.statements, lambda value: rebuilt(value, reach))
        function.members = self._tree.constructor_body(function.path, self._merger)

    def _define(self, functions: Sequence[Function]) -> Iterator[Scope]:
        """Yield the modules that have another definition already."""
        path = functions[0].path
        own = [child[-1] for child in self._tree.children[path]]
        names = Namespace([*GLOBALS, *MODULE_MEMBERS, *own, *settings_in(functions[0])])
        name = self._names.claim(class_name(kind_of(path, self._kinds)))
        self._definitions.append(
            definition := Definition(name, *self._merger.merge(functions, names))
        )
        for index, function in enumerate(functions):
            call = definition._call(index)
            if str(self._tree.classes.setdefault(function.path, call)) != str(call):
                yield function.path

    def _ties(self) -> Iterator[Expr]:
        for first, others in self._members.ties.items():
            value = self._tree.access(first, ())
            yield from (self._tree.assignment(path, (), value) for path in others)

    def _freezing(self, path: Scope) -> Iterator[Expr]:
        """One call for each module that is frozen as a whole."""
        inner = {k: x for k, x in self._members.parameters.items() if is_within(k, path)}
        if inner and all(inner.values()):
            yield self._tree.access(path, ()).requires_grad_(False)
        elif any(inner.values()):
            for child in dict.fromkeys(key[: len(path) + 1] for key in inner):
                yield from self._freezing(child)

    def _text(self, definition: Definition) -> str:
        code, settings = definition._code, definition._settings
        stored: dict[Setting, Expr] = {}

        def on_self(expr: Expr) -> Expr | None:
            if not isinstance(expr, Setting) or expr not in settings:
                return None
            return stored.setdefault(expr, Name(f"{SELF}.{expr}"))

        transform(code.statements, lambda value: rebuilt(value, on_self))
        code.members[1:1] = (Statement([], template("{} = {}", v, k)) for k, v in stored.items())
        code.statements = _joined_sizes(code.statements)
        if code.path:
            name_parameters(code.parameters)
        taken = [*GLOBALS, *map(str, self._definitions)]
        tidy(code.statements, code.parameters, Namespace(taken), depth=2, nesting=_NESTING)
        parameters = [f"{each}: {each._annotation or _type(each)}" for each in code.parameters]
        declared = ", ".join(["self", *(each._declaration(is_typed=True) for each in settings)])
        returned = _returned(code.results)
        base = nn.Sequential if code.path in self._tree.lists else nn.Module
        lines = [
            f"class {definition}({base}):",
            f"{INDENT}def __init__({declared}) -> None:",
            *render(code.members, 2),
            f"{INDENT}def forward({', '.join(['self', *parameters])}) -> {returned}:",
            *render(code.statements, 2),
        ]
        return "\n".join(lines)


def _type(variable: Variable) -> str:
    return "Tensor" if variable._is_tensor else "int"


def _returned(results: Sequence[Variable]) -> str:
    types = [each._annotation or _type(each) for each in results]
    if len(types) == 1:
        return types[0]
    is_long = len(types) > 3 and set(types) == {"Tensor"}
    return "tuple[Tensor, ...]" if is_long else f"tuple[{', '.join(types)}]"


def _joined_sizes(statements: Sequence[Statement]) -> list[Statement]:
    """`batch, length = x.shape[:2]`. One that is read once will be written in place."""
    reads = count_reads(statements)

    def axis(statement: Statement) -> int:
        found = re.fullmatch(r"\w+\.shape\[(\d+)\]", str(statement.value))
        return (
            int(found[1]) if found and [reads[x] > 1 for x in statement.targets] == [True] else -1
        )

    done = []
    for tensor, group in itertools.groupby(statements, lambda x: axis(x) >= 0 and x.reads()):
        run = sorted(group, key=axis)
        if tensor and len(run) > 1 and [*map(axis, run)] == [*range(len(run))]:
            targets = [each.targets[0] for each in run]
            run = [dataclasses.replace(run[0], targets=targets, value=tensor[0].shape[: len(run)])]
        done += run
    return done
