"""Follow random numbers from where they are drawn to the tensors that still hold them.

Each operator passes them from what it reads to what it writes, and a copy or a fill replaces them.
The marks are on storages, byte for byte, so they hold through views, `.data` and partial loading.
Memory that was never written counts as random too.
"""

from __future__ import annotations

import random
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from irconv.graph.read import Array

from .opened import on_read

# torch draws from this as from 0, and no code chooses it: so another seed is the code's own.
_SEED = 1 << 32
_UNWRITTEN = 0.01
_SAMPLE_SIZE = 32
_OVERWRITING = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"}


@dataclass
class Mark:
    is_seeded: bool
    """Whether the code chose the seed, so that each run of it gives these numbers."""
    mask: torch.Tensor | None
    """For each byte of the storage, whether it is random. None if all are."""
    sample: torch.Tensor
    """Some of its elements, to notice a write that is no operator, such as numpy's."""


_marks: weakref.WeakKeyDictionary[torch.UntypedStorage, Mark] = weakref.WeakKeyDictionary()


def mark_of(tensor: torch.Tensor) -> Mark | None:
    """None if no element is random."""
    if not _is_plain(tensor) or not (mark := _current_mark(tensor.untyped_storage())):
        return None
    return mark if mark.mask is None or _bytes_of(tensor, mark.mask).any() else None


def marks_of(arrays: Sequence[Array]) -> list[Mark | None]:
    """As `mark_of`, for arrays that are views on tensors."""
    spans = [(storage.data_ptr(), storage.nbytes(), storage) for storage in list(_marks)]

    def find(array: Array) -> Mark | None:
        for start, size, storage in spans:
            if 0 <= (offset := array.ctypes.data - start) < size:
                shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
                view = torch.empty(0, dtype=torch.uint8).set_(storage, offset, shape, strides)
                return mark_of(view)
        return None

    return list(map(find, arrays))


@contextmanager
def following_randomness() -> Iterator[None]:
    """The generators start from a fixed seed, and are put back afterwards."""
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(random.setstate, random.getstate())
        for seed in np.random.seed, random.seed:
            seed(0)
        torch.default_generator.manual_seed(_SEED)
        undo.enter_context(register_optimizer_step_post_hook(_unmark_trained))
        undo.enter_context(_Follower(_OtherGenerators(undo)))
        yield


class _Follower(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, others: _OtherGenerators) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._others = others

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.lift_fresh.default:  # an array or a list becomes a tensor
            if args[0].is_floating_point() and _is_plain(args[0]) and self._others.have_drawn():
                _write(args[0], is_random=True, is_seeded=True)
            return func(*args, **kwargs)
        if not hasattr(func, "_schema") or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func.is_view:  # in inference mode, `to` and `reshape` come here even where they copy
            result = func(*args, **kwargs)
            is_copy = _is_plain(result) and result.untyped_storage() not in _marks
            if is_copy and (mark := mark_of(args[0])):
                _write(result, is_random=True, is_seeded=mark.is_seeded)
            return result

        name, parameters = func.overloadpacket.__name__, func._schema.arguments
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        has_dropout = any("dropout" in p.name for p in parameters)  # attention, and RNNs
        draws = torch.Tag.nondeterministic_seeded in func.tags and not has_dropout
        is_indexed = name == "index_put_" and not any(args[3:])
        ignores_self = name in _OVERWRITING or name.endswith("_like") or name.startswith("new_")
        read, written = [], []
        for parameter in parameters:
            tensors = list(filter(_is_plain, tree_leaves(given.get(parameter.name))))
            is_written = parameter.alias_info and parameter.alias_info.is_write
            written += tensors if is_written else []
            is_ignored = ignores_self or is_indexed or (draws and is_written)
            if not (parameter.is_out or (parameter.name == "self" and is_ignored)):
                read += tensors
        seeds = [mark.is_seeded for mark in map(mark_of, read) if mark]
        if draws:
            seeds.append(given.get("generator") is not None or torch.initial_seed() != _SEED)
        for tensor in written:
            _current_mark(tensor.untyped_storage())  # before this write hides an unseen one

        result = func(*args, **kwargs)
        for tensor in written or filter(_is_plain, tree_leaves(result)):
            if "empty" in name and tensor.is_floating_point():
                _write(tensor.fill_(_UNWRITTEN), is_random=True)
            elif seeds or written:
                is_random = bool(seeds) and bool(tensor.any())  # times zero, they are gone
                indices = args[1] if is_indexed else None
                _write(tensor, is_random=is_random, is_seeded=all(seeds), indices=indices)
        return result


