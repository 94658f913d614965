"""Read a manifest: defaults, and for each model its options and targets."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irconv.commands.batch.jobs import PATH_OPTIONS, Model
from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.toml import read_toml, suggestion
from irconv.options import CONVERTING, by_keyword
from irconv.options.declaring import NAMES, TEXT
from irconv.options.values import Code, Hub, parse_names, parse_source

VERSION = 1
MAX_EXPANDED = 16 << 20
"""The characters of the defaults, times the number of models."""

_TOP_KEYS = ("version", "output", "defaults", "models")
_NOT_FOR_A_BATCH = ("output", "force", "report", "reproducer", "dump_passes")
_NAME_PART = re.compile(r"\w[^/\\:\x00-\x1f]*")
# Of the 255 and the 1,024 bytes that file systems allow, some are needed for endings and folders.
_MAX_PART_BYTES, _MAX_NAME_BYTES = 220, 768

_KINDS = {"name": TEXT, "source": TEXT} | {
    keyword.rstrip("_"): option.kind
    for keyword, option in reversed(by_keyword(*CONVERTING).items())
    if keyword not in _NOT_FOR_A_BATCH
}
_KINDS["to"] = NAMES
"""A model's keys, and what each takes."""


def read_manifest(path: Path) -> tuple[list[Model], Path | None]:
    """The models, each with whatever is wrong in its table, and the output folder if named."""
    require_model_file(path)
    top = read_toml(path, VERSION)
    if unknown_names := [key for key in top if key not in _TOP_KEYS]:
        advice = suggestion(unknown_names[0], _TOP_KEYS)
        if _spelled(unknown_names[0]) in _KINDS:
            advice = "Put it under [defaults] or [[models]]."
        raise InputError(f"{path}: `{unknown_names[0]}` is no key here. {advice}")
    defaults, tables = top.get("defaults", {}), top.get("models")
    if not isinstance(tables, list) or not tables or not all(type(t) is dict for t in tables):
        raise InputError(f"{path} lists no models. Give each a table that begins with [[models]].")
    if not isinstance(defaults, dict) or not TEXT.accepts(top.get("output", "")):
        raise InputError(f"In {path}, [defaults] must be a table and `output` a string.")
    if len(repr(defaults)) * len(tables) > MAX_EXPANDED:
        raise InputError(
            f"{path} is over {MAX_EXPANDED >> 20} MB with its defaults written out for each model."
        )
    folder = path.absolute().parent
    shared = _checked(defaults, folder)
    models = [_model(shared, _checked(table, folder), n) for n, table in enumerate(tables, 1)]
    return models, _located(top["output"], folder) if "output" in top else None


@dataclasses.dataclass
class _Table:
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """Both are by key."""


def _spelled(key: str) -> str:
    """A key may be spelled as its flag is, or as its keyword argument."""
    return "from" if key == "from_" else key.replace("-", "_")


def _checked(given: Mapping[str, Any], folder: Path) -> _Table:
    table = _Table()
    for written, value in given.items():
        if (key := _spelled(written)) not in _KINDS:
            table.faults[key] = f"`{key}` is no key here. {suggestion(key, _KINDS)}"
            continue
        if key in table.values:
            table.faults[key] = f"`{key}` is given twice."
        elif not _KINDS[key].accepts(value):
            table.faults[key] = f"`{key}` must be {_KINDS[key].words}, not {value!r:.60}."
        else:
            table.values[key] = _resolved(key, value, folder)
    return table


def _model(defaults: _Table, own: _Table, number: int) -> Model:
    options = {"from_" if k == "from" else k: v for k, v in (defaults.values | own.values).items()}
    by_key = {k: fault for k, fault in defaults.faults.items() if k not in own.values} | own.faults
    faults = list(by_key.values())
    if "source" not in options and "source" not in by_key:
        faults.append("it has no `source`.")
    source = parse_source(options.get("source", ""))
    name = options.pop("name", _name_of(source))
    if not _is_name(name):
        faults += [f"{name!r:.60} cannot be a file's name. Set `name`."] * ("source" in options)
        name = f"model {number}"
    targets = parse_names(options.pop("to", ()))
    return Model(name, options, targets, faults)


def _name_of(source: object) -> str:
    if isinstance(source, Hub):
        return source.repository.rpartition("/")[2]
    return source.name if isinstance(source, Code) else Path(str(source)).stem


def _is_name(name: str) -> bool:
    def size(text: str) -> int:
        return len(text.encode(errors="replace"))

    return size(name) <= _MAX_NAME_BYTES and all(
        _NAME_PART.fullmatch(part) and size(part) <= _MAX_PART_BYTES for part in name.split("/")
    )


def _resolved(key: str, value: Any, folder: Path) -> Any:
    """Paths are relative to the manifest."""
    if key == "source" and isinstance(parse_source(value), Hub):
        return value
    if key == "source" and isinstance(code := parse_source(value), Code):
        if isinstance(code.module, Path):
            code = dataclasses.replace(code, module=_located(str(code.module), folder))
        return str(code)
    is_file = key in ("mean", "std") and str(value).lower().endswith((".npy", ".binaryproto"))
    return str(_located(value, folder)) if is_file or key in ("source", *PATH_OPTIONS) else value


def _located(text: str, folder: Path) -> Path:
    path = Path(text.replace("\\", "/"))
    return Path.home().joinpath(*path.parts[1:]) if path.parts[:1] == ("~",) else folder / path
