"""`irconv convert`"""

from pathlib import Path
from typing import Annotated

import irconv
from irconv.cli import flags
from irconv.cli.flags import switch, value
from irconv.cli.terminal import print_summary, progress


def convert(
    source: flags.Source,
    output: flags.Output,
    to: flags.To = None,
    weights: flags.Weights = None,
    weights_key: flags.WeightsKey = None,
    from_: flags.From = None,
    dialect: flags.Dialect = None,
    input_shape: flags.InputShape = None,
    inputs: flags.Inputs = None,
    outputs: flags.Outputs = None,
    trust: flags.Trust = False,
    untrained: flags.Untrained = False,
    swap_rb: flags.SwapRb = False,
    mean: flags.Mean = None,
    std: flags.Std = None,
    fuse_bn: flags.FuseBn = False,
    layout: Annotated[str | None, value("The layout of image ports.", "nchw|nhwc")] = None,
    decode_boxes: Annotated[
        bool, switch("Add box decoding and NMS to a YOLO network.", "--decode-boxes")
    ] = False,
    score_threshold: Annotated[float | None, value("Keep boxes above this score.", "X")] = None,
    iou_threshold: Annotated[float | None, value("Suppress overlaps above this.", "X")] = None,
    nms: Annotated[str | None, value("Plain IoU, in place of the cfg's nms_kind.", "iou")] = None,
    opset: Annotated[int | None, value("The opset of an ONNX output.", "N")] = None,
    precision: Annotated[str | None, value("Fewer bits, for onnx and tflite.", "fp16|int8")] = None,
    calibrate: Annotated[
        Path | None, value("Typical inputs: a .npz file, or a folder of pictures.", "PATH")
    ] = None,
    pixels: flags.Pixels = None,
    engine: Annotated[
        str | None, value("What writes savedmodel and tflite.", "keras|onnx2tf")
    ] = None,
    no_verify: flags.NoVerify = False,
    sample: flags.Sample = None,
    expect: flags.Expect = None,
    tolerance: flags.Tolerance = None,
    report: flags.Report = None,
    dump_passes: Annotated[
        Path | None, value("Write the graph here after each pass that changes it.", "DIR")
    ] = None,
    force: flags.Force = False,
) -> None:
    """Convert a model, load the result, and check it against the source."""
    given = flags.keywords(locals())
    with progress(output):
        result = irconv.convert(**given)
    print_summary(result, output)
