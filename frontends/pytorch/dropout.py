"""Keep the dropout that a module trains with, and find that which its graph cannot hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import torch
from torch import nn

from .labels import ROOT

_NOT_PLAIN = ("Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout")


def lost_dropout(module: nn.Module, program: torch.export.ExportedProgram | None) -> Iterator[str]:
    """The paths of the modules that lose it. `program` is None for TorchScript."""
    calls = [(str(call.target), _path(call)) for call in (program.graph.nodes if program else ())]
    attending = {path for target, path in calls if "scaled_dot_product" in target}
    called = {path for _, path in calls}
    for path, part in module.named_modules():
        kinds = {getattr(part, "original_name", ""), *(c.__name__ for c in type(part).__mro__)}
        if kinds.intersection(_NOT_PLAIN):
            is_lost = _is_rate(getattr(part, "p", 0.5))  # a traced module has forgotten its rate
        elif "MultiheadAttention" in kinds:
            is_lost = _is_rate(getattr(part, "dropout", None))
        else:
            is_lost = path in attending and _holds_rate(part, path, called)
        if is_lost:
            yield path or type(module).__name__


def _holds_rate(part: nn.Module, path: str, called: Collection[str]) -> bool:
    """In eval mode attention is given a rate of 0, so the trace does not show the real one.

    Modules keep it as a number, or in a Dropout that they never call.
    """
    numbers = [value for name, value in vars(part).items() if "drop" in name.lower()]
    idle = [
        child.p
        for name, child in part.named_children()
        if isinstance(child, nn.Dropout) and f"{path}.{name}".lstrip(".") not in called
    ]
    return any(map(_is_rate, [*numbers, *idle]))


def _is_rate(value: object) -> bool:
    return isinstance(value, float) and 0 < value <= 1


def _path(call: torch.fx.Node) -> str:
    """Of the innermost module that it ran in."""
    paths = [str(path) for path, _ in call.meta.get("nn_module_stack", {}).values()]
    return paths[-1].removeprefix(ROOT).lstrip(".") if paths else ""


def idle_dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    """Outside training the exporter forgets `dropout`, but translates `native_dropout`.

    That gives back its operand, so without a copy the other readers of `x` would follow it.
    """
    return torch.native_dropout(x.clone(), rate, False)[0] if rate else x
