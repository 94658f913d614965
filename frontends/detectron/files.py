"""Tell Detectron's files by their content, and pair them."""

from __future__ import annotations

import re
from pathlib import Path

from irconv.errors import InputError
from irconv.files.diagnose import file_beside, head, is_pickle
from irconv.files.joblib import read_pickle
from irconv.files.text import decode

_BODY = re.compile(r"^[ \t]*(MODEL: *\{.*)?CONV_BODY:", re.MULTILINE)


def is_cfg(path: Path) -> bool:
    return bool(_BODY.search(decode(head(path, 1 << 16)))) and not is_pickle(path)


def holds_blobs(path: Path) -> bool:
    try:
        saved = read_pickle(path)[0] if is_pickle(path) else None
    except InputError:  # the frontend of all other pickles will say why
        return False
    return isinstance(saved, dict) and ("blobs" in saved or "res2_0_branch2a_w" in saved)


def pair(source: Path, other: Path | None) -> tuple[Path, Path | None]:
    """The pickle, and the cfg if one was given, in whichever order they came."""
    if other and is_cfg(source) == is_cfg(other):
        raise InputError(f"Of {source} and {other}, one must be a cfg and the other a pickle.")
    if not is_cfg(source):
        return source, other
    if weights := other or file_beside(source, holds_blobs, "Detectron weights"):
        return weights, source
    raise InputError(f"There is no pickle of Detectron's blobs beside {source}.\nGive --weights.")


def cfg_beside(weights: Path) -> Path | None:
    advice = f"Give the right one as the source, with --weights {weights.name}."
    return file_beside(weights, is_cfg, "Detectron cfg", advice)
