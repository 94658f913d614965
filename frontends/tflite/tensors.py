"""A tensor of the file: its type, its quantisation, and its elements if they are stored."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from irconv.errors import InputError, UnsupportedError
from irconv.graph.quantisation import Quantisation
from irconv.graph.read import Array


def names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


_TYPE_NAMES = names_of(schema.TensorType)
_PLAIN = "FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 COMPLEX64"
_TYPES = {name: ir.DataType[name] for name in _PLAIN.split()} | {
    "FLOAT32": ir.DataType.FLOAT,
    "FLOAT64": ir.DataType.DOUBLE,
    "INT4": ir.DataType.INT8,
    "INT2": ir.DataType.INT8,
}
_PACKED_BITS = {"INT4": 4, "INT2": 2}


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    data: Array | None
    """The bytes of a stored tensor, mapped."""
    table: Any
    """The schema's TensorT."""
    quantisation: Quantisation | None = None

    @property
    def type_name(self) -> str:
        return _TYPE_NAMES.get(self.table.type, str(self.table.type))

    @property
    def dtype(self) -> ir.DataType:
        """Integers of under 8 bits are unpacked."""
        if self.type_name not in _TYPES:
            raise UnsupportedError(f"tensors of the type {self.type_name} are not supported")
        return _TYPES[self.type_name]

    @property
    def has_numbers(self) -> bool:
        return self.type_name in _TYPES

    @property
    def is_variable(self) -> bool:
        return bool(self.table.isVariable)

    @property
    def sizes(self) -> list[int | None]:
        """None for a dynamic axis."""
        signature = self.table.shapeSignature
        if signature is None or len(signature) != len(self.shape):
            signature = self.shape
        return [None if min(a, b) < 0 else a for a, b in zip(self.shape, signature, strict=True)]

    def elements(self) -> Array:
        """Dense, and as they are stored. Only sparse and packed ones are a copy."""
        assert self.data is not None
        places = self._places() if self.table.sparsity else None
        count = math.prod(self.shape) if places is None else len(places)
        bits = _PACKED_BITS.get(self.type_name, self.dtype.bitwidth)
        if len(self.data) < (needed := -(-count * bits // 8)):
            raise InputError(f"{self.name} needs {needed:,} bytes, and has {len(self.data):,}")
        data = self.data[:needed]
        if bits < 8:  # the lowest bits come first
            raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            values = (raised.view(np.int8) >> 8 - bits).reshape(-1)[:count]
        else:
            values = data != 0 if self.dtype == ir.DataType.BOOL else data.view(self.dtype.numpy())
        if places is None:
            return values.reshape(self.shape)
        dense = np.zeros(self.shape, values.dtype)
        dense.flat[places] = values
        return dense

    def _places(self) -> Array:
        """Where a sparse tensor's values lie in the dense one."""
        try:
            return _sparse_places(self.table.sparsity, self.shape)
        except (ValueError, IndexError, TypeError, AttributeError, KeyError):
            raise InputError(f"the sparse indices of {self.name} do not fit its shape") from None


def _sparse_places(sparsity: Any, shape: tuple[int, ...]) -> Array:
    """Each level is an axis, or the inside of its blocks: whole, or as rows of a CSR matrix."""
    coordinates: dict[int, Array] = {}
    count = 1
    for number, level in zip(sparsity.traversalOrder, sparsity.dimMetadata, strict=True):
        if level.format == schema.DimensionType.DENSE:
            if not 0 < count * level.denseSize <= math.prod(shape):
                raise ValueError
            repeats, own = level.denseSize, np.tile(np.arange(level.denseSize), count)
        else:
            repeats = np.diff(level.arraySegments.values.astype(np.int64))
            own = level.arrayIndices.values.astype(np.int64)
            if len(repeats) != count or repeats.sum() != len(own):
                raise ValueError
        coordinates = {axis: np.repeat(x, repeats) for axis, x in coordinates.items()}
        if number < len(shape):
            coordinates[int(number)] = own
        else:
            axis = int(sparsity.blockMap[number - len(shape)])
            coordinates[axis] = coordinates[axis] * level.denseSize + own
        count = len(own)
    return np.asarray(np.ravel_multi_index([coordinates[n] for n in range(len(shape))], shape))


def quantisation_of(tensor: Tensor, others: list[Tensor]) -> Quantisation | None:
    """Converters also leave ranges on float tensors, and scales of zero on plain integers."""
    table = tensor.table.quantization
    if table is None or not tensor.has_numbers or not tensor.dtype.is_integer():
        return None
    if table.detailsType:
        return _blockwise(tensor, table.details, others)
    if table.scale is None or not table.scale.any():
        return None
    scale, zero = table.scale, np.zeros(1, int) if table.zeroPoint is None else table.zeroPoint
    axis = table.quantizedDimension if len(tensor.shape) > 1 and len(scale) > 1 else 0
    fits = len(scale) == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == scale.shape)
    if not fits or len(zero) not in (1, len(scale)) or not np.isfinite(scale).all():
        raise InputError(f"the scales of {tensor.name} do not fit it")
    narrow = zero.astype(tensor.dtype.numpy())
    if (narrow != zero).any():
        raise InputError(f"the zero point of {tensor.name} is outside its type")
    if len(scale) == 1:
        return Quantisation(scale.reshape(()), narrow.reshape(()))
    return Quantisation(scale, np.broadcast_to(narrow, scale.shape), axis)


def _blockwise(tensor: Tensor, details: Any, others: list[Tensor]) -> Quantisation:
    is_known = isinstance(details, schema.BlockwiseQuantizationT) and details.blockShape is None
    if not is_known or details.zeroPoints >= 0 or len(tensor.shape) != 2 or tensor.data is None:
        raise UnsupportedError(f"{tensor.name} has a kind of quantisation that is not supported.")
    (rows, columns), block = tensor.shape, details.blockSize
    scales = others[details.scales]
    if scales.data is None or block < 1 or columns % block:
        raise InputError(f"the blocks of {tensor.name} do not fit it")
    scale = scales.elements().astype(np.float32).reshape(rows, columns // block)
    return Quantisation(scale, np.zeros(scale.shape, tensor.dtype.numpy()), 1, block)
