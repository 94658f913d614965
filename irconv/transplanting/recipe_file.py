"""Read and write recipes. Every key is checked, so that no misspelt rule is ignored."""

from __future__ import annotations

import dataclasses
import importlib.resources
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from irconv.errors import InputError
from irconv.files.toml import read_toml, suggestion
from irconv.transplanting import patterns
from irconv.transplanting.formats import Wrapper
from irconv.transplanting.recipe import Addition, Edit, Recipe
from irconv.transplanting.words import LIST_ROLES, ROLES

VERSION = 1
_MAX_AXES = 32
_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")

Parser = Callable[[Any, str], Any]
"""Takes a value and the words for its place in the file."""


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
        raise InputError(f"{path} does not tell its format. Begin it with `version = {VERSION}`.")
    try:
        recipe: Recipe = _RECIPE(table, "")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return recipe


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


def _require(condition: object, place: str, wanted: str, value: Any) -> Any:
    if not condition:
        raise InputError(f"`{place}` should be {wanted}, and is {value!r:.60}.")
    return value


def _text(value: Any, place: str) -> Any:
    return _require(isinstance(value, str) and value, place, "a text in quotes", value)


def _note(value: Any, place: str) -> Any:
    return value if value == "" else _text(value, place)


def _name(value: Any, place: str) -> Any:
    return _require(patterns.is_name(_text(value, place)), place, "a name without a NUL", value)


def _flag(value: Any, place: str) -> Any:
    return _require(isinstance(value, bool), place, "true or false", value)


def _index(value: Any, place: str) -> Any:
    return _require(type(value) is int and value >= 0, place, "a whole number from 0 up", value)


def _count(value: Any, place: str) -> Any:
    return _require(type(value) is int and value > 0, place, "a whole number from 1 up", value)


def _epsilon(value: Any, place: str) -> Any:
    is_valid = type(value) in (int, float) and 0 <= value < 1
    return float(_require(is_valid, place, "a number from 0 to below 1", value))


def _numbers(value: Any, place: str) -> Any:
    try:
        is_valid = np.asarray(value).dtype.kind in "bif"
    except ValueError:
        is_valid = False
    return _require(is_valid, place, "a number or a list of numbers", value)


def _datum(value: Any, place: str) -> Any:
    return _require(isinstance(value, int | float | str), place, "a number or a text", value)


def _pattern(value: Any, place: str) -> Any:
    try:
        patterns.compiled(_text(value, place))
    except re.error as error:
        raise InputError(f"`{place}` has {value!r:.80}, no regular expression: {error}.") from None
    return value


def _check_template(pattern: str, template: str, place: str) -> None:
    patterns.matches([pattern], "")  # within the time limit, before `sub` does so without
    try:
        patterns.compiled(pattern).sub(template, "")
    except (re.error, IndexError) as error:
        raise InputError(f"`{place}`: {template!r} does not fit {pattern!r}: {error}.") from None


def _one_of(*choices: str) -> Parser:
    def parse(value: Any, place: str) -> Any:
        if _text(value, place) not in choices:
            raise InputError(f"`{place}` has {value!r}. {suggestion(value, choices)}")
        return value

    return parse


def _list(item: Parser) -> Parser:
    """One item alone stands for a list of it."""

    def parse(value: Any, place: str) -> Any:
        items = value if isinstance(value, list) else [value]
        return [item(each, f"{place}[{number}]") for number, each in enumerate(items, 1)]

    return parse


def _permutation(value: Any, place: str) -> Any:
    order = _list(_index)(value, place)
    is_valid = sorted(order) == list(range(len(order)))
    return _require(is_valid, place, "the numbers from 0 up, each once, in some order", order)


def _shape(value: Any, place: str) -> Any:
    sizes = _list(_index)(value, place)
    return _require(len(sizes) <= _MAX_AXES, place, f"at most {_MAX_AXES} sizes", sizes)


def _table(key: Parser, item: Parser) -> Parser:
    def parse(value: Any, place: str) -> Any:
        _require(isinstance(value, dict), place, "a table", value)
        for name, each in value.items():
            if isinstance(each, dict):
                raise InputError(f"`{place}.{name}` is a table. Put a name with dots in quotes.")
            if name in Recipe.__dataclass_fields__ and isinstance(each, bool | list):
                raise InputError(f"`{name}` stands in `{place}`. Move it above the first table.")
        return {key(name, place): item(each, f"{place}.{name}") for name, each in value.items()}

    return parse


def _record(kind: Callable[..., Any], fields: Mapping[str, Parser], *required: str) -> Parser:
    def parse(value: Any, place: str) -> Any:
        _require(isinstance(value, dict), place, "a table", value)
        prefix = f"{place}." if place else ""
        if strangers := [key for key in value if key not in fields]:
            advice = suggestion(strangers[0], fields)
            if strangers[0] in Recipe.__dataclass_fields__:
                advice = "Move it above the first table."
            raise InputError(f"`{prefix}{strangers[0]}` is an unknown key. {advice}")
        if missing := [key for key in required if key not in value]:
            raise InputError(f"`{place}` needs `{missing[0]}`.")
        return kind(**{key: fields[key](each, prefix + key) for key, each in value.items()})

    return parse


def _groups(value: Any, place: str) -> Any:
    groups = _table(_text, _list(_one_of(*LIST_ROLES)))(value, place)
    for length, roles in groups.items():
        named = [role for role in roles if role != "skip"]
        is_valid = length == str(len(roles)) and len(set(named)) == len(named)
        _require(is_valid, f"{place}.{length}", f"a list of {length} different roles", roles)
    return groups


def _rename_patterns(value: Any, place: str) -> Any:
    table = _table(_pattern, _text)(value, place)
    for pattern, template in table.items():
        _check_template(pattern, template, place)
    return table


def _edit(value: Any, place: str) -> Any:
    fields = {"layers": _list(_pattern), "axes": _count, "transpose": _permutation, "flip": _flag}
    edit = _record(Edit, fields | {"reorder_rows": _permutation, "flattens": _count})(value, place)
    if not (edit.transpose or edit.flip is not None or edit.reorder_rows or edit.flattens):
        raise InputError(f"`{place}` needs transpose, flip, reorder_rows or flattens.")
    return edit


def _addition(value: Any, place: str) -> Any:
    fields = {"name": _name, "value": _numbers, "beside": _pattern, "shape": _shape}
    added = _record(Addition, fields | {"dtype": _one_of(*_TYPES)}, "name", "value")(value, place)
    if added.beside:
        _check_template(added.beside, added.name, place)
    return added


_RECIPE = _record(
    Recipe,
    {
        "description": _note,
        "to": _text,
        **dict.fromkeys(["partial", "swap_rb", "fuse_bn", "weights_alone"], _flag),
        **dict.fromkeys(["image_layers", "drop"], _list(_pattern)),
        "filters": _one_of("oihw", "hwio"),
        "dense": _one_of("oi", "io"),
        "epsilon": _epsilon,
        "groups": _groups,
        "rename": _table(_text, _name),
        "rename_pattern": _rename_patterns,
        "words": _table(_one_of(*ROLES), _name),
        "edit": _list(_edit),
        "add": _list(_addition),
        "wrapper": _record(Wrapper, {"key": _text, "beside": _table(_text, _datum)}, "key"),
    },
)
