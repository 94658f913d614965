"""Every option, declared once, in the groups that the stages of a command read."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irconv.errors import InputError
from irconv.graph import Layout
from irconv.options.declaring import (
    NAMES,
    NUMBER,
    PATH,
    PER_CHANNEL,
    SHAPES,
    TEXT,
    WHOLE_NUMBER,
    Option,
    one_of,
    option,
    options_of,
    parse,
    switch,
)
from irconv.options.values import (
    IoType,
    Nms,
    PerChannel,
    Precision,
    Shape,
    parse_patterns,
    parse_pixels,
    parse_report,
    parse_reproducer,
    parse_source,
    parse_types,
)

if TYPE_CHECKING:
    from irconv.files.images import Pixels

_SHAPE = "NAME=1,3,H,W[:TYPE]"
_SAMPLE = Option(PATH, "Real inputs: .npz, .npy or an image.", "FILE")
_TYPES = dataclasses.replace(SHAPES, parse=parse_types)
_PATTERNS = dataclasses.replace(NAMES, typed=list[str], parse=parse_patterns)
_PIXELS = dataclasses.replace(TEXT, parse=parse_pixels)
_REPORT = dataclasses.replace(PATH, parse=parse_report)
_REPRODUCER = dataclasses.replace(PATH, parse=parse_reproducer)


@dataclasses.dataclass(frozen=True)
class Reading:
    source: object
    """A `Path`, `Code`, `Hub`, or a live model."""
    weights: Path | None = option(PATH, "The weights. Default: the file beside SOURCE.", "FILE")
    weights_key: str | None = option(TEXT, "Which weights of a checkpoint, such as ema.", "KEY")
    format: str | None = option(TEXT, "The source's format.", "FORMAT", keyword="from_")
    dialect: str | None = option(TEXT, "The fork that wrote the source.", "NAME")
    task: str | None = option(TEXT, "Another head of a Hugging Face model.", "TASK")
    kv_cache: bool = switch("One step of generation, with the cache in and out.")
    input_shapes: Mapping[str, Shape] = option(
        SHAPES,
        "An input's shape; a word is a dynamic axis.",
        _SHAPE,
        keyword="input_shape",
        default={},
    )
    input_types: Mapping[str, str] = option(_TYPES, "", "", keyword="input_shape", default={})
    inputs: tuple[str, ...] = option(NAMES, "Start at these tensors or layers.", "A,B", default=())
    outputs: tuple[str, ...] = option(NAMES, "End at these tensors or layers.", "C,D", default=())
    sample: Path | None = _SAMPLE.field()
    """Tells the inputs of a source that does not record them."""
    trust: bool = switch("Let the source's files run code.")
    untrained: bool = switch("Take PyTorch code with its random weights.")
    unused_inputs: tuple[str, ...] = ()
    """Those that a model is to be read without, if it can be."""
    are_shapes_borrowed: bool = False
    """Whether `input_shapes` are another model's, and not the user's."""
    is_for_generation: bool = False
    """Whether a decoder gets its cache unasked, and has its encoder, if any, beside it."""
    is_for_training: bool = False
    """Whether it is worth running the source to learn what it does in training."""

    @classmethod
    def of(cls, source: object, given: Mapping[str, Any]) -> Reading:
        return parse(cls, given, source=parse_source(source))


@dataclasses.dataclass(frozen=True)
class Editing:
    swap_rb: bool = switch("Swap the input's red and blue channels.")
    mean: PerChannel = option(
        PER_CHANNEL, "Subtract this from the image: numbers, .npy or .binaryproto.", "MEAN"
    )
    std: PerChannel = option(PER_CHANNEL, "Then divide it by this.", "STD")
    fuse_bn: bool = switch("Fold batch norm into the layer before it.")
    blocks: bool = switch("Write repeated layers as classes or functions.")
    layout: Layout | None = option(one_of(Layout), "The layout of images, in and out.", "nchw|nhwc")
    decode_boxes: bool = switch("Add box decoding and NMS to a YOLO network.")
    score_threshold: float | None = option(NUMBER, "Keep boxes above this score.", "X")
    iou_threshold: float | None = option(NUMBER, "Suppress overlaps above this.", "X")
    nms: Nms | None = option(one_of(Nms), "Plain IoU, in place of the cfg's nms_kind.", "iou")
    opset: int | None = option(WHOLE_NUMBER, "The opset of an ONNX output.", "N")
    precision: Precision | None = option(
        one_of(Precision), "Lower precision, for onnx and tflite.", "fp16|int8|int8-dynamic"
    )
    io_type: IoType | None = option(
        one_of(IoType), "With int8: integers throughout, in and out too.", "int8|uint8"
    )
    keep_float: tuple[str, ...] | None = option(
        _PATTERNS, "Layers that --precision leaves alone; * is any text.", "PATTERN"
    )
    calibrate: Path | None = option(
        PATH, "Typical inputs: a .npz file, or a folder of images.", "PATH"
    )

    def __post_init__(self) -> None:
        if self.precision == "int8" and not self.calibrate:
            raise InputError(
                "--precision int8 needs typical inputs, to learn how large each tensor gets.\n"
                "Give 100 or so with --calibrate: a .npz file, or a folder of images."
            )
        for flag, given in ("--calibrate", self.calibrate), ("--keep-float", self.keep_float):
            if given and not self.precision:
                raise InputError(f"{flag} has no effect without --precision.")
        if self.io_type and self.precision != "int8":
            raise InputError("--io-type needs --precision int8.")
        if self.nms and not self.decode_boxes:
            raise InputError("--nms has no effect without --decode-boxes.")
        for flag, threshold in ("score", self.score_threshold), ("iou", self.iou_threshold):
            if threshold is not None and not self.decode_boxes:
                raise InputError(f"--{flag}-threshold has no effect without --decode-boxes.")
            if threshold is not None and not 0 <= threshold <= 1:
                raise InputError(f"--{flag}-threshold must be between 0 and 1, not {threshold}.")


@dataclasses.dataclass(frozen=True)
class Checking:
    verify: bool = switch("Skip the checks.", default=True)
    sample: Path | None = _SAMPLE.field()
    expect: Path | None = option(PATH, "The source's outputs for --sample.", "FILE.npz")
    tolerance: float | None = option(NUMBER, "The largest relative error.", "X")
    pixels: Pixels | None = option(
        _PIXELS, "The colour order and value range to read images in.", "rgb,0..1"
    )

    def __post_init__(self) -> None:
        if self.expect and not self.sample:
            raise InputError("--expect needs --sample: the inputs that gave those outputs.")
        if self.expect and not self.verify:
            raise InputError("--expect asks for a check, and --no-verify for none. Drop one.")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"--tolerance is a number from 0 up, not {self.tolerance}.")


@dataclasses.dataclass(frozen=True)
class Writing:
    output: Path | None = option(PATH, "The file or folder to write.", "OUT")
    target: str | None = option(
        TEXT, "The target, if OUT's suffix does not imply it.", "TARGET", keyword="to"
    )
    force: bool = switch("Replace OUT if it exists.")
    report: Path | None = option(_REPORT, "Write the report here too.", "FILE.json|.html")
    reproducer: Path | None = option(
        _REPRODUCER, "After a mismatch or a bug, write a small piece that shows it.", "FILE.onnx"
    )
    engine: str | None = option(TEXT, "Another writer for savedmodel and tflite.", "onnx2tf")
    dump_passes: Path | None = option(
        PATH, "Write the graph here after each pass that changes it.", "DIR"
    )

    @property
    def path(self) -> Path:
        """The output, for a verb that cannot do without."""
        if self.output is None:
            raise InputError("Give the file or folder to write with -o.")
        return self.output


@dataclasses.dataclass(frozen=True)
class Transplanting:
    into: Reading | None = None
    recipe: Path | None = option(
        PATH, "Renames, splits and edits that irconv cannot derive.", "NAME|FILE"
    )
    partial: bool = switch("Allow layers to stay unfilled.")
    dry_run: bool = switch("Show the mapping, and write no model.")
    save_recipe: Path | None = option(PATH, "Write the mapping as a recipe.", "FILE")


@dataclasses.dataclass(frozen=True)
class Batching:
    targets: tuple[str, ...] = option(
        NAMES, "The targets, for every model.", "TARGET,TARGET", keyword="to", default=()
    )
    output: Path | None = option(PATH, "The folder to write to.", "DIR")
    jobs: int | None = option(WHOLE_NUMBER, "How many worker processes to run.", "N")
    timeout: float | None = option(NUMBER, "Stop a job that takes longer.", "SECONDS")
    scheduler: str | None = option(TEXT, "Run on this Dask cluster.", "ADDRESS")
    force: bool = switch("Convert everything, replacing what exists.")

    def __post_init__(self) -> None:
        if any(number is not None and not number > 0 for number in (self.jobs, self.timeout)):
            raise InputError("--jobs and --timeout must be above 0.")
        if self.jobs and self.scheduler:
            raise InputError("With --scheduler, the cluster's size sets the number of jobs.")


CONVERTING = Reading, Editing, Checking, Writing

OF_INTO = {"trust": "trust", "into_weights": "weights", "into_shape": "input_shape"}
OF_B = {"trust": "trust", "untrained": "untrained"} | {
    f"{keyword.rstrip('_')}_b": keyword
    for keyword in ("weights", "weights_key", "from_", "dialect", "input_shape", "outputs")
}
"""The keywords that read the second model of `transplant` and `verify`, with those of the first."""


def by_keyword(*groups: Any) -> dict[str, Option]:
    """Where two fields read one keyword, the first one declares it."""
    declared = [each for group in groups for each in options_of(group).values()]
    return {each.keyword: each for each in reversed(declared)}


def second_model(source: object, names: Mapping[str, str], given: Mapping[str, Any]) -> Reading:
    return Reading.of(source, {keyword: given[name] for name, keyword in names.items()})
