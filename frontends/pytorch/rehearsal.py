"""Run a module in training mode, to learn what a trace in eval mode does not show.

The runs drop no value and change no weight. They note each rate of dropout, each batch norm that
stays in eval mode, each custom gradient, and each submodule that acts otherwise in training.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from irconv.graph.training import Training
from irconv.wording import some_of

from .calls import STOPPING, Call, ModuleStack, Site
from .custom_backward import Backward, probe, replacing_apply
from .custom_dropout import Skip, inline_dropouts, module_as_dropout
from .network import Input, Network
from .quiet import reason
from .recording import Draws, Recorder, Recording


@dataclass
class Rehearsal:
    """Each list is in the order of the calls."""

    has_run: bool = False
    rates: dict[Site, list[float]] = field(default_factory=dict)
    backwards: dict[Site, list[Backward | None]] = field(default_factory=dict)
    skips: dict[Site, list[Skip | None]] = field(default_factory=dict)
    noises: dict[str, Training] = field(default_factory=dict)
    """The submodules that are some kind of dropout, such as stochastic depth."""
    in_training: set[str] = field(default_factory=set)
    """Those to trace in training mode, since it adds only dropout, or stops other gradients."""
    fixed_norms: set[str] = field(default_factory=set)
    drawing: set[str] = field(default_factory=set)
    """The other submodules whose results are random."""
    lost: list[str] = field(default_factory=list)


def rehearse(network: Network, inputs: Sequence[Input], tensors: Sequence[Tensor]) -> Rehearsal:
    runs = _Runs(network, inputs, tensors)
    try:
        _learn(runs)
    except Exception as error:  # the user's code may raise anything
        runs.found.lost.append(
            f"whatever follows the step that fails in training mode ({reason(error)})"
        )
    return runs.found


def some_modules(paths: Collection[str]) -> str:
    return some_of(path or "the model" for path in sorted(paths))


def _learn(runs: _Runs) -> None:
    found, trained = runs.found, Recording()
    found.rates, found.fixed_norms = trained.rates, trained.fixed_norms
    runs.run(trained, is_first=True)
    found.has_run = True
    found.drawing = trained.drawing - found.noises.keys()
    if trained.hooked:
        found.lost.append(f"the gradient hooks of {some_modules(trained.hooked)}")
    if trained.overwriting:
        found.lost.append(
            f"the gradient past writes to `.data` in {some_modules(trained.overwriting)}"
        )
    if trained.updating:
        found.lost.append(f"the updates of buffers and weights in {some_modules(trained.updating)}")
    if found.noises or found.drawing:
        trained = runs.run(Recording(kept=found.drawing))
    plain = runs.run(Recording(), is_training=False)
    differing = _plan_skips(found, trained, plain, runs.network.module)
    if found.skips:
        trained = runs.run(Recording(skips=found.skips))
    unexplained = found.drawing - found.in_training
    if trained.choosing and not unexplained:
        # A single random number, such as LayerDrop's, is tried high and low, to see if it matters.
        low = runs.run(Recording(skips=found.skips), number=0.0)
        unexplained |= set() if low.has_results_of(trained) else trained.choosing
    if unexplained or not trained.has_results_of(plain):
        differing |= found.in_training
        found.skips, found.in_training = {}, set()
    else:
        differing = {x for x in differing if _stops(trained.calls[x]) != _stops(plain.calls[x])}
    found.drawing = (found.drawing | unexplained) - found.in_training
    if not unexplained and not trained.has_results_of(plain):
        differing = differing or {""}
    if paths := differing - found.drawing - trained.choosing:
        found.lost.append(f"what {some_modules(paths)} does only in training mode")


def _plan_skips(
    found: Rehearsal, trained: Recording, plain: Recording, root: nn.Module
) -> set[str]:
    """Choose the submodules to trace in training mode. Return the others that differ in it."""
    differing = set()
    for path in plain.calls.keys() & trained.calls.keys():
        calls, usual = trained.calls[path], plain.calls[path]
        is_builtin = type(root.get_submodule(path)).forward.__module__.startswith("torch.")
        if is_builtin or _outline(calls) == _outline(usual):
            continue
        skips = inline_dropouts(calls, usual)
        if skips is None or path in plain.dropping:
            differing.add(path)
            continue
        found.in_training.add(path)
        for func in {call.func for call in skips}:
            found.skips[path, func] = [skips.get(call) for call in calls if call.func == func]
    return differing


def _outline(calls: Sequence[Call]) -> list[object]:
    return [(call.func, call.settings) for call in calls]


def _stops(calls: Sequence[Call]) -> list[object]:
    return _outline([call for call in calls if call.func in STOPPING])


class _Runs:
    def __init__(
        self, network: Network, inputs: Sequence[Input], tensors: Sequence[Tensor]
    ) -> None:
        self.network, self._inputs, self._tensors = network, inputs, tensors
        self.found = Rehearsal(backwards=defaultdict(list))

    def run(
        self,
        recording: Recording,
        *,
        is_training: bool = True,
        is_first: bool = False,
        number: float = 0.999,
    ) -> Recording:
        """`number` stands for each single random number. The first run probes custom code."""
        with (
            self.network.borrowed() as module,
            _own_random_state(),
            torch.compiler.set_stance("force_eager"),
        ):
            weights = _stand_ins(module)
            with suppress(NotImplementedError):  # an exported program has no modes
                module.train(is_training)
            for path, part in module.named_modules():
                # The trace has the dropout of recurrent layers.
                part.training &= not (isinstance(part, nn.RNNBase) or path in self.found.noises)
                if part._backward_hooks or part._backward_pre_hooks:
                    recording.hooked.add(path)
            stack = ModuleStack(module)
            draws = Draws(stack, weights, number, recording)
            recorder = Recorder(stack, draws, recording)
            with _autograd_without_memory(), replacing_apply(recorder.apply), recorder, draws:
                results = self.network.call(self._inputs, [x.clone() for x in self._tensors])
            recording.results = [x.detach() for x in results.values() if isinstance(x, Tensor)]
            if is_first:
                self._probe(module, recording, stack.ranks)
        return recording

    def _probe(self, module: nn.Module, recording: Recording, ranks: dict[str, int]) -> None:
        for path in recording.drawing | recording.choosing:
            if noise := module_as_dropout(module.get_submodule(path), ranks.get(path, 0)):
                self.found.noises[path] = noise
        for path, kind, args in recording.functions:
            self.found.backwards[path, kind].append(probe(kind, args))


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
def _autograd_without_memory() -> Iterator[None]:
    """No backward pass follows, so nothing is saved for one."""
    with torch.enable_grad(), saved_tensors_hooks(lambda _: None, torch.empty):
        yield


@contextmanager
def _own_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
