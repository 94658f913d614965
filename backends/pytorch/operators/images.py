"""Convolutions, pools and resampling."""

from __future__ import annotations

from collections.abc import Sequence

from irconv.codegen.arguments import one_or_each, unless
from irconv.codegen.expr import Expr
from irconv.codegen.operands import Layer, Refusal, Tensor, without_filler
from irconv.graph.dims import Dim, is_static, quotient
from irconv.graph.window import Window

from ..words import F, are_learned, for_images, helpers, nn, op

Ints = Sequence[int] | None


def _padding(window: Window) -> object:
    if window.before != window.after or min(window.before) < 0:
        raise Refusal("the padding differs between the two ends of an axis")
    return one_or_each(window.before, 0)


def _placement(x: Tensor, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """A convolution's window but for its kernel, whose size the weight may tell only when run."""
    return Window.of([1] * (x.rank - 2), strides, dilations, pads)


def _kernel(weight: Tensor) -> object:
    return one_or_each(weight.dims[2:])


@op("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    group: int = 1,
) -> Expr:
    window = _placement(x, strides, dilations, pads)
    options = {
        "stride": one_or_each(window.strides, 1),
        "padding": _padding(window),
        "dilation": one_or_each(window.dilations, 1),
        "groups": unless(group, 1),
    }
    bias = without_filler(bias, 0)
    if not are_learned(weight, bias):
        return for_images(F, "conv", x)(x, weight, bias=bias, **options)
    sizes = weight.fixed_size(1) * group, weight.fixed_size(0), _kernel(weight)
    layer = for_images(nn, "Conv", x)(*sizes, **options, bias=None if bias else False)
    return Layer(layer, weight=weight, bias=bias)(x)


@op("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    output_padding: Ints = None,
    group: int = 1,
) -> Expr:
    window = _placement(x, strides, dilations, pads)
    # PyTorch crops both ends alike, and then adds to the far one.
    given = output_padding or [0] * len(window.kernel)
    added = [o + b - a for o, b, a in zip(given, window.before, window.after, strict=True)]
    if min(window.before) < 0 or not all(
        0 <= n < s for n, s in zip(added, window.strides, strict=True)
    ):
        raise Refusal("the padding differs between the two ends of an axis")
    options = {
        "stride": one_or_each(window.strides, 1),
        "padding": one_or_each(window.before, 0),
        "output_padding": one_or_each(added, 0),
        "groups": unless(group, 1),
        "dilation": one_or_each(window.dilations, 1),
    }
    bias = without_filler(bias, 0)
    if not are_learned(weight, bias):
        return for_images(F, "conv_transpose", x)(x, weight, bias=bias, **options)
    sizes = weight.fixed_size(0), weight.fixed_size(1) * group, _kernel(weight)
    layer = for_images(nn, "ConvTranspose", x)(*sizes, **options, bias=None if bias else False)
    return Layer(layer, weight=weight, bias=bias)(x)


def _pool(name: str, x: Tensor, window: Window, ceil_mode: int, **options: object) -> Expr:
    if not x.is_float:
        raise Refusal("only floats can be pooled")
    if any(pad > size // 2 for pad, size in zip(window.before, window.kernel, strict=True)):
        raise Refusal("the padding is over half the kernel")
    return for_images(F, name, x)(
        x,
        one_or_each(window.kernel),
        stride=None if window.strides == window.kernel else one_or_each(window.strides),
        padding=_padding(window),
        ceil_mode=bool(ceil_mode) or None,
        **options,
    )


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Expr]:
    window = Window.of(kernel_shape, strides, dilations, pads)
    return [_pool("max_pool", x, window, ceil_mode, dilation=one_or_each(window.dilations, 1))]


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Expr:
    window = Window.of(kernel_shape, strides, dilations, pads)
    if window.extents != window.kernel:
        raise Refusal("PyTorch has no dilated average pool")
    is_padded = any(window.pads)
    if x.rank == 5 and (is_padded or ceil_mode) and not _covers(x.dims[2:], window.kernel):
        raise Refusal("the kernel may be larger than the volume")
    counts_padding = None if count_include_pad or not is_padded else False
    if x.rank == 5 and x.data_type.bitwidth == 16:  # there is no such kernel for the CPU
        raise Refusal("PyTorch cannot average volumes in 16 bits")
    return _pool("avg_pool", x, window, ceil_mode, count_include_pad=counts_padding)


def _covers(sizes: Sequence[Dim], kernel: Sequence[int]) -> bool:
    return is_static(sizes) and all(size >= k for size, k in zip(sizes, kernel, strict=True))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Expr:
    if x.rank in (3, 4):
        return for_images(F, "adaptive_avg_pool", x)(x, 1)
    return x.mean(tuple(range(2, x.rank)), keepdim=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Expr:
    return x.amax(tuple(range(2, x.rank)), keepdim=True)


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Expr:
    if mode != "CRD" and x.dims[1] != blocksize**2:
        raise Refusal("PyTorch has only the CRD order")
    return F.pixel_shuffle(x, blocksize)


@op("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Expr:
    if x.rank not in (4, 5) or x.data_type != grid.data_type:
        raise Refusal("only images and volumes of the grid's type are supported")
    if mode == "cubic" or (mode == "nearest" and padding_mode == "reflection"):
        raise Refusal("PyTorch treats the border otherwise in this mode")
    return F.grid_sample(
        x,
        grid,
        mode=unless(mode, "linear"),
        padding_mode=unless(padding_mode, "zeros"),
        align_corners=bool(align_corners),
    )


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    out: Tensor,
    axes: Ints = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> Expr:
    if not (x.is_float and 3 <= x.rank <= 5 and x.dims[:2] == out.dims[:2]):
        raise Refusal("only the spatial axes of float images can be resized")
    named = [axis % x.rank for axis in axes or range(x.rank)]
    factors = _factors(x, out, None if sizes else scales, named)
    if mode == "nearest":
        rule = "floor" if coordinate_transformation_mode == "asymmetric" else "round"
        is_repeat = nearest_mode.startswith(rule) and (
            rule == "floor" or "half_pixel" in coordinate_transformation_mode
        )
        if not (is_repeat and factors and all(factor % 1 == 0 for factor in factors)):
            raise Refusal("PyTorch may pick other pixels")
        return F.interpolate(x, scale_factor=one_or_each(factors))

    options = _interpolation(x, mode, coordinate_transformation_mode, cubic_coeff_a)
    stays_wide = (factors and min(factors) >= 1) or _covers(out.dims[2:], [2] * (x.rank - 2))
    has_exception = coordinate_transformation_mode == "pytorch_half_pixel" and not stays_wide
    if factors and not has_exception:
        return F.interpolate(x, scale_factor=one_or_each(factors), **options)
    if sizes is None:
        raise Refusal("PyTorch rounds these scales otherwise")
    wanted = dict(zip(named, sizes.integers(), strict=True))
    size = [wanted[axis] if axis in wanted else x.axis_size(axis) for axis in range(2, x.rank)]
    return (helpers if has_exception else F).interpolate(x, size=tuple(size), **options)


def _factors(x: Tensor, out: Tensor, scales: Tensor | None, axes: list[int]) -> list[float] | None:
    """The scale of each spatial axis, if each is whole or one over a power of two."""
    if scales is None:
        ratios = [quotient(new, old) for new, old in zip(out.dims[2:], x.dims[2:], strict=True)]
        return [*ratios] if is_static(ratios) else None
    given = dict(zip(axes, scales.constant().tolist(), strict=True))
    factors = [given.get(axis, 1.0) for axis in range(2, x.rank)]
    is_exact = all(factor % 1 == 0 or (1 / factor) in (2, 4, 8, 16, 32) for factor in factors)
    return [int(factor) if factor >= 1 else factor for factor in factors] if is_exact else None


def _interpolation(x: Tensor, mode: str, coordinates: str, cubic: float) -> dict[str, object]:
    is_centred = coordinates in ("half_pixel", "pytorch_half_pixel")
    if not is_centred and coordinates != "align_corners":
        raise Refusal(f"PyTorch has no {coordinates} coordinates")
    if mode == "cubic" and (x.rank != 4 or cubic != -0.75):
        raise Refusal("PyTorch has no such cubic kernel")
    name = ("", "bi", "tri")[x.rank - 3] + mode
    return {"mode": name, "align_corners": not is_centred or None}
