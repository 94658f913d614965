"""The forms that a Keras model has on disk."""

from __future__ import annotations

import importlib.metadata
import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from irconv.errors import InputError, UnsupportedError
from irconv.files.archives import Archive
from irconv.files.diagnose import file_beside, head, is_hdf5
from irconv.files.mapped import map_file
from irconv.files.stored import reading
from irconv.files.text import MAX_BYTES
from irconv.limits import MAX_DEPTH, LimitError

from . import config, weights
from .hdf5 import Hdf5, text
from .network import Description, release_of

ARCHIVE = "model.keras"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_ZIP = b"PK\x03\x04"
_MAX_DEPTH = 4 * MAX_DEPTH  # each model within a model takes three levels of JSON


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
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            reason = repr(error)[:300]
            raise InputError(f"{self.path} holds a malformed model config: {reason}") from None
        stored = Hdf5(self.weights) if self.weights else self.stored
        if stored is None:
            raise InputError(f"{self.path} describes a model without its weights. Give --weights.")
        weights.fill(description, stored)
        return description


def is_keras(path: Path) -> bool:
    if path.is_dir():
        return (path / ARCHIVE).is_file() or all((path / n).is_file() for n in (CONFIG, WEIGHTS))
    if head(path).startswith(_ZIP):
        with suppress(InputError), reading(path, "zip file"), zipfile.ZipFile(path) as archive:
            return {CONFIG, METADATA} <= set(archive.namelist())
    return _is_json(path) or _has_weights(path)


def read(path: Path, weights_path: Path | None) -> Saved:
    if weights_path and not is_hdf5(weights_path):
        raise InputError(f"{weights_path} is no HDF5 file, which Keras keeps weights in.")
    if (path / ARCHIVE).is_file():
        saved = _read_archive(path / ARCHIVE)
        saved.source_code = path / "model.py" if (path / "model.py").is_file() else None
    elif path.is_dir():
        saved = _read_unzipped(path)
    elif head(path).startswith(_ZIP):
        saved = _read_archive(path)
    elif is_hdf5(path):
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
    if is_hdf5(path):
        with suppress(InputError), Hdf5(path).opened() as file:
            is_listed = any(key in file.attrs for key in ("model_config", "layer_names"))
            return is_listed or "layer_names0" in file.attrs or {"layers", "vars"} <= set(file)
    return False


def _parsed(data: memoryview | str, path: Path) -> Any:
    if len(data) > MAX_BYTES:
        raise LimitError.past("text", f"the JSON of {path} is over {MAX_BYTES >> 20} MB")
    too_deep = LimitError.past("nesting", f"the JSON of {path} nests over {_MAX_DEPTH} deep")
    try:
        parsed = json.loads(data if isinstance(data, str) else bytes(data))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path} holds JSON that is damaged or cut off: {error}") from None
    if not isinstance(parsed, dict):
        raise InputError(f"{path} holds JSON that describes no Keras model.")
    level: list[Any] = [parsed]
    for _ in range(_MAX_DEPTH):
        items = (x for nest in level for x in (nest.values() if isinstance(nest, dict) else nest))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return parsed


def _version(about: dict[str, Any], root: Any) -> str:
    """If none is named, that of the installed Keras, which is what would load the model."""
    if "keras_version" in about:
        return str(about["keras_version"])
    configs = (entry.get("config") for entry in config.objects(root))
    is_old = any(isinstance(keys, dict) and "batch_input_shape" in keys for keys in configs)
    package, major = ("tf_keras", "2") if is_old else ("keras", "3")
    with suppress(importlib.metadata.PackageNotFoundError):
        if (installed := importlib.metadata.version(package)).startswith(f"{major}."):
            return installed
    return major


def _read_json(path: Path) -> Saved:
    root = _parsed(map_file(path), path)
    return Saved("json", path, root, _version(root, root), None)


def _read_hdf5(path: Path) -> Saved:
    stored = Hdf5(path)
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
    root, about = (_parsed(map_file(path / name), path) for name in (CONFIG, METADATA))
    return Saved("keras", path, root, _version(about, root), Hdf5(path / WEIGHTS))


def _read_archive(path: Path) -> Saved:
    with reading(path, ".keras archive"), Archive(path) as archive:
        archive.verify_checksums()
        *texts, stored = (archive.content(archive.getinfo(n)) for n in (CONFIG, METADATA, WEIGHTS))
    root, about = (_parsed(data, path) for data in texts)
    return Saved("keras", path, root, _version(about, root), Hdf5(path, stored))
