"""Record one run of a module, while dropout drops nothing and no weight changes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from .calls import DETACHING, STOPPING, Call, ModuleStack, Site, is_in_place, tensors_in
from .custom_backward import real_apply
from .custom_dropout import Skip

DROPOUTS: dict[object, int] = {
    functional.dropout: 0,
    torch.dropout: 0,
    functional.alpha_dropout: 0,
    functional.dropout1d: 1,
    functional.dropout2d: 2,
    functional.dropout3d: 3,
}
"""Each with the number of spatial axes, along which it drops all values or none."""
ATTENTION, MULTI_HEAD = (
    functional.scaled_dot_product_attention,
    functional.multi_head_attention_forward,
)
COND = torch.ops.higher_order.cond
_READING = Tensor.__bool__, Tensor.item


@dataclass
class Recording:
    """Each set holds the paths of submodules."""

    kept: Collection[str] = ()
    """Those whose calls keep their tensors."""
    skips: Mapping[Site, Sequence[Skip | None]] = field(default_factory=dict)
    results: Sequence[Tensor] = ()
    calls: dict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    rates: dict[Site, list[float]] = field(default_factory=lambda: defaultdict(list))
    functions: list[tuple[str, Any, Sequence[Any]]] = field(default_factory=list)
    """Each call of a `torch.autograd.Function`: the path, the class and the arguments."""
    fixed_norms: set[str] = field(default_factory=set)
    drawing: set[str] = field(default_factory=set)
    choosing: set[str] = field(default_factory=set)
    """Those that draw a single random number."""
    hooked: set[str] = field(default_factory=set)
    overwriting: set[str] = field(default_factory=set)
    """Those that change an activation past autograd."""
    updating: set[str] = field(default_factory=set)
    """Those that change their own weights or statistics, other than as batch norm does."""

    @property
    def dropping(self) -> set[str]:
        return {path for (path, _), rates in self.rates.items() if any(rates)}

    def has_results_of(self, other: Recording) -> bool:
        """Up to rounding, since attention has other kernels in training."""
        return len(self.results) == len(other.results) and all(
            x.shape == y.shape and torch.allclose(x, y, 1e-3, 1e-4, equal_nan=True)
            for x, y in zip(self.results, other.results, strict=True)
        )


def dropout_arguments(
    input: Tensor, p: float = 0.5, train: bool = False, **others: bool
) -> tuple[Tensor, float, bool]:
    return input, p, others.get("training", train)


def attention_rate(args: Sequence[Any], kwargs: dict[str, Any]) -> float:
    return float(args[4] if len(args) > 4 else kwargs.get("dropout_p", 0))


def without_attention_rate(
    args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    return (
        ([*args[:4], 0.0, *args[5:]], kwargs)
        if len(args) > 4
        else ([*args], kwargs | {"dropout_p": 0.0})
    )


class Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self, stack: ModuleStack, draws: Draws, recording: Recording) -> None:
        super().__init__()
        self._stack, self._draws, self._recording = stack, draws, recording
        self._counts = Counter[Site]()
        self._aliases = WeakTensorKeyDictionary()
        """The detached views of activations that have gradients."""

    def apply(self, kind: Any, args: Sequence[Any]) -> object:
        self._recording.functions.append((self._stack.current, kind, args))
        return real_apply(kind, *args)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, path, before = kwargs or {}, self._stack.current, self._draws.count
        if func is COND:
            condition, if_true, if_false, operands = args
            with self, mock.patch.object(self._recording, "rates", defaultdict(list)):
                return (if_true if condition else if_false)(*operands)
        self._note_gradients(func, args)
        if func in DROPOUTS:
            x, rate, is_on = dropout_arguments(*args, **kwargs)
            self._recording.rates[path, func].append(float(rate) * is_on)
            return x
        if func is ATTENTION:
            self._recording.rates[path, func].append(attention_rate(args, kwargs))
            args, kwargs = without_attention_rate(args, kwargs)
        result = self._call(func, args, kwargs)
        if func in DETACHING and func is not torch.tensor and _is_activation(args[0]):
            self._aliases[result] = None
        if tensors_in(result) or func in (*_READING, *STOPPING) or is_in_place(func):
            values = tree_leaves((args, kwargs))
            settings = tuple(x for x in values if isinstance(x, int | float | str))
            facts = func, settings, self._draws.count > before
            is_kept = path in self._recording.kept
            call = Call(*facts, (args, kwargs), result) if is_kept else Call(*facts)
            self._recording.calls[path].append(call)
        return result

    def _call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        site = self._stack.current, func
        if skips := self._recording.skips.get(site):
            self._counts[site] += 1
            if skip := skips[self._counts[site] - 1]:
                return tensors_in((args, kwargs))[skip.position]
        if func is MULTI_HEAD:
            self._recording.rates[site].append(args[10] * kwargs["training"])
            kwargs = kwargs | {"training": False}
        elif func is functional.batch_norm and args[1] is not None:
            self._recording.fixed_norms.update([] if kwargs["training"] else site[:1])
            kwargs = kwargs | {"training": False}
        elif func is functional.instance_norm and kwargs.get("running_mean") is not None:
            self._recording.updating.update(site[:1] if kwargs["use_input_stats"] else [])
            kwargs = kwargs | {"use_input_stats": False}
        return func(*args, **kwargs)

    def _note_gradients(self, func: object, args: Sequence[Any]) -> None:
        if func is Tensor.register_hook:
            self._recording.hooked.add(self._stack.current)
        elif is_in_place(func) and func not in DETACHING and args and isinstance(args[0], Tensor):
            is_unseen = func == Tensor.data.__set__ or not torch.is_grad_enabled()  # type: ignore[attr-defined]
            if args[0] in self._aliases or (is_unseen and _is_activation(args[0])):
                self._recording.overwriting.add(self._stack.current)


def _is_activation(x: Tensor) -> bool:
    return x.requires_grad and not isinstance(x, nn.Parameter)


class Draws(TorchDispatchMode):
    """Notes the modules that draw one random number or several, and skips writes to weights."""

    supports_higher_order_operators = True

    def __init__(
        self, stack: ModuleStack, weights: set[int], number: float, recording: Recording
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stack, self._weights, self._number = stack, weights, number
        self._recording = recording
        self.count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs or {})
        names = (formal.name for formal in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        for formal in func._schema.arguments:
            target = given.get(formal.name)
            is_written = (
                formal.alias_info and formal.alias_info.is_write and isinstance(target, Tensor)
            )
            if is_written and target.untyped_storage().data_ptr() in self._weights:  # type: ignore[union-attr]
                if target.is_floating_point():  # type: ignore[union-attr]
                    self._recording.updating.add(self._stack.current)
                return target
        result = func(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded not in func.tags or "attention" in func.__name__:
            return result
        self.count += 1
        if isinstance(result, Tensor) and result.numel() == 1 and "rand." in func.__name__:
            self._recording.choosing.add(self._stack.current)
            return result.fill_(self._number)
        self._recording.drawing.add(self._stack.current)
        return result
