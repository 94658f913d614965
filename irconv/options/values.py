"""The values that options take, and how the user's spelling of each is read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from irconv.errors import InputError

if TYPE_CHECKING:
    from irconv.files.images import Pixels

FilePath = str | PathLike[str]
IoType = Literal["int8", "uint8"]
Nms = Literal["iou"]
Precision = Literal["fp16", "int8", "int8-dynamic"]
Shape = tuple[int | str, ...]
Names = str | Iterable[str] | None
ShapeSpecs = Mapping[str, Sequence[int | str]] | Names
PerChannel = FilePath | float | Sequence[float] | None

_CODE = re.compile(r"(.+?\.py|[\w.]+):([^\W\d][\w.]*)(\(.*\))?", re.DOTALL)


@dataclass(frozen=True)
class Code:
    """Code that the user names, and so allows to run: `net.py:Net(10)`, `package.module:build`."""

    module: Path | str
    name: str
    arguments: str = ""
    """As they were written, with their brackets."""

    def __str__(self) -> str:
        return f"{self.module}:{self.name}{self.arguments}"


@dataclass(frozen=True)
class Hub:
    """A model on the Hugging Face hub: `hf:ORG/NAME[@REVISION]`."""

    repository: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"hf:{self.repository}" + (f"@{self.revision}" if self.revision else "")


def parse_source(source: object) -> object:
    """A path as a `Path`; as `Hub` or `Code` if it reads like one and no file has such a name."""
    if not isinstance(source, str | PathLike):
        return source
    text = os.fspath(source)
    if not os.path.lexists(text) and os.path.lexists(index := f"{text}.index"):
        return Path(index)  # TensorFlow names a checkpoint by the prefix of its files
    if not os.path.lexists(text) and text.startswith("hf:"):
        repository, _, revision = text.removeprefix("hf:").lstrip("/").partition("@")
        return Hub(repository, revision or None)
    if os.path.lexists(text) or not (found := _CODE.fullmatch(text)):
        return Path(text)
    module, name, arguments = found.groups("")
    return Code(Path(module) if module.endswith(".py") else module, name, arguments)


def parse_report(given: FilePath) -> Path:
    if (path := Path(given)).suffix.lower() not in (".json", ".html"):
        raise InputError(f"--report writes a .json or an .html file, and {path} is neither.")
    return path


def parse_reproducer(given: FilePath) -> Path:
    if (path := Path(given)).suffix.lower() != ".onnx":
        raise InputError(f"--reproducer writes an .onnx file, and {path} is none.")
    return path


def parse_pixels(text: str) -> Pixels:
    from irconv.files.images import Pixels  # which imports numpy

    return Pixels.parse(text)


def parse_names(names: Names) -> tuple[str, ...]:
    """Names given as a list, or as one string with commas."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return tuple(names or ())


def parse_patterns(given: Names) -> tuple[str, ...] | None:
    """The flag may be repeated, and each may have commas."""
    return tuple(name for part in parse_names(given) for name in parse_names(part)) or None


def parse_shapes(specs: ShapeSpecs) -> dict[str, Shape]:
    """Shapes given as a mapping, or as `NAME=1,3,H,W` strings. A word is a dynamic axis."""
    return {name: shape for name, (shape, _) in _parse_inputs(specs).items()}


def parse_types(specs: ShapeSpecs) -> dict[str, str]:
    """The types that follow the shapes, as in `ids=1,128:int64`."""
    return {name: dtype for name, (_, dtype) in _parse_inputs(specs).items() if dtype}


def _parse_inputs(specs: ShapeSpecs) -> dict[str, tuple[Shape, str]]:
    def parse(name: str, given: Sequence[int | str]) -> tuple[Shape, str]:
        if not isinstance(given, str):
            return _parse_shape(name, given), ""
        axes, _, dtype = given.partition(":")
        return _parse_shape(name, axes.split(",") if axes else ()), dtype.strip()

    if isinstance(specs, Mapping):
        return {name: parse(name, given) for name, given in specs.items()}
    shapes: dict[str, tuple[Shape, str]] = {}
    for spec in [specs] if isinstance(specs, str) else specs or ():
        name, _, axes = spec.rpartition("=")
        if not name:
            raise InputError(f"--input-shape {spec} names no input. Write NAME=1,3,224,224.")
        if name in shapes:
            raise InputError(f"--input-shape is given twice for {name}.")
        shapes[name] = parse(name, axes)
    return shapes


def _parse_shape(name: str, axes: Iterable[int | str]) -> Shape:
    def parse(axis: str) -> int | str:
        if axis.isidentifier():
            return axis
        if axis.isdecimal() and int(axis) < 2**31:
            return int(axis)
        parts = [part.strip() for part in re.split("[*+]", axis)]
        if all(part.isidentifier() or (part.isdecimal() and int(part) < 2**31) for part in parts):
            from irconv.graph.dims import total  # which imports onnx_ir

            if isinstance(size := total(["".join(axis.split())]), str):
                return size
        raise InputError(
            f"--input-shape for {name} has the axis {axis!r}. "
            "An axis is a number, a word if its size may vary, or a sum such as past+length."
        )

    return tuple(parse(str(axis).strip()) for axis in axes)
