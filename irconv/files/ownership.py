"""Tell what irconv wrote from what the user has written, or has changed since."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

REPORT_NAME = "report.json"

_CACHE = "__pycache__"
_MAX_REPORT_BYTES = 1 << 28


def file_digest(path: Path) -> str:
    """The SHA-256; empty if the file cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def folder_digests(folder: Path) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): file_digest(file) for file in files_in([folder])}


def files_in(paths: Iterable[Path]) -> list[Path]:
    found = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    return sorted(file for file in found if file.is_file() and file.parent.name != _CACHE)


def is_report(path: Path) -> bool:
    """Whether a file is the report, as JSON or as a page, of any verb and release."""
    if path.suffix.lower() != ".html":
        return bool(stored_report(path))
    page = _content(path)
    return page.startswith(b"<!doctype html>") and b"<footer>irconv " in page


def is_output_folder(folder: Path) -> bool:
    return REPORT_NAME in _listed_files(folder)


def foreign_files(folder: Path) -> list[str]:
    """What the folder's report does not list."""
    listed = _listed_files(folder)
    foreign = []
    for entry in sorted(folder.iterdir()):
        if entry.name not in listed and not (entry.name == _CACHE and entry.is_dir()):
            foreign.append(entry.name)
        elif entry.is_dir():  # the list has only the top level
            own = "*.pyc" if entry.name == _CACHE else f"{entry.name}.*"  # variables.index
            foreign += (f"{entry.name}/{p.name}" for p in entry.iterdir() if not p.match(own))
    return foreign


def recorded_digests(folder: Path) -> dict[Path, str]:
    """Of the folder's files as they were written. Release 0.1.0 recorded none."""
    digests = stored_report(folder / REPORT_NAME).get("sha256")
    return {folder / name: d for name, d in digests.items()} if isinstance(digests, dict) else {}


def changed_files(old: Path, new: Path, written: Mapping[Path, str]) -> list[Path]:
    """The files of an output that are neither as they were written, nor as in its replacement."""
    if old.is_dir():
        links = [path for path in sorted(old.rglob("*")) if path.is_symlink()]
        report = old / REPORT_NAME
        files = [file for file in files_in([old]) if not (file == report and is_report(file))]
    else:
        links, files = [], [old]

    def is_changed(file: Path) -> bool:
        digest = file_digest(file)
        return not digest or (
            digest != written.get(file) and digest != file_digest(new / file.relative_to(old))
        )

    return [*links, *(file for file in files if file not in links and is_changed(file))]


def _listed_files(folder: Path) -> list[object]:
    files = stored_report(folder / REPORT_NAME).get("files")
    return files if isinstance(files, list) else []


def stored_report(path: Path) -> dict[str, Any]:
    """The JSON report of any verb and release; empty if the file is none."""
    try:
        stored = json.loads(_content(path))
    except (ValueError, RecursionError):
        return {}
    is_ours = isinstance(stored, dict) and isinstance(stored.get("irconv"), str)
    return stored if is_ours and not {"files", "agrees"}.isdisjoint(stored) else {}


def _content(path: Path) -> bytes:
    try:
        is_small_file = path.is_file() and path.stat().st_size < _MAX_REPORT_BYTES
        return path.read_bytes() if is_small_file else b""
    except OSError:
        return b""
