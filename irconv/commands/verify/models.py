"""One of the two models: what runs it, and what its report says of its inputs and outputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv import events, passes, registry
from irconv.checking.artifact import as_failure_to_run
from irconv.checking.ports import SOURCE_NAME
from irconv.checking.subject import Subject
from irconv.commands import load
from irconv.commands.rewriting import apply_passes
from irconv.edits import Edits
from irconv.errors import Error, InputError, UnsupportedError
from irconv.graph import metadata
from irconv.graph.build import Builder, new_model
from irconv.graph.dims import anonymous, rank
from irconv.graph.read import all_values
from irconv.options import Editing, Reading
from irconv.options.values import Code
from irconv.registry import Backend, Imported
from irconv.report import FILE_NAME, Check, Report, read_report
from irconv.runtime.sessions import CannotRunError, Runner, open_session

_IN_ONNXRUNTIME = "onnxruntime"
_IN_FRAMEWORK = "its own framework"


@dataclass(frozen=True)
class Origin:
    """A folder that irconv wrote."""

    backend: Backend
    path: Path
    report: Report


@dataclass
class Model:
    subject: Subject
    """Its graph is one stand-in if irconv can run the model, but not read it."""
    facts: dict[str, object]
    files: Sequence[Path]
    origin: Origin | None = None
    not_checked: list[Check] = field(default_factory=list)
    edits: Edits | None = None
    """Those that `edited` has made to its inputs."""

    @property
    def label(self) -> str:
        return self.subject.label

    @property
    def name(self) -> str:
        if self.origin:
            return self.origin.path.resolve().name
        return self.files[0].name if self.files else self.label


def open_models(label: str, options: Reading, hints: Reading) -> list[Model]:
    """The model, and then the copy of it that its folder's code builds, if there is one."""
    opened = _open(label, options, hints)
    return [opened, copy] if (copy := _built_by_code(opened, options)) else [opened]


def like_its_conversion(source: Reading, converted: Reading) -> Reading:
    """Read the source in the parts in which that target has it."""
    origin = _origin(converted.source)
    is_for_generation = bool(origin and origin.backend.is_for_generation)
    return dataclasses.replace(source, is_for_generation=is_for_generation)


def _open(label: str, options: Reading, hints: Reading) -> Model:
    """`hints` has the sample and the shapes, for a model that does not record its inputs."""
    events.step(f"Reading {label}")
    origin = _origin(options.source)
    try:
        return _read(label, options, hints, origin)
    except Error as error:
        if origin is None or not _may_run_unread(origin, options, error):
            raise
        return _unread(label, origin, str(error).splitlines()[0])


def _built_by_code(opened: Model, options: Reading) -> Model | None:
    """What a folder's model.py builds, where that is another thing than what was read."""
    origin = opened.origin
    if not origin or not origin.backend.code_is_a_copy or options.source != origin.path:
        return None
    code = origin.path / "model.py"
    if origin.report.needs_source or not code.is_file():
        return None
    if not options.trust:
        opened.not_checked.append(Check(str(code), detail="it is code, and runs only with --trust"))
        return None
    try:
        live = dataclasses.replace(options, source=origin.backend.build(origin.path), format=None)
    except Exception as error:  # the code may have been edited, and raise anything
        raise InputError(f"{code} fails: {type(error).__name__}: {error}") from None
    return _read(f"{opened.label}'s model.py", live, live, origin)


def edited(opened: Model, options: Editing) -> Model:
    """As `convert` would edit it. What runs is still the model itself, behind numpy."""
    subject = opened.subject
    if not (edits := Edits(options, subject.model)).changes_ports:
        return opened
    apply_passes(graph := subject.model.clone(), [*passes.TIDYING, *edits.passes()])
    runner = subject.load(subject.model)
    changed = _running(subject.label, graph, lambda inputs: runner(edits.source_inputs(inputs)))
    return dataclasses.replace(
        opened, subject=changed, files=[*opened.files, *edits.files], edits=edits
    )


