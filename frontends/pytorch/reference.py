"""Run the module itself, so that the checks hold the IR to PyTorch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir
import torch

from irconv.graph.read import Array
from irconv.runtime.sessions import CannotRunError, Runner

from .network import Input, Network, to_array, to_tensor
from .quiet import reason


def run(
    network: Network,
    inputs: Sequence[Input],
    tensors: Sequence[torch.Tensor],
    watched: Collection[str] = (),
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The results, and those of the watched submodules that ran once and gave one tensor."""
    seen: dict[str, list[object]] = defaultdict(list)

    def watch(path: str, part: torch.nn.Module) -> None:
        def note(_module: object, _args: object, result: object) -> None:
            # A copy, since the next layer may work in place.
            seen[path].append(result.clone() if isinstance(result, torch.Tensor) else None)

        part.register_forward_hook(note)

    with network.borrowed() as module, torch.compiler.set_stance("force_eager"):
        for path, part in module.named_modules():
            if path in watched and not isinstance(part, torch.jit.ScriptModule):
                watch(path, part)
        results = network.call(inputs, [tensor.clone() for tensor in tensors])
    inner = {path: found[0] for path, found in seen.items() if len(found) == 1}
    return results, {path: x for path, x in inner.items() if isinstance(x, torch.Tensor)}


def open_network(
    network: Network, inputs: Sequence[Input], known: Collection[str], like: ir.Model
) -> Runner:
    """A runner with the ports of `like`, whose outputs must be among the `known` results."""
    fed, wanted = ([v.name or "" for v in vs] for vs in (like.graph.inputs, like.graph.outputs))
    if sorted(fed) != sorted(port.name for port in inputs):
        raise CannotRunError("PyTorch cannot run a module on other inputs than its own")
    if unknown := [name for name in wanted if name not in known]:
        raise CannotRunError(f"{unknown[0]} is no result of the module or of a submodule")

    def runner(arrays: Sequence[Array]) -> list[Array]:
        tensors = [to_tensor(arrays[fed.index(port.name)]) for port in inputs]
        try:
            results, inner = run(network, inputs, tensors, wanted)
            return [to_array((inner | results)[name]).copy() for name in wanted]
        except Exception as error:  # the user's code may raise anything
            raise CannotRunError(reason(error)) from error

    return runner
