"""Write the small detectors as Detectron's files, and fetch what Detectron computed for them."""

import json
import pickle
from pathlib import Path

import numpy as np
import yaml

from tests.frontends.detectron import models


def recorded(name):
    with np.load(Path(__file__).with_name("recorded") / f"{name}.npz") as arrays:
        return dict(arrays)


def blobs(name):
    shapes = json.loads(recorded(name)["shapes"].item())
    return {key: models.blob(key, shape) for key, shape in shapes.items()}


def cfg_text(name="resnet", changes=()):
    return yaml.safe_dump(models.cfg(name, changes))


def write(folder, name="resnet", changes=(), **entries):
    """An entry of None is left out."""
    saved = {"blobs": blobs(name), "cfg": cfg_text(name, changes), **entries}
    path = folder / "model_final.pkl"
    path.write_bytes(pickle.dumps({key: x for key, x in saved.items() if x is not None}))
    return path