def _running(label: str, graph: ir.Model, runner: Runner) -> Subject:
    """The outputs come from `runner`, and inner tensors from onnxruntime."""
    outputs, runner = graph.graph.outputs, as_failure_to_run()(runner)
    for index, port in enumerate(outputs):
        if outputs.index(port) < index:  # each needs a partner of its own
            outputs[index] = Builder(graph).Identity(port)
            outputs[index].name = f"{port.name} ({index + 1})"

    def open_variant(variant: ir.Model) -> Runner:
        return runner if len(variant.graph.outputs) == len(outputs) else open_session(variant)

    return Subject(label, graph, open_variant)


def _read(label: str, options: Reading, hints: Reading, origin: Origin | None) -> Model:
    try:
        imported = load.read(options)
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
        imported = load.read(hinted)
    load.require_graph(imported)
    graph = imported.model
    for value in all_values(graph.graph):
        metadata.set_perm(value, None)  # an earlier conversion's, which no report confirms
    if origin:
        _mark_ports(graph, origin.report)
    facts = load.describe_source(imported)
    opened = functools.partial(Model, files=imported.files, origin=origin)
    why_not = "irconv does not run that framework. Record its outputs, and give --expect"
    if imported.reference:
        try:
            runner = _runner(imported, options, is_reference=options is hints)
            return opened(_running(label, graph, runner), facts | {"run by": _IN_FRAMEWORK})
        except CannotRunError as error:
            why_not = f"it does not load there: {error}"
    try:
        subject = _running(label, graph, open_session(graph))
    except CannotRunError as error:
        raise UnsupportedError(f"onnxruntime cannot run {label}: {error}") from None
    skipped = Check(f"{label} in its own framework", detail=why_not)
    return opened(subject, facts | {"run by": _IN_ONNXRUNTIME}, not_checked=[skipped])


def _runner(imported: Imported, options: Reading, *, is_reference: bool) -> Runner:
    """A defines what is right, and an ONNX file as B runs as its users will run it: optimised."""
    assert imported.reference is not None
    is_whole = imported.files and not (options.outputs or options.input_shapes)
    if is_reference or not is_whole or imported.details["format"] != "onnx":
        return imported.reference(imported.model)
    backend, (path, *external) = registry.backends()["onnx"], imported.files
    # onnxruntime would map external data from the files themselves, and follows few links.
    graph = backend.read_graph(path) if external else None
    return backend.open(path) if graph is None else backend.open_graph(graph)


def _mark_ports(graph: ir.Model, report: Report) -> None:
    """With the names and layouts that they had in the source."""
    for ports, entries in (
        (graph.graph.inputs, report.inputs),
        (graph.graph.outputs, report.outputs),
    ):
        by_name = {x.name: x for x in entries} | {x.target_name: x for x in entries}
        for port in ports:
            if entry := by_name.get(port.name or ""):
                port.metadata_props[SOURCE_NAME] = entry.name
                if entry.perm and rank(port) in (None, len(entry.perm)):
                    metadata.set_perm(port, entry.perm)


def _may_run_unread(origin: Origin, options: Reading, error: Error) -> bool:
    """Whether it is only irconv that cannot follow the artifact, and no code needs trust."""
    if options.outputs or options.weights:
        return False
    if (origin.path / "model.py").exists():
        return options.trust and isinstance(error, UnsupportedError)
    return True


def _unread(label: str, origin: Origin, why: str) -> Model:
    model = new_model(label, origin.path.name)
    for port in origin.report.inputs:
        sizes = None if port.shape is None else [size or anonymous() for size in port.shape]
        Builder(model).input(port.target_name, sizes, ir.DataType.from_numpy(np.dtype(port.dtype)))
    results = Builder(model).refuse(None, model.graph.inputs, len(origin.report.outputs))
    for port, result in zip(origin.report.outputs, results, strict=True):
        result.shape = None if port.shape is None else ir.Shape(port.shape)
        Builder(model).output(result, port.target_name)
    origin.backend.check_installed(verify=True)
    try:
        runner = origin.backend.open(origin.path)
    except Exception as error:  # each framework has errors of its own
        raise InputError(f"{origin.path} does not load: {error}") from None
    facts = {"files": [origin.path.name], "format": origin.backend.name, "run by": _IN_FRAMEWORK}
    skipped = Check(f"the layers of {label}", detail=why)
    _mark_ports(model, origin.report)
    return Model(_running(label, model, runner), dict(facts), [origin.path], origin, [skipped])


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
