"""Calls that the exporter would lose or unroll, replaced while the module is traced.

A replacement takes the call's arguments, and may decline by returning NotImplemented.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .calls import is_within_branch
from .quantised import FAKE_QUANTISERS
from .recurrent import CELLS, Cell, PackedSequences, recurrence
from .settings import Settings
from .training import Marker
from .translations.training import idle_dropout

aten = torch.ops.aten


class Interceptor(torch.overrides.TorchFunctionMode):
    def __init__(self, settings: Settings, marker: Marker | None) -> None:
        super().__init__()
        self._settings, self._marker = settings, marker
        self._sequences = PackedSequences()
        self._replacements = _REPLACEMENTS | FAKE_QUANTISERS | self._sequences.replacements
        for func, cell in CELLS.items():
            self._replacements[func] = functools.partial(self._recurrence, cell)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = functools.partial(self._call, func, types)
        if not self._marker or is_within_branch() or self._settings.are_known([args, kwargs]):
            return call(args, kwargs or {})
        return self._marker.stopping(call, func, args, kwargs or {})

    def _call(self, func: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        if self._marker and not is_within_branch():
            result = self._marker.dropout(func, types, args, kwargs, self)
            if result is not NotImplemented:
                return result
        replacement = self._replacements.get(func)
        if replacement and (result := replacement(*args, **kwargs)) is not NotImplemented:
            return result
        return self._settings.call(func, args, kwargs)

    def _recurrence(self, cell: Cell, *args: Any) -> tuple[Tensor, ...]:
        is_padded = isinstance(args[3], bool)
        return recurrence(cell, *args) if is_padded else self._sequences.recurrence(cell, *args)


def _dropout(input: Tensor, p: float, train: bool = False, **others: bool) -> Any:
    return NotImplemented if others.get("training", train) else idle_dropout(input, p)


def _subtracted_from(input: Tensor, other: object) -> Any:
    """The exporter fails to promote the types of `1.0 - mask`."""
    if not isinstance(other, float) or input.is_floating_point() or input.is_complex():
        return NotImplemented
    return other - input.to(torch.get_default_dtype())


def _norm_of_mixed_types(
    func: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Under autocast a norm has float32 weights for a shorter input. ONNX wants one type."""
    weights = [w for w in (*args, *kwargs.values()) if isinstance(w, Tensor)]
    if not (wider := next((w.dtype for w in weights if w.itemsize > input.itemsize), None)):
        return NotImplemented
    return func(input.to(wider), *args, **kwargs).to(func(input, *args, **kwargs).dtype)


def _bags_of_rows(
    input: Tensor,
    weight: Tensor,
    *,
    max_norm: float | None,
    mode: str,
    per_sample_weights: Tensor | None,
    padding_idx: int | None,
    **_: object,
) -> Any:
    """Where each row is a bag, a reduction serves in place of a scatter."""
    if input.ndim != 2 or max_norm is not None:
        return NotImplemented
    rows = functional.embedding(input, weight)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[..., None]
    if padding_idx is None:
        return getattr(rows, "amax" if mode == "max" else mode)(1)
    counts = (input != padding_idx % weight.shape[0])[..., None]
    count = counts.sum(1)
    if mode == "max":
        return rows.where(counts, -torch.inf).amax(1).where(count > 0, 0)
    total = rows.where(counts, 0).sum(1)
    return total if mode == "sum" else total / count.clamp(min=1)


def _distances(x1: Tensor, x2: Tensor, p: float = 2.0, *_: object, **__: object) -> Any:
    """The exporter has only the form with a matrix product, which torch takes from 26 rows on."""
    rows = x1.shape[-2], x2.shape[-2]
    if p == 2 and any(isinstance(count, int) and count > 25 for count in rows):
        return NotImplemented
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)


def _random_leaky_relu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Any:
    slope = (lower + upper) / 2
    return NotImplemented if training else functional.leaky_relu(input, slope, inplace)


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """torch's own form fails for an odd `n_fft`, and branches on the length."""
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    window = torch.ones(width, dtype=input.dtype.to_real()) if window is None else window
    if width < n_fft:
        window = functional.pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2))
    inverse = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = inverse(input.transpose(-1, -2), n_fft, norm="ortho" if normalized else None) * window
    samples, start = n_fft + hop * (frames.shape[-2] - 1), n_fft // 2 if center else 0

    def overlapped(x: Tensor, fill: float) -> Tensor:
        y: Tensor = aten.unfold_backward(x, [*x.shape[:-2], samples], x.ndim - 2, n_fft, hop)
        if length is None:
            return y[..., start : samples - start]
        return functional.pad(y, (0, length), value=fill).narrow(-1, start, length)

    return overlapped(frames, 0) / overlapped((window * window).expand(frames.shape[-2:]), 1)


_REPLACEMENTS: dict[object, Callable[..., Any]] = {
    **dict.fromkeys(
        [functional.dropout, torch.dropout, aten.dropout.default, aten.dropout_.default], _dropout
    ),
    **dict.fromkeys([torch.istft, Tensor.istft, aten.istft.default], _istft),
    **{
        func: functools.partial(_norm_of_mixed_types, func)
        for name in ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
        for func in (getattr(functional, name), getattr(aten, name).default)
    },
    Tensor.data.__get__: Tensor.detach,  # type: ignore[attr-defined]
    Tensor.__rsub__: _subtracted_from,
    functional.embedding_bag: _bags_of_rows,
    functional.rrelu: _random_leaky_relu,
    torch.cdist: _distances,
}
