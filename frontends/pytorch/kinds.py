"""Tell PyTorch's many kinds of source apart, without importing torch."""

from __future__ import annotations

import zipfile
from enum import Enum, auto
from pathlib import Path

from irconv.errors import InputError
from irconv.files.diagnose import head
from irconv.files.stored import reading
from irconv.options.values import Code
from irconv.report import FILE_NAME

_PRE_ZIP_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class Kind(Enum):
    LIVE = auto()
    CODE = auto()
    FOLDER = auto()
    PROGRAM = auto()
    """What `torch.export` makes, live or in a .pt2 file."""
    SCRIPT = auto()
    PICKLE = auto()
    """What `torch.save` writes: weights, or a whole module."""
    PRE_ZIP = auto()
    """What it wrote before PyTorch 1.6."""
    TAR = auto()
    """What it wrote before 0.2, as torchvision's first ResNets are."""
    SAFETENSORS = auto()
    SHARDS = auto()
    """The index of weights in several files, such as model.safetensors.index.json."""


def kind_of(source: object) -> Kind | None:
    if isinstance(source, Code):
        return Kind.CODE
    if isinstance(source, Path):
        return _kind_of_path(source)
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(source).__mro__}
    if ("torch", "ExportedProgram") in classes:
        return Kind.PROGRAM
    # On Keras's torch backend, a Keras model is an nn.Module too.
    return (
        Kind.LIVE if ("torch", "Module") in classes and ("keras", "Model") not in classes else None
    )


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The files of one of PyTorch's archives, by their paths within its one folder."""
    return {info.filename.partition("/")[2]: info for info in archive.infolist()}


def _kind_of_path(path: Path) -> Kind | None:
    if path.is_dir():
        names = "model.py", "model.safetensors", FILE_NAME
        return Kind.FOLDER if all((path / name).is_file() for name in names) else None
    start = head(path, 1024)
    if start.startswith(b"PK"):
        return _kind_of_archive(path)
    if start.startswith(b"\x80") and _PRE_ZIP_MAGIC in start[:32]:
        return Kind.PRE_ZIP
    if path.name.endswith(".json") and (".index." in path.name or b'"weight_map"' in start):
        return Kind.SHARDS
    if start[257:262] == b"ustar" and start.startswith((b"././@PaxHeader", b"sys_info")):
        return Kind.TAR if path.suffix != ".tar" or ".pth" in path.suffixes else None
    return Kind.SAFETENSORS if start[4:10] == b'\0\0\0\0{"' else None


def _kind_of_archive(path: Path) -> Kind | None:
    try:
        with reading(path, "zip file"), zipfile.ZipFile(path) as archive:
            names = members(archive)
    except InputError:
        return None
    if "archive_format" in names:
        return Kind.PROGRAM
    if "data.pkl" not in names:
        return None
    return Kind.SCRIPT if "constants.pkl" in names else Kind.PICKLE
