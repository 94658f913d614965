"""Softmax: plain, in equal groups, or among the siblings of a word tree as in YOLO9000."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.stored import may_read
from irconv.files.text import read_text
from irconv.graph.build import Builder

from ..cfg import MAX_TEXT_BYTES, without_comment
from ..layer import DarknetLayer, sizes


def softmax(layer: DarknetLayer) -> ir.Value:
    b, options, x = layer.b, layer.options, layer.vector()
    groups, temperature = options.integer("groups", 1, least=1), options.real("temperature", 1.0)
    if temperature <= 0:
        raise options.error("temperature must be above 0.", "temperature")
    scaled = (layer.op(x) / temperature).value
    if "tree" in options:
        return softmax_of_siblings(b, scaled, read_tree(layer, layer.fixed_sizes(x)[0]))
    if groups == 1:
        return b.Softmax(scaled, axis=1)
    if sizes(x)[0] % groups:
        raise options.error(f"groups={groups} does not divide {sizes(x)[0]} inputs.", "groups")
    return b.Flatten(b.Softmax(b.Reshape(scaled, [0, groups, -1]), axis=2))


def softmax_of_siblings(b: Builder, x: ir.Value, counts: Sequence[int]) -> ir.Value:
    """A softmax over each run of `counts` along axis 1 of a matrix.

    A tree has thousands of runs but few lengths, so the runs of one length share their nodes.
    """
    by_length = defaultdict(list)
    for start, count in zip(itertools.accumulate(counts, initial=0), counts, strict=False):
        by_length[count].append(range(start, start + count))
    indices = [np.array(runs, np.int64) for runs in by_length.values()]
    parts = [b.Flatten(b.Softmax(b.Gather(x, index, axis=1), axis=2)) for index in indices]
    order = np.concatenate([index.ravel() for index in indices])
    return b.Gather(b.Concat(*parts, axis=1), np.argsort(order), axis=1)


def read_tree(layer: DarknetLayer, classes: int) -> list[int]:
    """The length of each run of classes that have the same parent."""
    path, network = _find_tree(layer), layer.network
    if (key := path.resolve()) not in network.trees:
        require_model_file(path)
        lines = read_text(path, MAX_TEXT_BYTES).splitlines()
        parents = [(*line.split(), "-1")[1] for line in lines if line.strip()]
        network.trees[key] = [len(list(run)) for _, run in itertools.groupby(parents)]
        network.files.append(path)
    counts = network.trees[key]
    layer.reserve(2, listed := sum(counts))
    if listed != classes:
        raise InputError(f"{path} lists {listed} classes, and {layer.name} has {classes}.")
    return counts


def _find_tree(layer: DarknetLayer) -> Path:
    """A cfg may name only files in its own folder, so `data/9k.tree` may also be `9k.tree`."""
    folder = layer.options.path.parent
    named = PureWindowsPath(without_comment(layer.options.text("tree")))
    for path in folder / named.as_posix(), folder / named.name:
        with suppress(OSError, RuntimeError):  # too long a name, or a loop of links
            if may_read(layer.options.path, path) and path.is_file():
                return path
    raise layer.options.error(f"It needs {named.name}.\nCopy that file into {folder}.", "tree")
