"""What each key of a recipe takes, as types that pydantic validates, and the words for a fault."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, GetCoreSchemaHandler, Strict, ValidationError
from pydantic_core import CoreSchema, core_schema

from irconv.commands.transplant import patterns
from irconv.commands.transplant.words import LIST_ROLES, ROLES
from irconv.files.toml import suggestion

Item = TypeVar("Item")

_MAX_AXES = 32
_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


@dataclasses.dataclass(frozen=True)
class _Should:
    """Says what is wanted, if a value has another type or fails the test."""

    wanted: str
    test: Callable[[Any], object] = lambda value: True

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_wrap_validator_function(self._validate, handler(kind))

    def _validate(self, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            if self.test(valid := validate(value)):
                return valid
        except ValidationError as error:
            if any(each["type"] == "value_error" for each in error.errors()):
                raise  # which says more
        raise ValueError(f" should be {self.wanted}, and is {value!r:.60}.")


def _one_of(choices: Collection[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f" has {value!r}. {suggestion(value, choices)}")
        return value

    return AfterValidator(check)


def _compiles(pattern: str) -> str:
    try:
        patterns.compiled(pattern)
    except re.error as error:
        raise ValueError(f" has {pattern!r:.80}, no regular expression: {error}.") from None
    return pattern


def check_template(pattern: str, template: str) -> None:
    patterns.matches([pattern], "")  # within the time limit, before `sub` does so without
    try:
        patterns.compiled(pattern).sub(template, "")
    except (re.error, IndexError) as error:
        raise ValueError(f": {template!r} does not fit {pattern!r}: {error}.") from None


def _check_templates(table: Mapping[str, str]) -> Mapping[str, str]:
    for pattern, template in table.items():
        check_template(pattern, template)
    return table


def _check_groups(groups: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
    for length, roles in groups.items():
        named = [role for role in roles if role != "skip"]
        if length != str(len(roles)) or len(set(named)) < len(named):
            raise ValueError(
                f": {length} should be a list of {length} different roles, and is {roles}."
            )
    return groups


def _is_numbers(value: object) -> bool:
    try:
        return np.asarray(value).dtype.kind in "bif"
    except ValueError:
        return False


Note = Annotated[str, _Should("a text in quotes")]
Text = Annotated[str, _Should("a text in quotes", bool)]
Name = Annotated[Text, _Should("a name without a NUL", patterns.is_name)]
Pattern = Annotated[Text, AfterValidator(_compiles)]
Switch = Annotated[bool, Strict(), _Should("true or false")]
Index = Annotated[int, Strict(), _Should("a whole number from 0 up", lambda n: n >= 0)]
Count = Annotated[int, Strict(), _Should("a whole number from 1 up", lambda n: n > 0)]
Epsilon = Annotated[float, Strict(), _Should("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Numbers = Annotated[Any, _Should("a number or a list of numbers", _is_numbers)]
Datum = Annotated[Any, _Should("a number or a text", lambda x: isinstance(x, int | float | str))]
Filters = Annotated[Text, _one_of(("oihw", "hwio"))]
Dense = Annotated[Text, _one_of(("oi", "io"))]
Role = Annotated[Text, _one_of(ROLES)]
TypeName = Annotated[Text, _one_of(_TYPES)]

Some = Annotated[Sequence[Item], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]
"""One item alone stands for a list of it."""
Permutation = Annotated[
    Some[Index],
    _Should(
        "the numbers from 0 up, each once, in some order", lambda x: sorted(x) == [*range(len(x))]
    ),
]
Sizes = Annotated[Some[Index], _Should(f"at most {_MAX_AXES} sizes", lambda x: len(x) <= _MAX_AXES)]
Templates = Annotated[Mapping[Pattern, Text], AfterValidator(_check_templates)]
Groups = Annotated[
    Mapping[Text, Some[Annotated[Text, _one_of(LIST_ROLES)]]], AfterValidator(_check_groups)
]
