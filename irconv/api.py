"""The Python interface. Its keyword arguments are the command line's flags."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from irconv import options
from irconv.concurrency.turns import one_call
from irconv.errors import InputError
from irconv.graph import Layout
from irconv.options import Batching, Checking, Editing, Reading, Transplanting, Writing
from irconv.options.declaring import parse
from irconv.options.values import FilePath, IoType, Names, Nms, PerChannel, Precision, ShapeSpecs

# The command line is made from these signatures, so a verb's code is imported only when it runs.
if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.commands.batch.summary import Summary
    from irconv.commands.inspect import Inspection
    from irconv.commands.transplant.report import TransplantReport
    from irconv.commands.verify.verdict import Verdict
    from irconv.report import Report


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
    task: str | None = None,
    kv_cache: bool = False,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    trust: bool = False,
    untrained: bool = False,
    swap_rb: bool = False,
    mean: PerChannel = None,
    std: PerChannel = None,
    fuse_bn: bool = False,
    blocks: bool = False,
    layout: Layout | None = None,
    decode_boxes: bool = False,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    nms: Nms | None = None,
    opset: int | None = None,
    precision: Precision | None = None,
    io_type: IoType | None = None,
    keep_float: Names = None,
    calibrate: FilePath | None = None,
    pixels: str | None = None,
    engine: str | None = None,
    verify: bool = True,
    sample: FilePath | None = None,
    expect: FilePath | None = None,
    tolerance: float | None = None,
    report: FilePath | None = None,
    reproducer: FilePath | None = None,
    dump_passes: FilePath | None = None,
    force: bool = False,
) -> Report:
    """Convert a model file or a live model, and check the result.

    Raises `InputError`, `UnsupportedError` or `MismatchError`; `output` is then as it was before.
    """
    given = dict(locals())
    from irconv.commands.convert import convert

    reading, editing = Reading.of(source, given), parse(Editing, given)
    return convert(reading, editing, parse(Checking, given), parse(Writing, given))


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
    task: str | None = None,
    kv_cache: bool = False,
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
    reproducer: FilePath | None = None,
    force: bool = False,
) -> TransplantReport:
    """Write the weights of `source` for another model of the same network, and check them.

    `into` is a path, code or a live model, and is itself left as it is.
    """
    given = dict(locals())
    from irconv.commands.transplant import transplant

    if into is None and (into_weights or into_shape):
        raise InputError("--into-weights and --into-shape have no effect without --into.")
    target = None if into is None else options.second_model(into, options.OF_INTO, given)
    groups = parse(Editing, given), parse(Checking, given), parse(Writing, given)
    return transplant(Reading.of(source, given), *groups, parse(Transplanting, given, into=target))


@one_call
def load(
    source: object,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    task: str | None = None,
    kv_cache: bool = False,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    sample: FilePath | None = None,
    trust: bool = False,
    untrained: bool = False,
) -> ir.Model:
    """Read a model as IR, with constants folded and layers recovered. Weights stay on disk."""
    given = dict(locals())
    from irconv.commands.load import load

    return load(dataclasses.replace(Reading.of(source, given), is_for_training=True))


@one_call
def inspect(
    source: object,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    task: str | None = None,
    kv_cache: bool = False,
    input_shape: ShapeSpecs = None,
    inputs: Names = None,
    outputs: Names = None,
    sample: FilePath | None = None,
    trust: bool = False,
) -> Inspection:
    """List a model's ports and layers, and what keeps a target from taking it."""
    given = dict(locals(), untrained=True)
    from irconv.commands.inspect import inspect

    return inspect(Reading.of(source, given))


@one_call
def verify(
    a: object,
    b: object = None,
    *,
    weights: FilePath | None = None,
    weights_key: str | None = None,
    from_: str | None = None,
    dialect: str | None = None,
    task: str | None = None,
    kv_cache: bool = False,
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
    reproducer: FilePath | None = None,
) -> Verdict:
    """Compare `b` with `a`, and `a` with the tensors in `expect`.

    With `swap_rb`, `mean` and `std`, `b` is held to what `convert` would make of `a` with those.
    Raises a `MismatchError` with the first `layer` that differs, and the whole `verdict`.
    """
    given = dict(locals())
    from irconv.commands.verify import verify

    second = None if b is None else options.second_model(b, options.OF_B, given)
    groups = parse(Editing, given), parse(Checking, given), parse(Writing, given)
    return verify(Reading.of(a, given), second, *groups)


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
    given = dict(locals())
    from irconv.commands.batch import run_batch

    return run_batch(Path(source), parse(Batching, given), parse(Checking, given))
