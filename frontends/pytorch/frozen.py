"""Around a TorchScript submodule, Python is traced. Find what that turns into constants.

Whatever Python reads from a tensor, such as the condition of an `if`, is fixed from then on.
That is harmless if it follows from the weights and the fixed sizes alone.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, cast

import onnx_ir as ir
import torch
from torch import Tensor, nn

from irconv.errors import UnsupportedError
from irconv.graph.read import is_op, reads
from irconv.passes import fold_constants, recover_layers

_READ_VALUES = {
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__complex__, Tensor.__index__),
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__contains__),
    *(Tensor.equal, Tensor.allclose, Tensor.is_nonzero),
    *(torch.equal, torch.allclose, torch.is_nonzero),
    cast(Any, Tensor.data).__get__,  # the tracer loses sight of what this gives
}
_READ_LISTS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_READ_LENGTH = {Tensor.__len__, Tensor.__iter__, Tensor.unbind, torch.unbind}
_REPORTING = {"print", "warn", "debug", "info", "warning", "error"}


@dataclass(frozen=True)
class Reading:
    tensor: Tensor
    place: str
    """Such as `net.py:12`."""


class Watcher(torch.overrides.TorchFunctionMode):
    """Notes the tensors that Python reads while it is traced."""

    def __init__(self) -> None:
        super().__init__()
        self.readings: list[Reading] = []
        self._only_checks = functools.cache(only_checks)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if tensors := list(_read_by(func, args, kwargs or {})):
            frame = caller()
            file, line = frame.f_code.co_filename, frame.f_lineno
            if not self._only_checks(file, line):
                place = f"{Path(file).name}:{line}"
                self.readings += [Reading(tensor.clone(), place) for tensor in tensors]
        return func(*args, **kwargs or {})


def _read_by(func: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    if func in _READ_VALUES:
        yield from _tensors_in([*args, *kwargs.values()])
    elif func in _READ_LISTS:
        yield from _tensors_in([x for x in (*args, *kwargs.values()) if not isinstance(x, Tensor)])
    elif func in _READ_LENGTH and args[0].ndim:
        yield from _tensors_in(args[0].size(*args[1:] or [kwargs.get("dim", 0)]))  # it is traced


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def caller() -> FrameType:
    """The code that reads the tensor, outside this package and Tensor's own methods."""
    own = (
        __file__.removesuffix(Path(__file__).name),
        torch._tensor.__file__,
        torch.overrides.__file__,
    )
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(own):
        frame = frame.f_back
    assert frame is not None
    return frame


def only_checks(file: str, line: int) -> bool:
    """Whether the statements on a line can do nothing but raise or print."""
    statements = [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(file))))
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    innermost = max((node.lineno for node in statements), default=0)
    return bool(statements) and all(_is_inert(s) for s in statements if s.lineno == innermost)


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert() | ast.Raise() | ast.Pass():
            return True
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _REPORTING
        case ast.If(body=body, orelse=otherwise):
            return _raises(body) or _raises(otherwise) or all(map(_is_inert, [*body, *otherwise]))
    return False


def _raises(block: Sequence[ast.stmt]) -> bool:
    leaves_early = any(isinstance(node, ast.Return) for line in block for node in ast.walk(line))
    return bool(block) and isinstance(block[-1], ast.Raise) and not leaves_early


class Probe(nn.Module):
    """Gives what Python reads as the module is traced, in place of the module's results."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = False
        self.places: list[str] = []

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with Watcher() as watcher:
            self.module(*tensors)
        self.places = [reading.place for reading in watcher.readings]
        return *(reading.tensor for reading in watcher.readings), tensors[0].clone()


def check_constant(model: ir.Model, places: Sequence[str], description: str) -> None:
    """`model` is a probe's. Refuse if a reading depends on an input or on a dynamic size."""
    fold_constants(model)
    recover_layers(model)  # it settles the shapes behind a split
    by_values, by_sizes = set(model.graph.inputs), set[ir.Value]()
    for node in model.graph:
        operands = set(reads(node))
        if operands & by_values and not is_op(node, "Shape", "Size"):
            by_values.update(node.outputs)
        elif operands & by_values or operands & by_sizes:
            by_sizes.update(node.outputs)
    for value, place in zip(model.graph.outputs, places, strict=False):
        if value in by_values:
            what, advice = "the values of a tensor", "Write the step with torch.where"
        elif value in by_sizes:
            what, advice = "a size that is not fixed", "Give each axis a number in --input-shape"
        else:
            continue
        raise UnsupportedError(
            f"torch cannot export {description} at {place}: Python reads {what}, and the code "
            f"around a TorchScript submodule is traced, which would fix it.\n"
            f"{advice}, or script the whole module: torch.jit.script(module)."
        )
