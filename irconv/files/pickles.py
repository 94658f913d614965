"""Read a pickle, of Python 2 or 3, as data. Nothing that it names is imported or called.

`pickle.Unpickler` with an allow-list would do less: it copies every array, allocates whatever a
length field asks for, and hands the file's values to the `__setstate__` of numpy's C code.
"""

from __future__ import annotations

import codecs
import pickletools
import struct
from collections import OrderedDict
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
_SIZED = (str, memoryview, list, tuple, dict)

_Step = Callable[["Unpickler"], object]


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
    if isinstance(key, str):
        return key[: MAX_NAME_LENGTH + 1]
    parts = key[:8] if isinstance(key, tuple) else (key,)
    return "/".join(map(_part_text, parts))[: MAX_NAME_LENGTH + 1]


def _part_text(part: Any) -> str:
    if isinstance(part, str | memoryview):
        return as_text(part[: MAX_NAME_LENGTH + 1])
    is_short = isinstance(part, int) and part.bit_length() <= 64
    return str(part) if is_short or isinstance(part, float | np.number) else "_"


class Unpickler:
    """Gives plain Python data. Bytes come as views on `data`, sets as lists, and keys as text."""

    skips_unknown_names: ClassVar[bool] = False
    """Whether a name that is not on the allow-list gives an `Inert`, and not an error."""

    def __init__(self, data: memoryview, makers: Makers) -> None:
        self._data, self._position = data, 0
        self._makers = makers
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[str, object] = {}
        """Its keys are text for the reason that a dict's are."""
        self._steps = iter(range(MAX_STEPS))
        self._allowance = 4 * len(data) + MAX_STEPS

    @property
    def rest(self) -> memoryview:
        """What is still unread."""
        return self._data[self._position :]

    def load(self) -> Any:
        """The next pickle, which may lie within the one that is being read."""
        around = self._stack, self._outer, self._memo
        self._stack, self._outer, self._memo = [], [], {}
        for _ in self._steps:  # some twenty for each array, so this loop is kept short
            if make := _MAKING[code := self._byte()]:
                made = make(self)  # may close a mark, and so change the stack
                self._stack.append(made)
            elif change := _CHANGING[code]:
                change(self)
            elif (opcode := _OPCODES.get(code, "an unknown opcode")) == "STOP":
                loaded = self._stack.pop()
                self._stack, self._outer, self._memo = around
                return loaded
            else:
                raise ValueError(f"it has {opcode}, which no pickle of arrays has")
        raise LimitError.past("pickles", f"it has over {MAX_STEPS:,} instructions")

    def take(self, size: int) -> memoryview:
        start = self._position
        if (end := start + size) > len(self._data):
            raise EOFError(f"at least {end - len(self._data):,} more bytes should follow")
        self._position = end
        return self._data[start:end]

    def persistent(self, saved: Any) -> object:
        """What the pickle refers to and does not hold, as `torch.save` does its storages."""
        raise ValueError("it has BINPERSID, which no pickle of arrays has")

    def _remember(self, key: int) -> None:
        top = self._memo[text := str(key)] = self._stack[-1]
        if isinstance(top, Unbuilt):
            top.memo_keys.append(text)

    def _mark(self) -> None:
        self._outer.append(self._stack)
        self._stack = []

    def _extend(self, items: list[Any]) -> None:
        if not isinstance(self._stack[-1], Inert):
            list.extend(self._stack[-1], items)

    def _update(self, items: list[Any]) -> None:
        if not isinstance(self._stack[-1], Inert):
            self._filled(self._stack[-1], _pairs(items))

    def _referred(self) -> object:
        self._charge(self._stack[-1])
        return self.persistent(self._stack.pop())

    def _global_by_lines(self) -> Global:
        return self._global(self._line().decode(), self._line().decode())

    def _global(self, module: str, name: str) -> Global:
        dotted = f"{module[:100]}.{name[:100]}"
        if not (self._is_allowed(dotted) or self.skips_unknown_names):
            raise ForbiddenGlobalError(dotted)
        return Global(dotted)

    def _call(self, maker: object, arguments: object) -> object:
        if isinstance(maker, Inert):
            return Inert(maker.origin)
        if not isinstance(maker, Global) or not isinstance(arguments, (tuple, list)):
            raise TypeError("it calls what is no function")
        if not self._is_allowed(maker.name):
            return Inert(maker.name)
        self._charge(arguments)
        if maker.name == _ORDERED_DICT:  # Python 2 gives it a list of pairs
            return self._filled(OrderedDict(), arguments[0] if arguments else ())
        return self._makers[maker.name](*arguments)

    def _build(self, target: object, state: object) -> None:
        if isinstance(target, Unbuilt):
            self._charge(state)
            keys, target = target.memo_keys, target.build(state)
            while keys:
                self._memo[keys.pop()] = target
        elif isinstance(target, Inert):
            target.state = state
        elif isinstance(target, OrderedDict) and isinstance(state, dict):
            vars(target)["_metadata"] = state.get("_metadata")  # a PyTorch state dict's versions
        elif not isinstance(target, dict):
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
        for part in (used, *used) if isinstance(used, (list, tuple)) else (used,):
            if isinstance(part, _SIZED):
                self._allowance -= len(part)
        if self._allowance < 0:
            raise LimitError.past("pickles", "it makes far more than it holds")

    def _pop(self, count: int) -> list[Any]:
        if len(items := self._stack[-count:]) < count:
            raise IndexError("an instruction lacks its operands")
        del self._stack[-count:]
        return items

    def _marked(self) -> list[Any]:
        items, self._stack = self._stack, self._outer.pop()
        return items

    def _unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def _byte(self) -> int:
        if (position := self._position) == len(self._data):
            raise EOFError("at least 1 more byte should follow")
        self._position = position + 1
        return self._data[position]

    def _counted(self, size: int) -> memoryview:
        """Bytes that follow their count, which has `size` bytes."""
        return self.take(self._byte() if size == 1 else self._unsigned(size))

    def _line(self) -> bytes:
        start, size = self._position, 64
        while (end := (text := self._data[start : start + size].tobytes()).find(b"\n")) < 0:
            if len(text) < size:
                raise EOFError("it ends within a line")
            size *= 4
        self._position += end + 1
        # Python 2 on Windows wrote \r\n, to a file that was opened as text.
        return text[:end].removesuffix(b"\r")


