"""Run a module once in training mode, to learn what a trace in eval mode does not show.

The run drops no value and changes no weight. It notes each rate of dropout, each batch norm that
stays in eval mode, and each module that draws random numbers.
"""

from __future__ import annotations

import inspect
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from irconv.graph.training import Training
from irconv.wording import some_of

from .network import Input, Network
from .quiet import reason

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
_PROBES, _PROBED_ROWS, _ENOUGH_DROPS = 2000, 64, 16


@dataclass
class Rehearsal:
    rates: dict[tuple[str, object], list[float]] = field(default_factory=lambda: defaultdict(list))
    """By the path of a module and the function that it calls, in the order of the calls."""
    noises: dict[str, Training] = field(default_factory=dict)
    """The modules that are some kind of dropout, such as stochastic depth."""
    fixed_norms: set[str] = field(default_factory=set)
    drawing: set[str] = field(default_factory=set)
    """The other modules whose results are random."""
    lost: list[str] = field(default_factory=list)


class ModuleStack:
    """Follows which submodule of a borrowed module is running."""

    def __init__(self, module: nn.Module) -> None:
        self._paths = [""]
        self.ranks: dict[str, int] = {}
        """Of each one's first argument."""
        for path, part in module.named_modules():
            part.register_forward_pre_hook(lambda _, args, own=path: self._enter(own, args))
            part.register_forward_hook(self._leave, always_call=True)

    @property
    def current(self) -> str:
        return self._paths[-1]

    def _enter(self, path: str, args: Sequence[object]) -> None:
        if is_within_branch():
            return
        self._paths.append(path)
        if args and isinstance(args[0], Tensor):
            self.ranks[path] = args[0].ndim

    def _leave(self, *_: object) -> None:
        if not is_within_branch():
            self._paths.pop()


def is_within_branch() -> bool:
    """Dynamo traces the branches of `torch.cond`, and allows them no side effect."""
    return torch.compiler.is_dynamo_compiling()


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


def rehearse(network: Network, inputs: Sequence[Input], tensors: Sequence[Tensor]) -> Rehearsal:
    """A single random number, such as LayerDrop's, is tried high and low, to see if it matters."""
    found = Rehearsal()
    try:
        results, draws = _run(network, inputs, tensors, found, 0.999)
        if draws.single:
            others, _ = _run(network, inputs, tensors, Rehearsal(), 0.0)
            if not all(map(torch.equal, results, others)):
                found.drawing |= draws.single
    except NotImplementedError:  # an exported program has no training mode
        return Rehearsal()
    except Exception as error:  # the user's code may raise anything
        found.lost.append(
            f"whatever follows the step that fails in training mode ({reason(error)})"
        )
    return found


def _run(
    network: Network,
    inputs: Sequence[Input],
    tensors: Sequence[Tensor],
    found: Rehearsal,
    number: float,
) -> tuple[list[Tensor], _Draws]:
    with (
        network.borrowed() as module,
        _own_random_state(),
        torch.compiler.set_stance("force_eager"),
    ):
        weights = _stand_ins(module)
        module.train()
        for part in module.modules():
            part.training &= not isinstance(part, nn.RNNBase)  # the trace has their dropout
        stack = ModuleStack(module)
        draws = _Draws(stack, weights, number)
        with _noting_backward(found), _Recorder(stack, found), draws:
            results = network.call(inputs, [tensor.clone() for tensor in tensors])
        for path in draws.several | draws.single:
            noise = _as_dropout(module.get_submodule(path), stack.ranks.get(path, 0))
            if noise:
                found.noises[path] = noise
                draws.single.discard(path)
            elif path in draws.several:
                found.drawing.add(path)
    return [value for value in results.values() if isinstance(value, Tensor)], draws


