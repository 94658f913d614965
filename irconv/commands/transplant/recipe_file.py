"""Read and write recipes. Every key is checked, so that no misspelt rule is ignored."""

from __future__ import annotations

import dataclasses
import importlib.resources
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from irconv.commands.transplant.recipe import Addition, Edit, Joint, Recipe, Wrapping
from irconv.errors import InputError
from irconv.files.toml import read_toml, suggestion

VERSION = 1
_RECORDS: dict[object, Any] = {
    "split": Joint,
    "join": Joint,
    "edit": Edit,
    "add": Addition,
    "wrapper": Wrapping,
}


def shipped() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("irconv.recipes")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_recipe(given: Path) -> Path:
    """A file, else the recipe of that name."""
    if given.is_file():
        return given
    known = shipped()
    if str(given) not in known:
        raise InputError(f"--recipe {given} is no file, and none of {', '.join(known)}.")
    return known[str(given)]


def read_recipe(path: Path) -> Recipe:
    table = read_toml(path, VERSION)
    if table.pop("version", None) is None:
        raise InputError(f"{path} does not state its format. Begin it with `version = {VERSION}`.")
    try:
        return TypeAdapter(Recipe).validate_python(table)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] == "missing")
        raise InputError(f"{path}: {_describe(faults[0])}") from None
    except InputError as error:  # a pattern is past a limit
        raise InputError(f"{path}: {error}") from None


def _describe(fault: ErrorDetails) -> str:
    *outer, key = [part for part in fault["loc"] if part != "[key]"] or [""]
    place, table, value = _place([*outer, key]), _place(outer), fault["input"]
    is_misplaced = bool(outer) and key in Recipe.__dataclass_fields__
    if fault["type"] == "missing":
        return f"`{table}` needs `{key}`."
    if fault["type"] == "unexpected_keyword_argument":
        known = (_RECORDS[outer[0]] if outer else Recipe).__dataclass_fields__
        advice = "Move it above the first table." if is_misplaced else suggestion(str(key), known)
        return f"`{place}` is an unknown key. {advice}"
    if fault["type"] != "value_error":
        return f"`{place}` should be a table, and is {value!r:.60}."
    is_entry = (
        bool(outer) and isinstance(key, str) and (outer[0] not in _RECORDS or "beside" in outer)
    )
    if is_entry and isinstance(value, dict):
        return f"`{place}` is a table. Put a name with dots in quotes."
    if is_entry and is_misplaced and isinstance(value, bool | list):
        return f"`{key}` stands in `{table}`. Move it above the first table."
    return f"`{table if '[key]' in fault['loc'] else place}`{fault['ctx']['error']}"


def _place(parts: list[int | str]) -> str:
    """`edit[1].layers[2]`, counting from 1."""
    return "".join(f"[{x + 1}]" if isinstance(x, int) else f".{x}" for x in parts).lstrip(".")


def write_recipe(recipe: Recipe, path: Path) -> None:
    path.write_text(tomli_w.dumps({"version": VERSION, **_plain(recipe)}), encoding="utf-8")


def _plain(item: Any) -> Any:
    """As TOML holds it, without the fields that have their defaults."""
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if not dataclasses.is_dataclass(item):
        return item
    plain = {}
    for field in dataclasses.fields(item):
        value = _plain(getattr(item, field.name))
        make_default = field.default_factory
        if value != _plain(make_default() if callable(make_default) else field.default):
            plain[field.name] = value
    return plain
