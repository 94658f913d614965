"""Run custom layers with `training=True`, to learn what a trace for inference does not show.

Each run has one layer's own code in training mode, and all its sublayers in inference mode.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from irconv.graph.dropout import as_dropout, probe_shape
from irconv.graph.read import Array
from irconv.graph.training import Training

from .live import as_array, has_own_code, package_of, takes_training
from .network import Port, flatten

Arguments = tuple[Sequence[Any], dict[str, Any]]
_BATCH, _SIZE = 2, 32


class Rehearsal:
    """Serves a whole model. Layers are known by their `id`."""

    def __init__(self) -> None:
        self._tried: set[int] = set()
        self.following: set[int] = set()
        """The sublayers that are in training mode when the layer around them is."""
        self.noises: dict[int, Training] = {}
        """The layers that are some kind of dropout."""
        self.changing: set[int] = set()
        """The others whose own code gives other results in training, or could not be tried."""

    def learn(
        self, live: Any, ports: Sequence[Port], arguments: Callable[[Sequence[Any]], Arguments]
    ) -> None:
        """`arguments` turns tensors for the ports into the call's args and kwargs."""
        if id(live) in self._tried or not any(map(takes_training, live._flatten_layers())):
            return
        with _keeping_state(live):
            try:
                self._visit(live, *arguments([_tensor(live, _sample(port)) for port in ports]))
            except Exception:  # the user's code may raise anything
                self.changing.add(id(live))

    def _visit(self, live: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._tried.add(id(live))
        with _sublayers_at_inference(live) as calls:
            trained = live(*args, **kwargs | {"training": True})
        with _sublayers_at_inference(live) as usual_calls:
            plain = live(*args, **kwargs | {"training": False})
        following = {id(part): (part, given) for part, given, is_on in calls if is_on}
        if [id(part) for part, *_ in calls] != [id(part) for part, *_ in usual_calls]:
            self.changing.add(id(live))
        elif not _are_equal(trained, plain):
            if noise := _as_noise(live, args, plain):
                self.noises[id(live)] = noise
            else:
                self.changing.add(id(live))
        for part, (own_args, own_kwargs) in following.values():
            self.following.add(id(part))
            if id(part) not in self._tried:
                self._visit(part, own_args, own_kwargs)


def replacing_call(part: Any, call: Callable[..., Any]) -> Any:
    """Past Keras's tracking of attributes."""
    return mock.patch.dict(vars(part), call=call)


@contextmanager
def _sublayers_at_inference(live: Any) -> Iterator[list[tuple[Any, Arguments, bool]]]:
    """Yields the outermost calls, each with whether it was told to train."""
    calls: list[tuple[Any, Arguments, bool]] = []
    running: list[object] = []

    def call(part: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        position = list(inspect.signature(original).parameters).index("training")
        given = dict(zip(inspect.signature(original).parameters, args, strict=False))
        kwargs = dict(list(given.items())[position:]) | kwargs
        is_on = bool(kwargs.pop("training", None))
        if not running:
            calls.append((part, (args[:position], kwargs), is_on))
        running.append(part)
        try:
            return original(*args[:position], **kwargs, training=False)
        finally:
            running.pop()

    with ExitStack() as patches:
        for part in filter(takes_training, live._flatten_layers(include_self=False)):
            if type(part).__name__.endswith("Cell") and not has_own_code(part):
                continue  # it runs within its layer's loop, and cannot be called again
            replacement = functools.wraps(part.call)(functools.partial(call, part, part.call))
            patches.enter_context(replacing_call(part, replacement))
        yield calls


@contextmanager
def _keeping_state(live: Any) -> Iterator[None]:
    """Such as moving averages and seeds."""
    learned = set(map(id, live.trainable_variables))
    saved = [(x, as_array(x.numpy())) for x in live.variables if id(x) not in learned]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.assign(value)


def _as_noise(live: Any, args: Sequence[Any], plain: Any) -> Training | None:
    if len(args) != 1 or live.trainable_weights or not _are_equal(args[0], plain):
        return None

    def step(x: Array) -> Array:
        return np.asarray(as_array(live(_tensor(live, x), training=True)), np.float32)

    shape = tuple(getattr(args[0], "shape", ()))
    return as_dropout(step, probe_shape(len(shape))) or as_dropout(step, shape)


def _are_equal(first: Any, second: Any) -> bool:
    left, right = (
        [as_array(x) for x in flatten(each) if x is not None] for each in (first, second)
    )
    return len(left) == len(right) and all(
        x.shape == y.shape and np.allclose(x.astype(float), y.astype(float), 1e-4, 1e-5, True)
        for x, y in zip(left, right, strict=True)
    )


def _sample(port: Port) -> Array:
    shape = [int(n or (_SIZE if axis else _BATCH)) for axis, n in enumerate(port.shape or ())]
    is_float = "float" in port.dtype
    return np.random.default_rng(0).uniform(0.5 if is_float else 1, 2, shape).astype(port.dtype)


def _tensor(live: Any, array: Array) -> Any:
    keras = package_of(live)
    if hasattr(keras, "ops"):
        return keras.ops.convert_to_tensor(array)
    return keras.backend.constant(array, array.dtype.name)