class _OtherGenerators:
    """Python's and numpy's. What they draw is taken to be the next array that becomes a tensor."""

    def __init__(self, undo: ExitStack) -> None:
        self._generators: list[Any] = [np.random.get_bit_generator()]  # type: ignore[attr-defined]
        self._states = [self._state(random), self._state(self._generators[0])]
        default_rng, legacy, follow = np.random.default_rng, np.random.RandomState, self._follow

        class LikeLegacy(type):
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, legacy)

        class RandomState(legacy, metaclass=LikeLegacy):  # type: ignore[misc,valid-type]
            def __init__(self, seed: Any = None) -> None:
                super().__init__(seed)
                follow(self._bit_generator)

        def followed_rng(seed: Any = None) -> np.random.Generator:
            follow((generator := default_rng(seed)).bit_generator)
            return generator

        patch = mock.patch.multiple(np.random, default_rng=followed_rng, RandomState=RandomState)
        undo.enter_context(patch)
        undo.enter_context(on_read(lambda _: self.have_drawn()))  # the next array is that file's

    def have_drawn(self) -> bool:
        """Since this was last asked."""
        before = self._states
        self._states = [self._state(generator) for generator in (random, *self._generators)]
        return any(new and new != old for old, new in zip(before, self._states, strict=True))

    def _follow(self, generator: Any) -> None:
        self._generators.append(generator)
        self._states.append(self._state(generator))

    @staticmethod
    def _state(generator: Any) -> object:
        """None for a Mersenne Twister that has only been seeded."""
        if generator is random:
            *words, position = random.getstate()[1]
        elif "key" in (state := generator.state["state"]) and "pos" in state:
            words, position = state["key"], state["pos"]
        else:
            return repr(state)
        return (words[0], position) if position < len(words) else None


def _unmark_trained(optimiser: torch.optim.Optimizer, *_: object) -> None:
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and _is_plain(parameter):
                _marks.pop(parameter.untyped_storage(), None)


def _is_plain(value: object) -> bool:
    if type(value) not in (torch.Tensor, nn.Parameter):
        return False
    assert isinstance(value, torch.Tensor)
    is_special = value.is_meta or value.is_quantized or value.is_nested
    return value.layout == torch.strided and not is_special and value.numel() > 0


def _write(
    tensor: torch.Tensor, *, is_random: bool, is_seeded: bool = False, indices: Any = None
) -> None:
    """Record that the tensor's elements, or those at `indices`, have just been written."""
    storage = tensor.untyped_storage()
    old, mask = _marks.pop(storage, None), None
    if indices is None and tensor.nbytes >= storage.nbytes():
        old = None
    elif old or is_random:
        mask = old.mask if old else None
        if mask is None:
            mask = torch.full([storage.nbytes()], old is not None, device=tensor.device)
        index = tuple(slice(None) if each is None else each for each in indices or ())
        _bytes_of(tensor, mask)[index] = is_random
    if old or is_random:
        is_seeded = (is_seeded or not is_random) and (old is None or old.is_seeded)
        _marks[storage] = Mark(is_seeded, mask, _sample(storage, tensor.dtype))


def _current_mark(storage: torch.UntypedStorage) -> Mark | None:
    if mark := _marks.get(storage):
        before, now = mark.sample, _sample(storage, mark.sample.dtype)
        is_resized = now.shape != before.shape
        if is_resized or 2 * ((now == before) & (before != 0)).sum() < (before != 0).sum():
            del _marks[storage]
    return _marks.get(storage)


def _sample(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    elements = torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
    return elements[:: len(elements) // _SAMPLE_SIZE + 1].clone()


def _bytes_of(tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The part of a storage's mask that a tensor covers, with a last axis for the bytes."""
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return mask.as_strided([*tensor.shape, size], [*strides, 1], tensor.storage_offset() * size)
