"""Detectron's pickles of Caffe2 blobs. They hold no graph: it is rebuilt from blobs and cfg."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.files.joblib import read_pickle
from irconv.graph.weights_alone import weights_model
from irconv.options import Reading
from irconv.registry import Frontend, Imported

from .files import holds_blobs, is_cfg


class DetectronFrontend(Frontend):
    name = "detectron"
    description = "a model_final.pkl of Faster R-CNN with FPN, with its cfg in it or beside it"

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and (is_cfg(source) or holds_blobs(source))

    def is_model(self, path: Path) -> bool:
        return not is_cfg(path)

    def read(self, options: Reading) -> Imported:
        from .detector import read_detector

        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no Detectron file.")
        return read_detector(options.source, options)

    def read_weights(self, options: Reading) -> Imported | None:
        for path in options.source, options.weights:
            if isinstance(path, Path) and holds_blobs(path):
                saved, files = read_pickle(path)
                return Imported(weights_model(saved, path, "Detectron"), files)
        return None
