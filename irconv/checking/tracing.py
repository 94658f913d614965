"""All the inner tensors of a graph, for when they do not fit in memory together."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from irconv.checking.segments import in_batches
from irconv.checking.subject import Sample, Subject
from irconv.graph.read import Array

_KEPT_BYTES = 1 << 16
"""A tensor up to this size is not worth a file."""


def trace_to_disk(
    graph: Subject, sample: Sample, names: Sequence[str], folder: Path
) -> Mapping[str, Array]:
    """The outputs and these tensors, a batch at a time. They can be read while `folder` exists."""
    batches = list(in_batches(graph, names, [sample]))
    if len(batches) < 2:
        return graph.open(names)(sample)
    stored: dict[str, Array | Path] = {}
    own = Path(tempfile.mkdtemp(dir=folder))
    for batch in batches:
        tensors = graph.open(batch)(sample)
        while tensors:
            name, tensor = tensors.popitem()
            if name in stored:
                continue
            if not isinstance(tensor, np.ndarray) or tensor.dtype.kind == "O":
                stored[name] = tensor
            elif tensor.nbytes <= _KEPT_BYTES:
                stored[name] = tensor.copy()  # or it would keep the session's memory alive
            else:
                np.save(path := own / f"{len(stored)}.npy", tensor)
                stored[name] = path
    return _Mapped(stored)


class _Mapped(Mapping[str, Array]):
    """A tensor takes memory only while it is in use."""

    def __init__(self, stored: Mapping[str, Array | Path]) -> None:
        self._stored = stored

    def __getitem__(self, name: str) -> Array:
        found = self._stored[name]
        return np.asarray(np.load(found, mmap_mode="r")) if isinstance(found, Path) else found

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
