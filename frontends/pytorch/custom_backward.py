"""Keep the `backward` method of a `torch.autograd.Function`, where a graph can express it.

That is where it gives the gradient of `forward`, or multiplies each element's gradient by a slope,
as a straight-through estimator or a gradient reversal does.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils.checkpoint import CheckpointFunction

from .calls import tensors_in

_SCALES = 1.0, -30.0, 0.01, 1000.0
_APPLY = inspect.getattr_static(Function, "apply")


@dataclass(frozen=True)
class Backward:
    operand: int | None = None
    """The argument whose gradient has a slope. None if it is the gradient of `forward`."""
    slope: float | None = None
    """If it is one number."""


class _Context(torch.autograd.function.FunctionCtx):
    def __init__(self, args: Sequence[object]) -> None:
        self.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
        self.saved_tensors: Sequence[Tensor] = ()

    def save_for_backward(self, *tensors: Tensor) -> None:
        self.saved_tensors = tensors


def real_apply(kind: Any, /, *args: object, **kwargs: object) -> object:
    return _APPLY.__get__(None, kind)(*args, **kwargs)


def replacing_apply(
    apply: Callable[[Any, Sequence[Any]], object],
) -> AbstractContextManager[object]:
    """Checkpointing only saves memory, so its function is simply called. torch's others stay."""

    def replacement(kind: Any, /, *args: Any, **kwargs: Any) -> object:
        if kind is CheckpointFunction:
            return args[0](*args[2:])
        if kind.__module__.startswith("torch."):
            return real_apply(kind, *args, **kwargs)
        if _has_setup(kind):
            bound = inspect.signature(kind.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        return apply(kind, args)

    return mock.patch.object(Function, "apply", classmethod(replacement))


def forward(kind: Any, args: Sequence[Any]) -> tuple[Any, _Context]:
    context = _Context(args)
    if not _has_setup(kind):
        return kind.forward(context, *args), context
    result = kind.forward(*args)
    kind.setup_context(context, tuple(args), result)
    return result, context


def with_slope(found: Backward, kind: Any, args: Sequence[Any]) -> object:
    """The function's result, by plain operators that have its gradient."""
    assert found.operand is not None
    with torch.no_grad():
        y, context = forward(kind, args)
    x = args[found.operand]
    zero = x - x.detach()
    if found.slope is not None:
        return y.detach() + (zero if found.slope == 1 else found.slope * zero)
    with torch.no_grad():
        slopes = kind.backward(context, torch.ones_like(y))
    return y.detach() + zero * (slopes if isinstance(slopes, Tensor) else slopes[found.operand])


def probe(kind: Any, args: Sequence[Any]) -> Backward | None:
    """None if its gradient is of neither form."""
    with suppress(Exception), torch.enable_grad():  # the user's code may raise anything
        trials = [_Trial(kind, args, scale) for scale in _SCALES]
        if all(trial.is_gradient_of_forward() for trial in trials):
            return Backward()
        [operand] = {i for trial in trials for i in trial.gradients(trial.upstream)}
        slopes = [trial.slope(operand) for trial in trials]
        values = torch.unique(torch.stack(slopes))
        is_constant = len(values) == 1 and not tensors_in(vars(forward(kind, args)[1]))
        return Backward(operand, float(values) if is_constant else None)
    return None


class _Trial:
    """The function on its own arguments, times a scale, with a random gradient from above."""

    def __init__(self, kind: Any, args: Sequence[Any], scale: float) -> None:
        self._kind, self._args = kind, list(args)
        floats = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.is_floating_point()]
        self._learned = [i for i in floats if args[i].requires_grad] or floats[:1]
        for i in self._learned:
            factor = scale if i == self._learned[0] else 1
            self._args[i] = (args[i].detach() * factor).requires_grad_()
        self.upstream = [torch.randn_like(y) * scale for y in self._results(self._own)]

    def gradients(
        self, upstream: Sequence[Tensor], run: Callable[[list[Any]], object] | None = None
    ) -> dict[int, Tensor]:
        """By the argument's position."""
        leaves = [self._args[i] for i in self._learned]
        results = self._results(run or self._own)
        found = torch.autograd.grad(results, leaves, upstream, allow_unused=True)
        return {i: x for i, x in zip(self._learned, found, strict=True) if x is not None}

    def is_gradient_of_forward(self) -> bool:
        with suppress(RuntimeError):  # `forward` has no gradient
            own = self.gradients(self.upstream)
            plain = self.gradients(self.upstream, lambda args: forward(self._kind, args)[0])
            return own.keys() == plain.keys() and all(_agree(own[i], plain[i]) for i in own)
        return False

    def slope(self, operand: int) -> Tensor:
        [upstream] = self.upstream
        slope = self.gradients([torch.ones_like(upstream)])[operand]
        actual = self.gradients([upstream])[operand]
        if slope.shape != upstream.shape or not _agree(actual, slope * upstream):
            raise ValueError("the gradient is not element by element")
        return slope

    def _own(self, args: list[Any]) -> object:
        return real_apply(self._kind, *args)

    def _results(self, run: Callable[[list[Any]], object]) -> list[Tensor]:
        copies = [x.clone() if isinstance(x, Tensor) else x for x in self._args]
        return [y for y in tensors_in(run(copies)) if y.is_floating_point()]


def _has_setup(kind: Any) -> bool:
    return bool(kind.setup_context != Function.setup_context)


def _agree(first: Tensor, second: Tensor) -> bool:
    noise = 1e-4 * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=1e-3, atol=noise, equal_nan=True)
