"""A module that irconv may run, fill and trace, while its owner's stays exactly as it was."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from irconv.errors import InputError
from irconv.graph.read import Array

from .code import Environment
from .nesting import nested
from .quiet import quietly

_Attributes = dict[nn.Module, dict[str, Any]]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: torch.dtype
    shape: tuple[int | str | None, ...]
    """A word or None is a dynamic axis."""
    keyword: str | None = None
    """The parameter of `forward` that takes it, unless it goes by position."""
    hints: tuple[int, ...] = ()
    """Sizes at which the module is known to run."""
    example: Array | None = None
    steps: tuple[str, ...] = ()
    """The keys and positions that lead to it within the `keyword` argument."""


class Network:
    """Within `borrowed()`, each submodule has a copy of its attributes in place of its own.

    Unlike `deepcopy`, this works for any module, and for closures and hooks that refer to it.
    """

    def __init__(
        self,
        module: nn.Module,
        description: str,
        *,
        is_ours: bool = True,
        environment: Environment | None = None,
    ) -> None:
        """The tensors of a module that is not ours are copied, to the CPU."""
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or (
            "_orig_mod" in module._modules
        ):
            [module] = module.children()
        if isinstance(module, torch.jit.ScriptModule) and not is_ours:
            learned = {name for name, x in module.named_parameters() if x.requires_grad}
            with torch.no_grad():
                module, is_ours = copy.deepcopy(module).cpu(), True
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(name in learned)
        for path, part in module.named_modules():
            if isinstance(part, LazyModuleMixin) and hasattr(part, "_initialize_hook"):
                raise InputError(
                    f"{path or description} is a lazy layer. Run the module once first."
                )
        self.module = module
        self.description = description
        self.environment = environment
        self.files: list[Path] = []
        self.recorded_inputs: list[Input] = []
        self.recorded_outputs: list[str] = []
        """Names for the results, where the module itself gives only their order."""
        self.fixed_arguments: dict[int, object] = {}
        """The arguments that are no tensors, by position."""
        owned = {
            part: vars(part)
            for part in module.modules()
            if not isinstance(part, torch.jit.ScriptModule)
        }
        self._attributes = _copied(owned, _keep if is_ours else _CpuCopies())

    @contextmanager
    def borrowed(self, *, keep_changes: bool = False) -> Iterator[nn.Module]:
        lent = self._attributes if keep_changes else _copied(self._attributes, _keep)
        owned = {part: vars(part) for part in lent}
        # The fused attention kernels do not export, and they zero the padded positions.
        was_fused = torch.backends.mha.get_fastpath_enabled()
        try:
            torch.backends.mha.set_fastpath_enabled(False)
            _install(lent)
            imports = self.environment.active() if self.environment else nullcontext()
            with imports, quietly(), torch.random.fork_rng(devices=[]), torch.no_grad():
                yield self.module
        finally:
            _install(owned)
            torch.backends.mha.set_fastpath_enabled(was_fused)

    def all_files(self) -> list[Path]:
        """With those that its code has imported or read so far."""
        unique: dict[Path, Path] = {}
        for file in *self.files, *(self.environment.files if self.environment else ()):
            unique.setdefault(file.resolve(), file)
        return list(unique.values())

    def state(self) -> dict[str, torch.Tensor]:
        with self.borrowed() as module:
            state = module.state_dict(keep_vars=True)
        return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}

    def unshare_constants(self, model: ir.Model) -> None:
        """Copy what the graph holds beside our weights, such as a closure's tensors."""
        weights = self.state()
        for name, value in model.graph.initializers.items():
            if name not in weights and (tensor := value.const_value) is not None:
                value.const_value = ir.Tensor(tensor.numpy().copy(), tensor.dtype)

    def eval(self) -> None:
        # An exported program has no modes, and says so by raising.
        with self.borrowed(keep_changes=True) as module, suppress(NotImplementedError):
            module.eval().cpu()

    def forward(self, args: Sequence[object], keywords: Mapping[str, Any]) -> object:
        return self.module(*args, **keywords)

    def longest(self, name: str) -> float:
        """The longest axis that this input is said to take. The graph may fail past that."""
        return math.inf

    def tracing(self, module: nn.Module) -> AbstractContextManager[None]:
        """Change the borrowed module for the trace alone: the checks run it as it was."""
        return nullcontext()

    def call(self, inputs: Sequence[Input], tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """The borrowed module's results, flat and by name. Not all need be tensors."""
        pairs = list(zip(inputs, tensors, strict=True))
        args: list[object] = [tensor for port, tensor in pairs if not port.keyword]
        for position, value in self.fixed_arguments.items():
            args.insert(position, value)
        keywords = nested(((port.keyword, *port.steps), x) for port, x in pairs if port.keyword)
        found = list(leaves(self.forward(args, keywords), ""))
        names = self.recorded_outputs or [name for name, _ in found]
        results: dict[str, Any] = {}
        for name, (_, value) in zip(names, found, strict=True):
            while name in results or any(name == port.name for port in inputs):
                name += "_out"
            if isinstance(value, torch.Tensor) and value.is_complex():
                results[name] = torch.view_as_real(value.resolve_conj())
            elif value is not None:
                results[name] = value
        return results


def child_name(parent: str, key: object) -> str:
    """`logits` for a dict's entry, `output_0` for a tuple's, `hidden_states_0` for one in both."""
    if isinstance(key, int):
        return f"{parent or 'output'}_{key}"
    return f"{parent}_{key}" if parent else str(key)


def leaves(value: Any, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        items = list(value.items())
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, list | tuple):
        items = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    else:
        yield name or "output", value
        return
    for key, item in items:
        yield from leaves(item, child_name(name, key))


def identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights, even where a file has made two objects of them."""
    if tensor.layout != torch.strided or not tensor.data_ptr():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


_NOT_IN_NUMPY = ("bfloat16", "float8")
"""ml_dtypes gives numpy these types, under the names that they have in torch."""


def to_array(tensor: torch.Tensor) -> Array:
    if (name := str(tensor.dtype).removeprefix("torch.")).startswith(_NOT_IN_NUMPY):
        bits = tensor.view(torch.uint8 if tensor.itemsize == 1 else torch.uint16)
        return bits.numpy(force=True).view(name)
    return tensor.numpy(force=True)


def to_tensor(array: Array) -> torch.Tensor:
    if (name := array.dtype.name).startswith(_NOT_IN_NUMPY):
        return to_tensor(array.view(f"u{array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(np.array(array, order="C"))


def _keep(value: object) -> object:
    return value


class _CpuCopies:
    """Copies each tensor once, so that ties hold."""

    def __init__(self) -> None:
        self._made: dict[object, torch.Tensor] = {}

    def __call__(self, value: object) -> object:
        if isinstance(value, torch.jit.ScriptModule):
            return copy.deepcopy(value)
        if not isinstance(value, torch.Tensor):
            return value
        if (key := identity(value)) not in self._made:
            if value.is_meta:
                made = copy.deepcopy(value)
            else:
                made = value.detach().to("cpu", copy=True)
                if isinstance(value, nn.Parameter):
                    made = nn.Parameter(made, value.requires_grad)
            self._made[key] = made
        return self._made[key]


def _copied(attributes: _Attributes, leaf: Callable[[object], object]) -> _Attributes:
    def copied(value: Any, depth: int) -> Any:
        if depth and type(value) in (dict, OrderedDict):
            return type(value)((key, copied(item, depth - 1)) for key, item in value.items())
        if depth and type(value) in (list, set):
            return type(value)(copied(item, depth - 1) for item in value)
        return leaf(value)

    return {part: copied(own, depth=3) for part, own in attributes.items()}


def _install(attributes: _Attributes) -> None:
    for part, own in attributes.items():
        object.__setattr__(part, "__dict__", own)
