"""The inputs of a model, from its `forward`, its config and its processor."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from irconv.graph.dims import Dim, evaluate, names_in, substitute
from irconv.options import Reading

from ..pytorch.quiet import quietly
from .network import Pretrained

Shape = tuple[Dim, ...]
Shapes = dict[str, Shape]

TEXT: Shape = "batch", "length"
DECODER_TEXT: Shape = "batch", "decoder_length"
IMAGE_AXES = "height", "width"
_SIZES = {
    "batch": (2, 3),
    "images": (3, 2),
    "length": (13, 22),
    "decoder_length": (7, 4),
    "encoder_batch": (2, 3),
    "encoder_length": (11, 17),
    "source_length": (11, 17),
    "past": (5, 9),
    "height": (224, 160),
    "width": (192, 256),
    "samples": (8000, 11200),
    "frames": (100, 148),
}
"""Two for each dynamic axis. Within a sample they differ, so that a trace confuses no two."""
_SOUNDS = "input_values", "input_features"
_MODALITIES = "input_ids", "pixel_values", *_SOUNDS


@dataclasses.dataclass(frozen=True)
class Signature:
    shapes: Shapes
    sizes: Mapping[str, tuple[int, int]] = dataclasses.field(default_factory=lambda: _SIZES)

    def sizes_of(self, turn: int) -> dict[str, int]:
        return {word: sizes[turn] for word, sizes in self.sizes.items()}

    def has(self, *words: str) -> bool:
        axes = itertools.chain(*self.shapes.values())
        return any(word in names_in(axis) for axis in axes for word in words)

    def with_fixed_images(self, config: Any) -> Signature:
        """At the size that some part of the model was trained with, else at a usual one."""
        size = _pair(setting(config, "image_size") or _SIZES["height"][0])
        return self._bound(dict(zip(IMAGE_AXES, size, strict=True)))

    def given(self, shapes: Mapping[str, Shape]) -> Signature:
        """With --input-shape. What it says of an axis holds for all inputs that have it."""
        bindings: dict[str, Dim] = {}
        sizes = dict(self.sizes)
        own = {name: shape for name, shape in shapes.items() if name in self.shapes}
        for name, shape in own.items():
            for old, new in zip(self.shapes[name], shape, strict=False):
                if isinstance(old, str) and old in self.sizes:
                    bindings[old] = new
                for word in names_in(new):
                    first, second = (evaluate(old, self.sizes_of(turn)) for turn in (0, 1))
                    sizes.setdefault(word, (first, second))
        return Signature(self._bound(bindings).shapes | own, sizes)

    def _bound(self, bindings: Mapping[str, Dim]) -> Signature:
        shapes = {name: renamed(shape, bindings) for name, shape in self.shapes.items()}
        return Signature(shapes, self.sizes)


def renamed(shape: Shape, bindings: Mapping[str, Dim]) -> Shape:
    return tuple(substitute(axis, bindings) or axis for axis in shape)


def signatures(network: Pretrained, folder: Path, options: Reading) -> Iterator[Signature]:
    """The likeliest first. A config does not tell all, so the caller tries them."""
    model, trust = network.model, options.trust
    takes = [name for name in network.parameters if name not in options.unused_inputs]
    modalities, main = [name for name in _MODALITIES if name in takes], model.main_input_name
    if "decoder_input_ids" in takes and main in modalities:
        modalities = [main]
    elif "input_ids" in takes and (options.kv_cache or options.task == "text-generation"):
        modalities = ["input_ids"]
    elif {*_SOUNDS} <= {*modalities}:  # one is the other's former name
        modalities.remove(_SOUNDS[main == _SOUNDS[0]])
    choices = [list(_choices(name, network, folder, trust)) for name in modalities]
    answers: list[Shapes] = [{}]
    if "decoder_input_ids" in takes:
        answers.insert(0 if model.can_generate() else 1, {"decoder_input_ids": DECODER_TEXT})
    for parts in itertools.product(*choices, answers):
        shapes = {k: v for part in parts for k, v in part.items() if k in takes}
        shapes = dict(sorted(shapes.items(), key=lambda item: takes.index(item[0])))
        if len(modalities) > 1:  # CLIP compares each text with each image
            own = {k: renamed(v, {"batch": "images"}) for k, v in shapes.items() if "pixel" in k}
            yield Signature(shapes | own)
        if shapes:
            yield Signature(shapes)


def setting(config: Any, *names: str, part: str = "") -> Any:
    """The first of these that is set: in that part of the config, in itself, or in another part."""
    parts = [part, "", *config.sub_configs]
    holders = [getattr(config, each, None) if each else config for each in parts]
    found = (getattr(holder, name, None) for holder in holders for name in names)
    return next((value for value in found if value is not None), None)


def _choices(name: str, network: Pretrained, folder: Path, trust: bool) -> Iterator[Shapes]:
    if name == "input_ids":
        shapes = {"input_ids": TEXT, "attention_mask": TEXT, "bbox": (*TEXT, 4)}
        has_types = "token_type_ids" in network.parameters and _has_types(network, folder, trust)
        yield shapes | ({"token_type_ids": TEXT} if has_types else {})
    elif any(folder.glob("*processor_config.json")) and (
        processed := _processed(name, folder, trust)
    ):
        yield processed
    elif name == "pixel_values":
        yield from _images(network.config)
    else:
        yield from ({name: shape} for shape in _sounds(network.config))


def _has_types(network: Pretrained, folder: Path, trust: bool) -> bool:
    if (folder / "tokenizer_config.json").exists():
        with quietly(), suppress(Exception):  # it may need a package that the model does not
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
            return "token_type_ids" in tokenizer.model_input_names
    return bool((setting(network.config, "type_vocab_size") or 0) > 1)


def _processed(name: str, folder: Path, trust: bool) -> Shapes | None:
    """An axis is dynamic if the processor gives it two sizes for two inputs."""
    random = np.random.default_rng(0)
    auto: Any
    with quietly(), suppress(Exception):  # it may need a package that the model does not
        if name == "pixel_values":
            auto, words = transformers.AutoImageProcessor, IMAGE_AXES
            raw: Sequence[Any] = [
                random.integers(0, 256, (*size, 3), np.uint8) for size in ((96, 128), (160, 112))
            ]
        else:
            auto = transformers.AutoFeatureExtractor
            words = ("samples" if name == "input_values" else "frames",) * 2
            raw = [random.normal(0, 0.1, size).astype(np.float32) for size in (16000, 24000)]
        processor = auto.from_pretrained(folder, trust_remote_code=trust)
        first, second = (processor(x, return_tensors="pt") for x in raw)
        shapes = {}
        for key in (key for key, value in first.items() if hasattr(value, "shape")):
            unused = iter(words)
            sizes = zip(first[key].shape[1:], second[key].shape[1:], strict=True)
            shapes[key] = "batch", *(a if a == b else next(unused) for a, b in sizes)
        return shapes if name in shapes else None
    return None


def _images(config: Any) -> Iterator[Shapes]:
    channels = setting(config, "num_channels", part="vision_config") or 3
    sizes: list[Shape] = [IMAGE_AXES]
    # A backbone's own size tells little: the head may give it any.
    if size := getattr(getattr(config, "vision_config", None) or config, "image_size", None):
        sizes.insert(0, _pair(size))
    for axes in sizes:
        yield {"pixel_values": ("batch", channels, *axes), "pixel_mask": ("batch", *axes)}
    if frames := setting(config, "num_frames", part="vision_config"):
        yield {"pixel_values": ("batch", frames, channels, *sizes[0])}


def _pair(size: int | Sequence[int]) -> Shape:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def _sounds(config: Any) -> Iterator[Shape]:
    names = "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", "input_dim"
    if bins := setting(config, *names, "feature_size"):
        yield "batch", "frames", bins
        if positions := setting(config, "max_source_positions"):
            yield "batch", bins, 2 * positions
        if frames := setting(config, "max_length"):
            yield "batch", frames, bins
        yield "batch", bins, "frames"
    yield "batch", "samples"
    yield "batch", setting(config, "audio_channels") or 1, "samples"
