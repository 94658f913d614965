"""Where the sliding window of a convolution or pool lies, for fixed and for dynamic sizes."""

from __future__ import annotations

from typing import Any

from irconv.graph.expr import Expr, Ops, Size, larger
from irconv.graph.read import attr, required
from irconv.graph.window import Window
from irconv.passes.lowering.padding import Margins, spatial
from irconv.passes.lowering.rules import CannotLowerError, NodeOps, Outputs, rule

UNPADDED: dict[str, Any] = {"auto_pad": None, "pads": None}


def window_of(op: NodeOps) -> Window:
    if (window := Window.of_node(op.node)) is None:
        raise CannotLowerError
    return window


def placement(op: NodeOps) -> Window:
    """The strides, dilations and pads, which need no kernel of a fixed size."""
    given = (attr(op.node, name) for name in ("strides", "dilations", "pads"))
    return Window.of([1] * (op(required(op.node)).rank - 2), *given)


def extents_of(op: NodeOps) -> list[Size]:
    """How far the dilated kernel reaches. A computed kernel may tell that only at run time."""
    kernel = attr(op.node, "kernel_shape") or op(required(op.node, 1)).shape[2:]
    return [(k - 1) * d + 1 for k, d in zip(kernel, placement(op).dilations, strict=True)]


def declared_margins(op: NodeOps, x: Expr) -> Margins:
    """The padding that `pads` or `auto_pad` asks for.

    SAME covers the dilated kernel, as the standard says; onnxruntime pads a pool as if undilated.
    """
    window, auto_pad = placement(op), attr(op.node, "auto_pad", "NOTSET")
    if auto_pad == "VALID":
        return dict.fromkeys(range(2, x.rank), (0, 0))
    if not auto_pad.startswith("SAME"):
        return spatial(window.before, window.after)
    margins: Margins = {}
    for axis, (extent, stride) in enumerate(zip(extents_of(op), window.strides, strict=True), 2):
        last_step = 1 if 1 in (stride, extent) else (x.shape[axis] - 1) % stride + 1
        both = larger(extent - last_step, 0)
        before = (both + int(auto_pad == "SAME_LOWER")) // 2
        margins[axis] = before, both - before
    return margins


def reached_margins(op: NodeOps, x: Expr) -> Margins:
    """The padding with which rounding down gives the node's windows, even under `ceil_mode`."""
    margins = declared_margins(op, x)
    if not attr(op.node, "ceil_mode") or attr(op.node, "auto_pad", "").startswith("SAME"):
        return margins
    window = window_of(op)
    for axis, (extent, stride) in enumerate(zip(window.extents, window.strides, strict=True), 2):
        (before, after), size = margins[axis], x.dims[axis]
        assert isinstance(before, int) and isinstance(after, int)
        reach = min(after + stride - 1, extent - 1)  # no window starts in the padding
        if isinstance(size, int):
            reach -= (size + before + reach - extent) % stride
        margins[axis] = before, max(reach, after)
    return margins


def is_padded(margins: Margins) -> bool:
    return any(pair != (0, 0) for pair in margins.values())


def as_pads(margins: Margins) -> list[int] | None:
    """The `pads` attribute, if all margins are fixed."""
    sizes = [pair[side] for side in (0, 1) for pair in margins.values()]
    pads = [size for size in sizes if isinstance(size, int)]
    return pads if len(pads) == len(sizes) else None


def taps(op: Ops, window: Window, index: int, count: Size, before: Size) -> Expr:
    """The (count, kernel) positions that windows read along a spatial axis; some lie outside."""
    starts = op.arange(count) * window.strides[index] - before
    return starts.unsqueeze(1) + op.arange(window.kernel[index]) * window.dilations[index]


def flat_taps(positions: list[Expr], steps: list[Size]) -> Expr:
    """Join each axis's taps into flat indices, of the shape (*counts, *kernel)."""
    rank, flat = len(positions), None
    for index, (position, step) in enumerate(zip(positions, steps, strict=True)):
        others = [axis for axis in range(2 * rank) if axis % rank != index]
        term = (position * step).unsqueeze(*others)
        flat = term if flat is None else flat + term
    assert flat is not None
    return flat


@rule("Conv", "MaxPool", "AveragePool", "LpPool")
def explicit_pads(op: NodeOps, x: Expr, *others: Expr | None, auto_pad: str, **_: Any) -> Outputs:
    if auto_pad == "NOTSET" or (pads := as_pads(declared_margins(op, x))) is None:
        return None
    if op.node.op_type != "Conv" and not fits_pool(window_of(op), pads):
        return None
    rounding = {"ceil_mode": None} if auto_pad.startswith("SAME") else {}
    changes: dict[str, Any] = {"auto_pad": None, "pads": pads if any(pads) else None, **rounding}
    return op.again(x, *others, **changes)


def fits_pool(window: Window, pads: list[int]) -> bool:
    """onnxruntime runs no pool whose padding is as wide as its kernel."""
    return all(n < kernel for n, kernel in zip(pads, window.kernel * 2, strict=True))
