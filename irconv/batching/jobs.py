"""A job is one model to one target. All jobs are checked before any is run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irconv import keywords, pipeline, registry
from irconv.errors import InputError
from irconv.options import Code, parse_source

PATH_OPTIONS = ("weights", "sample", "expect", "calibrate")


@dataclass(frozen=True)
class Model:
    name: str
    """The output's path within the batch's folder, without the target's ending."""
    options: Mapping[str, Any]
    """Keyword arguments of `irconv.convert`, with absolute paths, as JSON can hold them."""
    targets: Sequence[str] = ()
    faults: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    name: str
    target: str
    output: str
    """Relative to the batch's folder, and so the job's key."""
    options: Mapping[str, Any]
    folder: str

    @property
    def path(self) -> Path:
        return Path(self.folder, self.output)


def plan(
    models: Sequence[Model], targets: Sequence[str], folder: Path, *, verify: bool, origin: Path
) -> list[Job]:
    """The jobs, or one error that lists everything that is wrong with them."""
    jobs: dict[str, Job] = {}
    faults: dict[str, None] = {}
    backends = registry.backends()
    for model in models:
        found = [*model.faults, *_missing_files(model.options)]
        if not (chosen := targets or model.targets):
            found.append("it has no target. Give --to, or `to` in a manifest.")
        for target in dict.fromkeys(chosen):
            suffixes = backends[target].suffixes if target in backends else ()
            options = {**model.options} if verify else {**model.options, "verify": False}
            output = model.name + (suffixes[0] if suffixes else f"-{target}")
            job = Job(model.name, target, output, options, str(folder.absolute()))
            if jobs.setdefault(output.casefold(), job) is not job:
                found.append("another model has this name.")
            found += [] if model.faults else _option_faults(job)
        faults |= dict.fromkeys(f"{model.name}: {fault}" for fault in found)
    if faults:
        raise InputError(
            "\n".join([f"{origin} cannot be run, and nothing was converted:", *faults])
        )
    return list(jobs.values())


def _missing_files(options: Mapping[str, Any]) -> Iterator[str]:
    source = parse_source(options.get("source"))
    named = [source.module if isinstance(source, Code) else source]
    named += [Path(options[key]) for key in PATH_OPTIONS if key in options]
    for path in named:
        # A TensorFlow checkpoint is named by the start of its files' names.
        if isinstance(path, Path) and not path.exists() and not Path(f"{path}.index").exists():
            yield f"{path} does not exist."


def _option_faults(job: Job) -> list[str]:
    try:
        given = {**job.options, "to": job.target, "output": job.path}
        pipeline.choose_backend(*keywords.conversion(given)[1:])
    except InputError as error:
        return [" ".join(str(error).splitlines())]
    return []
