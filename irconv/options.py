"""The options of a conversion, in the groups that its stages read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from irconv.errors import InputError

if TYPE_CHECKING:
    from irconv.files.pictures import Pixels

FilePath = str | PathLike[str]
Layout = Literal["nchw", "nhwc"]
Nms = Literal["iou"]
Precision = Literal["fp16", "int8"]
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
class Reading:
    source: object
    """A `Path`, `Code`, or a live model."""
    weights: Path | None = None
    format: str | None = None
    dialect: str | None = None
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    input_types: Mapping[str, str] = field(default_factory=dict)
    sample: Path | None = None
    """Tells the inputs of a source that does not record them."""
    trust: bool = False
    weights_key: str | None = None
    """Which entry of a checkpoint holds the weights, such as `ema`."""
    untrained: bool = False
    """Whether code may keep the random weights that it starts with."""


@dataclass(frozen=True)
class Editing:
    swap_rb: bool = False
    mean: PerChannel = None
    std: PerChannel = None
    fuse_bn: bool = False
    layout: Layout | None = None
    decode_boxes: bool = False
    score_threshold: float | None = None
    iou_threshold: float | None = None
    nms: Nms | None = None
    opset: int | None = None
    precision: Precision | None = None
    calibrate: Path | None = None

    def __post_init__(self) -> None:
        if self.precision not in (None, "fp16", "int8"):
            raise InputError(f"--precision is fp16 or int8, not {self.precision!r}.")
        if self.precision == "int8" and not self.calibrate:
            raise InputError(
                "--precision int8 needs typical inputs, to learn how large each tensor gets.\n"
                "Give 100 or so with --calibrate: a .npz file, or a folder of pictures."
            )
        if self.calibrate and not self.precision:
            raise InputError("--calibrate has no effect without --precision.")
        if self.layout not in (None, "nchw", "nhwc"):
            raise InputError(f"--layout is nchw or nhwc, not {self.layout!r}.")
        if self.nms not in (None, "iou"):
            raise InputError(f"--nms is iou, not {self.nms!r}. Leave it out for the source's kind.")
        if self.nms and not self.decode_boxes:
            raise InputError("--nms has no effect without --decode-boxes.")
        for flag, threshold in ("score", self.score_threshold), ("iou", self.iou_threshold):
            if threshold is not None and not self.decode_boxes:
                raise InputError(f"--{flag}-threshold has no effect without --decode-boxes.")
            if threshold is not None and not 0 <= threshold <= 1:
                raise InputError(f"--{flag}-threshold lies between 0 and 1, not {threshold}.")


@dataclass(frozen=True)
class Checking:
    verify: bool = True
    sample: Path | None = None
    expect: Path | None = None
    tolerance: float | None = None
    pixels: Pixels | None = None

    def __post_init__(self) -> None:
        if self.expect and not self.sample:
            raise InputError("--expect needs --sample: the inputs that gave those outputs.")
        if self.expect and not self.verify:
            raise InputError("--expect asks for a check, and --no-verify for none. Drop one.")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"--tolerance is a number from 0 up, not {self.tolerance}.")


@dataclass(frozen=True)
class Writing:
    output: Path
    target: str | None = None
    force: bool = False
    report: Path | None = None
    engine: str | None = None
    dump_passes: Path | None = None

    def __post_init__(self) -> None:
        check_report_name(self.report)


def check_report_name(report: Path | None) -> None:
    if report and report.suffix.lower() not in (".json", ".html"):
        raise InputError(f"--report writes a .json or an .html file, and {report} is neither.")


def parse_source(source: object) -> object:
    """A path as a `Path`, or as `Code` if it reads like that and no file has such a name."""
    if not isinstance(source, str | PathLike):
        return source
    text = os.fspath(source)
    if not os.path.lexists(text) and os.path.lexists(index := f"{text}.index"):
        return Path(index)  # TensorFlow names a checkpoint by the prefix of its files
    if os.path.lexists(text) or not (found := _CODE.fullmatch(text)):
        return Path(text)
    module, name, arguments = found.groups("")
    return Code(Path(module) if module.endswith(".py") else module, name, arguments)


def parse_names(names: Names) -> tuple[str, ...]:
    """Names given as a list, or as one string with commas."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return tuple(names or ())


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
        if axis.isdecimal() and 0 < int(axis) < 2**31:
            return int(axis)
        raise InputError(
            f"--input-shape for {name} has the axis {axis!r}. "
            "An axis is a positive number, or a word if its size may vary."
        )

    return tuple(parse(str(axis).strip()) for axis in axes)
