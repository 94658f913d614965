"""Elements whose text and attributes are always escaped, since names come from the model."""

from __future__ import annotations

import html
from collections.abc import Iterable


class Markup(str):
    """Text that is HTML already."""


Child = str | None | Iterable["Child"]


def tag(name: str, /, *children: Child, **attributes: object) -> Markup:
    """`class_` is `class`, and `text_anchor` is `text-anchor`. An attribute of None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(_plain(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{_joined(children)}</{name}>")


def _joined(child: Child) -> str:
    if child is None or isinstance(child, Markup):
        return child or ""
    return _escaped(child) if isinstance(child, str) else "".join(map(_joined, child))


def _plain(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _escaped(text: str) -> str:
    shown = (c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    return html.escape("".join(shown))
