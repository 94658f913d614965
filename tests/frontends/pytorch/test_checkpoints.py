"""Checkpoints as people save them. torch writes each one, and its tensors are what is expected."""

import argparse
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import irconv
from irconv import InputError
from irconv.frontends.pytorch.checkpoint import read_checkpoint
from irconv.frontends.pytorch.network import Network, to_tensor
from irconv.frontends.pytorch.weights import load_weights
from tests.frontends.pytorch.nets import Tied, Tiny, trained

STATE = trained(Tiny()).state_dict()


def prefixed(prefix):
    return {prefix + key: value for key, value in STATE.items()}


def with_optimiser():
    model = Tiny()
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.rand(4, 3)).sum().backward()
    optimiser.step()
    return {"weights": STATE, "opt": optimiser.state_dict(), "rng": torch.get_rng_state()}


def filled(module, path, **options):
    network = Network(module, "the model")
    load_weights(network, path, **options)
    with network.borrowed() as result:
        return result.state_dict()


def assert_state(got, want=STATE):
    assert list(got) == list(want)
    assert all(torch.equal(got[key], want[key]) for key in want)


WAYS = {
    "plain": lambda: STATE,
    "parameters": lambda: trained(Tiny()).state_dict(keep_vars=True),
    "state_dict": lambda: {"epoch": 3, "state_dict": STATE, "best": torch.tensor(0.5)},
    "model": lambda: {"model": STATE, "args": argparse.Namespace(lr=1), "loss": np.float64(1)},
    "optimiser": with_optimiser,
    "parallel": lambda: prefixed("module."),
    "compiled": lambda: {"model": prefixed("module._orig_mod.")},
    "lightning": lambda: {"state_dict": prefixed("net.")},
    "gan": lambda: {"G": STATE, "D": nn.Linear(1, 1).state_dict()},
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving(tmp_path, way, is_zip):
    torch.save(WAYS[way](), tmp_path / "w.pth", _use_new_zipfile_serialization=is_zip)
    assert_state(filled(Tiny(), tmp_path / "w.pth"))


@pytest.mark.parametrize("way", ["zip", "deflated", "pre-zip", "safetensors"])
def test_types_and_views(tmp_path, way):
    base, path = torch.arange(24.0).reshape(4, 6), tmp_path / "w"
    types = "float16 bfloat16 float64 int64 int32 int16 int8 uint8 bool"
    state = {name: base.to(getattr(torch, name)) for name in types.split()}
    state |= {"view": base.T[1:, ::2], "scalar": base[2, 3], "empty": base[:0]}
    if way == "safetensors":
        save_file({key: value.clone().contiguous() for key, value in state.items()}, path)
    else:
        torch.save(state, path, _use_new_zipfile_serialization=way != "pre-zip")
    if way == "deflated":
        old, path = zipfile.ZipFile(path), tmp_path / "again"
        with old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    got = read_checkpoint(path)
    assert got.keys() == state.keys()
    for key, want in state.items():
        torch.testing.assert_close(to_tensor(got[key]), want, rtol=0, atol=0)


def test_saved_on_a_gpu(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save(STATE, tmp_path / "w.pth")
    assert b"cuda:1" in (tmp_path / "w.pth").read_bytes()
    assert_state(filled(Tiny(), tmp_path / "w.pth"))


def test_a_tied_weight_is_saved_once(tmp_path):
    save_model(source := trained(Tied()), tmp_path / "w.safetensors")
    assert_state(filled(Tied(), tmp_path / "w.safetensors"), source.state_dict())


def test_untied_weights_do_not_go_into_a_tie(tmp_path):
    torch.save(Tied().state_dict() | {"head.weight": torch.zeros(7, 4)}, tmp_path / "w.pth")
    with pytest.raises(InputError, match=r"unequal in the file: embed.weight and head.weight"):
        filled(Tied(), tmp_path / "w.pth")


def test_old_batch_norm_has_no_count(tmp_path):
    torch.save({k: v for k, v in STATE.items() if "tracked" not in k}, tmp_path / "w.pth")
    assert_state(filled(Tiny(), tmp_path / "w.pth"))


def averaged():
    return torch.optim.swa_utils.AveragedModel(trained(Tiny()), use_buffers=True).state_dict()


@pytest.mark.parametrize("ema", [lambda: STATE, lambda: {"module": STATE}, averaged])
def test_a_model_and_its_average_need_a_key(tmp_path, ema):
    torch.save({"ema": ema(), "model": (last := Tiny().state_dict())}, path := tmp_path / "w.pth")
    for read in read_checkpoint, lambda path: filled(Tiny(), path):
        with pytest.raises(InputError, match=r"(?s)several state dicts: model, ema.*--weights-key"):
            read(path)
    assert_state(filled(Tiny(), path, key="ema"))
    assert_state(filled(Tiny(), path, key="model"), last)
    with pytest.raises(InputError, match="--weights-key best is no state dict"):
        filled(Tiny(), path, key="best")


@pytest.mark.parametrize("other", [lambda: STATE, lambda: Tiny(3).state_dict()])
def test_an_equal_state_dict_or_another_networks_is_no_choice(tmp_path, other):
    torch.save({"teacher": other(), "student": STATE}, tmp_path / "w.pth")
    assert_state(filled(Tiny(), tmp_path / "w.pth"))


def test_pickled_modules_need_a_key_too(tmp_path):
    torch.save({"model": Tiny(), "ema": trained(Tiny())}, path := tmp_path / "w.pth")
    with pytest.raises(InputError, match="--weights-key"):
        irconv.load(path, input_shape="x=2,3", trust=True)
    model = irconv.load(path, input_shape="x=2,3", trust=True, weights_key="ema")
    stored = model.graph.initializers["fc.weight"].const_value
    np.testing.assert_array_equal(stored.numpy(), STATE["fc.weight"])


@pytest.mark.parametrize("width", [2, 3])
def test_keys_that_do_not_fit_are_listed(tmp_path, width):
    state = {key.replace("fc.bias", "extra.bias"): value for key, value in STATE.items()}
    torch.save(state, tmp_path / "w.pth")
    with pytest.raises(InputError) as caught:
        filled(Tiny(width), tmp_path / "w.pth")
    assert "Missing from the file: fc.bias.\nNot in the model: extra.bias." in str(caught.value)
    assert ("fc.weight is [2, 3], not [3, 3]" in str(caught.value)) == (width == 3)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: {"model": module}])
