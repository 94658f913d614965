"""Move a model's weights from transformers' mapping of the checkpoint to irconv's own.

That one is of a private copy, so saving the folder again changes no model, and its pages can be
given back while onnxruntime holds the same weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from irconv.files.mapped import release
from irconv.files.safetensors import read_safetensors
from irconv.graph.read import Array

from ..pytorch.network import Network
from ..pytorch.quiet import quietly


def remap_weights(network: Network, model: ir.Model, files: Sequence[Path]) -> None:
    """They are paired by their contents, since transformers renames them as it loads."""
    in_file = {k: x for k, x in network.state().items() if not x.untyped_storage().resizable()}
    paths = [path for path in files if path.suffix == ".safetensors" and in_file]
    stored = {_summary(x): x for path in paths for x in read_safetensors(path).values()}
    for key, weight in in_file.items():
        own = weight.numpy(force=True)
        mapped = stored.get(_summary(own))
        # The mapping is read-only, and a few models write to their weights.
        if mapped is None or weight._version or not np.array_equal(own, mapped):
            mapped = own.copy()
        release(mapped)
        with quietly():
            weight.data = torch.from_numpy(mapped)
        if key in model.graph.initializers:
            model.graph.initializers[key].const_value = ir.Tensor(mapped)


def _summary(array: Array) -> object:
    return array.dtype, array.shape, array.flat[:16].tobytes()
