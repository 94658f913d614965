"""A source that is saved again while irconv uses it, or after it was loaded."""

import errno
import pickle
import tempfile

import h5py
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import safetensors.numpy

import irconv
from irconv import events
from tests.support.graphs import parse

WEIGHT = np.random.default_rng(0).normal(size=(64, 64)).astype("f")


def dense(weight):
    return parse("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weight)


def save_apart(path, weight):
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(dense(weight), path, save_as_external_data=True, location="data")


def save_hdf5(path, weight, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("fc/W", data=weight, **options)


SAVERS = {
    "whole.onnx": lambda path, weight: onnx.save(dense(weight), path),
    "apart.onnx": save_apart,
    "a.npy": np.save,
    "a.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "a.pkl": lambda path, weight: path.write_bytes(pickle.dumps([weight])),
    "a.h5": save_hdf5,
    "compressed.h5": lambda path, weight: save_hdf5(path, weight, compression="gzip"),
    "a.safetensors": lambda path, weight: safetensors.numpy.save_file({"w": weight}, path),
}


def only_weight(model):
    [value] = model.graph.initializers.values()
    return value.const_value.numpy()


@pytest.mark.parametrize("name", SAVERS)
def test_a_loaded_model_keeps_its_weights(name, tmp_path):
    SAVERS[name](tmp_path / name, WEIGHT)
    model = irconv.load(tmp_path / name)
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(only_weight(model), WEIGHT)
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    np.testing.assert_array_equal(only_weight(model), WEIGHT)


def test_so_does_one_made_from_a_live_model_with_external_data(tmp_path):
    save_apart(tmp_path / "a.onnx", WEIGHT)
    model = irconv.load(ir.load(tmp_path / "a.onnx"))
    (tmp_path / "data").write_bytes(b"")
    np.testing.assert_array_equal(only_weight(model), WEIGHT)


VERBS = {
    "convert": ("Writing onnx", lambda source, out: irconv.convert(source, output=f"{out}.onnx")),
    "transplant": (
        "Matching the layers",
        lambda source, out: irconv.transplant(source, output=f"{out}.safetensors"),
    ),
    "verify": (
        "Reading B",
        lambda source, out: irconv.verify(source, dense(WEIGHT), report=f"{out}.json"),
    ),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("name", ["whole.onnx", "apart.onnx"])
@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_change_ends_a_running_command(verb, name, is_cut_off, tmp_path):
    def change(step):
        if step == moment and is_cut_off:
            max(tmp_path.glob("[a-z]*"), key=lambda path: path.stat().st_size).write_bytes(b"")
        elif step == moment:
            SAVERS[name](tmp_path / name, -WEIGHT)

    moment, run = VERBS[verb]
    SAVERS[name](tmp_path / name, WEIGHT)
    before = set(tmp_path.iterdir())
    with events.on_step(change), pytest.raises(irconv.InputError, match="changed while irconv"):
        run(tmp_path / name, tmp_path / "out")
    assert set(tmp_path.iterdir()) == before


def test_a_full_temporary_folder(tmp_path, monkeypatch):
    def temporary_file(dir, **options):
        if dir not in with_room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(dir=dir, **options)

    real, with_room = tempfile.TemporaryFile, [tmp_path]
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    np.save(path := tmp_path / "a.npy", WEIGHT)
    np.testing.assert_array_equal(only_weight(irconv.load(path)), WEIGHT)
    assert list(tmp_path.iterdir()) == [path]
    with_room.clear()
    with pytest.raises(irconv.InputError, match=r"No space left on device\.\nSet TMPDIR"):
        irconv.load(path)
