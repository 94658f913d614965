"""Functions that generated models call. Each is copied into the model.py that needs it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F


def from_start(indices: torch.Tensor, size: int) -> torch.Tensor:
    """Resolve the indices that count from the end."""
    return torch.where(indices < 0, indices + size, indices)


def frozen_norm(norm: Any, x: torch.Tensor) -> torch.Tensor:
    """Apply a batch norm with its stored statistics, in training too."""
    mean, variance = norm.running_mean, norm.running_var
    return F.batch_norm(x, mean, variance, norm.weight, norm.bias, eps=norm.eps)


def reshape(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A 0 keeps the size of its axis."""
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def arange(start: float, end: float, step: float, **place: Any) -> torch.Tensor:
    """Unlike `torch.arange`, a range that ends before it starts is empty."""
    end = max(start, end) if step > 0 else min(start, end)
    return torch.arange(start, end, step, **place)


def pad_with(x: torch.Tensor, pad: Sequence[int], value: torch.Tensor) -> torch.Tensor:
    is_inside = F.pad(torch.ones_like(x, dtype=torch.bool), pad)
    return torch.where(is_inside, F.pad(x, pad), value.reshape(()))


def pad_from_within(x: torch.Tensor, margins: Sequence[tuple[int, int]], mode: str) -> torch.Tensor:
    """Pad any axis by "edge", "wrap" or "reflect". `F.pad` takes only the last ones."""
    for axis, (before, after) in enumerate(margins):
        if before or after:
            last = x.shape[axis] - 1
            places = torch.arange(-before, last + 1 + after, device=x.device)
            if mode == "reflect":
                places = last - (last - places.abs()).abs()
            places = places % (last + 1) if mode == "wrap" else places.clamp(0, last)
            x = x.index_select(axis, places)
    return x


def interpolate(x: torch.Tensor, size: tuple[int, ...], mode: str) -> torch.Tensor:
    """An axis that shrinks to one pixel keeps its first, not its middle one."""
    for axis, length in enumerate(size, 2):
        if length == 1:
            x = x.narrow(axis, 0, 1)
    return F.interpolate(x, size=size, mode=mode)


def shift_in(x: torch.Tensor, dim: int, value: float) -> torch.Tensor:
    """Move the elements one place along an axis, with `value` entering first."""
    first = torch.full_like(x.narrow(dim, 0, 1), value)
    return torch.cat([first, x.narrow(dim, 0, x.shape[dim] - 1)], dim)


def top_k(
    x: torch.Tensor, k: int, dim: int, largest: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    """Unlike `torch.topk`, equal values keep their order."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def unique(x: torch.Tensor, dim: int, ordered: bool) -> tuple[torch.Tensor, ...]:
    """The distinct slices, their first places, each slice's kind, and the counts."""
    found = torch.unique(x, dim=dim, return_inverse=True, return_counts=True)
    _, inverse, counts = found
    places = torch.arange(len(inverse), device=x.device)
    first = torch.full_like(counts, len(inverse))
    first = first.scatter_reduce(0, inverse, places, "amin")
    if not ordered:
        first, order = first.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return x.index_select(dim, first), first, inverse, counts


def gather_nd(x: torch.Tensor, indices: torch.Tensor, batch_dims: int) -> torch.Tensor:
    batch = [
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.ndim - 2 - i))
        for i, size in enumerate(indices.shape[:batch_dims])
    ]
    return x[(*batch, *indices.unbind(-1))]


def scatter_nd(
    x: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, reduce: str
) -> torch.Tensor:
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)
    places = places[indices.unbind(-1)].flatten()
    flat = x.flatten().scatter_reduce(0, places, updates.flatten(), reduce)
    return flat.reshape(x.shape)


def choose(
    condition: torch.Tensor,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
) -> Any:
    """An `if` that `torch.export` can follow."""
    if torch.compiler.is_exporting():
        return torch.cond(condition.reshape(()), if_true, if_false)
    return if_true() if condition else if_false()


def stack_or(items: list[torch.Tensor], empty: torch.Tensor) -> torch.Tensor:
    return torch.stack(items) if items else empty


def non_max_suppression(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    limit: int,
    iou_threshold: float,
    score_threshold: float = -math.inf,
    centred: bool = False,
) -> torch.Tensor:
    """Rows of (image, class, box): for each class, up to `limit` boxes, best first."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    lows, highs = torch.minimum(first, second), torch.maximum(first, second)
    areas = (highs - lows).prod(-1)
    kept = []
    for image, label in (scores > score_threshold).any(-1).nonzero().tolist():
        low, high, area = lows[image], highs[image], areas[image]
        ranked, left = scores[image, label].sort(descending=True, stable=True)
        left = left[ranked > score_threshold]
        for _ in range(min(limit, len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            kept.append([image, label, int(best)])
            sides = high[left].minimum(high[best]) - low[left].maximum(low[best])
            shared = sides.clamp(min=0).prod(-1)
            left = left[~(shared / (area[left] + area[best] - shared) > iou_threshold)]
    return torch.tensor(kept, dtype=torch.int64, device=boxes.device).reshape(-1, 3)
