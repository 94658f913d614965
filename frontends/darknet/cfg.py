"""Read a cfg as Darknet does, quirks included: the weights were trained under that reading."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from irconv import events
from irconv.errors import InputError
from irconv.files.text import read_text
from irconv.limits import LimitError

from .inert import is_inert

MAX_TEXT_BYTES = 4 << 20
MAX_ENTRIES = 500_000
MAX_LAYERS = 50_000

_TOO_LARGE = 2**31  # for C's int
_ALIASES = {
    "avg": "avgpool",
    "conn": "connected",
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "gaussian_yolo": "Gaussian_yolo",
    "local_avg": "local_avgpool",
    "lrn": "normalization",
    "max": "maxpool",
    "network": "net",
    "silence": "empty",
    "soft": "softmax",
}
_HEADING = re.compile(r"\[([\w-]{1,100})\]([#;].*)?")
_COMMENT = re.compile(r"(#|;|//).*")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class _Option:
    text: str
    line: int


@dataclass
class Section:
    """A section's options. It notes which were asked for, so that the rest can be reported."""

    path: Path
    line: int
    kind: str
    name: str
    _options: dict[str, list[_Option]] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)

    def __contains__(self, key: str) -> bool:
        return key in self._options

    def add(self, key: str, text: str, line: int) -> None:
        self._options.setdefault(key, []).append(_Option(text, line))

    def text(self, key: str, default: str = "") -> str:
        """The first value given for a key, with any comment after it: Darknet keeps those."""
        if key not in self:
            return default
        first, *later = self._options[key]
        if key not in self._asked and (others := [o for o in later if o.text != first.text]):
            self.warn(key, f"{key} is given again on line {others[0].line}. The first one counts.")
        self._asked.add(key)
        return first.text

    def choice(self, key: str, words: Sequence[str]) -> str:
        """One of `words`; the first by default."""
        word = without_comment(self.text(key, words[0]))
        if word not in words:
            raise self.error(f"{key}={word} is none of {', '.join(words)}.", key)
        return word

    def keyword(self, key: str, words: Sequence[str]) -> str:
        """One of `words`, where Darknet takes all else for the first: a word with a comment too."""
        if (text := self.text(key, words[0])) in words:
            return text
        self.warn(key, f"Darknet reads {key}={text} as {words[0]}, as does irconv.")
        return words[0]

    def integer(
        self, key: str, default: int, least: int = -_TOO_LARGE, most: int = _TOO_LARGE
    ) -> int:
        number = int(self._number(key, self.text(key), _INTEGER)) if key in self else default
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise self.error(f"{key} is {number}, and must be {bound}.", key)
        return number

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0))

    def real(self, key: str, default: float) -> float:
        return self._number(key, self.text(key), _REAL) if key in self else default

    def integers(self, key: str, *, has_comments: bool = False) -> list[int]:
        """A list in which each comma, even a last one or one in a comment, starts a number."""
        if key not in self:
            raise self.error(f"The option {key} is missing.")
        text = self.text(key)
        first, *rest = (text.partition("#")[0] if has_comments else text).split(",")
        if not all(map(_INTEGER.match, rest)):
            self.warn(
                key, f"Darknet reads a 0 after the stray comma in {key}={text}, as does irconv."
            )
        items = [first, *(item if _INTEGER.match(item) else "0" for item in rest)]
        return [int(self._number(key, item, _INTEGER)) for item in items]

    def reals(self, key: str) -> list[float]:
        items = without_comment(self.text(key)).rstrip(",")
        return [self._number(key, item, _REAL) for item in items.split(",")] if items else []

    def _number(self, key: str, text: str, form: re.Pattern[str]) -> float:
        """The number that `text` starts with, as C's atoi and atof find it."""
        match = form.match(text)
        if not match:
            raise self.error(f"{key}={self.text(key)} is not a number.", key)
        number = float(match[0])
        if not math.isfinite(number) or abs(number) >= _TOO_LARGE:
            raise self.error(f"{key}={self.text(key)} is too large.", key)
        if without_comment(text[match.end() :]).rstrip(",.0"):
            self.warn(key, f"Darknet reads {text} in {key} as {match[0]}, as does irconv.")
        return number

    def ignore(self, keys: Iterable[str], reason: str) -> None:
        for key in keys:
            if key in self:
                self.warn(key, f"{key} is ignored: {reason}")
                del self._options[key]

    def warn_of_unknown_options(self) -> None:
        unknown = [k for k in self._options if k not in self._asked and not is_inert(self.kind, k)]
        for key in unknown:
            hint = "" if key == key.lower() else " Its options are in lower case."
            self.ignore([key], f"Darknet's [{self.kind}] has no such option.{hint}")

    def warn(self, key: str, message: str) -> None:
        events.warn(f"{self._place(key)}: {message}")

    def error(self, message: str, key: str = "") -> InputError:
        return InputError(f"{self._place(key)}: {message}")

    def _place(self, key: str) -> str:
        line = self._options[key][0].line if key in self else self.line
        return f"{self.path.name}, line {line}, {self.name}"


def without_comment(text: str) -> str:
    return _COMMENT.sub("", text)


def read_cfg(path: Path) -> tuple[Section, list[Section]]:
    """The [net] section, and one section for each layer."""
    text = read_text(path, MAX_TEXT_BYTES)
    if "\0" in text.rstrip("\0"):
        raise InputError(f"{path} is not text, so it is no Darknet cfg.")
    if text.count("\n") + text.count(",") > MAX_ENTRIES:
        raise LimitError.past("lines and list items", f"{path} has over {MAX_ENTRIES:,}")
    sections: list[Section] = []
    for number, written in enumerate(text.rstrip("\0").split("\n"), 1):
        line, place = "".join(written.split()), f"{path.name}, line {number}"
        if not line or line.startswith(("#", ";")):
            continue
        key, equals, value = line.partition("=")
        if heading := _HEADING.fullmatch(line):
            kind = _ALIASES.get(heading[1].lower(), heading[1].lower())
            name = f"{kind}_{len(sections) - 1}" if sections else f"[{kind}]"
            sections.append(Section(path, number, kind, name))
        elif line.startswith("["):
            raise InputError(f"{place}: {written.strip()[:60]!r} is no heading like [maxpool].")
        elif not sections or not equals:
            events.warn(f"{place}: {written.strip()[:60]!r} is no option, and is ignored.")
        elif value:
            sections[-1].add(key, value, number)
        elif key != "anchors":  # which singleshotpose's own cfgs leave empty
            events.warn(f"{place}: {key} has no value, so Darknet's default is used.")
    if not sections or sections[0].kind != "net":
        raise InputError(f"{path} does not start with [net], as a Darknet cfg must.")
    if len(sections) == 1:
        raise InputError(f"{path} has no layers after [net].\nIs the file complete?")
    if len(sections) - 1 > MAX_LAYERS:
        raise LimitError.past("layers", f"{path} has over {MAX_LAYERS:,}")
    return sections[0], sections[1:]
