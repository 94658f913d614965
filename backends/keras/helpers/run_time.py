"""Functions for a subclassed model: sizes, control flow, and results of unknown size.

A size is a Python integer, or a scalar tensor while TensorFlow traces the model.
"""

from collections.abc import Callable, Sequence
from typing import Any

from keras import KerasTensor, layers, ops


class CumulativeBatchNormalization(layers.BatchNormalization):  # type: ignore[misc]
    """Its statistics are the mean of all the batches that it has seen."""

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.batches = self.add_weight((), "zeros", trainable=False, autocast=False)

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if training and self.trainable:
            self.momentum = self.batches / (self.batches + 1)
            self.batches.assign_add(1)
        return super().call(inputs, training=training, mask=mask)


def is_known(x: Any) -> bool:
    """Whether the elements can be read, as they cannot while the model is traced."""
    try:
        ops.convert_to_numpy(x)
    except (TypeError, RuntimeError):
        return False
    return True


def integers(x: KerasTensor, count: int) -> Any:
    """The elements of a tensor, as sizes."""
    x = ops.reshape(x, (count,))
    if is_known(x):
        return ops.convert_to_numpy(x).tolist()
    return ops.unstack(ops.cast(ops.clip(x, 1 - 2**31, 2**31 - 1), "int32"))


def choose(condition: Any, a: Any, b: Any) -> Any:
    if ops.is_tensor(condition):
        return ops.where(condition, a, b)
    return a if condition else b


def smaller(a: Any, b: Any) -> Any:
    return choose(a < b, a, b)


def larger(a: Any, b: Any) -> Any:
    return choose(a > b, a, b)


def quotient(a: Any, b: Any) -> Any:
    """Divide sizes, rounding towards zero."""
    return abs(a) // abs(b) * choose((a < 0) ^ (b < 0), -1, 1)


