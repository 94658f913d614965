"""Python may read a small buffer, as in `if self.is_ready:`, and a trace has no values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

_MOST_ELEMENTS = 64
_READING = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist"}
_FOLLOWED = """
    __getitem__ __eq__ __ne__ __invert__ __rsub__ abs add all any bool cpu detach div eq float ge gt
    int le logical_not long lt max min mul ne neg round squeeze sub sum to
""".split()  # noqa: SIM905


def small_buffers(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, buffer in module.named_buffers():
        if buffer.numel() <= _MOST_ELEMENTS:
            yield name, buffer


class Settings:
    """The values of a traced module's small buffers, and of what simple steps make of them."""

    def __init__(self, module: nn.Module, values: Mapping[str, Tensor]) -> None:
        self._values = {
            (traced, traced._version): values[name]
            for name, traced in module.named_buffers()
            if name in values
        }
        """By the tensor and its version, which a change in place raises."""

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if not (name in _READING or name in _FOLLOWED) or not self.are_known([args, kwargs]):
            return func(*args, **kwargs)
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            real, options = tree_map_only(
                Tensor, lambda x: self._values[x, x._version], (args, kwargs)
            )
            value = func(*real, **options)
        if name in _READING:
            return value
        if isinstance(result := func(*args, **kwargs), Tensor):
            self._values[result, result._version] = value
        return result

    def are_known(self, arguments: object) -> bool:
        return all(
            not x.is_inference() and (x, x._version) in self._values
            if isinstance(x, Tensor)
            else _is_fixed(x)
            for x in tree_leaves(arguments)
        )


def _is_fixed(x: object) -> bool:
    parts = (x.start, x.stop, x.step) if isinstance(x, slice) else (x,)
    return not any(
        isinstance(part, torch.SymInt | torch.SymFloat | torch.SymBool | Tensor) for part in parts
    )
