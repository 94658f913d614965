"""A trace follows one side of each `if x.shape[0] > 4`. Find out whether the other side differs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir
import torch

from irconv.errors import UnsupportedError
from irconv.graph.runtime import CannotRunError, open_session
from irconv.verification.measure import default_tolerance, difference

from .inputs import MAX_ELEMENTS
from .network import Input, Network, to_array
from .reference import run


@dataclass(frozen=True)
class Untraced:
    """The nearest size of a dynamic axis for which torch does not vouch."""

    port: int
    axis: int
    size: int


def untraced_sizes(program: torch.export.ExportedProgram) -> Iterator[Untraced]:
    calls = {call.name: call for call in program.graph.nodes}
    for port, name in enumerate(program.graph_signature.user_inputs):
        for axis, size in enumerate(calls[name].meta["val"].shape):
            if isinstance(size, int):
                limits = size, size
            else:
                known = size.node.shape_env.bound_sympy(size.node.expr)
                limits = known.lower, known.upper
            for beyond in limits[1] + 1, limits[0] - 1:
                if 0 < beyond < MAX_ELEMENTS:
                    yield Untraced(port, axis, int(beyond))


def check_untraced(
    network: Network,
    inputs: Sequence[Input],
    traced: Sequence[torch.Tensor],
    model: ir.Model,
    sizes: Sequence[Untraced],
) -> None:
    """Most limits are real ones, such as a table's length: the module fails beyond them too."""
    for beyond in sizes:
        port = inputs[beyond.port]
        if isinstance(word := port.shape[beyond.axis], int):
            continue
        shapes = [
            [beyond.size if a == word else n for a, n in zip(p.shape, x.shape, strict=True)]
            for p, x in zip(inputs, traced, strict=True)
        ]
        if max(map(math.prod, shapes)) > MAX_ELEMENTS:
            continue
        tensors = [_drawn(shape, x.dtype) for shape, x in zip(shapes, traced, strict=True)]
        try:
            results, _ = run(network, inputs, tensors)
        except Exception:  # the user's code may raise anything
            continue
        if not _agrees(model, tensors, results):
            raise UnsupportedError(
                f"Axis {beyond.axis} of {port.name} cannot be dynamic: the module's code does "
                f"other things at size {beyond.size} than at "
                f"{traced[beyond.port].shape[beyond.axis]}.\nGive it a number in --input-shape."
            )


def _drawn(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    if not dtype.is_floating_point:
        return torch.ones(shape, dtype=dtype)
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def _agrees(
    model: ir.Model, tensors: Sequence[torch.Tensor], results: dict[str, torch.Tensor]
) -> bool:
    try:
        session = open_session(model)
    except CannotRunError:
        return True  # at no size, and the checks will say so
    try:
        arrays = session([to_array(tensor) for tensor in tensors])
    except CannotRunError:
        return False
    return all(
        port.name in results
        and difference(array, to_array(results[port.name])).error <= default_tolerance(model)
        for port, array in zip(model.graph.outputs, arrays, strict=True)
    )
