"""A trace follows one side of each `if x.shape[0] > 4`. Find out whether the other side differs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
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


@dataclass(frozen=True)
class Untraced:
    """The nearest size of a dynamic axis for which torch does not vouch."""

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
                sizes = [size + 1, size - 1]
            else:
                facts = size.node.shape_env
                known = facts.bound_sympy(size.node.expr)
                sizes = [known.upper + 1, known.lower - 1]
                for guard in itertools.chain(
                    facts.guards, *facts.deferred_runtime_asserts.values()
                ):
                    sizes += _breaking(guard.expr, size.node.expr, traced)
            for beyond in dict.fromkeys(int(n) for n in sizes if 0 < n < MAX_ELEMENTS):
                yield Untraced(port, axis, beyond)


def _breaking(condition: Any, symbol: Any, traced: dict[Any, int]) -> list[int]:
    """A size at which a condition of the trace fails, such as `length % 2 == 0`, if one is found.

    The likely ones are next to the traced sizes and to the condition's own numbers. One such as
    `int(length * 0.01) == 0` fails only further off, and one on the length after strides
    only after as many steps.
    """
    if symbol not in condition.free_symbols:
        return []
    numbers = [*traced.values(), *(abs(int(n)) for n in condition.atoms() if n.is_Integer)]
    likely = {number + step for number in numbers for step in (-1, 0, 1) if number + step > 0}
    likely |= {2, *(traced[symbol] << shift for shift in range(1, 6))}
    likely |= {traced[symbol] + (1 << shift) for shift in range(traced[symbol].bit_length())}
    for size in sorted(likely, key=lambda size: abs(size - traced[symbol])):
        sizes = {other: size if n == traced[symbol] else n for other, n in traced.items()}
        # It may divide by zero, have other symbols, or take the remainder of a negative number.
        with suppress(ArithmeticError, TypeError, AssertionError):
            if not condition.xreplace(sizes):
                return [size]
    return []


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
    for beyond in sizes:
        port, size = inputs[beyond.port], declared[beyond.port][beyond.axis]
        if not (words := names_in(size)[:1]):
            continue
        changed = known | {words[0]: solve(size, beyond.size, words, known)}
        shapes = [[evaluate(each, changed) for each in axes] for axes in declared]
        if shapes[beyond.port][beyond.axis] != beyond.size or not changed[words[0]]:
            continue  # a sum is never so small
        if max(map(math.prod, shapes)) > MAX_ELEMENTS:
            continue
        try:
            differs = is_other_branch(tuple(map(tuple, shapes)))
        except CannotRunError:
            return  # it loads at no size, and the checks will say so
        if differs:
            raise UnsupportedError(
                f"Axis {beyond.axis} of {port.name} cannot be dynamic: the module's code does "
                f"other things at size {beyond.size} than at "
                f"{traced[beyond.port].shape[beyond.axis]}.\nGive it a number in --input-shape."
            )
