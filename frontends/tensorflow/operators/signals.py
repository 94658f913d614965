"""Complex arithmetic on real and imaginary parts, Fourier transforms, and the audio operators."""

from __future__ import annotations

import math

from irconv.errors import UnsupportedError
from irconv.graph import formulas
from irconv.graph.expr import DOUBLE, FLOAT, INT64, Expr, Ops, larger
from irconv.passes.lowering.rules import NodeOps
from irconv.passes.lowering.signals import dft

from .indexing import with_length
from .table import TRANSLATIONS, result_type, translates

_LONGEST_TABLE = 1024
_AXES = {"": 1, "2D": 2, "3D": 3}
_MFCC_FLOOR = 1e-12

TRANSLATIONS.update(
    ComplexAngle=lambda op, a, b: op(formulas.atan2(op.builder, b, a)),
    ComplexConj=lambda op, a, b: [op.Identity(a), -b],
    ComplexExp=lambda op, a, b: [op.Exp(a) * op.Cos(b), op.Exp(a) * op.Sin(b)],
    ComplexImag=lambda op, a, b: op.Identity(b),
    ComplexReal=lambda op, a, b: op.Identity(a),
    ComplexSquare=lambda op, a, b: [(a - b) * (a + b), a * b * 2],
)


@translates("Complex")
def from_parts(op: Ops, a: Expr, b: Expr) -> list[Expr]:
    if a.dims == b.dims and None not in a.dims:
        return [op.Identity(a), op.Identity(b)]
    return [op.Expand(a, op.Shape(b)), op.Expand(b, op.Shape(a))]


@translates("ComplexCast")
def cast(op: NodeOps, a: Expr, b: Expr | None = None) -> list[Expr]:
    dtype = result_type(op)
    return [op.Cast(a, to=dtype), op.full(op.Shape(a), 0, dtype) if b is None else b.cast(dtype)]


def _scale(op: Ops, a: Expr, b: Expr) -> Expr:
    """Divided by this, neither part overflows or vanishes when it is squared."""
    largest = op.Max(op.Abs(a), op.Abs(b))
    return op.Where((largest > 0) & (largest < math.inf), largest, 1)


@translates("ComplexAbs")
def magnitude(op: Ops, a: Expr, b: Expr) -> Expr:
    scale = _scale(op, a, b)
    a, b = a / scale, b / scale
    return op.Sqrt(a * a + b * b) * scale


@translates("ComplexLog")
def log(op: Ops, a: Expr, b: Expr) -> list[Expr]:
    return [op.Log(magnitude(op, a, b)), op(formulas.atan2(op.builder, b, a))]


@translates("ComplexRealDiv", "ComplexDiv")
def divide(op: Ops, a: Expr, b: Expr, c: Expr, d: Expr) -> list[Expr]:
    scale = _scale(op, c, d)
    c, d = c / scale, d / scale
    norm = (c * c + d * d) * scale
    return [(a * c + b * d) / norm, (b * c - a * d) / norm]


def _transform(
    op: Ops, parts: list[Expr], axis: int, *, inverse: bool = False, onesided: bool = False
) -> list[Expr]:
    """In float32, onnxruntime's DFT loses up to four digits unless the length is a power of two."""
    x, length = op.stack(parts, -1), parts[0].dims[axis]
    index = op.const(axis % parts[0].rank, INT64)
    options = {"inverse": int(inverse), "onesided": int(onesided)}
    if isinstance(length, int) and length.bit_count() == 1:
        y = op.DFT(x, None, index, **options)
    elif isinstance(length, int) and length <= _LONGEST_TABLE:
        y = dft(op, x, None, index, **options)
    else:
        y = op.DFT(x.cast(DOUBLE), None, index, **options).cast(x.dtype)
    return [y.take(0, -1), y.take(1, -1)]


