"""A branch on a tensor that only raises or prints, as in `assert x.min() >= 0`, is left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .frozen import caller, only_checks

_TESTS: set[object] = {torch.Tensor.__bool__, torch.Tensor.equal, torch.Tensor.allclose}
_TESTS |= {torch.equal, torch.allclose}


class Assertions(torch.overrides.TorchFunctionMode):
    """Notes how they come out in a real run, and answers the same in a trace."""

    def __init__(self) -> None:
        super().__init__()
        self.outcomes: dict[tuple[str, int, int], bool] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func not in _TESTS:
            return func(*args, **kwargs or {})
        frame = caller()
        file, line, _ = place = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti
        if place in self.outcomes and torch.compiler.is_exporting():
            return self.outcomes[place]
        outcome = func(*args, **kwargs or {})
        if only_checks(file, line):
            self.outcomes[place] = outcome
        return outcome
