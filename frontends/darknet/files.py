"""Tell a network's two files apart, and find the one that was not given."""

from __future__ import annotations

import re
import struct
from pathlib import Path

from irconv.errors import InputError
from irconv.files.diagnose import file_beside, head
from irconv.files.text import decode

_NET_SECTION = re.compile(r"^[ \t]*\[[ \t]*net(work)?[ \t]*\]", re.MULTILINE | re.IGNORECASE)


def looks_like_cfg(path: Path) -> bool:
    return bool(_NET_SECTION.search(decode(head(path, 1 << 16))))


def looks_like_weights(path: Path) -> bool:
    """Whether a file starts with a Darknet version, as `yolov4.conv.137` does."""
    start = head(path, 16)
    if len(start) < 16 or ".data-0" in path.name:  # a checkpoint's data may begin with zeros
        return False
    major, minor, revision = struct.unpack_from("<3I", start)
    return bool(major == 0 and minor < 10 and revision < 100)


def find_pair(source: Path, other: Path | None) -> tuple[Path, Path]:
    """The cfg and the weights, whichever of them was given, and in whichever order."""
    for path in source, other:
        if path and path.is_dir():
            raise InputError(f"{path} is a folder. Name the .cfg or .weights file in it.")
    if other is None:
        return (_cfg_for(source), source) if _is_weights(source) else (source, _weights_for(source))
    if looks_like_cfg(source) and looks_like_cfg(other):
        raise InputError(f"{source} and {other} are both cfg files. Give --weights the .weights.")
    if _is_weights(source) and _is_weights(other):
        raise InputError(f"{source} and {other} both hold weights. One of them must be the cfg.")
    return (other, source) if _is_weights(source) or looks_like_cfg(other) else (source, other)


def _is_weights(path: Path) -> bool:
    is_named_so = path.suffix.lower() == ".weights"
    return looks_like_weights(path) or (is_named_so and not looks_like_cfg(path))


def _weights_for(cfg: Path) -> Path:
    if found := file_beside(cfg, _is_weights, "weights"):
        return found
    raise InputError(f"There is no .weights file beside {cfg}.\nName it with --weights.")


def _cfg_for(weights: Path) -> Path:
    advice = f"Convert the cfg, with --weights {weights}."
    if found := file_beside(weights, looks_like_cfg, "cfg", advice):
        return found
    raise InputError(f"{weights} holds only numbers, and there is no cfg beside it.\n{advice}")
