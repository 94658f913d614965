"""`irconv convert`"""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import irconv
from irconv.cli.terminal import print_summary, progress
from irconv.options import Layout, Precision


def _flag(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def convert(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="The model's file, or code: 'net.py:Net(10)'.")
    ],
    output: Annotated[Path, _flag("The file or folder to write.", "OUT", "-o", "--output")],
    to: Annotated[str | None, _flag("The target, unless OUT's suffix tells it.", "TARGET")] = None,
    weights: Annotated[Path | None, _flag("The weights, unless beside SOURCE.", "FILE")] = None,
    from_: Annotated[str | None, _flag("The source's format.", "FORMAT", "--from")] = None,
    dialect: Annotated[str | None, _flag("The fork that wrote the source.", "NAME")] = None,
    input_shape: Annotated[
        list[str] | None,
        _flag("An input's shape; a word is a dynamic axis.", "NAME=1,3,H,W[:TYPE]"),
    ] = None,
    inputs: Annotated[str | None, _flag("Start at these tensors or layers.", "A,B")] = None,
    outputs: Annotated[str | None, _flag("End at these tensors or layers.", "C,D")] = None,
    trust: Annotated[bool, _flag("Let the source's files run code.", None, "--trust")] = False,
    swap_rb: Annotated[bool, _flag("Take RGB for BGR, or BGR for RGB.", None, "--swap-rb")] = False,
    mean: Annotated[
        str | None, _flag("Subtract this from the image: numbers, .npy or .binaryproto.", "MEAN")
    ] = None,
    std: Annotated[str | None, _flag("Then divide it by this.", "STD")] = None,
    fuse_bn: Annotated[
        bool, _flag("Fold batch norm into the layer before it.", None, "--fuse-bn")
    ] = False,
    layout: Annotated[
        str | None, _flag("The layout of image inputs and outputs.", "nchw|nhwc")
    ] = None,
    decode_boxes: Annotated[
        bool, _flag("Add box decoding and NMS to a YOLO network.", None, "--decode-boxes")
    ] = False,
    score_threshold: Annotated[float | None, _flag("Keep boxes above this score.", "X")] = None,
    iou_threshold: Annotated[float | None, _flag("Suppress overlaps above this.", "X")] = None,
    opset: Annotated[int | None, _flag("The opset of an ONNX output.", "N")] = None,
    precision: Annotated[
        str | None, _flag("Fewer bits, for onnx and tflite.", "fp16|int8")
    ] = None,
    calibrate: Annotated[
        Path | None, _flag("Typical inputs: a .npz file, or a folder of pictures.", "PATH")
    ] = None,
    pixels: Annotated[
        str | None, _flag("The colour order and value range to read pictures in.", "rgb,0..1")
    ] = None,
    engine: Annotated[
        str | None, _flag("What writes savedmodel and tflite.", "keras|onnx2tf")
    ] = None,
    no_verify: Annotated[bool, _flag("Make no checks.", None, "--no-verify")] = False,
    sample: Annotated[Path | None, _flag("Check with these inputs.", "FILE")] = None,
    expect: Annotated[
        Path | None, _flag("What the source's framework gives for --sample.", "FILE.npz")
    ] = None,
    tolerance: Annotated[float | None, _flag("The largest relative error.", "X")] = None,
    report: Annotated[Path | None, _flag("Write the report here too.", "FILE.json")] = None,
    force: Annotated[bool, _flag("Replace OUT if it exists.", None, "--force")] = False,
) -> None:
    """Convert a model, load the result, and check it against the source."""
    with progress():
        result = irconv.convert(
            source,
            to,
            output=output,
            weights=weights,
            from_=from_,
            dialect=dialect,
            input_shape=input_shape,
            inputs=inputs,
            outputs=outputs,
            trust=trust,
            swap_rb=swap_rb,
            mean=mean,
            std=std,
            fuse_bn=fuse_bn,
            layout=cast(Layout | None, layout),
            decode_boxes=decode_boxes,
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
            opset=opset,
            precision=cast(Precision | None, precision),
            calibrate=calibrate,
            pixels=pixels,
            engine=engine,
            verify=not no_verify,
            sample=sample,
            expect=expect,
            tolerance=tolerance,
            report=report,
            force=force,
        )
    print_summary(result, output)
