"""One of the two models: what runs it, and what its graph and its report say of its ports."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events, pipeline, registry
from irconv.edits import Edits
from irconv.errors import Error, InputError, UnsupportedError
from irconv.graph import metadata
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import anonymous
from irconv.graph.read import Array, all_values
from irconv.graph.runtime import CannotRunError, Runner, open_session
from irconv.options import Code, Editing, Layout, Reading
from irconv.registry import Backend
from irconv.report import FILE_NAME, Check, Port, Report, read_report
from irconv.rewriting import apply_passes

_IN_ONNXRUNTIME = "onnxruntime"
_IN_FRAMEWORK = "its own framework"


@dataclass(frozen=True)
class Origin:
    """A folder that irconv wrote."""

    backend: Backend
    path: Path
    report: Report


@dataclass
class Side:
    label: str
    model: ir.Model
    """With the ports of `runner`. It has no nodes if irconv can run the model, but not read it."""
    runner: Runner
    facts: dict[str, object]
    files: Sequence[Path]
    origin: Origin | None = None
    not_checked: list[Check] = field(default_factory=list)
    edits: Edits | None = None
    """Those that `edited` has made to its inputs."""

    @property
    def has_graph(self) -> bool:
        return len(self.model.graph) > 0

    @property
    def usual_layout(self) -> Layout | None:
        return self.origin.backend.layout if self.origin else None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            results = self.runner([np.array(array, order="C") for array in inputs])
        except Error:
            raise
        except Exception as error:  # each framework has errors of its own
            raise CannotRunError(str(error)) from error
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]

    def reported(self, port: ir.Value) -> Port | None:
        """The entry that irconv wrote for a port."""
        if self.origin is None:
            return None
        report = self.origin.report
        entries = report.inputs if port.is_graph_input() else report.outputs
        by_name = {entry.name: entry for entry in entries}
        return (by_name | {entry.target_name: entry for entry in entries}).get(port.name or "")

    def source_name(self, port: ir.Value) -> str:
        return entry.name if (entry := self.reported(port)) else port.name or ""


def open_sides(label: str, options: Reading, hints: Reading) -> list[Side]:
    """The model, and then the copy of it that its folder's code builds, if there is one."""
    side = _open(label, options, hints)
    return [side, copy] if (copy := _built_by_code(side, options)) else [side]


def _open(label: str, options: Reading, hints: Reading) -> Side:
    """`hints` has the sample and the shapes, for a model that does not record its inputs."""
    events.step(f"Reading {label}")
    origin = _origin(options.source)
    try:
        return _read(label, options, hints, origin)
    except Error as error:
        if origin is None or not _may_run_unread(origin, options, error):
            raise
        return _unread(label, origin, str(error).splitlines()[0])


def _built_by_code(side: Side, options: Reading) -> Side | None:
    """What a folder's model.py builds, where that is another thing than what was read."""
    origin = side.origin
    if not origin or not origin.backend.code_is_a_copy or options.source != origin.path:
        return None
    code = origin.path / "model.py"
    if origin.report.needs_source or not code.is_file():
        return None
    if not options.trust:
        side.not_checked.append(Check(str(code), detail="it is code, and runs only with --trust"))
        return None
    try:
        live = dataclasses.replace(options, source=origin.backend.build(origin.path), format=None)
    except Exception as error:  # the code may have been edited, and raise anything
        raise InputError(f"{code} fails: {type(error).__name__}: {error}") from None
    return _read(f"{side.label}'s model.py", live, live, origin)


def edited(side: Side, options: Editing) -> Side:
    """The side as `convert` would edit it. What runs is still the model itself, behind numpy."""
    if not (edits := Edits(options, side.model)).changes_ports:
        return side
    apply_passes(model := side.model.clone(), [*pipeline.tidying(), *edits.passes()])
    return dataclasses.replace(
        side,
        model=model,
        runner=lambda inputs: side.run(edits.source_inputs(inputs)),
        files=[*side.files, *edits.files],
        edits=edits,
    )


def _read(label: str, options: Reading, hints: Reading, origin: Origin | None) -> Side:
    try:
        imported = pipeline.read(options)
    except InputError:
        shapes = options if options.input_shapes else hints
        hinted = dataclasses.replace(
            options,
            sample=hints.sample,
            input_shapes=shapes.input_shapes,
            input_types=shapes.input_types,
        )
        if origin or hinted == options:
            raise
        imported = pipeline.read(hinted)
    pipeline.require_graph(imported)
    model = imported.model
    for value in all_values(model.graph):
        metadata.set_perm(value, None)  # an earlier conversion's, which is not ours to undo
    facts = pipeline.describe_source(imported)
    side = functools.partial(Side, label, model, files=imported.files, origin=origin)
    why_not = "irconv does not run that framework. Record its outputs, and give --expect"
    if imported.reference:
        try:
            return side(imported.reference(model), facts | {"run by": _IN_FRAMEWORK})
        except CannotRunError as error:
            why_not = f"it does not load there: {error}"
    try:
        runner = open_session(model)
    except CannotRunError as error:
        raise UnsupportedError(f"onnxruntime cannot run {label}: {error}") from None
    skipped = Check(f"{label} in its own framework", detail=why_not)
    return side(runner, facts | {"run by": _IN_ONNXRUNTIME}, not_checked=[skipped])


def _may_run_unread(origin: Origin, options: Reading, error: Error) -> bool:
    """Whether it is only irconv that cannot follow the artifact, and no code needs trust."""
    if options.outputs or options.weights:
        return False
    if (origin.path / "model.py").exists():
        return options.trust and isinstance(error, UnsupportedError)
    return True


def _unread(label: str, origin: Origin, why: str) -> Side:
    model = new_model(label, origin.path.name)
    for port in origin.report.inputs:
        sizes = None if port.shape is None else [size or anonymous() for size in port.shape]
        Builder(model).input(port.target_name, sizes, ir.DataType.from_numpy(np.dtype(port.dtype)))
    for port in origin.report.outputs:
        shape = None if port.shape is None else ir.Shape(port.shape)
        model.graph.outputs.append(ir.Value(name=port.target_name, shape=shape))
    origin.backend.check_installed(verify=True)
    try:
        runner = origin.backend.open(origin.path)
    except Exception as error:  # each framework has errors of its own
        raise InputError(f"{origin.path} does not load: {error}") from None
    facts = {"files": [origin.path.name], "format": origin.backend.name, "run by": _IN_FRAMEWORK}
    skipped = Check(f"the layers of {label}", detail=why)
    return Side(label, model, runner, dict(facts), [origin.path], origin, [skipped])


def _origin(source: object) -> Origin | None:
    path = source.module if isinstance(source, Code) else source
    if not isinstance(path, Path):
        return None
    folder = path if path.is_dir() else path.parent
    if (report := read_report(folder / FILE_NAME)) is None:
        return None
    backend = registry.backends().get(report.target)
    if backend and backend.is_folder and (path == folder or path.name in report.files):
        return Origin(backend, folder, report)
    return None
