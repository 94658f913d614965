"""The calls of torch functions that each submodule makes in one run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

DETACHING = (
    Tensor.detach,
    Tensor.detach_,
    Tensor.data.__get__,  # type: ignore[attr-defined]
    torch.detach,
    torch.tensor,
    torch.ops.aten.detach.default,
)
STOPPING = *DETACHING, torch._C._set_grad_enabled

Site = tuple[str, object]
"""The path of a submodule, and a function that it calls."""


@dataclass(frozen=True, eq=False)
class Call:
    func: Callable[..., Any]
    settings: tuple[object, ...]
    """The arguments that are numbers or text."""
    is_random: bool
    arguments: tuple[Sequence[Any], dict[str, Any]] = ((), {})
    result: object = None
    """This and the arguments are kept only where they are needed, since they hold memory."""

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in(self.arguments)

    def is_like(self, other: Call) -> bool:
        return self.func == other.func and self.settings == other.settings


def tensors_in(nested: object) -> list[Tensor]:
    return [x for x in tree_leaves(nested) if isinstance(x, Tensor)]


def is_in_place(func: object) -> bool:
    name = getattr(func, "__name__", "")
    is_assignment = name.startswith(("__i", "__set")) and name != "__invert__"
    return is_assignment or (name.endswith("_") and not name.endswith("__"))


def is_within_branch() -> bool:
    """Dynamo traces the branches of `torch.cond`, and allows them no side effect."""
    return torch.compiler.is_dynamo_compiling()


class ModuleStack:
    """Follows which submodule of a borrowed module is running."""

    def __init__(self, module: nn.Module) -> None:
        self._paths = [""]
        self.ranks: dict[str, int] = {}
        """Of each one's first argument."""
        for path, part in module.named_modules():
            part.register_forward_pre_hook(lambda _, args, own=path: self._enter(own, args))
            part.register_forward_hook(self._leave, always_call=True)

    @property
    def current(self) -> str:
        return self._paths[-1]

    def _enter(self, path: str, args: Sequence[object]) -> None:
        if is_within_branch():
            return
        self._paths.append(path)
        if args and isinstance(args[0], Tensor):
            self.ranks[path] = args[0].ndim

    def _leave(self, *_: object) -> None:
        if not is_within_branch():
            self._paths.pop()
