"""From any of the ways to name a checkpoint to the tables that list its variables."""

from __future__ import annotations

import re
from pathlib import Path

from irconv.errors import InputError
from irconv.files.diagnose import head
from irconv.files.mapped import map_file
from irconv.files.stored import companion

from .table import is_table

_LATEST = re.compile(rb'model_checkpoint_path: *"(.+)"')
_DATA = re.compile(r"(.+)\.data-\d{5}-of-\d{5}")
_V1_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})")


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return (path / "checkpoint").is_file() or any(path.glob("*.index"))
    return bool(_DATA.fullmatch(path.name) or _LATEST.match(head(path)) or is_table(map_file(path)))


def find_tables(path: Path) -> list[Path]:
    """The .index file, or every shard of a V1 checkpoint."""
    if path.is_dir():
        path = _in_folder(path)
    if latest := _LATEST.match(head(path)):
        # The path is that of the machine that trained the model: only its last part still holds.
        prefix = re.split(r"[/\\]", latest[1].decode(errors="replace").replace("\0", ""))[-1]
        prefix = prefix.replace("?????", "00000")
        is_v1 = (path.parent / prefix).is_file()
        path = companion(path, prefix if is_v1 else f"{prefix}.index")
    if data := _DATA.fullmatch(path.name):
        return [companion(path, f"{data[1]}.index")]
    if shard := _V1_SHARD.fullmatch(path.name):
        numbers = range(max(int(shard[2]), 1))
        return [companion(path, f"{shard[1]}-{number:05}-of-{shard[2]}") for number in numbers]
    return [path]


def _in_folder(folder: Path) -> Path:
    found = sorted(folder.glob("*.index"))
    if len(found) == 1:
        return found[0]
    if (folder / "checkpoint").is_file():
        return folder / "checkpoint"
    names = ", ".join(path.stem for path in found) or "none"
    raise InputError(f"{folder} should hold one checkpoint, and holds {names}.\nName one.")
