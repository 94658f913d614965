"""The report: what was converted, how its ports changed, and what was checked."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import onnx_ir as ir
from pydantic import TypeAdapter, ValidationError

from irconv.files.ownership import REPORT_NAME, stored_report
from irconv.graph import metadata
from irconv.graph.dims import declared, dims
from irconv.graph.quantisation import port_quantisation
from irconv.wording import counted, some_of

VERSION = 1
FILE_NAME = REPORT_NAME


@dataclass(frozen=True)
class Port:
    """An input or output: `target_tensor == source_tensor.transpose(perm)`."""

    name: str
    target_name: str
    dtype: str
    shape: list[int | str | None] | None
    perm: list[int] | None
    scale: float | None = None
    zero_point: int | None = None
    """Of a quantised one: `real = (integer - zero_point) * scale`."""

    def __post_init__(self) -> None:
        if self.perm and sorted(self.perm) != list(range(len(self.perm))):
            raise ValueError(f"{self.perm} is no permutation")


@dataclass(frozen=True)
class Check:
    """A comparison that passed with `error`, or one that was not made, with the reason."""

    name: str
    error: float | None = None
    tolerance: float | None = None
    detail: str = ""

    @property
    def made(self) -> bool:
        return self.error is not None


@dataclass(frozen=True)
class Tally:
    """Of the layers, the weights or the branches."""

    total: int = 0
    exercised: int = 0
    missed: list[str] = field(default_factory=list)
    """The names of the others."""


@dataclass(frozen=True)
class Coverage:
    """What influenced a tensor that was compared, or was itself found equal on both sides."""

    layers: Tally
    weights: Tally
    branches: Tally

    def by_kind(self) -> dict[str, Tally]:
        """Branches only where there are some."""
        kinds = {"layers": self.layers, "weights": self.weights}
        return kinds | ({"branches": self.branches} if self.branches.total else {})

    def describe(self) -> str:
        kinds = self.by_kind()
        counts = ", ".join(f"{x.exercised:,} of {x.total:,} {kind}" for kind, x in kinds.items())
        missed = dict.fromkeys(name for tally in kinds.values() for name in tally.missed)
        return f"{counts}; not reached: {some_of(missed)}" if missed else counts


@dataclass(frozen=True)
class LayerCost:
    name: str
    error: float
    """Of the outputs, with this layer alone in int8."""

    def describe(self) -> str:
        return f"{self.name} ({self.error:.2g})"


@dataclass(frozen=True)
class Agreement:
    """Of one output in fewer bits with the same in float32, over so many vectors."""

    output: str
    vectors: int
    top_class: float | None
    """The share of them whose largest element is the same."""
    cosine: float | None
    """The mean."""

    def describe(self) -> str:
        parts = [] if self.top_class is None else [f"same top class in {self.top_class:.1%}"]
        parts += [] if self.cosine is None else [f"mean cosine {self.cosine:.4f}"]
        return f"{self.output}: {', '.join(parts)} ({counted(self.vectors, 'vector')})"


@dataclass(frozen=True)
class PassRecord:
    name: str
    changed: bool
    added: dict[str, int]
    """How many more of each operator the graph has after the pass."""
    removed: dict[str, int]


@dataclass(frozen=True)
class LayerRow:
    """A row of the table of layers."""

    name: str
    operators: list[str]
    shape: list[int | str | None] | None
    parameters: int
    """A weight that layers share counts for the first of them."""
    multiply_adds: int | None
    """For a batch of one if the batch is free; None if they depend on another free size."""


@dataclass
class Report:
    irconv: str
    source: dict[str, object]
    target: str
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    needs_source: bool = False
    files: list[str] = field(default_factory=list)
    """What the output consists of. `--force` replaces a folder only if it holds nothing else."""
    passes: list[PassRecord] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    coverage: Coverage | None = None
    """Of all checks together; None if none was made."""
    engine: str | None = None
    precision: str | None = None
    size: int | None = None
    """In bytes, without this report."""
    float_size: int | None = None
    """With `precision`: the size of the float32 artifact, if one was written to be checked."""
    ranges: str | None = None
    """With `int8`: the method that gave the activations their ranges."""
    kept_float: list[LayerCost] = field(default_factory=list)
    """The layers that stay in float32, unasked, so that the tolerance holds."""
    agreement: list[Agreement] = field(default_factory=list)
    layers: dict[str, str] = field(default_factory=dict)
    """For PyTorch and Keras: the layer or module that holds each layer of the source."""
    sha256: dict[str, str] = field(default_factory=dict)
    """Of each file of a folder but this report. They tell `--force` what the user has edited."""
    paths_read: list[Path] = field(default_factory=list)
    """Every file that the conversion read. Not in the JSON, which may travel with the output."""

    def to_json(self) -> str:
        facts = {name: value for name, value in asdict(self).items() if name != "paths_read"}
        return json.dumps({"version": VERSION, **facts}, indent=1) + "\n"


def read_report(path: Path) -> Report | None:
    """A conversion's, as any release wrote it; None if there is none, or it is damaged.

    Keys that a later release has added are left out.
    """
    stored = stored_report(path)
    try:
        return TypeAdapter(Report).validate_python(stored) if "inputs" in stored else None
    except ValidationError:
        return None


def describe_port(value: ir.Value, target_name: str | None = None) -> Port:
    name, perm = value.name or "", metadata.perm(value)
    dtype = value.dtype.numpy().name if value.dtype else "unknown"
    port = Port(name, target_name or name, dtype, describe_shape(value), list(perm or ()) or None)
    if own := port_quantisation(value):
        return replace(port, scale=float(own.scale), zero_point=int(own.zero))
    return port


def describe_shape(value: ir.Value) -> list[int | str | None] | None:
    sizes = dims(value)
    return None if sizes is None else list(map(declared, sizes))
