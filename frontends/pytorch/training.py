"""Put into a trace what the module does in training: its dropout, and where gradients stop."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar
from unittest import mock

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from irconv.checking.decisions import is_random
from irconv.graph.modules import scope, to_scope
from irconv.graph.read import is_op
from irconv.graph.training import Training, note_lost, set_training
from irconv.wording import some_of

from .calls import DETACHING, ModuleStack, Site, is_in_place, is_within_branch, tensors_in
from .custom_backward import Backward, forward, replacing_apply, with_slope
from .custom_dropout import Skip
from .recording import (
    ATTENTION,
    COND,
    DROPOUTS,
    MULTI_HEAD,
    attention_rate,
    dropout_arguments,
    without_attention_rate,
)
from .rehearsal import Rehearsal, some_modules
from .translations.training import idle_dropout, mark

_STOP = Training(stops_gradient=True)
T = TypeVar("T")


class Marker:
    """For one borrowed module. It changes no value that the module computes."""

    def __init__(self, module: nn.Module, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._stack = rehearsal, ModuleStack(module)
        self._rates: dict[Site, list[float]] = {}
        self._skips: dict[Site, list[Skip | None]] = {}
        self._backwards: dict[Site, list[Backward | None]] = {}
        """These hold the rehearsal's calls that the trace has not reached yet."""
        self._lost_backwards: set[str] = set()
        self._is_within_attention, self._sees_grad_mode = False, rehearsal.has_run
        self._stopped: dict[int, Tensor] = {}
        self._counts = {
            to_scope(path): int(part.num_batches_tracked)
            for path, part in module.named_modules()
            if isinstance(part, nn.modules.batchnorm._BatchNorm)
            and part.momentum is None
            and part.num_batches_tracked is not None
        }
        for path in rehearsal.in_training:
            module.get_submodule(path).training = True
        for path, noise in rehearsal.noises.items():
            module.get_submodule(path).register_forward_hook(
                lambda _, __, y, own=noise: _noisy(y, own)
            )

    def one_run(self) -> AbstractContextManager[object]:
        self._rates, self._skips = _copy(self._rehearsal.rates), _copy(self._rehearsal.skips)
        self._backwards, self._stopped = _copy(self._rehearsal.backwards), {}
        return replacing_apply(self._apply)

    def dropout(
        self, func: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any], mode: Any
    ) -> Any:
        """The result of a call that drops values in training, else NotImplemented."""
        is_idle = self._is_within_attention or self._stack.current in self._rehearsal.in_training
        if skip := self._next(self._skips, func):
            x = tensors_in((args, kwargs))[skip.position]
            y = _noisy(x, skip.noise) if skip.noise else x
            return x.copy_(y) if is_in_place(func) and skip.noise else y
        if func is COND:
            condition, *branches, operands = args
            return func(condition, *(self._branch(x, mode) for x in branches), operands)
        if func in DROPOUTS:
            x, rate, is_on = dropout_arguments(*args, **kwargs)
            if is_idle or not is_on:
                return _idle(func, x, self._rate(func, rate))
        elif func is ATTENTION and (is_idle or not attention_rate(args, kwargs)):
            if rate := self._rate(func, attention_rate(args, kwargs)):
                given, kwargs = without_attention_rate(args, kwargs)
                holder, key = (given, 2) if len(given) > 2 else (kwargs, "value")
                holder[key] = mark(holder[key], Training(noise="dropout", rate=rate))  # type: ignore[index]
                return func(*given, **kwargs)
        elif func is MULTI_HEAD and not kwargs["training"] and self._rate(func, 0):
            with mode, mock.patch.object(self, "_is_within_attention", True):
                return torch.overrides.redispatch_function(
                    func, types, args, kwargs | {"training": True}
                )  # type: ignore[no-untyped-call]
        return NotImplemented

    def stopping(
        self, call: Callable[..., Any], func: Any, args: Sequence[Any], kwargs: Any
    ) -> Any:
        """A detached tensor is marked where it meets another: a copy would end its views."""
        tensors = tensors_in((args, kwargs))
        live = [x for x in tensors if id(x) not in self._stopped and x.is_floating_point()]
        is_cut = (
            (self._sees_grad_mode and not torch.is_grad_enabled())
            or func in DETACHING
            or (not live and any(id(x) in self._stopped for x in tensors))
        )
        if not is_cut and self._stopped:
            kept = [*args[: is_in_place(func)]]
            self._stopped.pop(id(kept[0]) if kept else 0, None)
            others, kwargs = tree_map_only(Tensor, self.released, (args[len(kept) :], kwargs))
            args = [*kept, *others]
        result = call(args, kwargs)
        if func is Tensor.detach_:
            tensors.clear()
        for x in tensors_in(result) if is_cut else ():
            if x.is_floating_point() and all(x is not y for y in tensors):
                self._stopped[id(x)] = x
        return result

    def _branch(self, function: Callable[..., Any], mode: Any) -> Callable[..., Any]:
        """One of `torch.cond`, which has been traced already, and is run more than once."""

        def marked(*operands: object) -> object:
            with mode, mock.patch.multiple(self, _rates={}, _skips={}, _stopped={}):
                return tree_map_only(Tensor, self.released, function(*operands))

        return marked

    def released(self, x: Tensor) -> Tensor:
        return mark(x, _STOP) if id(x) in self._stopped else x

    def finish(self, model: ir.Model) -> None:
        """Mark the batch norms, and note what the graph does not hold."""
        fixed = set(map(to_scope, self._rehearsal.fixed_norms))
        for node in filter(lambda x: is_op(x, "BatchNormalization"), model.graph.all_nodes()):
            path = scope(node) or ()
            set_training(
                node, Training(has_fixed_statistics=path in fixed, batches=self._counts.get(path))
            )
        random = {".".join(scope(x) or ()) for x in model.graph.all_nodes() if is_random(x)}
        unmatched = {path for (path, _), rates in self._rates.items() if any(rates)}
        paths = (self._rehearsal.drawing | unmatched) - random
        self._lost_backwards |= {kind.__name__ for (_, kind), x in self._backwards.items() if x}  # type: ignore[attr-defined]
        if self._lost_backwards:
            note_lost(model, f"the backward method of {some_of(sorted(self._lost_backwards))}")
        note_lost(model, *self._rehearsal.lost, *_randomness(paths))

    def _rate(self, func: object, given: float) -> float:
        """That of the same call in training."""
        rate = None if self._is_within_attention else self._next(self._rates, func)
        return given if rate is None else rate

    def _next(self, calls: Mapping[Site, list[T]], func: object) -> T | None:
        left = calls.get((self._stack.current, func))
        return left.pop(0) if left else None

    def _apply(self, kind: Any, args: Sequence[Any]) -> object:
        if is_within_branch():
            return forward(kind, args)[0]
        found = self._next(self._backwards, kind)
        if found and found.operand is not None:
            with suppress(RuntimeError):  # its `backward` reads a tensor in Python
                return with_slope(found, kind, args)
        if found != Backward():
            self._lost_backwards.add(kind.__name__)
        with torch.no_grad(), mock.patch.object(self, "_sees_grad_mode", False):
            return forward(kind, args)[0]