def _unicode(data: memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")


def _long(data: memoryview) -> int:
    if len(data) > _MAX_INTEGER_BYTES:
        raise ValueError("an integer has thousands of digits")
    return int.from_bytes(data, "little", signed=True)


def _written_integer(line: bytes) -> int:
    return line == b"01" if line in (b"00", b"01") else int(line.rstrip(b"L"))


def _written_string(line: bytes) -> str | memoryview:
    data = memoryview(codecs.escape_decode(line[1:-1])[0])
    return as_text(data) if len(data) < 256 else data


def _by_code(steps: Mapping[str, _Step]) -> list[_Step | None]:
    named = {name: step for names, step in steps.items() for name in names.split()}
    return [named.get(_OPCODES.get(code, "")) for code in range(256)]


# The opcodes that push what they make.
_MAKING = _by_code(
    {
        "NONE": lambda u: None,
        "NEWTRUE": lambda u: True,
        "NEWFALSE": lambda u: False,
        "INT LONG": lambda u: _written_integer(u._line()),
        "BININT": lambda u: _long(u.take(4)),
        "BININT1": Unpickler._byte,
        "BININT2": lambda u: u._unsigned(2),
        "LONG1": lambda u: _long(u._counted(1)),
        "LONG4": lambda u: _long(u._counted(4)),
        "FLOAT": lambda u: float(u._line()),
        "BINFLOAT": lambda u: struct.unpack(">d", u.take(8))[0],
        "STRING": lambda u: _written_string(u._line()),
        "SHORT_BINSTRING": lambda u: as_text(u._counted(1)),
        "SHORT_BINBYTES": lambda u: u._counted(1),
        "BINSTRING BINBYTES": lambda u: u._counted(4),
        "BINBYTES8 BYTEARRAY8": lambda u: u._counted(8),
        "UNICODE": lambda u: u._line().decode("raw-unicode-escape"),
        "SHORT_BINUNICODE": lambda u: _unicode(u._counted(1)),
        "BINUNICODE": lambda u: _unicode(u._counted(4)),
        "BINUNICODE8": lambda u: _unicode(u._counted(8)),
        "EMPTY_LIST EMPTY_SET": lambda u: [],
        "LIST FROZENSET": Unpickler._marked,
        "EMPTY_TUPLE": lambda u: (),
        "TUPLE": lambda u: tuple(u._marked()),
        "TUPLE1": lambda u: (u._stack.pop(),),
        "TUPLE2": lambda u: tuple(u._pop(2)),
        "TUPLE3": lambda u: tuple(u._pop(3)),
        "EMPTY_DICT": lambda u: {},
        "DICT": lambda u: u._filled({}, _pairs(u._marked())),
        "DUP": lambda u: u._stack[-1],
        "GET": lambda u: u._memo[str(int(u._line()))],
        "BINGET": lambda u: u._memo[str(u._byte())],
        "LONG_BINGET": lambda u: u._memo[str(u._unsigned(4))],
        "GLOBAL": Unpickler._global_by_lines,
        "STACK_GLOBAL": lambda u: u._global(*map(_part_text, u._pop(2))),
        "REDUCE NEWOBJ": lambda u: u._call(*u._pop(2)),
        "NEWOBJ_EX": lambda u: u._call(*u._pop(3)[:2]),
        "INST": lambda u: u._call(u._global_by_lines(), u._marked()),
        "OBJ": lambda u: u._call((items := u._marked())[0], items[1:]),
        "BINPERSID": Unpickler._referred,
    }
)
# Those that make no new object.
_CHANGING = _by_code(
    {
        "PUT": lambda u: u._remember(int(u._line())),
        "BINPUT": lambda u: u._remember(u._byte()),
        "LONG_BINPUT": lambda u: u._remember(u._unsigned(4)),
        "MEMOIZE": lambda u: u._remember(len(u._memo)),
        "MARK": Unpickler._mark,
        "APPEND": lambda u: u._extend(u._pop(1)),
        "APPENDS ADDITEMS": lambda u: u._extend(u._marked()),
        "SETITEM": lambda u: u._update(u._pop(2)),
        "SETITEMS": lambda u: u._update(u._marked()),
        "BUILD": lambda u: u._build(*u._pop(2)),
        "POP": lambda u: u._pop(1) if u._stack else u._marked(),
        "POP_MARK": Unpickler._marked,
        "PROTO": Unpickler._byte,
        "FRAME": lambda u: u.take(8),
    }
)
