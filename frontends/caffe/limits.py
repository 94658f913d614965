"""How large a net's description may be. It is checked before it is decoded, which takes memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from irconv.files import protobuf
from irconv.limits import MAX_NAME_LENGTH, LimitError

from . import prototxt, schema
from .blobs import Numbers, scan
from .net import Net

MAX_TEXT_BYTES = 16 << 20
MAX_LAYERS = 50_000
MAX_CONNECTIONS = 200_000


def check_fields(found: Iterable[protobuf.Field]) -> Iterator[protobuf.Field]:
    """Pass on a caffemodel's top-level fields, as long as they hold few enough others."""
    total = 0
    for field in found:
        for count in _counts("Net", field):
            total += count
            prototxt.check_field_count(total)
        yield field


def check_net(net: Net) -> None:
    if len(net.layers) > MAX_LAYERS:
        raise LimitError.past("layers", f"it has over {MAX_LAYERS:,}")
    blobs = net.message.input + [name for x in net.layers for name in (*x.bottoms, *x.tops)]
    if len(blobs) > MAX_CONNECTIONS:
        raise LimitError.past("bottoms and tops", f"it has over {MAX_CONNECTIONS:,}")
    names = [name for x in net.layers for name in (x.name, x.type)]
    if len(longest := max([*blobs, *names], key=len, default="")) > MAX_NAME_LENGTH:
        raise LimitError.past("names", f"{longest[:40]}... has over {MAX_NAME_LENGTH:,} characters")


def _counts(message: str, field: protobuf.Field) -> Iterator[int]:
    """One for each field within this one, and one for each byte that may be a packed number."""
    kind = schema.types_by_number(message).get(field.number, "")
    is_opaque = kind == "string" or (message == "Blob" and not kind)
    if field.wire_type != protobuf.LENGTH or is_opaque:
        yield 1
    elif not schema.is_message(kind):
        yield 1 + len(field.payload)
    else:
        yield 1
        with suppress(protobuf.WireError):  # which matters only to a layer that reads the field
            for inner in scan(field.payload) if kind == "Blob" else protobuf.fields(field.payload):
                yield from [1] if isinstance(inner, Numbers) else _counts(kind, inner)
