"""Files that the real libraries wrote read as what was saved."""

import bz2
import gzip
import lzma
import mmap
import pickle
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import irconv
from irconv.commands import load
from irconv.errors import ConversionWarning
from irconv.graph import weights_alone
from irconv.graph.metadata import Role, role
from irconv.options import Reading
from tests.frontends.weights.arrays import params, ramp

RECORDED = Path(__file__).with_name("recorded")
LISTS = sorted([*RECORDED.glob("py2-*"), *RECORDED.glob("*.jl")])


def arrays_of(model):
    assert not (len(model.graph) or model.graph.inputs or model.graph.outputs)
    return {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}


def assert_holds(model, want):
    got = arrays_of(model)
    assert list(got) == list(want)
    for name, array in want.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(got[name], native, strict=True)


def numbered(arrays):
    return {f"arr_{index}": array for index, array in enumerate(arrays)}


def pickled(folder, saved, protocol=4):
    (folder / "saved").write_bytes(pickle.dumps(saved, protocol))
    return folder / "saved"


def group_names(model):
    return [[value.name for value in group] for group in weights_alone.groups(model)]


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.name)
def test_a_recorded_list(path):
    model = irconv.load(path)
    assert_holds(model, numbered(params()))
    assert list(map(len, weights_alone.groups(model))) == [2, 3, 1]


@pytest.mark.parametrize("protocol", range(6))
def test_each_protocol_of_python_3(protocol, tmp_path):
    saved = [*params(), ramp(2, 3, 4).transpose(1, 0, 2), np.zeros((0, 2), bool)]
    assert_holds(irconv.load(pickled(tmp_path, saved, protocol)), numbered(saved))


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_one_dump_after_another(protocol, tmp_path):
    path = tmp_path / "model.save.gz"
    path.write_bytes(gzip.compress(b"".join(pickle.dumps([x, x], protocol) for x in params())))
    want = {f"arr_{i}/{j}": x for i, x in enumerate(params()) for j in range(2)}
    assert_holds(irconv.load(path), want)


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_dumps_that_were_appended_to_a_compressed_file(codec, tmp_path):
    for array in params():
        with codec.open(tmp_path / "saved", "ab") as file:
            pickle.dump(array, file)
    assert_holds(irconv.load(tmp_path / "saved"), numbered(params()))


def test_a_text_pickle_from_windows(tmp_path):
    text = (RECORDED / "py2-protocol0.pkl").read_bytes()
    (tmp_path / "saved").write_bytes(text.replace(b"\n", b"\r\n"))
    assert_holds(irconv.load(tmp_path / "saved"), numbered(params()))


def test_numbered_arrays_come_by_number(tmp_path):
    want = numbered(ramp(size) for size in range(1, 13))
    np.savez(tmp_path / "saved.npz", **dict(sorted(want.items())))
    assert_holds(irconv.load(tmp_path / "saved.npz"), want)


def test_a_nested_list_says_what_belongs_together(tmp_path):
    model = irconv.load(pickled(tmp_path, [[ramp(2, 2), ramp(3, 3), 5], [], (ramp(2),)]))
    assert group_names(model) == [["arr_0/0", "arr_0/1", "arr_0/2"], ["arr_2/0"]]
    assert weights_alone.position(model.graph.initializers["arr_2/0"]) == (2, 0)
    assert arrays_of(model)["arr_0/2"] == 5


def test_a_dict_in_a_npy_file(tmp_path):
    np.save(tmp_path / "vgg.npy", OrderedDict(conv=[ramp(2, 2), ramp(2)], fc={"w": ramp(3)}))
    model = irconv.load(tmp_path / "vgg.npy")
    assert_holds(model, {"conv/0": ramp(2, 2), "conv/1": ramp(2), "fc/w": ramp(3)})
    assert group_names(model) == []


def test_what_lies_beside_the_weights_is_kept_or_named(tmp_path):
    assert weights_alone.facts(irconv.load(RECORDED / "py2-zoo.pkl")) == {"epoch": 12}
    saved = {"params": [ramp(2)], "mean value": np.array([1.0, 2.0]), "name": "net"}
    with pytest.warns(ConversionWarning, match="not 'mean value'"):
        model = irconv.load(pickled(tmp_path, saved))
    assert weights_alone.facts(model) == {"mean value": [1, 2], "name": "net"}


@pytest.mark.parametrize("name", ["chainer.npz", "chainer.h5"])
def test_chainer(name):
    imported = load.read(Reading(RECORDED / name))
    got, values = arrays_of(imported.model), imported.model.graph.initializers
    assert imported.details["format"] == "chainer"
    norm = {"bn/gamma", "bn/beta", "bn/avg_mean", "bn/avg_var", "bn/N"}
    assert got.keys() == {*norm, "blocks/0/W", "blocks/0/b"}
    np.testing.assert_array_equal(got["blocks/0/W"], ramp(2, 3, 3, 3), strict=True)
    np.testing.assert_array_equal(got["bn/N"], np.array(0), strict=True)
    buffers = {key for key in got if role(values[key]) == Role.BUFFER}
    assert buffers == {"bn/avg_mean", "bn/avg_var", "bn/N"}


@pytest.mark.parametrize(
    "name", ["py2-protocol2.pkl", "py2-savez.npz", "joblib-0.9.4-plain.jl", "joblib-1.6.0-plain.jl"]
)
def test_weights_are_mapped(name):
    data = arrays_of(irconv.load(RECORDED / name))["arr_0"]
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    assert isinstance(data, mmap.mmap)


def test_companions_count_as_sources():
    files = load.read(Reading(RECORDED / "joblib-0.9.4-plain.jl")).files
    assert sorted(files) == sorted(RECORDED.glob("joblib-0.9.4-plain.jl*"))


@pytest.mark.parametrize("form", ["zip", "pre-zip", "safetensors"])
def test_a_state_dict(form, tmp_path):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    state, path = torch.nn.BatchNorm1d(3).state_dict(), tmp_path / "saved"
    if form == "safetensors":
        safetensors.save_file(state, path)
    else:
        saved = {"epoch": 3, "state_dict": {f"module.{key}": x for key, x in state.items()}}
        torch.save(saved, path, _use_new_zipfile_serialization=form == "zip")
    model = irconv.load(path)
    order = list(model.graph.initializers) if form == "safetensors" else list(state)
    assert sorted(order) == sorted(state)
    assert_holds(model, {key: state[key].numpy() for key in order})
    assert weights_alone.facts(model) == ({} if form == "safetensors" else {"epoch": 3})


def test_no_framework_is_imported(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"w": torch.ones(2, dtype=torch.bfloat16)}, tmp_path / "saved.pth")
    paths = [tmp_path / "saved.pth", RECORDED / "chainer.h5", RECORDED / "checkpoints/v2"]
    code = "import irconv, sys; [*map(irconv.load, sys.argv[1:])]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, *paths], text=True).split()
    assert {"torch", "tensorflow", "keras"}.isdisjoint(modules)


def test_converting_points_to_transplant(tmp_path):
    with pytest.raises(irconv.InputError, match=r"no graph.*\n.*irconv transplant chainer.npz"):
        irconv.convert(RECORDED / "chainer.npz", output=tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