def _copy(calls: Mapping[Site, list[T]]) -> dict[Site, list[T]]:
    return {site: list(each) for site, each in calls.items()}


def _idle(func: object, x: Tensor, rate: float) -> Tensor:
    if not rate or func in (functional.dropout, torch.dropout):
        return idle_dropout(x, rate)
    noise = Training(noise="dropout", rate=rate)
    if not (spatial := DROPOUTS[func]):
        return mark(x, dataclasses.replace(noise, noise="alpha_dropout"))
    is_batched = x.ndim == spatial + 2 or spatial == 2
    return _noisy(x, dataclasses.replace(noise, shared_axes=tuple(range(1 + is_batched, x.ndim))))


def _noisy(x: Tensor, noise: Training) -> Tensor:
    return mark(x, noise) if noise.shared_axes else idle_dropout(x, noise.rate)


def _randomness(paths: Collection[str]) -> Iterator[str]:
    if paths:
        yield f"the random steps of {some_modules(paths)}"


def lost_in_script(module: nn.Module) -> list[str]:
    """The exporter drops `no_grad`, and eval mode calls no dropout within attention."""
    paths, stopping = [], []
    for path, part in module.named_modules():
        kinds = {getattr(part, "original_name", ""), *(c.__name__ for c in type(part).__mro__)}
        if "MultiheadAttention" in kinds and getattr(part, "dropout", None):
            paths.append(path)
        if "grad_mode" in str(getattr(part, "graph", "") if hasattr(part, "forward") else ""):
            stopping.append(path)
    return [*_randomness(paths), *(f"`no_grad` in {some_modules([x])}" for x in stopping)]
