"""The Python interface. Its keyword arguments are the command line's flags."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv import events, inspection, keywords, pipeline
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import (
    FilePath,
    Layout,
    Names,
    Nms,
    PerChannel,
    Precision,
    ShapeSpecs,
    parse_names,
)
from irconv.report import Report
from irconv.rewriting import apply_passes
from irconv.turns import one_call

if TYPE_CHECKING:
    from irconv.batching.summary import Summary
    from irconv.diffing.verdict import Verdict
    from irconv.transplanting.report import TransplantReport


@one_call
def convert(
    source: object,
    to: str | None = None,
    *,
    output: FilePath,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    trust: bool = False,
    untrained: bool = False,
    swap_rb: bool = False,
    mean: PerChannel = None,
    std: PerChannel = None,
    fuse_bn: bool = False,
    layout: Layout | None = None,
    decode_boxes: bool = False,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    nms: Nms | None = None,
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
    dump_passes: FilePath | None = None,
    force: bool = False,
) -> Report:
    """Convert a model file or a live model, and check the result.

    Raises `InputError`, `UnsupportedError` or `MismatchError`; `output` is then as it was before.
    """
    return pipeline.convert(*keywords.conversion(locals()))


@one_call
def transplant(
    source: object,
    into: object = None,
    *,
    output: FilePath | None = None,
    recipe: FilePath | None = None,
    to: str | None = None,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    into_weights: FilePath | None = None,
    into_shape: ShapeSpecs = None,
    trust: bool = False,
    untrained: bool = False,
    swap_rb: bool = False,
    fuse_bn: bool = False,
    partial: bool = False,
    dry_run: bool = False,
    save_recipe: FilePath | None = None,
    verify: bool = True,
    sample: FilePath | None = None,
    expect: FilePath | None = None,
    pixels: str | None = None,
    tolerance: float | None = None,
    report: FilePath | None = None,
    force: bool = False,
) -> TransplantReport:
    """Write the weights of `source` for another model of the same network, and check them.

    `into` is a path, code or a live model, and is itself left as it is.
    """
    given = dict(locals())
    from irconv.transplanting.options import Transplanting
    from irconv.transplanting.pipeline import transplant

    return transplant(keywords.reading(given), keywords.checking(given), Transplanting.of(given))


@one_call
def load(
    source: object,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    sample: FilePath | None = None,
    trust: bool = False,
    untrained: bool = False,
) -> ir.Model:
    """Read a model as IR, with constants folded and layers recovered. Weights stay on disk."""
    model = pipeline.read(keywords.reading(locals())).model
    if not is_weights_alone(model):
        apply_passes(model, pipeline.tidying())
    return model


@one_call
def inspect(
    source: object,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    sample: FilePath | None = None,
    trust: bool = False,
) -> inspection.Inspection:
    """List a model's ports and layers, and what keeps a target from taking it."""
    return inspection.inspect(keywords.reading(locals() | {"untrained": True}))


@one_call
def verify(
    a: object,
    b: object = None,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    input_shape: ShapeSpecs = None,
    outputs: Names = None,
    weights_b: FilePath | None = None,
    weights_key_b: str | None = None,
    from_b: str | None = None,
    dialect_b: str | None = None,
    input_shape_b: ShapeSpecs = None,
    outputs_b: Names = None,
    trust: bool = False,
    untrained: bool = False,
    swap_rb: bool = False,
    mean: PerChannel = None,
    std: PerChannel = None,
    sample: FilePath | None = None,
    pixels: str | None = None,
    expect: FilePath | None = None,
    tolerance: float | None = None,
    report: FilePath | None = None,
) -> Verdict:
    """Compare `b` with `a`, and `a` with the tensors in `expect`.

    With `swap_rb`, `mean` and `std`, `b` is held to what `convert` would make of `a` with those.
    Raises a `MismatchError` with the first `layer` that differs, and the whole `verdict`.
    """
    options = keywords.verification(locals())
    from irconv import diffing

    return diffing.verify(*options)


def batch(
    source: FilePath,
    to: Names = None,
    *,
    output: FilePath | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    scheduler: str | None = None,
    verify: bool = True,
    force: bool = False,
) -> Summary:
    """Convert the models of a manifest or a folder. A job that fails is in the summary."""
    from irconv.batching import run_batch

    with events.collected_warnings() as warnings:
        summary = run_batch(
            Path(source),
            parse_names(to),
            None if output is None else Path(output),
            jobs=jobs,
            timeout=timeout,
            scheduler=scheduler,
            verify=verify,
            force=force,
        )
    return dataclasses.replace(summary, warnings=warnings)
