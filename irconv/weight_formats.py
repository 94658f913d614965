"""What a file of weights and a model to fill are, and how they are found: by entry point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from irconv import registry
from irconv.errors import InputError
from irconv.options import Reading

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.graph.read import Array

    Tensors = Mapping[str, Array]

GetGraph = Callable[[], registry.Imported]
"""Gives a model that has a graph, with the weights that it now has."""


@dataclass(frozen=True)
class Convention:
    """How a framework names and arranges weights. It counts only where no graph tells."""

    filters: str = "oihw"
    """Or `hwio`, which also means that images are flattened channels-last."""
    dense: str = "oi"
    separator: str = "/"
    words: Mapping[str, str] = field(default_factory=dict)
    """The last part of a tensor's name, by its role."""
    epsilon: float | None = None
    """Batch norm's default, which an error suggests. A model may have another."""
    keeps_order: bool = False
    """Whether a file lists the layers in the order in which they were defined."""


@dataclass(frozen=True)
class Wrapper:
    """The weights go under `key`, in a dict that also holds `beside`."""

    key: str
    beside: Mapping[str, Any] = field(default_factory=dict)


class Target(ABC):
    """The user's model, which its framework can fill. The user's own copy is never changed."""

    formats: ClassVar[tuple[str, ...]]
    """The names of the weight formats that it can be saved in, its own first."""
    files: list[Path]

    @abstractmethod
    def graph(self, inputs: Reading | None = None) -> registry.Imported:
        """The model as IR. `inputs` has their shapes and types, if `NoShapesError` asked."""

    @abstractmethod
    def variables(self) -> dict[str, ir.TensorProtocol]:
        """Every tensor that a saved model holds, as the framework arranges it."""

    @abstractmethod
    def key_of(self, initializer: ir.Value) -> str | None:
        """The variable whose elements an initializer of `graph` holds, in their order."""

    @abstractmethod
    def save(self, filled: Tensors, path: Path, to: WeightFormat, wrapper: Wrapper | None) -> None:
        """Write the model with these variables replaced."""

    @abstractmethod
    def loaded(self, path: Path, to: WeightFormat) -> AbstractContextManager[GetGraph]:
        """Within the block, `variables` are those that its framework reads from the saved file."""


class WeightFormat(registry.Format):
    """Its name is that of the frontend that reads it, if the file is a framework's own."""

    convention: ClassVar[Convention]
    takes_wrapper: ClassVar[bool] = False

    def check_installed(self) -> None:
        """Refuse, before any work is done, if writing needs an extra."""

    def open(self, options: Reading) -> Target | None:
        """The model that `--into` names. None for a file of weights alone."""
        return None

    def key_as_read(self, key: str) -> str:
        """What irconv's reader of the format makes of a key."""
        return key

    @abstractmethod
    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        """Create `path`, and any companion. `like` is the file of this format that they fill."""


def weight_formats() -> dict[str, WeightFormat]:
    return registry.installed("irconv.weights")


def find_format(to: str | None, output: Path | None, default: str | None) -> WeightFormat:
    """The format that `--to` names, else that of the output's suffix, else the default."""
    known = weight_formats()
    names = ", ".join(known)
    name = output.name.lower() if output else ""
    by_suffix = (entry.name for entry in known.values() if name.endswith(entry.suffixes))
    if (chosen := to or next(by_suffix, default)) is None:
        raise InputError(f"The format to write is unknown. Give --to, one of {names}.")
    if chosen not in known:
        raise InputError(f"{chosen} is no format of weights. Give --to, one of {names}.")
    return known[chosen]
