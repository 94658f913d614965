"""Run the passes, and record what each did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv.errors import InputError
from irconv.files.diagnose import head
from irconv.files.staging import staged
from irconv.graph.metadata import layer_name
from irconv.report import PassRecord
from irconv.runtime.onnx_writer import write_onnx

if TYPE_CHECKING:
    from irconv.registry import Pass

_DUMP = re.compile(r"\d\d-\w+\.onnx")
_PRODUCER = "irconv --dump-passes"


def apply_passes(
    model: ir.Model, passes: Iterable[Pass], dump: Path | None = None
) -> list[PassRecord]:
    """With `dump`, write the graph there as it was read, and after each pass that changed it."""
    records: list[PassRecord] = []
    before = _describe(model)
    if dump:
        _dump(model, dump / "00-source.onnx")
    for number, apply in enumerate(passes, 1):
        apply(model)
        name, after = getattr(apply, "func", apply).__name__, _describe(model)
        old, new = (Counter(op_type for op_type, *_ in nodes) for nodes in (before, after))
        records.append(PassRecord(name, before != after, dict(new - old), dict(old - new)))
        if dump and before != after:
            _dump(model, dump / f"{number:02}-{name}.onnx")
        before = after
    return records


def _describe(model: ir.Model) -> list[tuple[str, object, object, object]]:
    """Compares equal only for the same operators on the very same values and tensors."""
    return [
        (
            node.op_type,
            node.domain,
            [(value, value and value.const_value) for value in node.inputs],
            dict(node.attributes),
        )
        for node in model.graph.all_nodes()
    ]


def prepare_dump(folder: Path, *, force: bool) -> None:
    """Make the folder. With `force`, remove an earlier dump from it, and nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [path for path in sorted(folder.iterdir()) if _DUMP.fullmatch(path.name)]
        if taken and not force:
            raise InputError(
                f"{folder} holds {taken[0].name}, as an earlier dump would. "
                "Give --force to replace it."
            )
        for path in taken:
            if path.is_file() and _PRODUCER.encode() in head(path, 64):
                path.with_suffix(".onnx.data").unlink(missing_ok=True)
                path.unlink()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None


def _dump(model: ir.Model, path: Path) -> None:
    with staged(path, [], force=True) as stand_in:
        write_for_viewing(model, stand_in, producer=_PRODUCER)


def write_for_viewing(model: ir.Model, path: Path, producer: str | None = None) -> None:
    """Write the IR with each node called after its layer, which is what netron shows."""
    model = model.clone()
    model.producer_name = producer or model.producer_name
    for node in model.graph.all_nodes():
        node.name = layer_name(node)
        if node.domain:
            model.opset_imports.setdefault(node.domain, 1)
    write_onnx(model, path)
