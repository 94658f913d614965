"""The constants that a recipe adds to the output."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.commands.transplant.destination import Destination
from irconv.commands.transplant.patterns import expanded, matches
from irconv.commands.transplant.recipe import Addition
from irconv.errors import InputError
from irconv.graph.read import Array

# Enough for an optimiser's state beside each tensor, and for tables of their own.
_COPIES = 4
_EXTRA_TENSORS = 1000
_EXTRA_NUMBERS = 1 << 24


def constants(additions: Sequence[Addition], destination: Destination) -> dict[str, Array]:
    """By key. Until they are written, they are views that take no memory."""
    variables = destination.variables
    most_tensors = _COPIES * len(variables) + _EXTRA_TENSORS
    most_numbers = _COPIES * sum(x.size for x in variables.values()) + _EXTRA_NUMBERS
    found: dict[str, Array] = {}
    numbers = 0
    for count, (addition, key, like) in enumerate(_places(additions, variables), 1):
        if key not in variables and destination.is_model:
            raise InputError(f"The recipe adds {key}, and the target has no such tensor.")
        shape, dtype = _form(addition, like, variables.get(key))
        numbers += math.prod(filter(None, shape))
        if count > most_tensors or numbers > most_numbers:
            raise InputError(
                f"With {key}, the recipe adds too much: this output takes at most "
                f"{most_tensors:,} constants, of {most_numbers:,} numbers in all."
            )
        found[key] = _constant(key, np.asarray(addition.value), shape, dtype)
    return found


def _places(
    additions: Sequence[Addition], variables: Mapping[str, ir.TensorProtocol]
) -> Iterator[tuple[Addition, str, ir.TensorProtocol | None]]:
    """Each constant's rule, its key, and the tensor that it is beside."""
    patterns = {addition.beside: None for addition in additions if addition.beside}
    found = [match for key in variables for match in matches(patterns, key)]
    for addition in additions:
        own = [match for match in found if match.re.pattern == addition.beside]
        if addition.beside is None:
            yield addition, addition.name, None
        elif not own:
            events.warn(f"A rule of the recipe matches nothing: add beside {addition.beside}")
        for match in own:
            yield addition, expanded(match, addition.name), variables[match.string]


def _form(
    addition: Addition, like: ir.TensorProtocol | None, replaced: ir.TensorProtocol | None
) -> tuple[Sequence[int], np.dtype]:
    if replaced is not None:
        return replaced.shape.numpy(), replaced.dtype.numpy()
    value = np.asarray(addition.value)
    shape, dtype = value.shape, np.dtype("f4") if value.dtype.kind == "f" else value.dtype
    if like is not None:
        shape, dtype = tuple(like.shape.numpy()), like.dtype.numpy()
    return shape if addition.shape is None else addition.shape, np.dtype(addition.dtype or dtype)


def _constant(key: str, value: Array, shape: Sequence[int], dtype: np.dtype) -> Array:
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    is_kept = cast == value if dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(value)
    if not is_kept.all():
        raise InputError(f"The value that the recipe adds as {key} is no {dtype.name}.")
    try:
        return np.broadcast_to(cast, shape)
    except ValueError:
        raise InputError(f"The value that the recipe adds as {key} is no {list(shape)}.") from None
