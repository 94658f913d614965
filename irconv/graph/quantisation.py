"""The scales and zero points of a quantised tensor."""

from __future__ import annotations

import dataclasses

import numpy as np
import onnx_ir as ir

from irconv.graph.dims import rank
from irconv.graph.read import Array, array, attr, is_op, operand, required

INT8, UINT8 = ir.DataType.INT8, ir.DataType.UINT8


@dataclasses.dataclass(frozen=True, eq=False)
class Quantisation:
    """`real = (level - zero) * scale`, with one scale, or many along `axis` or its blocks."""

    scale: Array
    zero: Array
    axis: int | None = None
    block: int = 0

    @classmethod
    def of_range(cls, low: float, high: float) -> Quantisation:
        """In int8. Zero is one of the levels, as padding needs it to be."""
        low, high = min(low, 0), max(high, 0)
        scale = np.float32((high - low) / 255)
        scale = scale if scale > np.finfo(np.float32).tiny else np.float32(1)
        return cls.single(float(scale), min(round(-128 - low / scale), 127))

    @classmethod
    def single(cls, scale: float, zero: int) -> Quantisation:
        return cls(np.array(scale, np.float32), np.array(zero, np.int8))

    @property
    def dtype(self) -> ir.DataType:
        return ir.DataType.from_numpy(self.zero.dtype)

    def along(self, axis: int | None) -> Quantisation:
        return dataclasses.replace(self, axis=axis)

    def as_type(self, dtype: ir.DataType) -> Quantisation:
        """The same real numbers in the other type of 8 bits, whose levels are 128 apart."""
        zero = self.zero.astype(np.int16) + (dtype.min - self.dtype.min)
        return dataclasses.replace(self, zero=np.asarray(zero).astype(dtype.numpy()))

    def real(self, levels: Array) -> Array:
        scale, zero = self._spread(levels.ndim)
        with np.errstate(all="ignore"):
            return np.asarray((levels.astype(np.float32) - zero) * scale)

    def levels(self, real: Array) -> Array:
        scale, zero = self._spread(real.ndim)
        with np.errstate(all="ignore"):
            rounded = np.rint(real / scale) + zero
        return np.asarray(rounded.clip(self.dtype.min, self.dtype.max)).astype(self.zero.dtype)

    def _spread(self, count: int) -> list[Array]:
        """Scale and zero point, to broadcast against a tensor of this rank."""
        parts = [self.scale, self.zero.astype(np.float32)]
        if self.axis is None:
            return parts
        if self.block:
            return [np.repeat(x, self.block, self.axis) for x in parts]
        return [x.reshape(-1, *[1] * (count - 1 - self.axis)) for x in parts]

    def _key(self) -> tuple[object, ...]:
        return self.scale.tobytes(), self.zero.tobytes(), self.zero.dtype, self.axis, self.block

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantisation) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


FIXED = {
    "Sigmoid": Quantisation.single(1 / 256, -128),
    "Softmax": Quantisation.single(1 / 256, -128),
    "Tanh": Quantisation.single(1 / 128, 0),
}
"""The results of bounded functions, as integer kernels give them."""


def fits_float16(elements: Array) -> bool:
    limits = np.finfo(np.float16)
    peak = float(np.abs(elements).max(initial=0, where=np.isfinite(elements)))
    return peak == 0 or float(limits.smallest_normal) <= peak <= float(limits.max)


def quantisation_of(node: ir.Node | None) -> Quantisation | None:
    """That of a QuantizeLinear or DequantizeLinear with stored, positive scales in float32."""
    if node is None or not is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return None
    levels = node.outputs[0] if node.op_type == "QuantizeLinear" else required(node)
    scale, zero, dtype = array(node.inputs[1]), array(operand(node, 2)), levels.dtype
    if scale is None or scale.dtype != np.float32 or attr(node, "block_size"):
        return None
    if dtype is None or not dtype.is_integer() or dtype.bitwidth < 8:
        return None
    if (zero is None and operand(node, 2)) or not (np.isfinite(scale) & (scale > 0)).all():
        return None
    zero = np.zeros(scale.shape, dtype.numpy()) if zero is None else zero
    if scale.size == 1:
        return Quantisation(scale.reshape(()), zero.reshape(()))
    count = rank(levels)
    return Quantisation(scale, zero, attr(node, "axis", 1) % count) if count else None


def port_quantisation(port: ir.Value) -> Quantisation | None:
    """What the integers of an input or an output stand for, if the graph tells."""
    if maker := port.producer():
        found = {quantisation_of(maker) if is_op(maker, "QuantizeLinear") else None}
    else:
        readers = [node for node in port.consumers() if not is_op(node, "Shape")]
        found = {quantisation_of(x) if is_op(x, "DequantizeLinear") else None for x in readers}
    quantisation = found.pop() if len(found) == 1 else None
    return quantisation if quantisation and quantisation.axis is None else None
