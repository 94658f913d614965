"""Read a manifest: defaults, and for each model its options and targets."""

from __future__ import annotations

import difflib
import inspect
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import irconv
from irconv.batching.jobs import PATH_OPTIONS, Model
from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.text import read_text
from irconv.options import Code, parse_names, parse_source

VERSION = 1

_TOP_KEYS = ("version", "output", "defaults", "models")
_NOT_FOR_A_BATCH = ("output", "force", "report", "dump_passes")
_NAME = re.compile(r"\w[^/\\:\x00-\x1f]{0,150}(/\w[^/\\:\x00-\x1f]{0,150})*")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _one_or_list(is_item: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: all(map(is_item, value)) if isinstance(value, list) else is_item(value)


def _is_shapes(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(axes, list | str) for axes in value.values())
    return _one_or_list(_is_text)(value)


_Kind = tuple[str, Callable[[object], bool]]
_TEXT: _Kind = ("a string", _is_text)
_SWITCH: _Kind = ("true or false", lambda value: isinstance(value, bool))
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys(["to", "inputs", "outputs"], ("names", _one_or_list(_is_text))),
    **dict.fromkeys(["tolerance", "score_threshold", "iou_threshold"], ("a number", _is_number)),
    **dict.fromkeys(
        ["mean", "std"],
        ("numbers or a file", lambda value: _is_text(value) or _one_or_list(_is_number)(value)),
    ),
    "opset": ("a whole number", lambda value: type(value) is int),
    "input_shape": ("a table of shapes, such as { data = [1, 3, 224, 224] }", _is_shapes),
}


def read_manifest(path: Path) -> tuple[list[Model], Path | None]:
    """The models, each with whatever is wrong in its table, and the output folder if named."""
    require_model_file(path)
    try:
        top = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        advice = "\nIn a path, write / or \\\\, or use 'single quotes'." * ("\\" in str(error))
        raise InputError(f"{path} is no valid TOML: {error}{advice}") from None
    if (version := top.get("version", VERSION)) != VERSION:
        raise InputError(f"{path} is of version {version!r}, and this irconv reads {VERSION}.")
    if strangers := [key for key in top if key not in _TOP_KEYS]:
        raise InputError(f"{path}: {_unknown(strangers[0], _TOP_KEYS)}")
    defaults, tables = top.get("defaults", {}), top.get("models")
    if not isinstance(tables, list) or not tables or not all(type(t) is dict for t in tables):
        raise InputError(f"{path} lists no models. Give each a table that begins with [[models]].")
    if not isinstance(defaults, dict) or not _is_text(top.get("output", "")):
        raise InputError(f"In {path}, [defaults] must be a table and `output` a string.")
    folder = path.absolute().parent
    models = [
        _model(_spelled(defaults) | _spelled(table), folder, number)
        for number, table in enumerate(tables, 1)
    ]
    return models, _located(top["output"], folder) if "output" in top else None


def _spelled(table: Mapping[str, Any]) -> dict[str, Any]:
    """A key may be spelled as its flag is."""
    return {{"from": "from_"}.get(k, k.replace("-", "_")): value for k, value in table.items()}


def _model(table: dict[str, Any], folder: Path, number: int) -> Model:
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(irconv.convert).parameters.items()
        if name not in _NOT_FOR_A_BATCH
    } | {"name": None}
    faults = [] if "source" in table else ["it has no `source`."]
    options = {}
    for key, value in table.items():
        kind, fits = _SWITCH if isinstance(defaults.get(key), bool) else _KINDS.get(key, _TEXT)
        if key not in defaults:
            faults.append(_unknown(key, defaults))
        elif not fits(value):
            faults.append(f"`{key}` must be {kind}, not {value!r}.")
        else:
            options[key] = _resolved(key, value, folder)
    source = parse_source(options.get("source", ""))
    name = options.pop("name", source.name if isinstance(source, Code) else Path(str(source)).stem)
    if not _NAME.fullmatch(name):
        faults += [f"{name!r} cannot be a file's name. Set `name`."] * ("source" in options)
        name = f"model {number}"
    return Model(name, options, parse_names(options.pop("to", ())), faults)


def _resolved(key: str, value: Any, folder: Path) -> Any:
    """Paths are relative to the manifest."""
    is_file = key in ("mean", "std") and str(value).lower().endswith((".npy", ".binaryproto"))
    if key == "source" and isinstance(code := parse_source(value), Code):
        is_file = isinstance(code.module, Path)
    elif key == "source":
        is_file = True
    return str(_located(value, folder)) if is_file or key in PATH_OPTIONS else value


def _located(text: str, folder: Path) -> Path:
    path = Path(text.replace("\\", "/"))
    return Path.home().joinpath(*path.parts[1:]) if path.parts[:1] == ("~",) else folder / path


def _unknown(key: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(key.lower(), known, 1)
    return f"`{key}` is no key here." + (
        f" Did you mean `{close[0].rstrip('_')}`?" if close else ""
    )
