"""One declaration of an option serves the command line, the Python interface and manifests."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from irconv.errors import InputError
from irconv.options.values import FilePath, parse_names, parse_shapes

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import TypeAdapter

Group = TypeVar("Group", bound="DataclassInstance")


@runtime_checkable
class _Array(Protocol):
    def __array__(self) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Kind:
    """What an option takes."""

    given: Any
    """Its type in Python and in a manifest."""
    words: str
    typed: Any = str
    """Its type on the command line."""
    parse: Callable[[Any], Any] = lambda value: value

    def validate(self, value: object, *, strict: bool = False) -> Any:
        """Raises `ValueError`."""
        if isinstance(value, str) and "\0" in value:
            raise ValueError("no name holds a NUL")
        return _adapter(self.given).validate_python(value, strict=strict)

    def accepts(self, value: object) -> bool:
        """In a file, where "yes" is no switch and "1" no number."""
        try:
            self.validate(value, strict=True)
        except ValueError:
            return False
        return True


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    from pydantic import ConfigDict, TypeAdapter  # which `--help` should not wait for

    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))


SWITCH = Kind(bool, "true or false", bool)
TEXT = Kind(str, "a string")
PATH = Kind(FilePath, "a path", Path, Path)
NUMBER = Kind(float, "a number", float)
WHOLE_NUMBER = Kind(int, "a whole number", int)
NAMES = Kind(str | list[str], "a list of names", parse=parse_names)
PER_CHANNEL = Kind(
    FilePath | _Array | float | list[float | list[Any] | _Array], "numbers or a file"
)
SHAPES = Kind(
    str | Mapping[str, str | list[int | str | None]] | list[str],
    "a table of shapes, such as { data = [1, 3, 224, 224] }",
    list[str],
    parse_shapes,
)


def one_of(choices: Any) -> Kind:
    """`choices` is a `Literal`."""
    return Kind(choices, " or ".join(typing.get_args(choices)))


@dataclasses.dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    metavar: str = ""
    keyword: str = ""
    """Its name in Python, which is by default that of its field."""

    @property
    def flag(self) -> str:
        return "--" + self.keyword.rstrip("_").replace("_", "-")

    def field(self, default: Any = None) -> Any:
        """The field of a group of options that holds its value."""
        return dataclasses.field(default_factory=lambda: default, metadata={Option: self})


def option(kind: Kind, help: str, metavar: str, *, keyword: str = "", default: Any = None) -> Any:
    return Option(kind, help, metavar, keyword).field(default)


def switch(help: str, *, default: bool = False) -> Any:
    return Option(SWITCH, help).field(default)


@functools.cache
def options_of(group: Any) -> dict[str, Option]:
    """By the names of their fields."""

    def declared() -> Iterator[tuple[str, Option]]:
        for field in dataclasses.fields(group):
            if found := field.metadata.get(Option):
                yield field.name, dataclasses.replace(found, keyword=found.keyword or field.name)

    return dict(declared())


def parse(group: type[Group], given: Mapping[str, Any], **fixed: Any) -> Group:
    """A group takes its own keyword arguments. One that is absent or None has its default."""
    values = dict(fixed)
    for name, declared in options_of(group).items():
        if name not in fixed and (value := given.get(declared.keyword)) is not None:
            try:
                valid = declared.kind.validate(value)
            except ValueError:
                raise InputError(
                    f"{declared.flag} is {declared.kind.words}, not {value!r:.60}."
                ) from None
            values[name] = declared.kind.parse(valid)
    return group(**values)
