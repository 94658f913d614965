"""From the keyword arguments of the Python interface to the groups of options."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from irconv.files.pictures import Pixels
from irconv.options import (
    Checking,
    Editing,
    Reading,
    Writing,
    parse_names,
    parse_shapes,
    parse_source,
    parse_types,
)

Keywords = Mapping[str, Any]
"""Each group takes its own, and a keyword that is absent has its default."""


def reading(given: Keywords) -> Reading:
    return Reading(
        source=parse_source(given["source"]),
        weights=_path(given, "weights"),
        format=given.get("from_"),
        dialect=given.get("dialect"),
        input_shapes=parse_shapes(given.get("input_shape")),
        inputs=parse_names(given.get("inputs")),
        outputs=parse_names(given.get("outputs")),
        input_types=parse_types(given.get("input_shape")),
        sample=_path(given, "sample"),
        trust=given.get("trust", False),
        weights_key=given.get("weights_key"),
        untrained=given.get("untrained", False),
    )


def editing(given: Keywords) -> Editing:
    as_given = {name: given[name] for name in Editing.__dataclass_fields__ if name in given}
    as_given["calibrate"] = _path(given, "calibrate")
    return Editing(**as_given)


def checking(given: Keywords) -> Checking:
    return Checking(
        verify=given.get("verify", True),
        sample=_path(given, "sample"),
        expect=_path(given, "expect"),
        tolerance=given.get("tolerance"),
        pixels=Pixels.parse(given["pixels"]) if given.get("pixels") else None,
    )


def writing(given: Keywords) -> Writing:
    return Writing(
        output=Path(given["output"]),
        target=given.get("to"),
        force=given.get("force", False),
        report=_path(given, "report"),
        engine=given.get("engine"),
        dump_passes=_path(given, "dump_passes"),
    )


def conversion(given: Keywords) -> tuple[Reading, Editing, Checking, Writing]:
    return reading(given), editing(given), checking(given), writing(given)


def verification(given: Keywords) -> tuple[Reading, Reading | None, Editing, Checking, Path | None]:
    """B's keywords are A's, with `_b` at their end."""
    names = "weights", "weights_key", "from_", "dialect", "input_shape", "outputs"
    second = {name: given[f"{name.rstrip('_')}_b"] for name in names}
    shared = {name: given[name] for name in ("trust", "untrained")}
    b = reading(second | shared | {"source": given["b"]})
    a = reading({**given, "source": given["a"]})
    options = editing(given), checking(given), _path(given, "report")
    return a, None if given["b"] is None else b, *options


def _path(given: Keywords, name: str) -> Path | None:
    return None if given.get(name) is None else Path(given[name])
