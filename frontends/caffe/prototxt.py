"""Protobuf's text format, parsed without a schema, so that any fork's fields get through."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from irconv.errors import InputError
from irconv.limits import LimitError, check_depth

MAX_FIELDS = 1_000_000

_TOKEN = re.compile(
    r"""(?P<space> (?: \s+ | \#[^\n]* )++ )
      | (?P<string> "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' )
      | (?P<word> (?:-\s*)? [\w.] [\w.+/-]* )
      | (?P<mark> . )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|[xX][0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CLOSERS = {"{": "}", "<": ">"}


class Scalar(NamedTuple):
    text: str
    line: int


class Block(NamedTuple):
    fields: dict[str | int, list[Scalar | Block]]
    line: int


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def parse(text: str) -> Block:
    return _Parser(text).block("", "", line=1, depth=0)


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise LimitError.past("fields", f"it has over {MAX_FIELDS:,}")


def decode_name(data: bytes) -> str:
    """Caffe compares names as bytes, in whatever encoding the editor used."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup != "space":
            yield _Token(match.lastgroup or "", match[0], line)
        line += match[0].count("\n")
    yield _Token("end", "", line)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._field_count = 0

    def block(self, name: str, closer: str, line: int, depth: int) -> Block:
        check_depth(depth)
        block = Block({}, line)
        while self._next.text != closer:
            if self._next.kind == "end":
                raise InputError(
                    f"line {line}: the text ends before this `{name}` is closed.\n"
                    f"Is the file complete, or is a `{closer}` missing?"
                )
            field = self._field_name()
            block.fields.setdefault(field, []).extend(self._values(field, depth))
            self._skip(",", ";")
        self._take()
        return block

    def _field_name(self) -> str:
        if self._skip("["):  # an extension
            name = self._take().text
            self._expect("]")
            return name
        if not self._next.text.isidentifier():
            raise self._unexpected("a field's name")
        return self._take().text

    def _values(self, field: str, depth: int) -> list[Scalar | Block]:
        if not self._skip(":") and self._next.text not in ("{", "<", "["):
            raise self._unexpected(f"`:` or `{{` after `{field}`")
        if not self._skip("["):
            return [self._value(field, depth)]
        values: list[Scalar | Block] = []
        while not self._skip("]"):
            if values:
                self._expect(",")
            values.append(self._value(field, depth))
        if not values:
            self._count_field()
        return values

    def _value(self, field: str, depth: int) -> Scalar | Block:
        kind, text, line = self._next
        self._count_field()
        if self._skip(*_CLOSERS):
            return self.block(field, _CLOSERS[text], line, depth + 1)
        if kind == "word":
            return Scalar("".join(self._take().text.split()), line)
        if kind != "string":
            raise self._unexpected(f"a value for `{field}`")
        pieces = []
        while self._next.kind == "string":
            pieces.append(_ESCAPE.sub(_unescape, self._take().text[1:-1].encode()))
        return Scalar(decode_name(b"".join(pieces)), line)

    def _count_field(self) -> None:
        self._field_count += 1
        check_field_count(self._field_count)

    def _take(self) -> _Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _skip(self, *marks: str) -> bool:
        return self._next.text in marks and bool(self._take())

    def _expect(self, mark: str) -> None:
        if not self._skip(mark):
            raise self._unexpected(f"`{mark}`")

    def _unexpected(self, wanted: str) -> InputError:
        kind, text, line = self._next
        if kind == "end":
            found = "the text ends.\nIs the file complete?"
        elif text in "\"'":
            found = "a quote opens that this line does not close."
        elif text in "\u201c\u201d\u201e\u2018\u2019":
            found = f'there is a typographic quote, {text}. Replace such quotes with ".'
        elif text == "\x1b":
            found = "there is a terminal's colour code. Save the text without colours."
        else:
            found = f"there is {text[:40]!r}."
        return InputError(f"line {line}: {wanted} should follow, and {found}")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[0] in b"01234567":
        return bytes([int(code, 8) & 0xFF])
    if len(code) == 1:
        return bytes([_CONTROLS.get(code[0], code[0])])
    number = int(code[1:], 16)
    if code[0] in b"xX":
        return bytes([number])
    return chr(min(number, 0x10FFFF)).encode(errors="replace")
