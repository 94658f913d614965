"""`convert`: load, edit, write, check."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

import irconv
from irconv import events, passes, registry
from irconv.checking.ranks import lacks_ranks, observe_ranks
from irconv.commands import load
from irconv.commands.convert.checks import write_and_check
from irconv.commands.convert.places import trace_places
from irconv.commands.convert.precision import Reducer
from irconv.commands.inspect import layers_of
from irconv.commands.job import Job, run_job
from irconv.commands.reproducer.command import converting
from irconv.commands.reproducer.search import Suspect
from irconv.commands.rewriting import apply_passes, prepare_dump
from irconv.edits import Edits
from irconv.errors import InputError
from irconv.files.ownership import folder_digests
from irconv.files.staging import folder_size
from irconv.options import Checking, Editing, Reading, Writing
from irconv.page.document import Page
from irconv.passes.blocks import find_blocks
from irconv.passes.scopes import complete_scopes
from irconv.registry import Backend, Imported, Pass, Written
from irconv.report import FILE_NAME, Report, describe_port


def convert(reading: Reading, editing: Editing, checking: Checking, writing: Writing) -> Report:
    backend = choose_backend(editing, checking, writing)
    reading = dataclasses.replace(
        reading, is_for_generation=backend.is_for_generation, is_for_training=backend.is_trainable
    )
    with run_job(checking, writing, [writing.path], writing.force) as job:
        events.step("Reading the source")
        job.protect(reading.source, reading.weights, editing.calibrate)
        imported = load.read(reading)
        load.require_graph(imported)
        commands = converting(backend, editing, checking, writing)
        job.reproducer.suspects.append(Suspect(imported.model, commands))
        edits = Edits(editing, imported.model)
        job.protect(*imported.files, *edits.files)
        reducer = Reducer(imported, edits, backend, checking) if editing.precision else None
        report = Report(
            irconv=irconv.__version__,
            source=load.describe_source(imported),
            target=backend.name,
            warnings=job.warnings,
            checks=job.checklist.checks,
            engine=writing.engine or next(iter(backend.engines), None),
            precision=editing.precision,
            paths_read=job.sources,
        )
        with job.reporting(report, lambda: _page(report, job, imported, backend, writing.path)):
            path = job.stage(writing.path)
            events.step("Rewriting the graph")
            model = imported.model.clone()
            rewrites = _passes(model, edits, backend)
            report.passes = apply_passes(model, rewrites, _dump_folder(job, writing))

            events.step(f"Writing {backend.name}")
            if reducer:
                report.float_size = reducer.check_float32(model, path.name, job.checklist)
                reduced = reducer.reduce(model, report)
                _describe(report, reduced, reducer.write(reduced, path), path)
                reducer.check(model, path, job.checklist, report)
            else:

                def write() -> None:
                    _describe(report, model, written := backend.write(model, path), path)
                    report.layers = trace_places(imported.model, model, written.places)

                write_and_check(
                    imported, edits, model, checking, job.checklist, backend, path, write
                )
            report.coverage = job.checklist.coverage
            _list_files(report, path, writing.path)
    return report


def choose_backend(editing: Editing, checking: Checking, writing: Writing) -> Backend:
    """The back end, if it is installed and takes these options."""
    backend = registry.find_backend(writing.target, writing.path)
    if writing.engine and writing.engine not in backend.engines:
        known = ", ".join(backend.engines) or "none to choose"
        raise InputError(f"--engine {writing.engine} is unknown; {backend.name} has {known}.")
    if editing.precision and editing.precision not in backend.precisions:
        raise InputError(
            f"--precision is for onnx, optimum and tflite, and not for {backend.name}."
        )
    backend = backend.with_engine(writing.engine)
    if editing.precision and editing.precision not in backend.precisions:
        raise InputError(f"--engine {writing.engine} writes only float32. Drop --engine.")
    backend.check_installed(verify=checking.verify)
    if editing.opset and not backend.takes_opset:
        raise InputError(f"--opset has no meaning for {backend.name}.")
    if editing.blocks and not backend.is_trainable:
        raise InputError(f"--blocks is for torch and keras, and not for {backend.name}.")
    return backend


def _passes(model: ir.Model, edits: Edits, backend: Backend) -> Iterator[Pass]:
    editing = edits.options
    yield from backend.first_passes()
    yield from passes.TIDYING
    if lacks_ranks(model):
        yield observe_ranks
    yield from edits.passes()
    yield from backend.passes()
    if layout := editing.layout or backend.layout:
        yield functools.partial(
            passes.set_layout, layout=layout, channels_last=backend.channels_last
        )
    if editing.opset:
        yield functools.partial(passes.set_opset, version=editing.opset)
    if backend.is_trainable:
        yield complete_scopes
    if editing.blocks:
        yield find_blocks


def _dump_folder(job: Job, writing: Writing) -> Path | None:
    if (folder := writing.dump_passes) is None:
        return None
    if folder.resolve().is_relative_to(writing.path.resolve()):
        raise InputError("--dump-passes is inside the output. Choose a folder beside it.")
    if any(source.resolve().parent == folder.resolve() for source in job.sources):
        raise InputError("--dump-passes names the source's folder. Choose another.")
    prepare_dump(folder, force=writing.force)
    return folder


def _describe(report: Report, model: ir.Model, written: Written, path: Path) -> None:
    """Before the checks, which may leave Python's caches in a folder."""
    report.inputs = list(map(describe_port, model.graph.inputs, written.input_names))
    report.outputs = list(map(describe_port, model.graph.outputs, written.output_names))
    report.needs_source, report.size = written.needs_source, folder_size(path.parent)
    files = [*path.iterdir(), path / FILE_NAME] if path.is_dir() else path.parent.iterdir()
    report.files = sorted(file.name for file in files)


def _list_files(report: Report, path: Path, output: Path) -> None:
    """A folder holds its own report, which tells later what the user has edited."""
    if path.is_dir():
        report.sha256 = folder_digests(path)
        (path / FILE_NAME).write_text(report.to_json(), encoding="utf-8")
    else:
        report.files = [output.name if x == path.name else x for x in report.files]


def _page(report: Report, job: Job, imported: Imported, backend: Backend, output: Path) -> Page:
    is_written = all(found.agrees for found in job.checklist.comparisons)
    source = imported.files[0].name if imported.files else "A live model"
    return Page(
        title=f"{source} \N{RIGHTWARDS ARROW} {output.name}",
        subtitle=f"From {report.source['format']} to {report.target}",
        checks=report.checks,
        comparisons=job.checklist.comparisons,
        coverage=report.coverage,
        layers=layers_of(imported.model),
        warnings=report.warnings,
        conversion=report,
        usage=backend.usage(output, report) if is_written else "",
    )
