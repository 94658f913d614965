"""The sliding window of a convolution or pool, with its defaults filled in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from irconv.graph.dims import Dim, dims, is_static
from irconv.graph.read import attr, is_op, operand, required

POOLS = frozenset({"MaxPool", "AveragePool", "LpPool"})
WINDOWED = POOLS | {"Conv"}


@dataclass(frozen=True)
class Window:
    """Each field has one number for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
    ) -> Window:
        count = len(kernel)
        ones, pads = (1,) * count, tuple(pads or (0,) * 2 * count)
        strides, dilations = tuple(strides or ones), tuple(dilations or ones)
        return cls(tuple(kernel), strides, dilations, pads[:count], pads[count:])

    @classmethod
    def of_node(cls, node: ir.Node) -> Window | None:
        """Ignores `auto_pad`. None if the kernel's size is known only at run time."""
        kernel = attr(node, "kernel_shape")
        if kernel is None and (weight := operand(node, 1)) and (shape := dims(weight)):
            kernel = shape[2:]
        if not is_static(kernel):
            return None
        return cls.of(kernel, attr(node, "strides"), attr(node, "dilations"), attr(node, "pads"))

    @property
    def pads(self) -> list[int]:
        return [*self.before, *self.after]

    @property
    def extents(self) -> tuple[int, ...]:
        """How far the dilated kernel reaches."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def padding_read(self, sizes: Sequence[int], counts: Sequence[int]) -> list[int]:
        """How far past each axis's end the last of `counts` windows reaches; may be negative."""
        axes = zip(sizes, counts, self.strides, self.extents, self.before, strict=True)
        return [(n - 1) * step + extent - before - size for size, n, step, extent, before in axes]

    def same(self, sizes: Sequence[Dim | None], *, lower: bool = False) -> Window | None:
        """This window with SAME padding, or None if that depends on a size that is not fixed."""
        totals = []
        for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True):
            if not isinstance(size, int) and stride > 1 and extent > 1:
                return None
            last_step = (size - 1) % stride + 1 if isinstance(size, int) else 1
            totals.append(max(extent - last_step, 0))
        before = tuple((total + lower) // 2 for total in totals)
        after = tuple(total - first for total, first in zip(totals, before, strict=True))
        return Window(self.kernel, self.strides, self.dilations, before, after)


def overhangs(node: ir.Node) -> bool:
    """Whether a pool's first window is larger than its padded input.

    By the standard it then gives nothing, and frameworks raise. onnxruntime gives one window.
    """
    if not is_op(node, *POOLS) or attr(node, "ceil_mode") or "SAME" in attr(node, "auto_pad", ""):
        return False
    window, sizes = Window.of_node(node), (dims(required(node)) or ())[2:]
    if window is None or not is_static(sizes):
        return False
    axes = zip(sizes, window.before, window.after, window.extents, strict=False)
    return any(size + before + after < extent for size, before, after, extent in axes)