def take_slice(x: Any, axis: int, start: Any, end: Any, step: Any) -> KerasTensor:
    """Slice with a step of either sign, which the torch backend's `x[::step]` lacks."""
    size = ops.shape(x)[axis]
    last = choose(step < 0, size - 1, size)
    start = smaller(larger(choose(start < 0, start + size, start), 0), last)
    end = smaller(larger(choose(end < 0, end + size, end), last - size), last)
    count = larger(-((start - end) // step), 0)
    return ops.take(x, ops.arange(count) * step + start, axis)


def steps(start: KerasTensor, limit: KerasTensor, delta: KerasTensor) -> KerasTensor:
    """As `ops.arange`, but empty where the limit lies behind the start."""
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    if "int" in ops.dtype(start):
        span = -ops.floor_divide(start - limit, delta)
    else:
        span = ops.ceil((limit - start) / delta)
    (count,) = integers(ops.cast(ops.maximum(span, 0), "int32"), 1)
    return start + ops.cast(ops.arange(count), ops.dtype(start)) * delta


def unique(x: KerasTensor, axis: int | None, ascending: bool) -> list[KerasTensor]:
    """The distinct items, where each first occurs, which each item is, and counts."""
    if axis is None:
        x, axis = ops.reshape(x, (-1,)), 0
    items, first, inverse, counts = ops.unique(
        x, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    inverse = ops.reshape(inverse, (-1,))
    if not ascending:
        order = ops.argsort(first)
        items = ops.take(items, order, axis)
        inverse = ops.take(ops.argsort(order), inverse)
        first, counts = ops.take(first, order), ops.take(counts, order)
    return [items, *(ops.cast(y, "int64") for y in (first, inverse, counts))]


def non_max_suppression(
    boxes: KerasTensor,
    scores: KerasTensor,
    limit: Any,
    iou_threshold: Any,
    score_threshold: Any,
    centred: bool = False,
) -> KerasTensor:
    """A row of image, class and box for each box that is kept, the best first."""
    a, b = boxes[..., :2], boxes[..., 2:]
    if centred:
        low, high = a - b / 2, a + b / 2
    else:
        low, high = ops.minimum(a, b), ops.maximum(a, b)
    # Each class of each image has its own column of boxes, and all advance together.
    low, high = low[:, None], high[:, None]
    areas = ops.prod(high - low, axis=-1)
    numbers = ops.cumsum(ops.ones_like(scores, "int32"), axis=2) - 1

    def keep_best(turn: Any, is_open: Any, turns: Any) -> Any:
        best = ops.argmax(ops.where(is_open, scores, -float("inf")), 2, keepdims=True)
        is_best = ops.equal(numbers, best) & is_open
        best_low = ops.take_along_axis(low, best[..., None], 2)
        best_high = ops.take_along_axis(high, best[..., None], 2)
        sides = ops.relu(ops.minimum(high, best_high) - ops.maximum(low, best_low))
        overlap = ops.prod(sides, axis=-1)
        union = areas + ops.prod(best_high - best_low, axis=-1) - overlap
        is_beaten = (overlap > 0) & (overlap / union > iou_threshold)
        still_open = is_open & ~is_best & ~is_beaten
        return turn + 1, still_open, ops.where(is_best, turn + 1, turns)

    def goes_on(turn: Any, is_open: Any, turns: Any) -> Any:
        return ops.any(is_open) & (turn < limit)

    start = ops.array(0, "int32"), scores > score_threshold, ops.zeros_like(numbers)
    turns = ops.while_loop(goes_on, keep_best, start)[2]
    order = ops.argsort(ops.where(turns > 0, turns, 2**31 - 1), axis=2)
    is_kept = ops.take_along_axis(turns, order, 2) > 0
    image, label, _ = ops.nonzero(is_kept)
    (places,) = ops.nonzero(ops.reshape(is_kept, (-1,)))
    return ops.cast(ops.stack([image, label, ops.take(order, places)], 1), "int64")


def branch(
    condition: Any,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
) -> Any:
    if is_known(condition):
        return if_true() if condition else if_false()
    return ops.cond(ops.reshape(condition, ()), if_true, if_false)


def loop(
    step: Callable[..., Any],
    state: Sequence[Any],
    limit: Any = None,
    going: Any = True,
    empty: Sequence[Any] = (),
) -> list[Any]:
    """Repeat `going, *state, *rows = step(index, going, *state)`, and stack the rows.

    `empty` holds what the stacks are if no step is taken.
    """
    index, more, current = 0, going, state
    rows: list[Sequence[Any]] = []
    while is_known(more := more if limit is None else more & (index < limit)):
        if not more:
            stacks = [ops.stack(list(column)) for column in zip(*rows, strict=True)]
            return [*current, *(stacks or empty)]
        more, *results = step(index, more, *current)
        index, current = index + 1, results[: len(state)]
        rows.append(results[len(state) :])
    return traced_loop(step, state, limit, going)


def traced_loop(
    step: Callable[..., Any], state: Sequence[Any], limit: Any, going: Any
) -> list[Any]:
    """The same as a `while_loop`, whose state must keep its shape."""

    def goes_on(index: Any, more: Any, *_: Any) -> Any:
        return more if limit is None else more & (index < limit)

    def advance(index: Any, more: Any, *carried: Any) -> Any:
        more, *results = step(index, more, *carried[:count])
        place = ops.reshape(index, (1, 1))
        stacks = [
            ops.scatter_update(stack, place, ops.expand_dims(row, 0))
            for stack, row in zip(carried[count:], results[count:], strict=False)
        ]
        return index + 1, flag(more), *results[:count], *stacks

    def flag(more: Any) -> KerasTensor:
        return ops.reshape(ops.convert_to_tensor(more, "bool"), ())

    count, zero = len(state), ops.array(0, "int32")
    start = (zero, flag(going), *map(ops.convert_to_tensor, state))
    more, *results = step(zero, going, *state)  # only for the shapes of the rows
    if rows := results[count:]:
        is_counted = going is True and more is True
        length = limit if is_counted else ops.while_loop(goes_on, advance, start)[0]
        start += tuple(ops.zeros((length, *ops.shape(r)), ops.dtype(r)) for r in rows)
    return list(ops.while_loop(goes_on, advance, start)[2:])
