"""A trace follows one side of each `if x.shape[0] > 4`. Find out whether the other side differs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from irconv.errors import UnsupportedError
from irconv.graph.dims import evaluate, measure, names_in, solve
from irconv.runtime.sessions import CannotRunError

from .inputs import MAX_ELEMENTS
from .network import Input, Network
from .sums import named_axes
from .trials import Trials

_FAR = 256, 1024


@dataclass(frozen=True)
class Untraced:
    """A size of a dynamic axis for which torch does not vouch."""

    port: int
    axis: int
    size: int


def untraced_sizes(program: torch.export.ExportedProgram) -> Iterator[Untraced]:
    calls = {call.name: call for call in program.graph.nodes}
    shapes = [calls[name].meta["val"].shape for name in program.graph_signature.user_inputs]
    symbolic = [size for shape in shapes for size in shape if not isinstance(size, int)]
    traced = {size.node.expr: int(size.node.hint) for size in symbolic}
    for port, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            if isinstance(size, int):
                sizes = [size + 1, size - 1, *_far_from(size)]
            else:
                facts = size.node.shape_env
                known = facts.bound_sympy(size.node.expr)
                sizes = [known.upper + 1, known.lower - 1]
                sizes += [far for far in _far_from(traced[size.node.expr]) if far > known.upper]
                for guard in itertools.chain(
                    facts.guards, *facts.deferred_runtime_asserts.values()
                ):
                    sizes += _breaking(guard.expr, size.node.expr, traced)
            for beyond in dict.fromkeys(int(n) for n in sizes if 0 < n < MAX_ELEMENTS):
                yield Untraced(port, axis, beyond)


def _far_from(size: int) -> list[int]:
    """`range(0, length, 128)` holds the length to the traced one, yet nothing changes before 129.

    They are multiples, which a model that needs whole patches takes too.
    """
    return [2 * size, *((far // max(size, 1) + 1) * size for far in _FAR)]


def _breaking(condition: Any, symbol: Any, traced: dict[Any, int]) -> list[int]:
    """Sizes at which a condition of the trace fails, such as `length % 2 == 0`.

    The likely ones are next to the traced sizes and to the condition's own numbers. One such as
    `int(length * 0.01) == 0` fails only further off, and one on the length after strides
    only after as many steps.
    """
    if symbol not in condition.free_symbols:
        return []

    def fails(size: int) -> bool:
        sizes = {other: size if n == traced[symbol] else n for other, n in traced.items()}
        # It may divide by zero, have other symbols, or take the remainder of a negative number.
        with suppress(ArithmeticError, TypeError, AssertionError):
            return not condition.xreplace(sizes)
        return False

    numbers = [*traced.values(), *(abs(int(n)) for n in condition.atoms() if n.is_Integer)]
    likely = {number + step for number in numbers for step in (-1, 0, 1) if number + step > 0}
    likely |= {2, *(traced[symbol] << shift for shift in range(1, 6))}
    likely |= {traced[symbol] + (1 << shift) for shift in range(traced[symbol].bit_length())}
    nearest = filter(fails, sorted(likely, key=lambda size: abs(size - traced[symbol])))
    # One that relates axes, as a mask is past+length long, fails at any size, far ones too.
    far = _far_from(traced[symbol]) if condition.free_symbols == {symbol} else []
    return [*itertools.islice(nearest, 1), *filter(fails, far)]


def check_untraced(
    network: Network,
    inputs: Sequence[Input],
    traced: Sequence[torch.Tensor],
    model: ir.Model,
    sizes: Sequence[Untraced],
) -> None:
    """Most limits are real ones, such as a table's length: the module fails beyond them too."""
    declared = list(map(named_axes, inputs))
    known = measure(declared, [tuple(x.shape) for x in traced])
    is_other_branch = functools.cache(Trials(network, inputs, traced, model).is_other_branch)

    def differs_at(named: Mapping[str, int]) -> bool:
        shapes = tuple(tuple(evaluate(each, named) for each in axes) for axes in declared)
        return max(map(math.prod, shapes)) <= MAX_ELEMENTS and is_other_branch(shapes)

    for beyond in sizes:
        port, size = inputs[beyond.port], declared[beyond.port][beyond.axis]
        if not (words := names_in(size)[:1]):
            continue
        changed = known | {words[0]: solve(size, beyond.size, words, known)}
        if evaluate(size, changed) != beyond.size or not changed[words[0]]:
            continue  # a sum is never so small
        # In `height > 1024 and width > 1024`, the trace has never read the width.
        is_larger = beyond.axis and changed[words[0]] > known[words[0]]
        sides = [x for x in declared[beyond.port][1:] if is_larger and x in known]
        try:
            differs = differs_at(changed) or differs_at(changed | dict.fromkeys(sides, beyond.size))
        except CannotRunError:
            return  # it loads at no size, and the checks will say so
        if differs:
            raise UnsupportedError(
                f"Axis {beyond.axis} of {port.name} cannot be dynamic: the module's code does "
                f"other things at size {beyond.size} than at "
                f"{traced[beyond.port].shape[beyond.axis]}.\nGive it a number in --input-shape."
            )
