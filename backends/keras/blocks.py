"""Write a Functional model's statements as functions: one for each kind of block, and `build`."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from irconv.codegen.expr import Bracketed, Expr, children
from irconv.codegen.loops import Step, chain_length, loop, roll
from irconv.codegen.merging import Definition, Merger, Signature, longest_repeat, settings_in
from irconv.codegen.names import Namespace, function_name, kind_of
from irconv.codegen.outline import Function, outline
from irconv.codegen.statements import Statement, Variable, render
from irconv.codegen.tidy import name_parameters, tidy
from irconv.graph.modules import Scope, is_index

from .words import KerasLayer

NESTING = 3
_LEAST_LAYERS = 2
"""A module with fewer layers of weights is written in its caller."""
_WINDOW = {"strides": 1, "padding": "valid", "dilation_rate": 1}
_SIGNATURES = {
    r"layers\.Conv\w+": Signature(["filters", "kernel_size"], _WINDOW | {"groups": 1}),
    r"layers\.DepthwiseConv\w+": Signature(["kernel_size"], _WINDOW),
    r"layers\.(Dense|LSTM|GRU|SimpleRNN)": Signature(["units"]),
    r"layers\.\w*Dropout\w*": Signature(["dropout"]),
    r"layers\.MultiHeadAttention": Signature(["heads", "key_dim"]),
    r"layers\.\w+Pooling\dD": Signature(["pool_size"]),
    r"layers\.ZeroPadding\dD": Signature(["padding"]),
}


def write_functions(
    statements: Sequence[Statement], kinds: Mapping[Scope, str], reserved: Iterable[str]
) -> tuple[str, list[Expr]]:
    """Their source, and all expressions in it."""
    root = outline(statements, [], _blocks(statements).__contains__)
    merger, taken = Merger(_SIGNATURES), set(reserved)
    names, calls = Namespace(taken), dict[Function, tuple[Definition, int]]()
    for level in root.by_height():
        alike: dict[object, list[Function]] = defaultdict(list)
        for function in level:
            _write_calls(function, calls, merger, taken)
            alike[kind_of(function.path, kinds), merger.form(function)].append(function)
        for functions in alike.values():
            first = functions[0]
            name = names.claim(function_name(kind_of(first.path, kinds))) if first.path else "build"
            taken.add(name)
            definition = Definition(
                name, *merger.merge(functions, Namespace(taken | settings_in(first)))
            )
            calls.update((function, (definition, n)) for n, function in enumerate(functions))
    definitions = list(dict.fromkeys(calls[function][0] for function in root.callees_first()))
    text = "\n".join(line for each in definitions for line in _lines(each, taken))
    return text, [
        x for each in definitions for line in each._code.statements for x in line.expressions()
    ]


def _blocks(statements: Sequence[Statement]) -> set[Scope]:
    """A list of blocks is none itself, and nor is a module that only wraps another."""
    sizes, weighted = Counter[Scope](), Counter[Scope]()
    for statement in statements:
        paths = [statement.scope[: end + 1] for end in range(len(statement.scope))]
        sizes.update(paths)
        if any(isinstance(x, KerasLayer) and x._weights for x in statement.expressions()):
            weighted.update(paths)
    found = {path for path, count in weighted.items() if count >= _LEAST_LAYERS}
    return found - {x[:-1] for x in found if is_index(x[-1]) or sizes[x] == sizes[x[:-1]]}


def _write_calls(
    function: Function,
    calls: Mapping[Function, tuple[Definition, int]],
    merger: Merger,
    taken: set[str],
) -> None:
    steps = {}
    for statement, call in function.calls():
        definition, instance = calls[call._callee]
        statement.value = definition._call(instance, *call._inputs)
        steps[statement] = Step(statement, call._inputs)

    def rolled(statements: list[Statement], reads: Counter[Variable]) -> Iterator[Statement]:
        run = [steps[each] for each in statements]
        while run:
            chain = run[: chain_length(run, reads)]
            count, found = longest_repeat(
                merger, [*map(_without_inputs, chain)], lambda: Namespace(taken)
            )
            if found:
                call, counter, iterable = found
                with_inputs = functools.partial(_with_inputs, call)
                yield from loop(run[:count], reads, counter, iterable, with_inputs)
            else:
                yield run[0].statement
            del run[:count]

    function.statements = roll(function.statements, steps.__contains__, rolled)


def _with_inputs(call: Expr, inputs: Sequence[Expr]) -> Expr:
    head, *settings = children(call)
    return Bracketed(head, "()", [*inputs, *settings])


def _without_inputs(step: Step) -> Expr:
    head, *arguments = children(step.statement.value)
    return Bracketed(head, "()", arguments[len(step.inputs) :])


def _lines(definition: Definition, taken: set[str]) -> list[str]:
    code, settings = definition._code, definition._settings
    name_parameters(code.parameters)
    names = Namespace([*taken, *map(str, settings), *settings_in(code)])
    tidy(code.statements, code.parameters, names, depth=1, nesting=NESTING)
    parameters = [
        *map(str, code.parameters),
        *(each._declaration(is_typed=False) for each in settings),
    ]
    returned = "" if code.path else " -> keras.Model"
    return [f"def {definition}({', '.join(parameters)}){returned}:", *render(code.statements, 1)]
