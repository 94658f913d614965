"""What tells whether a job's result still stands: content, options and version."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import irconv
from irconv.batching.jobs import Job


def settings_digest(job: Job) -> str:
    text = json.dumps([irconv.__version__, job.target, job.options], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def content_digest(path: Path) -> str:
    """A file's SHA-256; for a folder, one over its files; empty if it cannot be read."""
    try:
        if path.is_dir():
            listing = [(str(f.relative_to(path)), content_digest(f)) for f in files_in([path])]
            return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def files_in(paths: Iterable[Path]) -> list[Path]:
    found = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    return sorted(file for file in found if file.is_file() and "__pycache__" not in file.parts)
