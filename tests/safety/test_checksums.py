"""Damage that leaves a file's structure whole. We refuse what the format's own reader refuses."""

import gzip
import json
import pickle
import shutil
import struct
import zipfile

import h5py
import numpy as np
import pytest
import safetensors

import irconv
from tests.frontends.weights.record_checkpoints import FOLDER
from tests.frontends.weights.test_containers import arrays_of
from tests.safety.support import checkpoint, refusal, tensor, zipped
from tests.support.graphs import parse

KERNEL = np.random.default_rng(0).normal(size=(64, 64)).astype("f")


def flip(path, at=None):
    """One bit: by default, in the middle of the file."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_weights(save, tmp_path):
    save(path := tmp_path / "a.npz", w=KERNEL)
    with pytest.raises(zipfile.BadZipFile):
        np.load(flip(path))["w"]
    with pytest.raises(irconv.InputError, match="Bad CRC-32"):
        irconv.load(path)


@pytest.mark.parametrize("option", ["sample", "expect", "calibrate"])
def test_npz_samples(option, tmp_path):
    np.savez(path := tmp_path / "a.npz", x=KERNEL, y=KERNEL)
    options = {option: flip(path, 5000), "precision": "int8" if option == "calibrate" else None}
    if option == "expect":
        np.save(options.setdefault("sample", tmp_path / "x.npy"), KERNEL)
    model = parse("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=(64, 64))
    with pytest.raises(irconv.InputError, match="Bad CRC-32"):
        irconv.convert(model, output=tmp_path / "a.onnx", **options)


def test_a_keras_archive(tmp_path):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file["layers/dense/vars/0"] = KERNEL
    stored = (tmp_path / "w.h5").read_bytes()
    members = {"config.json": "{}", "metadata.json": "{}", "model.weights.h5": stored}
    path = zipped(tmp_path / "a.keras", members)
    assert "Bad CRC-32 for file 'model.weights.h5'" in refusal(flip(path, -5000))


def test_torch_does_not_check_its_archives_and_may_write_no_checksums(tmp_path):
    path = checkpoint(tmp_path, b"}Vw\n" + tensor([4], [1]) + b"s.", b"\2" * 16)
    flip(path, path.read_bytes().index(b"\2" * 16))
    assert arrays_of(irconv.load(path))["w"].tobytes() == b"\3" + b"\2" * 15


@pytest.mark.parametrize("filters", [{"fletcher32": True}, {"compression": "gzip"}])
def test_hdf5_chunks(filters, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        start = file.create_dataset("fc/W", data=KERNEL, **filters).id.get_chunk_info(0).byte_offset
    np.testing.assert_array_equal(arrays_of(irconv.load(path))["fc/W"], KERNEL)
    with pytest.raises(irconv.InputError, match="damaged"):
        irconv.load(flip(path, start + 100))


def test_a_compressed_pickle(tmp_path):
    (path := tmp_path / "a.pkl.gz").write_bytes(gzip.compress(pickle.dumps([KERNEL]), 0))
    assert "incorrect data check" in refusal(flip(path))


@pytest.mark.parametrize(
    ("name", "at"),
    [
        ("v1/model.ckpt", None),
        ("v2/model.ckpt.index", 20),
        ("v2/model.ckpt.data-00000-of-00002", 0),
        ("v2/model.ckpt.data-00001-of-00002", -1),
        ("objects/model.data-00000-of-00001", 10),
        ("objects/model.data-00000-of-00001", -1),
    ],
)
def test_a_tensorflow_checkpoint(name, at, tmp_path):
    path = flip(shutil.copytree(FOLDER, tmp_path / "all") / name, at)
    with pytest.raises(irconv.InputError, match=f"{path.name} is a damaged .* checksum .* wrong"):
        irconv.load(path.parent)


@pytest.mark.parametrize(
    ("second", "size", "cause"),
    [
        ([8, 16], 17, "1 surplus bytes"),
        ([8, 16], 15, "cut off"),
        ([12, 20], 20, "b follows a gap"),
        ([4, 12], 12, "b overlaps"),
        ([0, 8], 8, "b overlaps"),
        ([8, 20], 20, "does not fit its shape"),
    ],
)
def test_the_places_in_a_safetensors_file(second, size, cause, tmp_path):
    places = {"a": [0, 8], "b": second}
    index = {k: {"dtype": "F32", "shape": [2], "data_offsets": at} for k, at in places.items()}
    header = json.dumps(index).encode()
    data = struct.pack("<Q", len(header)) + header + bytes(size)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    (tmp_path / "a.safetensors").write_bytes(data)
    assert cause in refusal(tmp_path / "a.safetensors")
