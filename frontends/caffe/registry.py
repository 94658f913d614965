"""Which function translates which type of layer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from irconv.errors import InputError, UnsupportedError
from irconv.files import protobuf
from irconv.graph.build import Tensor, unwrap
from irconv.wording import some_of

from . import schema
from .builder import LayerBuilder
from .message import Entry, Message
from .net import CaffeLayer, kind_of

Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])

_GIVE_PROTOTXT = "Forks of Caffe number their fields differently, so give the prototxt"


@dataclass(frozen=True)
class Translator:
    function: Callable[..., Tensor | Sequence[Tensor]]
    param_name: str
    fields: schema.Schema

    def __call__(self, b: LayerBuilder, bottoms: Sequence[ir.Value]) -> list[ir.Value]:
        try:
            inspect.signature(self.function).bind(b, *bottoms)
        except TypeError:
            raise InputError(f"it cannot take {len(bottoms)} bottoms.") from None
        result = self.function(b, *bottoms)
        tops = [unwrap(top) for top in ([result] if isinstance(result, Tensor) else result)]
        if len(tops) != len(b.source.tops):
            raise InputError(f"it should have {len(tops)} tops, and has {len(b.source.tops)}.")
        return tops

    def param(self, layer: CaffeLayer) -> Message:
        """The layer's own message, unless the layer has a field that irconv cannot follow."""
        entries, number = self._entries(layer)
        if len(entries) > 1:
            raise InputError(f"`{self.param_name}` is given twice.")
        try:
            param = Message.of(self.fields, entries[0]) if entries else Message(self.fields, {})
        except ValueError:
            raise InputError(f"`{self.param_name}` is no block of fields.") from None
        used = (self.param_name, f"number {number}")
        unknown = [name for name in layer.unknown_fields if name.partition(".")[0] not in used]
        if unknown := [*unknown, *(f"{self.param_name}.{name}" for name in param.unknown())]:
            raise unknown_fields_error(unknown, is_binary=layer.is_from_snapshot)
        for name in param.refused():
            raise UnsupportedError(f"`{name}`, a fork's field of {layer.type}, changes the result")
        _require_known_choices(param)
        return param

    def _entries(self, layer: CaffeLayer) -> tuple[Sequence[Entry], int | None]:
        message = layer.message
        field = message.schema.get(self.param_name)
        if message.has(self.param_name):
            return message.raw(self.param_name), None
        if not layer.is_from_snapshot or not self.param_name:
            return message.entries.get(self.param_name, ()), None
        # A fork's layer keeps its message from fork to fork, but not the message's number.
        candidates = list(_numbered_params(message))
        if len(candidates) > 1 or (candidates and field and field.number):
            raise unknown_fields_error([f"number {x.number}" for x in candidates], is_binary=True)
        return candidates, candidates[0].number if candidates else None


def unknown_fields_error(names: Sequence[str], *, is_binary: bool) -> UnsupportedError:
    listed = some_of([name if is_binary else f"`{name}`" for name in names])
    what = f"the fields {listed} are" if len(names) > 1 else f"the field {listed} is"
    advice = _GIVE_PROTOTXT if is_binary else "Correct the prototxt, or delete what does not"
    return UnsupportedError(f"{what} unknown, and may change the result. {advice}")


def _require_known_choices(param: Message) -> None:
    """A fork may add a value to an enum, as it may a field to a message."""
    for name, field in param.schema.items():
        if "|" in (field.type or ""):
            try:
                getattr(param, name)
            except InputError as error:
                raise UnsupportedError(str(error).removesuffix(".")) from None


def _numbered_params(layer: Message) -> Iterator[protobuf.Field]:
    """The fields of a binary layer that may be some type's own message."""
    common = {f.number for f in layer.schema.values() if f.name not in schema.PARAMS}
    common |= {layer.schema[name].number for name in ("transform_param", "loss_param")}
    for number, entries in layer.entries.items():
        for entry in entries if number not in common else ():
            if isinstance(entry, protobuf.Field) and entry.wire_type == protobuf.LENGTH:
                yield entry


_translators: dict[str, Translator] = {}


def register_layer(
    type_name: str, param: str = "", fields: str | None = None
) -> Callable[[Function], Function]:
    """Translate a type of layer, or a Python layer's class, with `function(b, *bottoms)`.

    The function returns the top, or a list of them. `b.param` is the layer's message named
    `param`. If that is new to irconv, `fields` describes it: `"alpha float 0.5, axes int[]"`.
    """
    if fields is None and param in schema.PARAMS:
        known = schema.message(param)
    else:
        known = schema.parse_fields(fields or "")

    def register(function: Function) -> Function:
        _translators[kind_of(type_name)] = Translator(function, param, known)
        return function

    return register


def find_translator(layer: CaffeLayer) -> Translator | None:
    if layer.kind == "python":
        # Many a Python layer is named like a built-in one, and does something else.
        found = _translators.get(kind_of(layer.message.python_param.layer))
        return found if found and found.param_name == "python_param" else None
    return _translators.get(layer.kind)
