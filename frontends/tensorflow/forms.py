"""Tell TensorFlow's formats apart by their first bytes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from irconv.files.diagnose import head
from irconv.files.protobuf import LENGTH, Field, TruncatedError, WireError, fields

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_TEXT_GRAPH = re.compile(rb'\s*node\s*\{\s*name:\s*"[^"]*"\s*op:')
_SNIFFED_BYTES = 1 << 20  # a .meta file lists its operators before its graph


class Form(StrEnum):
    SAVED_MODEL = "SavedModel"
    GRAPH = "GraphDef"
    CHECKPOINT = "checkpoint"


BY_SUFFIX = {".meta": Form.CHECKPOINT}


def form_of(path: Path) -> Form | None:
    if path.name in SAVED_MODEL_FILES or any((path / n).is_file() for n in SAVED_MODEL_FILES):
        return Form.SAVED_MODEL
    start = head(path, _SNIFFED_BYTES)
    if is_text(start) or _is_graph(memoryview(start)):
        return Form.GRAPH
    is_meta = any(f.number == 2 and _is_graph(f.payload) for f in _first_fields(memoryview(start)))
    return Form.CHECKPOINT if is_meta else None


def is_text(start: bytes) -> bool:
    return bool(_TEXT_GRAPH.match(start))


def _is_graph(data: memoryview) -> bool:
    """Whether it begins with a node, which begins with a name and an operator."""
    first = next(_first_fields(data), None)
    if first is None or first.number != 1:
        return False
    parts = list(_first_fields(first.payload))
    is_node = [part.number for part in parts] == [1, 2]
    return is_node and bool(re.fullmatch(rb"[A-Z_]\w*", bytes(parts[1].payload)))


def _first_fields(data: memoryview) -> Iterator[Field]:
    """Those of the first two fields that have a length, even if they are cut off."""
    try:
        yield from (f for f in itertools.islice(fields(data), 2) if f.wire_type == LENGTH)
    except TruncatedError as error:
        yield from filter(None, [error.partial])
    except WireError:
        return