@translates(*(f"Complex{kind}{axes}" for kind in ("FFT", "IFFT") for axes in _AXES))
def fft(op: NodeOps, a: Expr, b: Expr) -> list[Expr]:
    kind, _, axes = op.node.op_type.partition("FFT")
    parts = [a, b]
    for axis in range(-_AXES[axes], 0):
        parts = _transform(op, parts, axis, inverse=kind.endswith("I"))
    return parts


@translates(*(f"ComplexRFFT{axes}" for axes in _AXES))
def real_fft(op: Ops, x: Expr, fft_length: Expr) -> list[Expr]:
    lengths = fft_length.sizes()
    for axis, length in enumerate(lengths, -len(lengths)):
        x = with_length(op, x, axis, length)
    parts = _transform(op, [x], -1, onesided=True)
    for axis in range(-len(lengths), -1):
        parts = _transform(op, parts, axis)
    return parts


@translates(*(f"ComplexIRFFT{axes}" for axes in _AXES))
def inverse_real_fft(op: Ops, a: Expr, b: Expr, fft_length: Expr) -> Expr:
    """The bins that are left out are the conjugates of their mirror images."""
    *outer, length = fft_length.sizes()
    for axis, size in enumerate(outer, -len(outer) - 1):
        a, b = _transform(op, [with_length(op, x, axis, size) for x in (a, b)], axis, inverse=True)
    bins = op.arange(length)
    given = op.Min(bins, length - bins)
    a, b = (with_length(op, x, -1, length // 2 + 1).take(given, -1) for x in (a, b))
    signs = op.Where(given < bins, op.const(-1, b.dtype), 1)
    return _transform(op, [a, b * signs], -1, inverse=True)[0]


@translates("DecodeWav")
def decode_wav(op: NodeOps, _: Expr) -> Expr:
    raise UnsupportedError(
        f"it decodes a file; start at its samples with --inputs {op.node.name}:0"
    )


@translates("AudioSpectrogram")
def spectrogram(
    op: Ops, audio: Expr, *, window_size: int, stride: int, magnitude_squared: int = 0
) -> Expr:
    """From (samples, channels) to (channels, frames, bins), under a periodic Hann window."""
    count = larger(audio.shape[0] - window_size + stride, 0) // stride
    steps = op.arange(window_size)
    frames = audio.transpose(1, 0).take(op.arange(count).unsqueeze(1) * stride + steps, 1)
    window = 0.5 - op.Cos(steps.cast(DOUBLE) * (2 * math.pi / window_size)) * 0.5
    padded = with_length(op, frames * window.cast(FLOAT), -1, 1 << (window_size - 1).bit_length())
    a, b = _transform(op, [padded], -1, onesided=True)
    return a * a + b * b if magnitude_squared else op.Sqrt(a * a + b * b)


@translates("Mfcc")
def mfcc(
    op: Ops,
    power: Expr,
    sample_rate: Expr,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Expr:
    """Triangles at equal steps of log(1 + hertz / 700), which leave out the lowest bins."""
    count, bins = filterbank_channel_count, power.fixed_size(-1)
    dtype = DOUBLE if sample_rate.is_constant else FLOAT
    width = sample_rate.cast(dtype) / (2 * (bins - 1))
    hertz = op.arange(bins, dtype).unsqueeze(1) * width
    low, high = (math.log1p(f / 700) for f in (lower_frequency_limit, upper_frequency_limit))
    place = (op.Log(hertz / 700 + 1) - low) * ((count + 1) / (high - low))
    triangles = op.Max(1 - op.Abs(place - (op.arange(count, dtype) + 1)), 0)
    bank = op.Where(hertz > width / 2 + lower_frequency_limit, triangles, 0).cast(FLOAT)
    bands = op.arange(count, DOUBLE).unsqueeze(1) + 0.5
    cosines = op.Cos(bands * op.arange(dct_coefficient_count, DOUBLE) * (math.pi / count))
    energies = op.Log(op.Max(op.Sqrt(power) @ bank, _MFCC_FLOOR))
    return energies @ (cosines * math.sqrt(2 / count)).cast(FLOAT)
