"""A network's layers, the same whether they were written in the V0, the V1 or the new syntax."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from irconv.errors import InputError

from . import schema
from .blobs import Blobs, read_blob
from .message import Entries, Message
from .prototxt import Block

_ALIASES = {"conv": "convolution", "pool": "pooling", "images": "imagedata"}
_V0_PARAMS = {
    "convolution": "convolution_param",
    "im2col": "convolution_param",
    "pooling": "pooling_param",
    "innerproduct": "inner_product_param",
    "lrn": "lrn_param",
    "dropout": "dropout_param",
    "concat": "concat_param",
    "data": "data_param",
    "imagedata": "image_data_param",
    "windowdata": "window_data_param",
}
_V0_FIELDS = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "batchsize": "batch_size",
    "cropsize": "crop_size",
    "meanfile": "mean_file",
}


def kind_of(type_name: str) -> str:
    """One spelling for `InnerProduct`, `INNER_PRODUCT` and `innerproduct`."""
    return type_name.replace("_", "").lower()


@dataclass(frozen=True, eq=False)
class CaffeLayer:
    name: str
    type: str
    bottoms: Sequence[str]
    tops: Sequence[str]
    shared_names: Sequence[str]
    """For each blob, the name under which layers share it; empty if they do not."""
    message: Message
    unknown_fields: Sequence[str]
    learning_rates: Sequence[float] = ()
    """For the first blobs, their multipliers."""

    @property
    def kind(self) -> str:
        kind = kind_of(self.type)
        return _ALIASES.get(kind, kind)

    @property
    def blobs(self) -> Blobs:
        return dict(enumerate(map(read_blob, self.message.raw("blobs"))))

    @property
    def is_training(self) -> bool:
        return self.message.has("phase") and self.message.phase == "TRAIN"

    @property
    def stays_in_training(self) -> bool:
        """Whether the prototxt holds it in the TRAIN phase, even when the net is tested."""
        return self.is_training and not self.is_from_snapshot

    @property
    def is_only_for_training(self) -> bool:
        rules = self.message.include
        return bool(rules) and all(rule.has("phase") and rule.phase == "TRAIN" for rule in rules)

    @property
    def is_from_snapshot(self) -> bool:
        return self.message.line is None

    def renaming(self, names: dict[str, str]) -> CaffeLayer:
        bottoms, tops = ([names.get(n, n) for n in blobs] for blobs in (self.bottoms, self.tops))
        return replace(self, bottoms=bottoms, tops=tops)


@dataclass(frozen=True)
class Net:
    path: Path
    message: Message
    layers: Sequence[CaffeLayer]

    @classmethod
    def of(cls, path: Path, message: Message) -> Net:
        if message.has("layer") and message.has("layers"):
            raise InputError("it mixes `layer` with the older `layers`. Caffe takes only one kind.")
        layers = [*map(_new_layer, message.layer), *_old_layers(message.layers)]
        return cls(path, message, layers)

    @property
    def is_snapshot(self) -> bool:
        """Whether the layers come from a caffemodel, as Caffe had them in memory."""
        return self.message.line is None

    def test_layers(self) -> list[CaffeLayer]:
        """What Caffe runs in the TEST phase. A snapshot holds one phase only, so all of it."""
        if self.is_snapshot:
            return list(_without_added_splits(self.layers))
        stages = set(self.message.state.stage)
        return [layer for layer in self.layers if _is_included(layer.message, stages)]

    def locate(self, layer: CaffeLayer) -> str:
        line = f", line {layer.message.line}" if layer.message.line else ""
        return f"{self.path.name}{line}: {layer.name} ({layer.type})"


def _new_layer(message: Message) -> CaffeLayer:
    return _layer(
        message,
        message.name,
        message.type,
        [spec.name for spec in message.param],
        [spec.lr_mult for spec in message.param],
    )


def _layer(
    message: Message, name: str, type_name: str, shared_names: Sequence[str], rates: Sequence[float]
) -> CaffeLayer:
    tops = message.top
    name = name or next(iter(tops), type_name)
    return CaffeLayer(
        name, type_name, message.bottom, tops, shared_names, message, [*message.unknown()], rates
    )


def _old_layers(messages: Sequence[Message]) -> Iterator[CaffeLayer]:
    paddings: dict[str, Message] = {}
    for message in messages:
        if not message.has("layer"):
            yield _layer(
                message, message.name, _v1_type(message.type), message.param, message.blobs_lr
            )
        elif message.layer.type == "padding" and len(message.top) == len(message.bottom) == 1:
            paddings[message.top[0]] = message
        else:
            yield _v0_layer(message, paddings.get(next(iter(message.bottom), "")))


def _v1_type(symbol: str | int) -> str:
    if isinstance(symbol, str):
        return symbol
    return schema.V1_TYPES[symbol] if symbol < len(schema.V1_TYPES) else f"type {symbol}"


def _v0_layer(outer: Message, padding: Message | None) -> CaffeLayer:
    """V0 has one flat list of fields for all types, and pads in a layer of its own."""
    inner = outer.layer
    layer = _layer(outer, inner.name, inner.type, (), inner.blobs_lr)
    entries = {**outer.entries, "blobs": inner.raw("blobs")}
    if param := _V0_PARAMS.get(layer.kind):
        given = {_V0_FIELDS.get(name, name): inner.raw(name) for name in inner.schema}
        if padding and "pad" in schema.message(param):
            given["pad"] = padding.layer.raw("pad")
            layer = replace(layer, bottoms=padding.bottom)
        fields: Entries = {name: given[name] for name in schema.message(param) if given.get(name)}
        entries[param] = [Block(fields, outer.line or 0)]  # type: ignore[arg-type]
    message = Message(outer.schema, entries, outer.line)
    return replace(layer, message=message, unknown_fields=[*outer.unknown(), *inner.unknown()])


def _is_included(message: Message, stages: set[str]) -> bool:
    def holds(rule: Message) -> bool:
        return (
            (not rule.has("phase") or rule.phase == "TEST")
            and rule.min_level <= 0 <= rule.max_level
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    if message.include:
        return any(map(holds, message.include))
    return not any(map(holds, message.exclude))


def _without_added_splits(layers: Sequence[CaffeLayer]) -> Iterator[CaffeLayer]:
    """Caffe gives each reader of a blob a copy, named after a Split layer that it adds."""
    originals: dict[str, str] = {}
    for layer in layers:
        layer = layer.renaming(originals)
        is_added = layer.kind == "split" and layer.name.endswith("_split")
        if is_added and len(layer.bottoms) == 1:
            originals |= dict.fromkeys(layer.tops, layer.bottoms[0])
        else:
            yield layer
