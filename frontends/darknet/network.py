"""Translate a cfg, section by section."""

from __future__ import annotations

import math
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.errors import Error, UnsupportedError
from irconv.graph.build import Builder, new_model
from irconv.graph.edit import remove_unused, replace_value
from irconv.graph.heads import set_heads
from irconv.graph.read import is_used
from irconv.limits import check_nodes
from irconv.options import Reading
from irconv.registry import Imported

from .activations import check_activation
from .cfg import read_cfg
from .dialects import Dialect
from .fit import check_weights
from .inputs import Inputs
from .layer import LOSSES, DarknetLayer, Network, UnknownShapeError, describe, sizes
from .layers import HEADS, TRANSLATORS, WEIGHTED
from .weights import MAX_ELEMENTS, Weights

_RECURRENT = ("conv_lstm", "crnn", "gru", "history", "lstm", "rnn")
_UNREAD_WEIGHTS = ("dontload", "dontloadscales", "numload")
_GPU_ONLY = {
    "convolutional": ("binary", "coordconv"),
    "maxpool": ("maxpool_zero_nonmax",),
    "softmax": ("spatial",),
}


def translate(cfg: Path, weights: Path, options: Reading) -> Imported:
    net, sections = read_cfg(cfg)
    told = Dialect.SINGLESHOTPOSE if "num_keypoints" in net else Dialect.ALEXEYAB
    dialect = Dialect(options.dialect or told)
    b = Builder(new_model(cfg.stem, f"{cfg.name} (Darknet)"))
    inputs = Inputs(b, net, options)
    net.warn_of_unknown_options()
    network = Network(
        b,
        dialect,
        Weights(weights, dialect),
        inputs.image,
        sections,
        inputs.is_free,
        [cfg, weights],
    )
    for index in range(len(sections)):
        network.layers.append(layer := DarknetLayer(network, index))
        with b.layer(layer.name):
            layer.result = _result(layer)
            inputs.restart_at(layer)
        layer.result.name = layer.name
        check_nodes(len(b.graph))
    inputs.free_sizes(network.layers)
    check_weights(network, is_cut=bool(options.outputs))

    for layer in _output_layers(network.layers, is_cut=bool(options.outputs)):
        b.output(layer.result, layer.name)
    failed = [layer for layer in network.layers if layer.error]
    for layer in reversed(failed):  # so that each stand-in ends up reading the earlier ones
        _stand_in(layer)
    if not (failed or options.inputs or options.outputs):
        remove_unused(b.model)
    set_heads(b.model, [layer.head for layer in network.layers if layer.head])
    return Imported(b.model, network.files, {"dialect": dialect.value})


def _result(layer: DarknetLayer) -> ir.Value:
    """A value of the layer's own: a stand-in without a shape if it cannot be translated."""
    b, options = layer.b, layer.options
    options.ignore(layer.dialect.ignored_options(layer.kind), f"{layer.dialect} does not read it.")
    try:
        _require_support(layer)
        result = TRANSLATORS[layer.kind](layer)
        if not 0 < math.prod(sizes(result)) < MAX_ELEMENTS:
            raise options.error(f"Its output would have the shape {describe(result)}.")
        options.warn_of_unknown_options()
        return b.Identity(result) if result in layer.inputs else result
    except Error as error:
        layer.error = error
    except UnknownShapeError:
        check_activation(layer)  # to list it with the others
    layer.is_counted = "weight" in layer.stored or not _may_store_weights(layer)
    before = layer.network.layers[layer.index - 1].result if layer.index else layer.network.input
    layer.inputs = layer.inputs or [before]
    return b.refuse(None, layer.inputs)[0]


def _require_support(layer: DarknetLayer) -> None:
    kind, options = layer.kind, layer.options
    if kind in _RECURRENT:
        raise UnsupportedError(f"[{kind}] keeps a state from one call to the next")
    if kind not in TRANSLATORS:
        raise UnsupportedError(f"[{kind}] is no section that irconv knows")
    if not layer.dialect.has_section(kind):
        other = next(dialect for dialect in Dialect if dialect.has_section(kind))
        raise UnsupportedError(
            f"the {layer.dialect} dialect has no [{kind}]; try --dialect {other}"
        )
    for key in _UNREAD_WEIGHTS if _may_store_weights(layer) else ():
        if options.flag(key):
            raise UnsupportedError(
                f"{key} leaves weights untrained (if the file has them, drop it)"
            )
    for key in _GPU_ONLY.get(kind, ()):
        if options.flag(key):  # the translation goes on, for the layer's shape and weights
            layer.error = UnsupportedError(f"{key}, which only Darknet's GPU code applies")


def _may_store_weights(layer: DarknetLayer) -> bool:
    return (
        layer.kind in WEIGHTED or layer.kind not in TRANSLATORS or "weights_type" in layer.options
    )


def _output_layers(layers: list[DarknetLayer], *, is_cut: bool) -> list[DarknetLayer]:
    """The heads, else the last layer. An unknown section that nothing reads may be a head."""
    last = next((layer for layer in reversed(layers) if layer.kind not in LOSSES), layers[-1])
    heads = [
        layer
        for layer in layers
        if layer.kind in HEADS or (layer.kind not in TRANSLATORS and not is_used(layer.result))
    ]
    if heads and last not in heads and last is layers[-1] and not is_cut:
        events.warn(f"{last.name} comes after the last head, and is no output without --outputs.")
    return heads or [last]


def _stand_in(layer: DarknetLayer) -> None:
    """Put the layer's error between it and its readers."""
    b = Builder(layer.b.model, layer.result.producer())
    (refused,) = b.refuse(layer.error, layer.inputs)
    replace_value(b, layer.result, refused)
    layer.result.name = None
