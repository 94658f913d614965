"""Refuse inputs that the user named and the module ignores: it would compute something else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from irconv.errors import InputError
from irconv.files.npy import npz_names
from irconv.graph.unread import suggestion, unknown_tensors, unread_inputs
from irconv.options import Reading

from .inputs import examples, parameters_of
from .network import Input, Network


def refuse_unread(
    network: Network, inputs: Sequence[Input], model: ir.Model, options: Reading
) -> None:
    """`model` is the whole graph: what a cut leaves unread is no mistake."""
    if network.recorded_inputs or options.are_shapes_borrowed:
        return
    parameters, names = parameters_of(network.module), [port.name for port in inputs]
    is_named = any(name in parameters.names for name in names)
    unfilled = [x for x in parameters.names if x not in names] if is_named else []
    held = npz_names(options.sample) if options.sample else []
    if is_named and set(held) & set(names) and (unfilled or parameters.takes_any):
        keyword = " If forward takes it by **, name it with --input-shape too."
        for name in unknown_tensors(model, held):
            raise InputError(
                f"{options.sample} holds {name}, which is no input or result of "
                f"{network.description}.{suggestion(name, unfilled)}\n"
                f"Rename the array, or take it out of the file.{keyword * parameters.takes_any}"
            )

    is_scripted = any(isinstance(x, torch.jit.ScriptModule) for x in network.module.modules())
    for name in unread_inputs(model):
        is_swallowed = (
            is_named and name not in parameters.names and not inputs[names.index(name)].steps
        )
        is_cut_off = not is_swallowed and bool(options.inputs or options.outputs)
        if is_cut_off or (is_scripted and not is_swallowed) or _is_measured(network, inputs, name):
            continue
        parameter = name if is_named else [*parameters.names, *names][names.index(name)]
        remedy = "Correct the name, or leave the input out."
        if parameter in parameters.required:
            remedy = f"Give {parameter} a default in forward, and leave the input out."
        raise InputError(
            f"{network.description} never reads the input {name}.{suggestion(name, unfilled)}\n"
            + remedy
        )


def _is_measured(network: Network, inputs: Sequence[Input], name: str) -> bool:
    """Whether the code asks for its shape. Where that is fixed, no graph shows that."""
    for tensors in examples(inputs):
        follower = _Follower(tensors[[port.name for port in inputs].index(name)])
        try:
            with network.borrowed(), torch.compiler.set_stance("force_eager"), follower:
                results = network.call(inputs, tensors)
        except Exception:  # the user's code may raise anything at these sizes
            continue
        return follower.is_measured or follower.reaches(results)
    return False


class _Follower(TorchFunctionMode):
    """Follows one tensor through all that is computed from it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__()
        self._derived = {id(tensor): tensor}
        self.is_measured = False

    def reaches(self, values: object) -> bool:
        return any(id(value) in self._derived for value in tree_leaves(values))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> Any:
        result = func(*args, **kwargs or {})
        if self.reaches([args, kwargs]):
            self.is_measured |= type(result) in (int, torch.Size)
            self._derived |= {id(x): x for x in tree_leaves(result) if isinstance(x, torch.Tensor)}
        return result
