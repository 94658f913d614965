"""Tell Caffe's files apart by their content, pair them, and open them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from irconv.errors import InputError
from irconv.files import protobuf
from irconv.files.diagnose import file_beside, head, is_hdf5
from irconv.files.mapped import map_file
from irconv.files.text import decode, read_text
from irconv.limits import LimitError

from . import limits, prototxt, schema
from .blobs import Blobs
from .message import Message
from .net import Net

TEXT_SUFFIXES = (".prototxt",)
WEIGHT_SUFFIXES = (".caffemodel",)

_LAYER_NAMES = {100: 1, 2: 4}  # the number of each list of layers, and of a layer's name in it
_NET_TEXT = re.compile(r"\s*\w+\s*[:{<]")
_NET_FIELD = re.compile(r"\blayers?\s*+:?\s*+\[?\s*+[{<]|\binput_(dim|shape)\b")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def is_prototxt(path: Path) -> bool:
    text = re.sub(r"#.*", "", decode(head(path, 1 << 16)))
    return bool(_NET_TEXT.match(text) and _NET_FIELD.search(text)) and not _CONTROL.search(text)


def is_weights(path: Path) -> bool:
    if not is_hdf5(path):
        return _is_caffemodel(path)
    from . import hdf5

    try:
        return hdf5.has_weights(path)
    except InputError:
        return ".caffemodel" in path.name.lower()


def pair(source: Path, other: Path | None) -> tuple[Path, Path | None]:
    """The file with the layers and the file with the weights, in whichever order they came."""
    for path in source, other:
        if path and path.is_dir():
            raise InputError(f"{path} is a folder. Name the prototxt or the caffemodel in it.")
    if _is_text(source):
        if other and _is_text(other):
            raise InputError(f"{other} is text, not weights. Give the caffemodel as --weights.")
        return source, other
    if other is None and is_hdf5(source):
        other = file_beside(source, is_prototxt, "prototxt", "Give the right one first.")
        if other is None:
            raise InputError(f"{source} holds weights and no layers. Give its prototxt too.")
    if other and not _is_text(other):
        raise InputError(f"Neither {source} nor {other} is a prototxt: both are binary.")
    return other or source, source


def weights_beside(source: Path) -> Path:
    found = file_beside(source, _may_be_weights, "Caffe weights")
    if found is None:
        raise InputError(f"There is no caffemodel beside {source}.\nGive --weights.")
    return found


def read_net(path: Path) -> Net:
    fields = schema.message("Net")
    content = read_text(path, limits.MAX_TEXT_BYTES) if _is_text(path) else _top_level_fields(path)
    with naming(path):
        if isinstance(content, str):
            net = Net.of(path, Message.of(fields, prototxt.parse(content)))
        else:
            net = Net.of(path, Message.from_wire(fields, content))
        limits.check_net(net)
    if not net.layers:
        raise InputError(f"{path} has no layers. {_what_else(net)}")
    return net


def read_weights(path: Path) -> dict[str, Blobs]:
    """The blobs of each layer that has any, in the order that Caffe would load them."""
    if is_hdf5(path):
        from . import hdf5

        return hdf5.read_weights(path)
    return own_weights(read_net(path))


def own_weights(net: Net) -> dict[str, Blobs]:
    found = {}
    for layer in net.layers:
        with naming(f"{net.path}, layer {layer.name}"):
            if blobs := layer.blobs:
                found[layer.name] = blobs
    return found


@contextmanager
def naming(place: Path | str) -> Iterator[None]:
    """Say where a fault in a file's content lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except protobuf.WireError as error:
        raise InputError(f"{place} is damaged: {error}.\nDownload it again.") from None


def _is_text(path: Path) -> bool:
    if is_prototxt(path):
        return True
    is_binary = is_hdf5(path) or _is_caffemodel(path) or _CONTROL.search(decode(head(path)))
    return not is_binary and path.suffix.lower() not in WEIGHT_SUFFIXES


def _is_caffemodel(path: Path) -> bool:
    """Whether a few short fields lead up to a layer that begins with a string or a message."""
    if not path.is_file():
        return False
    found: list[protobuf.Field] = []
    try:
        found.extend(itertools.islice(protobuf.fields(map_file(path)), 64))
    except protobuf.WireError as error:
        if isinstance(error, protobuf.TruncatedError) and error.partial:
            found.append(error.partial)
    for number, wire_type, payload, _ in found:
        if number in _LAYER_NAMES and wire_type == protobuf.LENGTH:
            return bytes(payload[:1]) in (b"\x0a", b"\x12", b"\x1a", b"\x22")
        if number == 1 and (wire_type != protobuf.LENGTH or min(payload[:99], default=32) < 32):
            return False
    return False


def _may_be_weights(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix.lower() in WEIGHT_SUFFIXES or is_weights(path)
    return False


def _top_level_fields(path: Path) -> list[protobuf.Field]:
    data = map_file(path)
    try:
        return list(limits.check_fields(protobuf.fields(data)))
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    except protobuf.WireError as error:
        if not _is_caffemodel(path):
            raise InputError(
                f"{path} is no caffemodel, or only the first bytes of one: {error}."
            ) from None
        if not isinstance(error, protobuf.TruncatedError):
            raise InputError(f"{path} is damaged: {error}.\nDownload it again.") from None
        raise InputError(
            f"{path} is cut off{_inside(error.partial)}: it has {len(data):,} bytes, and {error}.\n"
            "Is the download complete?"
        ) from None


def _inside(layer: protobuf.Field | None) -> str:
    with suppress(protobuf.WireError):
        for field in protobuf.fields(layer.payload) if layer else ():
            if layer and field.number == _LAYER_NAMES.get(layer.number):
                return f" inside {prototxt.decode_name(bytes(field.payload[:200]))}"
    return ""


def _what_else(net: Net) -> str:
    if net.message.entries.keys() & {"net", "train_net", "base_lr", "net_param"}:
        return "It is a solver's settings: give the prototxt that its `net` names."
    if net.is_snapshot:
        return "A solver state or a mean file is no caffemodel."
    return "Is the file complete?"
