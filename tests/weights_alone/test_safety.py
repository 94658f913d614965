"""A file of weights runs no code, reaches no other folder, and cannot exhaust the machine."""

import gzip
import pickle
import random
import shutil
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import irconv
from irconv import limits, registry
from irconv.options import Reading
from tests.weights_alone.arrays import ramp
from tests.weights_alone.test_containers import RECORDED, arrays_of, pickled


class Touch:
    """Unpickling it in the ordinary way creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def refusal(path, **options):
    with pytest.raises(irconv.InputError) as caught:
        arrays_of(irconv.load(path, **options))
    return str(caught.value)


def written(folder, data):
    (folder / "saved.pkl").write_bytes(data)
    return folder / "saved.pkl"


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_runs_no_code(protocol, tmp_path):
    path = pickled(tmp_path, {"blobs": [ramp(2), Touch(tmp_path / "ran")]}, protocol)
    assert "io.open'" in refusal(path, trust=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_an_array_of_objects_runs_no_code(save, tmp_path):
    with (tmp_path / "saved").open("wb") as file:
        save(file, np.array([Touch(tmp_path / "ran")]))
    assert "io.open'" in refusal(tmp_path / "saved")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x80\x02(ibuiltins\nprint\n.", "'builtins.print'"),
        (b"\x80\x02]\x82\x01.", "EXT1"),
        (b"\x80\x02]K\x01Q.", "BINPERSID"),
        (b"\x80\x02cnumpy\nndarray\nK\x09\x85R.", "should only be named"),
        (b"\x80\x02cnumpy\ndtype\n}b.", "gives a state"),
        (b"\x80\x04]\x8e" + (2**60).to_bytes(8, "little"), "cut off"),
        (b"\x80\x02]r\xff\xff\xff\xff.", "no arrays"),
        (b"\x80\x02})" + b"\x85" * 5000 + b"Ns.", "no arrays"),
        (b"\x80\x02]q\x00h\x00a.", "nests over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_that_no_library_writes(data, words, tmp_path):
    assert words in refusal(written(tmp_path, data))


def test_a_small_pickle_cannot_stand_for_a_huge_one(tmp_path):
    assert "would unpack" in refusal(pickled(tmp_path, [ramp(2**16)] * 2000))
    assert "limit on arrays" in refusal(pickled(tmp_path, [[ramp(1)] * 400] * 400))
    text = b"X" + (10**6).to_bytes(4, "little") + bytes(10**6)
    encode = b"\x80\x02c_codecs\nencode\nq\x00" + text + b"U\x06latin1\x86q\x01"
    assert "far more than" in refusal(written(tmp_path, encode + b"h\x00h\x01R" * 20 + b"."))


def test_decompression_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_BYTES", 2**20)
    zeros = np.zeros(2**20, np.float32)
    assert "would unpack" in refusal(written(tmp_path, gzip.compress(pickle.dumps([zeros]))))
    np.savez_compressed(tmp_path / "saved.npz", zeros)
    assert "would unpack" in refusal(tmp_path / "saved.npz")
    with h5py.File(tmp_path / "saved.h5", "w") as file:
        file.create_dataset("fc/W", (2**20, 2**20), "f4")
    assert "would unpack" in refusal(tmp_path / "saved.h5")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_header_that_promises_more_than_there_is(method, tmp_path):
    np.save(tmp_path / "w.npy", ramp(10))
    with zipfile.ZipFile(tmp_path / "saved.npz", "w", method) as archive:
        archive.writestr("w.npy", (tmp_path / "w.npy").read_bytes().replace(b"(10,)", b"(99,)"))
    assert "cut off" in refusal(tmp_path / "saved.npz")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_companion_lies_in_the_folder(way, tmp_path):
    np.save(outside := tmp_path / "outside.npy", ramp(2))
    (folder := tmp_path / "model").mkdir()
    (folder / "link.npy").symlink_to(outside)
    name = {"relative": "../outside.npy", "absolute": str(outside), "link": "link.npy"}[way]
    wrapper = f"cjoblib.numpy_pickle\nNDArrayWrapper\n(tR(dVfilename\nV{name}\nsb."
    assert "outside its folder" in refusal(written(folder, wrapper.encode()))


@pytest.mark.parametrize("way", ["external link", "soft link", "external data", "virtual"])
def test_hdf5_reaches_no_other_file(way, tmp_path):
    with h5py.File(outside := str(tmp_path / "outside.h5"), "w") as file:
        file["W"] = ramp(2)
    with h5py.File(tmp_path / "saved.h5", "w") as file:
        if way == "external data":
            file.create_dataset("W", (2,), "f4", external=[(outside, 0, 8)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((2,), "f4")
            layout[:] = h5py.VirtualSource(outside, "W", (2,))
            file.create_virtual_dataset("W", layout)
        else:
            file["W"] = h5py.SoftLink("/x") if "soft" in way else h5py.ExternalLink(outside, "W")
    assert ("is a link" if "link" in way else "another file") in refusal(
        tmp_path / "saved.h5", from_="chainer"
    )


@pytest.mark.parametrize(
    ("name", "frontend"),
    [
        ("py2-protocol0.pkl", "theano"),
        ("py2-zoo.pkl", "theano"),
        ("py2-savez.npz", "theano"),
        ("joblib-0.9.4-plain.jl", "theano"),
        ("joblib-1.6.0-plain.jl", "theano"),
        ("joblib-1.6.0-xz.jl", "theano"),
        ("chainer.npz", "chainer"),
        ("checkpoints/v1/model.ckpt", "tf-checkpoint"),
        ("checkpoints/v2/model.ckpt.index", "tf-checkpoint"),
    ],
)
def test_any_damage_ends_in_weights_or_a_message(name, frontend, tmp_path):
    path = shutil.copytree(RECORDED, tmp_path / "recorded") / name
    whole, rng = path.read_bytes(), random.Random(name)
    reader = registry.frontends()[frontend]
    refused = 0
    for trial in range(150):
        data = bytearray(whole[: rng.randrange(1, len(whole))] if trial % 5 == 0 else whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        path.unlink()  # the last one may still be mapped
        path.write_bytes(data)
        try:
            with warnings.catch_warnings(action="ignore"):
                arrays_of(reader.read(Reading(path)).model)
        except irconv.Error:
            refused += 1
    assert refused >= 30
