"""The pickle reader: as Theano's and Detectron's files, and as both formats of `torch.save`."""

import argparse
import functools
import io
import pickle
import zipfile
from collections import OrderedDict

import numpy as np

from tests.frontends.detectron import files
from tests.frontends.weights.arrays import params, ramp
from tests.fuzzing.pickles import RECORDED, check_weights, mutate_pickle

IN_ARCHIVE = b"Z"
"""Before an input that is to be the `data.pkl` of a zip file."""


def mutate(data, rng):
    """Most of a corpus is refused early, so half of the changes start from a sound file."""
    return mutate_pickle(rng.choice([data, rng.choice(seeds())]), rng)


@functools.cache
def seeds():
    nested = {"params": OrderedDict(conv=[ramp(2, 2), 3], bn={(1, "w"): ramp(2)}), "epoch": 3}
    nested |= {"loss": np.float32(1), "seen": {1, 2}, "rows": np.array([ramp(1), None], object)}
    saved = [params(), nested, ramp(2, 3, 2).transpose(1, 0, 2)]
    found = [pickle.dumps(each, protocol) for each in saved for protocol in (0, 2, 4, 5)]
    found += [path.read_bytes() for path in sorted(RECORDED.glob("*.pkl"))]
    return [*found, _detector(), *_checkpoints()]


def _detector():
    """With narrower stages, and one array for all blobs of a shape, the pickle is small."""
    blob = functools.cache(lambda shape: ramp(*(4 if n % 16 == 0 else n for n in shape)))
    blobs = {name: blob(array.shape) for name, array in files.blobs("coarse-unrefined").items()}
    return pickle.dumps({"blobs": blobs, "cfg": files.cfg_text("coarse-unrefined")}, 4)


def _checkpoints():
    import torch

    norm, grid = torch.nn.BatchNorm1d(2), torch.arange(12.0).reshape(3, 4)
    views = {"module.a": grid.T[1:], "module.b": grid[0].expand(2, 4), "module.c": grid.bfloat16()}
    training = {"model": norm.state_dict(keep_vars=True), "args": argparse.Namespace(lr=1)}
    for saved in norm.state_dict(), [views], training | {"ema": views, "epoch": 3}:
        torch.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=False)
        yield file.getvalue()
        torch.save(saved, file := io.BytesIO())
        yield IN_ARCHIVE + zipfile.ZipFile(file).read("archive/data.pkl")


def run(data, folder):
    path = folder / "saved.pkl"
    if not data.startswith(IN_ARCHIVE):
        path.write_bytes(data)
        return check_weights(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", data[1:])
        for key in range(8):
            archive.writestr(f"archive/data/{key}", bytes(48))
    return check_weights(path)
