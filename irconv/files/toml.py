"""Read a TOML file that a user wrote, within limits that let its values be shown and used."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from irconv.errors import InputError
from irconv.files.diagnose import head
from irconv.files.text import decode
from irconv.limits import MAX_DEPTH

MAX_BYTES = 2 << 20
MAX_TEXT = 4096

# tomllib's time and memory grow with the square of the number of a key's dotted parts.
_PART = r"""(?:[\w-]++|'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+")"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_PART}[ \t]*+){{{2 * MAX_DEPTH}}}")
_TOO_DEEP = f"nests over {MAX_DEPTH} deep"


def read_toml(path: Path, version: int) -> dict[str, Any]:
    """The top table. If it tells its `version`, that must be this one."""
    data = head(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, too large for a file of settings.")
    table = _parse(decode(data), path)
    if excess := _excess(table, MAX_DEPTH):
        raise InputError(f"{path} {excess}.")
    found = table.get("version", version)
    if isinstance(found, bool) or found != version:
        advice = " Upgrade irconv." * (type(found) is int and found > version)
        advice += " Write it without quotes." * (found == str(version))
        raise InputError(
            f"{path} has version {found!r:.60}, and this irconv reads {version}.{advice}"
        )
    return table


def suggestion(word: str, known: Collection[str]) -> str:
    """What to write for an unknown key or value."""
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from {', '.join(known)}."


def _parse(text: str, path: Path) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise InputError(f"{path} {_TOO_DEEP}.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} {_TOO_DEEP}.") from None
    except ValueError as error:
        advice = "\nA text with a backslash goes in 'single quotes'." * ("\\" in str(error))
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from None


def _excess(value: object, depth: int) -> str | None:
    """Which limit the value is past, if any."""
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        found = (_excess(part, depth - 1) for part in parts)
        return next(filter(None, found), None) if depth else _TOO_DEEP
    if isinstance(value, str) and len(value) > MAX_TEXT:
        return f"has a text of over {MAX_TEXT:,} characters: {value[:30]!r}..."
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "has a whole number that 64 bits cannot hold"
    return None