def test_a_pickled_module_needs_trust(tmp_path, wrap, is_zip):
    path = tmp_path / "w.pth"
    torch.save(wrap(trained(Tiny())), path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=r"(?s)whole pickled module.*Tiny.*--trust"):
        filled(Tiny(), path)
    assert_state(filled(Tiny(), path, trust=True))


def test_what_a_pickle_names_is_not_called(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": STATE, "extra": MakesFolder()}, tmp_path / "w.pth")
    assert_state(filled(Tiny(), tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", ["zip", "pre-zip", "safetensors"])
def test_a_file_that_is_cut_off(tmp_path, way):
    path = tmp_path / "w"
    if way == "safetensors":
        save_file(dict(STATE), path)
    else:
        torch.save(STATE, path, _use_new_zipfile_serialization=way == "zip")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="Is the download complete"):
        read_checkpoint(path)


def test_a_tensor_that_is_yet_to_be_negated_is_not_read_with_the_wrong_sign(tmp_path):
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    torch.save({"w": negated}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="--trust"):
        read_checkpoint(tmp_path / "w.pth")
    assert read_checkpoint(tmp_path / "w.pth", trust=True)["w"].tolist() == [-2, -4]


def test_past_a_limit_torch_reads_what_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("irconv.files.pickles.MAX_STEPS", 1000)
    torch.save({"model": STATE, "losses": [0.5] * 1000}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="limit on pickles"):
        filled(Tiny(), tmp_path / "w.pth")
    assert_state(filled(Tiny(), tmp_path / "w.pth", trust=True))


def test_a_pickle_of_arrays_with_two_sets_of_weights_needs_a_key(tmp_path):
    saved = {"model": {"w": np.zeros(2)}, "ema": {"w": np.ones(2)}}
    (path := tmp_path / "w.pkl").write_bytes(pickle.dumps(saved))
    with pytest.raises(InputError, match=r"(?s)model, ema.*--weights-key"):
        irconv.load(path)
    stored = irconv.load(path, weights_key="ema").graph.initializers["w"].const_value
    assert stored.numpy().tolist() == [1, 1]
