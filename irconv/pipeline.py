"""Load, edit, write, check: the one way through."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

import irconv
from irconv import events, passes, registry
from irconv.conversion import Conversion
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.names import as_text
from irconv.files.snapshot import check_unchanged, snapshot
from irconv.files.staging import folder_size
from irconv.graph import refusals
from irconv.graph.metadata import SOURCE
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Checking, Editing, Reading, Writing
from irconv.outputs import Outputs
from irconv.precision import Reduced
from irconv.registry import Backend, Imported, Written
from irconv.report import FILE_NAME, Report, describe_port
from irconv.rewriting import apply_passes

if TYPE_CHECKING:
    from irconv.registry import Pass


def convert(reading: Reading, editing: Editing, checking: Checking, writing: Writing) -> Report:
    backend = choose_backend(editing, checking, writing)
    with events.collected_warnings() as warnings, Outputs(writing) as outputs, snapshot():
        events.step("Reading the source")
        outputs.spare(reading.source, reading.weights)
        outputs.spare(checking.sample, checking.expect, editing.calibrate)
        imported = read(reading)
        require_graph(imported)
        edits = Edits(editing, imported.model)
        outputs.spare(*imported.files, *edits.files)
        path = outputs.stage()
        kind = Reduced if editing.precision else Conversion
        conversion = kind(imported, edits, backend, checking)

        events.step("Rewriting the graph")
        model = imported.model.clone()
        applied = apply_passes(model, _passes(edits, backend), outputs.dump_folder())

        events.step(f"Writing {backend.name}")
        with conversion.checker(model) as check:
            written = conversion.write(model, path)
            report = _describe(conversion, model, written, path)
            report.passes, report.warnings, report.paths_read = applied, warnings, outputs.sources
            report.engine = writing.engine or next(iter(backend.engines), None)
            with outputs.reporting(report, conversion):
                check(path, report)
                check_unchanged()
    return report


def read(options: Reading) -> Imported:
    """The source as IR, cut where the options ask, and otherwise as the frontend made it."""
    imported = read_with_refusals(options)
    refusals.raise_remaining(imported.model)
    return imported


def read_with_refusals(options: Reading) -> Imported:
    """As `read`, but a layer that cannot be translated stays in the graph as a stand-in."""
    frontend = registry.find_frontend(options)
    if options.dialect and options.dialect not in frontend.dialects:
        known = ", ".join(frontend.dialects) or "none"
        raise InputError(f"--dialect {options.dialect} is unknown; {frontend.name} has {known}.")
    with snapshot() as sources:
        sources.watch(options.source)
        imported = frontend.read(options)
        sources.watch(*imported.files)
        sources.check()
    imported.details = {"format": frontend.name, **imported.details}
    model = imported.model
    model.graph.name = model.graph.name and as_text(model.graph.name)  # both are from a file's name
    if SOURCE in model.metadata_props:
        model.metadata_props[SOURCE] = as_text(model.metadata_props[SOURCE])
    if options.input_shapes or options.inputs or options.outputs:
        require_graph(imported)
    names = [*(port.name or "" for port in model.graph.inputs), *options.inputs]
    if strangers := [name for name in options.input_shapes if name not in names]:
        raise InputError(
            f"--input-shape names {strangers[0]}, and the inputs are {', '.join(names)}."
        )
    if options.inputs or options.outputs:
        passes.cut(model, options.inputs, options.outputs, options.input_shapes)
    for port in model.graph.inputs:
        asked = options.input_types.get(port.name or "")
        if asked and port.dtype and asked != (actual := port.dtype.numpy().name):
            raise InputError(f"--input-shape makes {port.name} {asked}, and it is {actual}.")
    return imported


def require_graph(imported: Imported) -> None:
    """Refuse a file of weights alone, where a whole model is needed."""
    if is_weights_alone(imported.model):
        path = imported.files[0]
        raise InputError(
            f"{path} holds weights, but no graph: not the network that they belong to.\n"
            f"Put them into your own model: irconv transplant {path.name} --into MODEL -o OUT\n"
            f"{imported.advice}".rstrip()
        )


def describe_source(imported: Imported) -> dict[str, object]:
    return {"files": [file.name for file in imported.files], **imported.details}


def tidying() -> Sequence[Pass]:
    """The passes that every model goes through."""
    return passes.fold_constants, passes.recover_layers


def choose_backend(editing: Editing, checking: Checking, writing: Writing) -> Backend:
    """The back end, if it is installed and takes these options."""
    backend = registry.find_backend(writing.target, writing.output)
    if writing.engine and writing.engine not in backend.engines:
        known = ", ".join(backend.engines) or "none to choose"
        raise InputError(f"--engine {writing.engine} is unknown; {backend.name} has {known}.")
    if editing.precision and editing.precision not in backend.precisions:
        raise InputError(f"--precision is for onnx and tflite, and not for {backend.name}.")
    backend = backend.with_engine(writing.engine)
    backend.check_installed(verify=checking.verify)
    if editing.opset and not backend.takes_opset:
        raise InputError(f"--opset has no meaning for {backend.name}.")
    return backend


def _passes(edits: Edits, backend: Backend) -> Iterator[Pass]:
    editing = edits.options
    yield from tidying()
    yield from edits.passes()
    yield from backend.passes()
    if layout := editing.layout or backend.layout:
        yield functools.partial(
            passes.set_layout, layout=layout, channels_last=backend.channels_last
        )
    if editing.opset:
        yield functools.partial(passes.set_opset, version=editing.opset)


def _describe(conversion: Conversion, model: ir.Model, written: Written, path: Path) -> Report:
    backend = conversion.backend
    files = [*path.iterdir(), path / FILE_NAME] if backend.is_folder else path.parent.iterdir()
    return Report(
        irconv=irconv.__version__,
        source=describe_source(conversion.imported),
        target=backend.name,
        inputs=list(map(describe_port, model.graph.inputs, written.input_names)),
        outputs=list(map(describe_port, model.graph.outputs, written.output_names)),
        needs_source=written.needs_source,
        files=sorted(file.name for file in files),
        precision=conversion.edits.options.precision,
        size=folder_size(path.parent),
    )
