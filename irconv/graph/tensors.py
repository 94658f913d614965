"""Tensors that are computed from others only when they are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from irconv.files.mapped import release
from irconv.graph.read import Array


def lazy(compute: Callable[[], Array], shape: Sequence[int], dtype: ir.DataType) -> ir.LazyTensor:
    """A tensor that takes no memory: `compute` runs each time the elements are needed."""

    def evaluate() -> ir.TensorProtocol:
        with np.errstate(all="ignore"):  # an infinite weight spreads, as it does in the source
            result = np.asarray(compute()).astype(dtype.numpy(), copy=False)
        assert result.shape == tuple(shape), f"promised {tuple(shape)}, computed {result.shape}"
        return ir.Tensor(result, dtype)

    return ir.LazyTensor(evaluate, dtype, ir.Shape(shape))


def derived(
    compute: Callable[..., Array],
    *sources: ir.Value,
    shape: Sequence[int] | None = None,
    dtype: ir.DataType | None = None,
) -> ir.LazyTensor:
    """`compute(*arrays)` of stored values, lazily. Shape and type default to the first one's."""
    tensors = [source.const_value for source in sources if source.const_value is not None]
    assert len(tensors) == len(sources), "only stored tensors can be derived from"

    def evaluate() -> Array:
        arrays = [tensor.numpy() for tensor in tensors]
        result = compute(*arrays)
        for source in arrays:
            release(source)
        return result

    shape = tensors[0].shape.numpy() if shape is None else shape
    return lazy(evaluate, shape, dtype or tensors[0].dtype)
