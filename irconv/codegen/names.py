"""Turn the names in a model into identifiers."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from irconv.graph.modules import Scope, is_index

BUILTINS = frozenset(dir(builtins)) - {"input"}
"""What a variable should not shadow. `input` is the frameworks' own word for a parameter."""
_MAX_LENGTH = 100


def identifier(name: str, fallback: str = "layer") -> str:
    """ASCII letters, digits and `_`, beginning with a letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.sub(r"[^A-Za-z0-9]+", "_", plain)[-_MAX_LENGTH:].strip("_")
    if not words[:1].isalpha():
        return f"{fallback}_{words}".rstrip("_")
    return f"{words}_" if keyword.iskeyword(words) else words


def short_name(name: str, fallback: str) -> str:
    """A variable's name for the result of a layer: `encoder.layer.0.query` gives `query`."""
    parts = name.split(".")
    last = max((i for i, part in enumerate(parts) if not part.isdecimal()), default=0)
    return identifier("_".join(parts[last:]), fallback).lower()


def kind_of(path: Scope, classes: Mapping[Scope, str]) -> str:
    """A module's class. Without one, it is called after itself, and an item after its list."""
    words = (re.sub(r"_?\d+$", "", part) for part in reversed(path))
    named = next(filter(None, words), "block")
    return classes.get(path) or (named.removesuffix("s") if path and is_index(path[-1]) else named)


def class_name(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier(name, "Block").split("_"))


def function_name(name: str) -> str:
    """`BertSelfAttention` gives `bert_self_attention`."""
    starts = r"(?<=[^\W_])(?=[A-Z][a-z]|MLP$|FFN$)|(?<=[a-z]{2})(?=[A-Z])"
    return identifier(re.sub(starts, "_", name).lower(), "block")


class Namespace:
    """Hands out each identifier once."""

    def __init__(self, reserved: Iterable[str] = (), separator: str = "_") -> None:
        self._separator = separator
        self._taken = set(reserved)
        self._repeats = Counter[str]()

    def claim(self, name: str, fallback: str = "layer") -> str:
        unique = base = identifier(name, fallback)
        while unique in self._taken:
            self._repeats[base] += 1
            unique = (
                f"{base.rstrip('_')}{self._separator}{self._repeats[base] + (not self._separator)}"
            )
        self._taken.add(unique)
        return unique
