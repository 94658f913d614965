"""Fourier transforms, as products with tables of sines and cosines, and the mel filter bank."""

from __future__ import annotations

import math

import onnx_ir as ir

from irconv.graph.expr import DOUBLE, FLOAT, Expr, Ops, Size, larger
from irconv.passes.lowering.rules import rule


@rule("DFT")
def dft(
    op: Ops,
    x: Expr,
    dft_length: Expr | None = None,
    axis: Expr | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Expr:
    """Surplus samples or bins are cut off, as the standard says; onnxruntime folds bins back."""
    index = (-2 if axis is None else axis.ints()[0]) % x.rank
    is_to_real, given = inverse and onesided, x.shape[index]
    length = 2 * (given - 1) if is_to_real else given
    if dft_length is not None:
        (length,) = dft_length.sizes()
    half = length // 2 + 1
    used: Size = given  # missing samples are zeros, which add nothing
    signal = x.widened()
    if dft_length is not None:
        used = given - larger(given - (half if is_to_real else length), 0)
        signal = signal.slice(index, 0, used)

    rows = op.arange(used).unsqueeze(1)
    turns = rows * op.arange(half if onesided and not inverse else length) % length
    real_length = op.const(length, signal.dtype)
    angles = turns.cast(signal.dtype) / real_length * (2 * math.pi * (1 if inverse else -1))
    cos, sin = op.Cos(angles), op.Sin(angles)
    if is_to_real:  # each bin stands for its mirror image too, unless it is its own
        twice = op.Where(op.Equal(2 * rows % length, 0), op.const(1, signal.dtype), 2)
        cos, sin = cos * twice, sin * twice

    a, *b = (signal.take(part, -1).move_axis(index, -1) for part in range(x.fixed_size(-1)))
    real, imaginary = (a @ cos - b[0] @ sin, a @ sin + b[0] @ cos) if b else (a @ cos, a @ sin)
    y = op.stack([real] if is_to_real else [real, imaginary], -1).move_axis(-2, index)
    return (y / real_length if inverse else y).cast(x.dtype)


@rule("STFT")
def stft(
    op: Ops,
    signal: Expr,
    frame_step: Expr,
    window: Expr | None = None,
    frame_length: Expr | None = None,
    *,
    onesided: int,
) -> Expr:
    (step,), samples = frame_step.sizes(), signal.shape[1]
    if window is not None:
        length = window.shape[0]
    else:
        length = samples if frame_length is None else frame_length.sizes()[0]
    starts = op.arange((samples - length) // step + 1) * step
    frames = signal.take(starts.unsqueeze(1) + op.arange(length), 1)
    frames = frames if window is None else frames * window.unsqueeze(1)
    return op.DFT(frames, onesided=onesided)


@rule("MelWeightMatrix")
def mel_weight_matrix(
    op: Ops,
    bands: Expr,
    dft_length: Expr,
    sample_rate: Expr,
    lowest: Expr,
    highest: Expr,
    *,
    output_datatype: int,
) -> Expr:
    """Triangles whose corners lie at equal steps of log(1 + hertz / 700), rounded down to bins."""
    (count,), (length,) = bands.sizes(), dft_length.sizes()
    low, high = (op.Log(edge.cast(DOUBLE) / 700 + 1) for edge in (lowest, highest))
    step = (high - low) / op.const(count + 2, DOUBLE)
    hertz = (op.Exp(op.arange(count + 2, DOUBLE) * step + low) - 1) * 700
    corners = op.Floor(hertz * op.const(length + 1, DOUBLE) / sample_rate.cast(DOUBLE)).cast(FLOAT)
    left, peak, right = corners.slice(0, 0, -2), corners.slice(0, 1, -1), corners.slice(0, 2)
    bins = op.arange(length // 2 + 1, FLOAT).unsqueeze(1)
    rising = (bins - left) / op.Max(peak - left, 1)
    falling = (right - bins) / op.Max(right - peak, 1)
    weights = op.Where(op.Equal(bins, peak), 1, op.Max(op.Where(bins < peak, rising, falling), 0))
    return weights.cast(ir.DataType(output_datatype))
