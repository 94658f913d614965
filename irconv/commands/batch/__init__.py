"""Export many models at once: plan the jobs, skip those that are up to date, run the rest."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from irconv import events
from irconv.commands.batch.discovery import find_models
from irconv.commands.batch.executors import Executor, Local
from irconv.commands.batch.folder import OutputFolder
from irconv.commands.batch.jobs import Job, plan
from irconv.commands.batch.manifest import read_manifest
from irconv.commands.batch.summary import Summary
from irconv.concurrency import stopping
from irconv.errors import InputError
from irconv.options import Batching, Checking
from irconv.wording import some_of

_DEFAULT_JOBS = 4  # each worker may hold a framework and a model in memory


def run_batch(source: Path, options: Batching, checking: Checking) -> Summary:
    with events.collected_warnings() as warnings:
        models, named_output = (
            (find_models(source, options.output), None)
            if source.is_dir()
            else read_manifest(source)
        )
        if (output := options.output or named_output) is None:
            raise InputError("Give the folder to write to, with -o or as `output` in a manifest.")
        planned = plan(models, options.targets, output, verify=checking.verify, origin=source)
        count, scheduler = (
            options.jobs or min(os.cpu_count() or 1, _DEFAULT_JOBS),
            options.scheduler,
        )
        with (
            OutputFolder.opened(output, force=options.force) as folder,
            closing(_cluster(scheduler, output) if scheduler else Local(count)) as executor,
        ):
            _run(folder.claim(planned), folder, executor, options.timeout)
            stopping.run_to_the_end()
    return dataclasses.replace(folder.summary(planned), warnings=warnings)


def _cluster(address: str, output: Path) -> Executor:
    from irconv.commands.batch.cluster import Cluster

    return Cluster(address, output)


def _run(
    due: Sequence[Job], folder: OutputFolder, executor: Executor, timeout: float | None
) -> None:
    waiting, failed = dict.fromkeys(job.output for job in due), 0

    def tell() -> None:
        """Jobs start in their order, so the first that are not done are those that run."""
        text = f"Converting: {len(due) - len(waiting)} of {len(due)} done"
        text += f", {failed} failed" * bool(failed)
        events.step(text + f"; waiting for {some_of(waiting, 2)}" * bool(waiting))

    tell()
    for result in executor.results(due, timeout):
        folder.record(result)
        failed += result.exit_code != 0
        del waiting[result.output]
        tell()