def _stand_ins(module: nn.Module) -> set[int]:
    """Give it other tensors on the same memory, whose `data` it may set. Return their addresses."""
    addresses = set()
    for part in module.modules():
        own: Any
        for own in part._parameters, part._buffers:
            for name, tensor in own.items():
                if tensor is not None and tensor.layout == torch.strided:
                    is_parameter = isinstance(tensor, nn.Parameter)
                    twin = tensor.detach()
                    own[name] = nn.Parameter(twin, tensor.requires_grad) if is_parameter else twin
                    addresses.add(tensor.untyped_storage().data_ptr())
    return addresses - {0}


@contextmanager
def _own_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def _noting_backward(found: Rehearsal) -> Iterator[None]:
    kinds, original = dict[str, None](), inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(kind: Any, /, *args: object, **kwargs: object) -> object:
        kinds[kind.__name__] = None
        return original.__func__(kind, *args, **kwargs)

    with mock.patch.object(torch.autograd.Function, "apply", classmethod(apply)):
        yield
    found.lost += [f"the backward method of {some_of(kinds)}"] * bool(kinds)


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self, stack: ModuleStack, found: Rehearsal) -> None:
        super().__init__()
        self._stack, self._found = stack, found

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, rates, path = kwargs or {}, self._found.rates, self._stack.current
        if func in DROPOUTS:
            x, rate, is_on = dropout_arguments(*args, **kwargs)
            rates[path, func].append(float(rate) * is_on)
            return x
        if func is ATTENTION:
            rates[path, func].append(attention_rate(args, kwargs))
            args, kwargs = without_attention_rate(args, kwargs)
        elif func is MULTI_HEAD:
            rates[path, func].append(args[10] * kwargs["training"])
            kwargs |= {"training": False}
        elif func is functional.batch_norm and args[1] is not None:
            self._found.fixed_norms.update([] if kwargs["training"] else [path])
            kwargs |= {"training": False}
        elif func is functional.instance_norm and kwargs.get("running_mean") is not None:
            kwargs |= {"use_input_stats": False}
        return func(*args, **kwargs)


class _Draws(TorchDispatchMode):
    """Notes the modules that draw one random number or several, and skips writes to weights."""

    def __init__(self, stack: ModuleStack, weights: set[int], number: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stack, self._weights, self._number = stack, weights, number
        self.single: set[str] = set()
        self.several: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = (formal.name for formal in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        for formal in func._schema.arguments:
            target = given.get(formal.name)
            is_written = (
                formal.alias_info and formal.alias_info.is_write and isinstance(target, Tensor)
            )
            if is_written and target.untyped_storage().data_ptr() in self._weights:  # type: ignore[union-attr]
                return target
        result = func(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func.__name__:
            is_single = (
                isinstance(result, Tensor) and result.numel() == 1 and "rand." in func.__name__
            )
            (self.single if is_single else self.several).add(self._stack.current)
            return result.fill_(self._number) if is_single else result
        return result


def _as_dropout(part: nn.Module, rank: int) -> Training | None:
    """What a module does, if that is to zero some values and to scale up the others to match."""
    if not rank or next(part.children(), None) or next(part.parameters(), None) is not None:
        return None
    x = torch.rand(_PROBED_ROWS, *[3] * (rank - 1), dtype=torch.float64) + 1
    factors, shared, drops = set[float](), set(range(rank)), 0
    with suppress(Exception):  # the user's code may raise anything
        for _ in range(_PROBES):
            ratios = (part(x.clone()) / x).round(decimals=9)
            factors.update(ratios.unique().tolist())
            shared = {axis for axis in shared if (ratios == ratios.narrow(axis, 0, 1)).all()}
            drops += bool((ratios == 0).any())
            if len(factors) > 2 or (drops >= _ENOUGH_DROPS and len(factors) == 2):
                break
        if len(factors) == 2 and min(factors) == 0 and max(factors) > 1:
            rate = round(1 - 1 / max(factors), 6)
            return Training(noise="dropout", rate=rate, shared_axes=tuple(sorted(shared)))
    return None
