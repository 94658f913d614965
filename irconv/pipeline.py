"""Load, edit, write, check: the one way through."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import irconv
from irconv import events, page, passes, registry, verification
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.staging import check_destination, folder_size, staged
from irconv.graph import refusals
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Checking, Editing, Reading, Writing
from irconv.precision import Reduced
from irconv.registry import Backend, Imported
from irconv.report import FILE_NAME, Report, describe_port
from irconv.rewriting import apply_passes, prepare_dump

if TYPE_CHECKING:
    from irconv.registry import Pass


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
    imported = frontend.read(options)
    imported.details = {"format": frontend.name, **imported.details}
    model = imported.model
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


def convert(reading: Reading, editing: Editing, checking: Checking, writing: Writing) -> Report:
    backend = choose_backend(editing, checking, writing)
    given = [reading.source, reading.weights, checking.sample, checking.expect, editing.calibrate]
    sources = [path for path in given if isinstance(path, Path)]
    check_destination(writing.output, sources, force=writing.force)

    warnings: dict[str, None] = {}
    with events.on_warning(warnings.setdefault), ExitStack() as outputs:
        events.step("Reading the source")
        imported = read(reading)
        require_graph(imported)
        edits = Edits(editing, imported.model)
        sources += [*imported.files, *edits.files]
        check_destination(writing.output, sources, force=writing.force)
        report_copy = _stage_report(outputs, writing, sources)

        reduced = Reduced(backend, imported, edits, checking) if editing.precision else None

        events.step("Rewriting the graph")
        model = imported.model.clone()
        if writing.dump_passes:
            _prepare_dump(writing.dump_passes, writing, sources)
        applied = apply_passes(model, _passes(edits, editing, backend), writing.dump_passes)

        events.step(f"Writing {backend.name}")
        path = outputs.enter_context(staged(writing.output, sources, force=writing.force))
        written = (reduced or backend).write(model, path)
        files = [*path.iterdir(), path / FILE_NAME] if backend.is_folder else path.parent.iterdir()
        report = Report(
            irconv=irconv.__version__,
            source={"files": [file.name for file in imported.files], **imported.details},
            target=backend.name,
            inputs=list(map(describe_port, model.graph.inputs, written.input_names)),
            outputs=list(map(describe_port, model.graph.outputs, written.output_names)),
            needs_source=written.needs_source,
            files=sorted(file.name for file in files),
            passes=applied,
            paths_read=list(dict.fromkeys(sources)),
            engine=writing.engine or next(iter(backend.engines), None),
            precision=editing.precision,
            size=folder_size(path.parent),
        )

        def check() -> None:
            try:
                if reduced:
                    report.checks, report.float_size = (
                        reduced.check(model, path),
                        reduced.float_size,
                    )
                else:
                    report.checks = verification.check_conversion(
                        imported, edits, model, backend, path, checking
                    )
            finally:
                report.warnings = list(warnings)

        if page.is_page(writing.report):
            from irconv.page.conversion import check_with_page

            check_with_page(check, report, imported.model, backend, writing, report_copy)
        else:
            check()
        for place in path / FILE_NAME if backend.is_folder else None, report_copy:
            if place and not page.is_page(place):
                place.write_text(report.to_json(), encoding="utf-8")
    return report


def _passes(edits: Edits, editing: Editing, backend: Backend) -> Iterator[Pass]:
    yield from tidying()
    yield from edits.passes()
    yield from backend.passes()
    if layout := editing.layout or backend.layout:
        yield functools.partial(
            passes.set_layout, layout=layout, channels_last=backend.channels_last
        )
    if editing.opset:
        yield functools.partial(passes.set_opset, version=editing.opset)


def _prepare_dump(folder: Path, writing: Writing, sources: Sequence[Path]) -> None:
    if folder.resolve().is_relative_to(writing.output.resolve()):
        raise InputError("--dump-passes lies in the output. Choose a folder beside it.")
    if any(source.resolve().parent == folder.resolve() for source in sources):
        raise InputError("--dump-passes names the source's folder. Choose another.")
    prepare_dump(folder, force=writing.force)


def _stage_report(outputs: ExitStack, writing: Writing, sources: Sequence[Path]) -> Path | None:
    """Where to write `--report`. It appears after the output does, and replaces an older one."""
    if writing.report is None:
        return None
    if writing.report.resolve().is_relative_to(writing.output.resolve()):
        raise InputError("--report lies in the output. A folder gets its report.json anyway.")
    check_destination(writing.report, sources, force=True)
    return outputs.enter_context(staged(writing.report, sources, force=True))
