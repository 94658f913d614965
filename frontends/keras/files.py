"""The forms that a Keras model has on disk."""

from __future__ import annotations

import json
import struct
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from irconv.errors import InputError, UnsupportedError
from irconv.files.diagnose import file_beside, head
from irconv.files.mapped import map_file

from . import config, weights
from .network import Description, release_of
from .weights import Hdf5, text

ARCHIVE, CONFIG, METADATA, WEIGHTS = (
    "model.keras",
    "config.json",
    "metadata.json",
    "model.weights.h5",
)
_HDF5, _ZIP = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"


@dataclass
class Saved:
    form: Literal["keras", "h5", "json"]
    path: Path
    root: Any
    """The model's config."""
    version: str
    stored: Hdf5 | None
    weights: Path | None = None
    """A second file, whose weights count."""
    source_code: Path | None = None
    """The model.py of a folder that irconv wrote."""

    @property
    def files(self) -> list[Path]:
        return [self.path, *filter(None, [self.weights, self.source_code])]

    def describe(self) -> Description:
        if release_of(self.version)[0] < 2:
            raise UnsupportedError(
                f"{self.path} is from Keras {self.version}, and irconv reads Keras 2 and 3.\n"
                "Load it in Keras 2.2, and save it again."
            )
        try:
            description = config.describe(self.root, self.version)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{self.path} holds a malformed model config: {error!r}") from None
        stored = Hdf5(map_file(self.weights), str(self.weights)) if self.weights else self.stored
        if stored is None:
            raise InputError(f"{self.path} describes a model without its weights. Give --weights.")
        weights.fill(description, stored)
        return description


def is_keras(path: Path) -> bool:
    if path.is_dir():
        return (path / ARCHIVE).is_file() or all((path / n).is_file() for n in (CONFIG, WEIGHTS))
    if head(path).startswith(_ZIP):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {CONFIG, METADATA} <= set(archive.namelist())
    return _is_json(path) or _has_weights(path)


def read(path: Path, weights_path: Path | None) -> Saved:
    if weights_path and not head(weights_path).startswith(_HDF5):
        raise InputError(f"{weights_path} is no HDF5 file, which Keras keeps weights in.")
    if (path / ARCHIVE).is_file():
        saved = _read_archive(path / ARCHIVE)
        saved.source_code = path / "model.py" if (path / "model.py").is_file() else None
    elif path.is_dir():
        saved = _read_unzipped(path)
    elif head(path).startswith(_ZIP):
        saved = _read_archive(path)
    elif head(path).startswith(_HDF5):
        saved = _read_hdf5(path)
    elif _is_json(path):
        saved = _read_json(path)
        saved.weights = weights_path or file_beside(path, _has_weights, "Keras weights")
    else:
        raise InputError(f"{path} is no .keras archive, HDF5 file or JSON config of a Keras model.")
    saved.weights = weights_path or saved.weights
    return saved


def _is_json(path: Path) -> bool:
    start = head(path).lstrip()
    return start.startswith(b"{") and b'"class_name"' in start and b'"layers"' in start


def _has_weights(path: Path) -> bool:
    if head(path).startswith(_HDF5):
        with suppress(InputError), Hdf5(map_file(path), str(path)).opened() as file:
            is_listed = any(key in file.attrs for key in ("model_config", "layer_names"))
            return is_listed or "layer_names0" in file.attrs or {"layers", "vars"} <= set(file)
    return False


def _parsed(data: bytes | str, path: Path) -> Any:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} holds JSON that is damaged or cut off: {error}") from None
    if not isinstance(parsed, dict):
        raise InputError(f"{path} holds JSON that describes no Keras model.")
    return parsed


def _read_json(path: Path) -> Saved:
    root = _parsed(path.read_bytes(), path)
    return Saved("json", path, root, str(root.get("keras_version", "3")), None)


def _read_hdf5(path: Path) -> Saved:
    stored = Hdf5(map_file(path), str(path))
    with stored.opened() as file:
        root, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "2")
    if root is not None:
        return Saved("h5", path, _parsed(text(root), path), text(version), stored)
    if beside := file_beside(path, _is_json, "model", "Name the one to read, and give --weights."):
        saved = _read_json(beside)
        saved.weights = path
        return saved
    raise InputError(
        f"{path} holds weights at most, and no model.\n"
        "Name the model's JSON config or .keras file as the source, and this file with --weights."
    )


def _read_unzipped(path: Path) -> Saved:
    root, about = (_parsed(bytes(map_file(path / name)), path) for name in (CONFIG, METADATA))
    stored = Hdf5(map_file(path / WEIGHTS), str(path / WEIGHTS))
    return Saved("keras", path, root, str(about.get("keras_version", "3")), stored)


def _read_archive(path: Path) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            root, about = (_parsed(archive.read(name), path) for name in (CONFIG, METADATA))
            stored = Hdf5(_member(archive, path, WEIGHTS), str(path))
    except (zipfile.BadZipFile, KeyError, EOFError, struct.error) as error:
        raise InputError(
            f"{path} is a damaged or cut-off .keras archive: {error}\nIs the download complete?"
        ) from None
    return Saved("keras", path, root, str(about.get("keras_version", "3")), stored)


def _member(archive: zipfile.ZipFile, path: Path, name: str) -> memoryview:
    """Keras does not compress, so the weights can be mapped where they lie."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED:
        return memoryview(archive.read(name))
    data = map_file(path)[member.header_offset :]
    start = 30 + sum(struct.unpack_from("<HH", data, 26))  # the local header, its name and extras
    return data[start : start + member.file_size]
