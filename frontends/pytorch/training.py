"""Put into a trace what the module does in training: its dropout, and where gradients stop."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from irconv.checking.decisions import is_random
from irconv.graph.modules import scope, to_scope
from irconv.graph.read import is_op
from irconv.graph.training import Training, note_lost, set_training
from irconv.wording import some_of

from .rehearsal import (
    ATTENTION,
    DROPOUTS,
    MULTI_HEAD,
    ModuleStack,
    Rehearsal,
    attention_rate,
    dropout_arguments,
    without_attention_rate,
)
from .translations.training import idle_dropout, mark

_DETACHING = Tensor.detach, torch.detach, Tensor.data.__get__, torch.ops.aten.detach.default  # type: ignore[attr-defined]
_SPECIAL = "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout"


class Marker:
    """For one borrowed module. It changes no value that the module computes."""

    def __init__(self, module: nn.Module, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._stack = rehearsal, ModuleStack(module)
        self._left: dict[tuple[str, object], list[float]] = {}
        self._is_within_attention = False
        self._depth = 0
        """Of `torch.no_grad()`."""
        self._stopped: dict[int, Tensor] = {}
        self._counts = {
            to_scope(path): int(part.num_batches_tracked)
            for path, part in module.named_modules()
            if isinstance(part, nn.modules.batchnorm._BatchNorm)
            and part.momentum is None
            and part.num_batches_tracked is not None
        }
        for path, noise in rehearsal.noises.items():
            module.get_submodule(path).register_forward_hook(
                lambda _, __, y, own=noise: _noisy(y, own)
            )

    def one_run(self) -> ExitStack:
        self._left = {key: list(rates) for key, rates in self._rehearsal.rates.items()}
        self._stopped, self._depth, patches = {}, 0, ExitStack()
        for name, step in ("__enter__", 1), ("__exit__", -1):
            counting = self._counting(getattr(torch.no_grad, name), step)
            patches.enter_context(mock.patch.object(torch.no_grad, name, counting))
        return patches

    def dropout(
        self, func: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any], mode: Any
    ) -> Any:
        """The result of a call that drops values in training, else NotImplemented."""
        if func in DROPOUTS:
            x, rate, is_on = dropout_arguments(*args, **kwargs)
            if self._is_within_attention or not is_on:
                return _idle(func, x, self._rate(func, rate))
        elif func is ATTENTION and (self._is_within_attention or not attention_rate(args, kwargs)):
            if len(args) > 2 and (rate := self._rate(func, attention_rate(args, kwargs))):
                given, kwargs = without_attention_rate(args, kwargs)
                given[2] = mark(given[2], Training(noise="dropout", rate=rate))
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
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        live = [x for x in tensors if id(x) not in self._stopped and x.is_floating_point()]
        is_cut = (
            self._depth > 0
            or func in _DETACHING
            or (not live and any(id(x) in self._stopped for x in tensors))
        )
        if not is_cut and self._stopped:
            name = getattr(func, "__name__", "")
            is_in_place = name.startswith(("__i", "__set")) or (
                name.endswith("_") and name[-2:] != "__"
            )
            kept = [*args[:is_in_place]]
            self._stopped.pop(id(kept[0]) if kept else 0, None)
            others, kwargs = tree_map_only(Tensor, self.released, (args[is_in_place:], kwargs))
            args = [*kept, *others]
        result = call(args, kwargs)
        fresh = (x for x in tree_leaves(result) if is_cut and isinstance(x, Tensor))
        self._stopped |= {
            id(x): x for x in fresh if x.is_floating_point() and all(x is not y for y in tensors)
        }
        return result

    def released(self, x: Tensor) -> Tensor:
        return mark(x, Training(stops_gradient=True)) if id(x) in self._stopped else x

    def finish(self, model: ir.Model) -> None:
        """Mark the batch norms, and note what the graph does not hold."""
        fixed = set(map(to_scope, self._rehearsal.fixed_norms))
        for node in filter(lambda x: is_op(x, "BatchNormalization"), model.graph.all_nodes()):
            path = scope(node) or ()
            set_training(
                node, Training(has_fixed_statistics=path in fixed, batches=self._counts.get(path))
            )
        random = {".".join(scope(x) or ()) for x in model.graph.all_nodes() if is_random(x)}
        unmatched = {path for (path, _), rates in self._left.items() if any(rates)}
        paths = sorted((self._rehearsal.drawing | unmatched) - random)
        note_lost(model, *self._rehearsal.lost, *_randomness(paths))

    def _rate(self, func: object, given: float) -> float:
        """That of the same call in training."""
        rates = None if self._is_within_attention else self._left.get((self._stack.current, func))
        return rates.pop(0) if rates else given

    def _counting(self, original: Callable[..., None], step: int) -> Callable[..., None]:
        def counted(*args: object) -> None:
            self._depth += step
            original(*args)

        return counted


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


def _randomness(paths: Sequence[str]) -> Iterator[str]:
    if paths:
        yield f"the random steps of {some_of(path or 'the model' for path in paths)}"


def lost_in_script(module: nn.Module) -> list[str]:
    """TorchScript's exporter keeps plain dropout alone."""
    paths = []
    for path, part in module.named_modules():
        kinds = {getattr(part, "original_name", ""), *(c.__name__ for c in type(part).__mro__)}
        rate = getattr(part, "p", 0.5) if kinds.intersection(_SPECIAL) else 0  # a trace has none
        if rate or ("MultiheadAttention" in kinds and getattr(part, "dropout", 0)):
            paths.append(path)
    return list(_randomness(paths))
