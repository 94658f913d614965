"""The Python interface. Its keyword arguments are the command line's flags."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from irconv import pipeline
from irconv.files.pictures import Pixels
from irconv.options import (
    Checking,
    Editing,
    FilePath,
    Layout,
    Names,
    PerChannel,
    Precision,
    Reading,
    ShapeSpecs,
    Writing,
    parse_names,
    parse_shapes,
    parse_source,
    parse_types,
)
from irconv.report import Report


def convert(
    source: object,
    to: str | None = None,
    *,
    output: FilePath,
    weights: FilePath | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    trust: bool = False,
    swap_rb: bool = False,
    mean: PerChannel = None,
    std: PerChannel = None,
    fuse_bn: bool = False,
    layout: Layout | None = None,
    decode_boxes: bool = False,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    opset: int | None = None,
    precision: Precision | None = None,
    calibrate: FilePath | None = None,
    pixels: str | None = None,
    engine: str | None = None,
    verify: bool = True,
    sample: FilePath | None = None,
    expect: FilePath | None = None,
    tolerance: float | None = None,
    report: FilePath | None = None,
    force: bool = False,
) -> Report:
    """Convert a model file or a live model, and check the result.

    Raises `InputError`, `UnsupportedError` or `MismatchError`; `output` is then as it was before.
    """
    return pipeline.convert(
        _reading(source, weights, from_, dialect, input_shape, inputs, outputs, sample, trust),
        Editing(
            swap_rb=swap_rb,
            mean=mean,
            std=std,
            fuse_bn=fuse_bn,
            layout=layout,
            decode_boxes=decode_boxes,
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
            opset=opset,
            precision=precision,
            calibrate=_path(calibrate),
        ),
        Checking(verify, _path(sample), _path(expect), tolerance, _pixels(pixels)),
        Writing(Path(output), to, force, _path(report), engine),
    )


def load(
    source: object,
    *,
    weights: FilePath | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    sample: FilePath | None = None,
    trust: bool = False,
) -> ir.Model:
    """Read a model as IR, with constants folded and layers recovered. Weights stay on disk."""
    options = _reading(source, weights, from_, dialect, input_shape, inputs, outputs, sample, trust)
    model = pipeline.read(options).model
    for apply in pipeline.tidying():
        apply(model)
    return model


def _reading(
    source: object,
    weights: FilePath | None,
    from_: str | None,
    dialect: str | None,
    input_shape: ShapeSpecs,
    inputs: Names,
    outputs: Names,
    sample: FilePath | None,
    trust: bool,
) -> Reading:
    return Reading(
        source=parse_source(source),
        weights=_path(weights),
        format=from_,
        dialect=dialect,
        input_shapes=parse_shapes(input_shape),
        inputs=parse_names(inputs),
        outputs=parse_names(outputs),
        input_types=parse_types(input_shape),
        sample=_path(sample),
        trust=trust,
    )


def _pixels(text: str | None) -> Pixels | None:
    return None if text is None else Pixels.parse(text)


def _path(path: FilePath | None) -> Path | None:
    return None if path is None else Path(path)
