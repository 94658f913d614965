"""Read a pickle, of Python 2 or 3, as data. Nothing that it names is imported or called.

`pickle.Unpickler` with an allow-list would do less: it copies every array, allocates whatever a
length field asks for, and hands the file's values to the `__setstate__` of numpy's C code.
"""

from __future__ import annotations

import codecs
import pickletools
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from irconv.limits import MAX_NAME_LENGTH, LimitError

MAX_STEPS = 5_000_000
_MAX_INTEGER_BYTES = 2048  # about as long as Python reads one from text

Makers = Mapping[str, Callable[..., object]]
"""The allow-list: for each dotted name, our own function that is called in its place."""

_ORDERED_DICT = "collections.OrderedDict"
_OPCODES = {ord(opcode.code): opcode.name for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMBERS = {"BININT": "<i", "BININT1": "B", "BININT2": "<H", "BINFLOAT": ">d"}
_MEMO_KEYS = {"BINPUT": "B", "LONG_BINPUT": "<I", "BINGET": "B", "LONG_BINGET": "<I"}
_LENGTHS = {
    **dict.fromkeys(("SHORT_BINSTRING", "SHORT_BINBYTES", "SHORT_BINUNICODE", "LONG1"), "B"),
    **dict.fromkeys(("BINSTRING", "BINBYTES", "BINUNICODE", "LONG4"), "<I"),
    **dict.fromkeys(("BINBYTES8", "BINUNICODE8", "BYTEARRAY8"), "<Q"),
}


class ForbiddenGlobalError(Exception):
    """The pickle names a class or function that is not on the allow-list."""


@dataclass(frozen=True)
class Global:
    name: str


@dataclass
class Unbuilt:
    """An object that awaits its state. What `build` makes of that takes its place."""

    build: Callable[[Any], object]
    memo_keys: list[str] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Inert:
    """Stands in for an object whose class or function is not on the allow-list."""

    origin: str
    state: object = field(default=None, repr=False)


def as_text(value: object) -> str:
    """Python 2's `str` serves for text and for bytes, and only its reader knows which it is."""
    if isinstance(value, memoryview):
        return str(value, "utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where text should")
    return value


def as_bytes(value: object) -> memoryview:
    if isinstance(value, memoryview):
        return value
    return memoryview(as_text(value).encode("utf-8", "surrogateescape"))


def _pairs(items: list[Any]) -> object:
    return zip(items[::2], items[1::2], strict=True)


def _key_text(key: object) -> str:
    """Keys serve only as names. And a file can choose integers or tuples whose hashes collide."""
    parts = key[:8] if isinstance(key, tuple) else (key,)
    return "/".join(map(_part_text, parts))[: MAX_NAME_LENGTH + 1]


def _part_text(part: Any) -> str:
    if isinstance(part, str | memoryview):
        return as_text(part[: MAX_NAME_LENGTH + 1])
    is_short = isinstance(part, int) and part.bit_length() <= 64
    return str(part) if is_short or isinstance(part, float | np.number) else "_"


class Unpickler:
    """Gives plain Python data. Bytes come as views on `data`, sets as lists, and keys as text."""

    skips_strangers: ClassVar[bool] = False
    """Whether a name that is not on the allow-list gives an `Inert`, and not an error."""

    def __init__(self, data: memoryview, makers: Makers) -> None:
        self.rest = data
        """What is still unread."""
        self._makers = makers
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[str, object] = {}
        self._steps = iter(range(MAX_STEPS))
        self._allowance = 4 * len(data) + MAX_STEPS

    def load(self) -> Any:
        """The next pickle, which may lie within the one that is being read."""
        around = self._stack, self._outer, self._memo
        self._stack, self._outer, self._memo = [], [], {}
        for _ in self._steps:
            opcode = _OPCODES.get(self.take(1)[0], "an unknown opcode")
            if opcode == "STOP":
                loaded = self._stack.pop()
                self._stack, self._outer, self._memo = around
                return loaded
            if not self._change(opcode):
                made = self._make(opcode)  # may close a mark, and so change the stack
                self._stack.append(made)
        raise LimitError.past("pickles", f"it has over {MAX_STEPS:,} instructions")

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise EOFError(f"at least {size - len(self.rest):,} more bytes should follow")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def persistent(self, saved: Any) -> object:
        """What the pickle refers to and does not hold, as `torch.save` does its storages."""
        raise ValueError("it has BINPERSID, which no pickle of arrays has")

    def _change(self, opcode: str) -> bool:
        """Carry out an opcode that makes no new object, if it is one."""
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                key = str(len(self._memo)) if opcode == "MEMOIZE" else self._memo_key(opcode)
                self._memo[key] = self._stack[-1]
                if isinstance(top := self._stack[-1], Unbuilt):
                    top.memo_keys.append(key)
            case "MARK":
                self._outer.append(self._stack)
                self._stack = []
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._marked()
                if not isinstance(self._stack[-1], Inert):
                    list.extend(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._marked()
                if not isinstance(self._stack[-1], Inert):
                    self._filled(self._stack[-1], _pairs(items))
            case "BUILD":
                self._build(*self._pop(2))
            case "POP" | "POP_MARK":
                self._pop(1) if opcode == "POP" and self._stack else self._marked()
            case "PROTO" | "FRAME":
                self.take(1 if opcode == "PROTO" else 8)
            case _:
                return False
        return True

    def _make(self, opcode: str) -> object:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[self._memo_key(opcode)]
            case "DUP":
                return self._stack[-1]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "LIST" | "FROZENSET":
                return self._marked()
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "DICT":
                return self._filled({}, _pairs(self._marked()))
            case "GLOBAL":
                return self._global(self._line().decode(), self._line().decode())
            case "STACK_GLOBAL":
                return self._global(*map(_part_text, self._pop(2)))
            case "REDUCE" | "NEWOBJ":
                return self._call(*self._pop(2))
            case "NEWOBJ_EX":
                return self._call(*self._pop(3)[:2])
            case "BINPERSID":
                self._charge(self._stack[-1])
                return self.persistent(self._stack.pop())
            case "INST":
                return self._call(self._make("GLOBAL"), self._marked())
            case "OBJ":
                maker, *arguments = self._marked()
                return self._call(maker, arguments)
        return self._literal(opcode)

    def _literal(self, opcode: str) -> object:
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _NUMBERS:
            return self._number(_NUMBERS[opcode])
        if opcode in _LENGTHS:
            data = self.take(self._number(_LENGTHS[opcode]))
            if opcode.startswith("LONG"):
                if len(data) > _MAX_INTEGER_BYTES:
                    raise ValueError("an integer has thousands of digits")
                return int.from_bytes(data, "little", signed=True)
            if "UNICODE" in opcode:
                return str(data, "utf-8", "surrogatepass")
            return as_text(data) if opcode == "SHORT_BINSTRING" else data
        match opcode:
            case "INT" | "LONG":
                line = self._line()
                return line == b"01" if line in (b"00", b"01") else int(line.rstrip(b"L"))
            case "FLOAT":
                return float(self._line())
            case "UNICODE":
                return self._line().decode("raw-unicode-escape")
            case "STRING":
                data = memoryview(codecs.escape_decode(self._line()[1:-1])[0])
                return as_text(data) if len(data) < 256 else data
        raise ValueError(f"it has {opcode}, which no pickle of arrays has")

    def _global(self, module: str, name: str) -> Global:
        dotted = f"{module[:100]}.{name[:100]}"
        if not (self._is_allowed(dotted) or self.skips_strangers):
            raise ForbiddenGlobalError(dotted)
        return Global(dotted)

    def _call(self, maker: object, arguments: object) -> object:
        if isinstance(maker, Inert):
            return Inert(maker.origin)
        if not isinstance(maker, Global) or not isinstance(arguments, tuple | list):
            raise TypeError("it calls what is no function")
        if not self._is_allowed(maker.name):
            return Inert(maker.name)
        self._charge(arguments)
        if maker.name == _ORDERED_DICT:  # Python 2 gives it a list of pairs
            return self._filled({}, arguments[0] if arguments else ())
        return self._makers[maker.name](*arguments)

    def _build(self, target: object, state: object) -> None:
        if isinstance(target, Unbuilt):
            self._charge(state)
            keys, target = target.memo_keys, target.build(state)
            while keys:
                self._memo[keys.pop()] = target
        elif isinstance(target, Inert):
            target.state = state
        elif not isinstance(target, dict):  # an OrderedDict's attributes are of no interest
            raise TypeError(f"it gives a state to a {type(target).__name__}")
        self._stack.append(target)

    def _is_allowed(self, name: str) -> bool:
        return name in self._makers or name == _ORDERED_DICT

    def _filled(self, entries: object, pairs: object) -> object:
        if not isinstance(entries, dict) or not isinstance(pairs, list | tuple | zip):
            raise TypeError("a dict is made of no pairs")
        for key, value in pairs:
            name = _key_text(key)
            if name in entries:  # two keys that read alike
                name = f"{name}_{len(entries)}"
            if name is not key:
                self._charge(name)
            entries[name] = value
        return entries

    def _charge(self, used: object) -> None:
        """By its memo, a small pickle could have one large thing copied again and again."""
        if isinstance(used, dict):
            used = list(used.values())
        parts = [used, *used] if isinstance(used, list | tuple) else [used]
        sized = (x for x in parts if isinstance(x, str | memoryview | list | tuple | dict))
        self._allowance -= sum(map(len, sized))
        if self._allowance < 0:
            raise LimitError.past("pickles", "it makes far more than it holds")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        items, self._stack = self._stack, self._outer.pop()
        return items

    def _memo_key(self, opcode: str) -> str:
        """As text, for the reason that a dict's keys are."""
        return str(int(self._number(_MEMO_KEYS[opcode]) if opcode in _MEMO_KEYS else self._line()))

    def _number(self, layout: str) -> Any:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def _line(self) -> bytes:
        size = 64
        while (end := bytes(self.rest[:size]).find(b"\n")) < 0:
            if size > len(self.rest):
                raise EOFError("it ends within a line")
            size *= 4
        # Python 2 on Windows wrote \r\n, to a file that was opened as text.
        return bytes(self.take(end + 1)[:-1]).removesuffix(b"\r")
