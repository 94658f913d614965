"""What tells whether a job's result still stands: content, options and version."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import irconv
from irconv import registry
from irconv.commands.batch.formats import frontend_of
from irconv.commands.batch.jobs import Job
from irconv.files.ownership import file_digest, folder_digests


def settings_digest(job: Job) -> str:
    return _digest([irconv.__version__, job.target, job.options])


def content_digest(path: Path) -> str:
    """A file's SHA-256; for a folder, one over its files; empty if it cannot be read."""
    try:
        return _digest(list(folder_digests(path).items())) if path.is_dir() else file_digest(path)
    except OSError:
        return ""


def candidates_digest(folder: Path) -> str:
    """Of the names of the files that a search for a model's weights or description could find."""
    frontends, backends = list(registry.frontends().values()), registry.backends().values()
    outputs = {suffix for backend in backends for suffix in backend.suffixes}
    try:
        files = [path for path in sorted(folder.iterdir()) if outputs.isdisjoint(path.suffixes)]
        return _digest([f.name for f in files if f.is_file() and frontend_of(f, frontends)])
    except OSError:
        return ""


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
