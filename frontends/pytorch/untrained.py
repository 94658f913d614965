"""Code gives random weights until something loads others. Find those, or refuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import torch

from irconv import passes
from irconv.errors import InputError
from irconv.files.diagnose import file_beside
from irconv.graph.metadata import Role, role
from irconv.options import Reading
from irconv.wording import some_of

from .code import Factory
from .network import Network
from .randomness import mark_of, marks_of
from .weights import could_fill


def weights_beside(network: Network, factory: Factory, key: str | None) -> Path | None:
    """The one fitting file beside the code, unless the code has given the module its weights."""
    tensors = [tensor for tensor in network.state().values() if tensor.numel()]
    if not factory.file or not (any(map(mark_of, tensors)) or _is_blank(tensors, factory)):
        return None
    return file_beside(factory.file, functools.partial(could_fill, network, key=key), "weights")


def _is_blank(tensors: Sequence[torch.Tensor], factory: Factory) -> bool:
    """Whether each starts as one number, as in a norm or a gain: the class's own, or 0 or 1."""
    firsts = [tensor.flatten()[0] for tensor in tensors]
    is_uniform = all((tensor == first).all() for tensor, first in zip(tensors, firsts, strict=True))
    is_initial = isinstance(factory.target, type) or all(first in (0, 1) for first in firsts)
    return bool(tensors) and is_uniform and is_initial and not factory.environment.reads


def refuse_random_weights(model: ir.Model, options: Reading) -> None:
    """Only those count that the outputs depend on. So does a table that differs in each run."""
    if options.inputs or options.outputs:
        passes.cut(model := model.clone(), options.inputs, options.outputs, options.input_shapes)
    stored = {x: x.const_value.numpy() for x in model.graph.initializers.values() if x.const_value}
    weights, tables = [], []
    for value, mark in zip(stored, marks_of(list(stored.values())), strict=True):
        if mark and role(value) == Role.PARAMETER:
            weights.append(value.name or "")
        elif mark and not mark.is_seeded:
            tables.append(value.name or "")
    if weights:
        raise InputError(
            f"{options.source} has random weights: {some_of(weights)}.\n"
            "Give trained ones with --weights, or pass --untrained to take it as it starts."
        )
    if tables:
        raise InputError(
            f"{options.source} draws other random numbers in each run for {some_of(tables)}.\n"
            "Make that a buffer and give it with --weights, or draw it from a seeded generator, "
            "or pass --untrained."
        )
