"""Caffe's prototxt and caffemodel files, read without Caffe."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.options import Reading
from irconv.registry import Frontend, Imported

from . import files, layers  # noqa: F401 (registers the built-in layers)
from .alone import read_alone
from .builder import LayerBuilder
from .registry import register_layer
from .translate import translate
from .weights import Weights

__all__ = ["CaffeFrontend", "LayerBuilder", "register_layer"]


class CaffeFrontend(Frontend):
    name = "caffe"
    description = "a .prototxt with its .caffemodel or HDF5 weights, or a .caffemodel alone"
    suffixes = (*files.TEXT_SUFFIXES, *files.WEIGHT_SUFFIXES)

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and (files.is_prototxt(source) or files.is_weights(source))

    def is_weights(self, path: Path) -> bool:
        return path.suffix.lower() in files.WEIGHT_SUFFIXES or files.is_weights(path)

    def read(self, options: Reading) -> Imported:
        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no Caffe file.")
        net_path, weights_path = files.pair(options.source, options.weights)
        net = files.read_net(net_path)
        with files.naming(net_path):
            active = net.test_layers()
        weights = Weights(net, active, weights_path)
        model = translate(net, active, weights, options)
        return Imported(model, list(dict.fromkeys([net_path, weights.path or net_path])))

    def read_weights(self, options: Reading) -> Imported | None:
        paths = [path for path in (options.source, options.weights) if isinstance(path, Path)]
        return next((read_alone(path) for path in paths if files.is_weights(path)), None)
