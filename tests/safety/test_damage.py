"""The smaller readers, on seeded damage: it ends in weights or in a message."""

import random
import shutil
from unittest.mock import ANY

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import safetensors.numpy

import irconv
from irconv import events, registry
from irconv.files.arrays import read_arrays
from irconv.frontends.detectron.cfg import Cfg
from irconv.frontends.onnx.file import read_model
from irconv.frontends.pytorch.state_dict import read_state_dict
from irconv.options import Reading
from tests.frontends.detectron import files as detectron
from tests.frontends.weights.arrays import params, ramp
from tests.frontends.weights.test_containers import RECORDED, arrays_of
from tests.fuzzing.mutation import mutate_bytes, mutate_text
from tests.safety.support import refusal, tensor, zipped
from tests.support.graphs import parse

TRIALS = 400


def assert_read_or_refused(path, read, mutate=mutate_bytes, trials=TRIALS):
    whole, rng, refused = path.read_bytes(), random.Random(path.name), 0
    for _ in range(trials):
        data = whole
        for _ in range(rng.randint(1, 2)):
            data = mutate(data, rng)
        path.unlink()  # the last one may still be mapped
        path.write_bytes(data)
        try:
            with events.on_warning(lambda warning: None):
                read(path)
        except irconv.Error:
            refused += 1
    assert 0 < refused < trials


def in_place(data, rng):
    """Where offsets point into a file, only damage that keeps them gets far."""
    at = rng.randrange(len(data))
    changed = data[:at] + rng.randbytes(1) + data[at + 1 :]
    return changed if rng.random() < 0.8 else mutate_bytes(data, rng) or changed


@pytest.mark.parametrize(
    ("name", "frontend"),
    [
        ("joblib-0.9.4-plain.jl_02.npy", "theano"),
        ("py2-savez.npz", "theano"),
        ("py2-savez-no-star.npz", "theano"),
        ("chainer.npz", "chainer"),
        ("checkpoints/v1/model.ckpt", "tf-checkpoint"),
        ("checkpoints/v2/model.ckpt.index", "tf-checkpoint"),
        ("checkpoints/v2/checkpoint", "tf-checkpoint"),
        ("checkpoints/objects/model.index", "tf-checkpoint"),
        ("a.safetensors", "torch"),
    ],
)
def test_weights(name, frontend, tmp_path, monkeypatch):
    # A table's checksums would stop all damage, and a forged table has the right ones.
    monkeypatch.setattr("irconv.frontends.checkpoint.table.masked_crc32c", lambda block: ANY)
    folder, reader = shutil.copytree(RECORDED, tmp_path / "all"), registry.frontends()[frontend]
    safetensors.numpy.save_file({"w": ramp(4, 3), "n": np.arange(3)}, folder / "a.safetensors")
    read = reader.read if frontend != "torch" else read_weights_alone
    assert_read_or_refused(folder / name, lambda p: arrays_of(read(Reading(p)).model), in_place)


def read_weights_alone(options):
    """The frontend itself would go on to import torch, for what is no checkpoint any more."""
    if not (imported := read_state_dict(options)):
        raise irconv.InputError("no checkpoint")
    return imported


@pytest.mark.parametrize("method", [0, 8])
def test_the_archive_of_a_checkpoint(method, tmp_path):
    members = {"a/data.pkl": b"}Vw\n" + tensor([2, 2], [2, 1]) + b"s.", "a/data/0": bytes(16)}
    path = zipped(tmp_path / "a.pth", members, method)
    assert_read_or_refused(
        path, lambda p: arrays_of(read_weights_alone(Reading(p)).model), in_place
    )


def test_a_sample(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", *params())
    assert_read_or_refused(tmp_path / "a.npz", read_arrays, in_place)


@pytest.mark.parametrize("method", [0, 8])
def test_a_header_that_promises_more_than_there_is(method, tmp_path):
    np.save(tmp_path / "w.npy", ramp(10))
    data = (tmp_path / "w.npy").read_bytes().replace(b"(10,)", b"(99,)")
    assert "cut off" in refusal(zipped(tmp_path / "saved.npz", {"w.npy": data}, method))


def test_a_detectors_cfg(tmp_path):
    def read(path):
        cfg = Cfg(path.read_text(errors="replace"), "cfg")
        cfg.flag("FPN.FPN_ON"), cfg.integer("FPN.RPN_MAX_LEVEL"), cfg.number("TEST.RPN_MIN_SIZE")
        cfg.numbers("FPN.RPN_ASPECT_RATIOS"), cfg.text("MODEL.CONV_BODY")

    def mutate(data, rng):
        lines = [b"FPN: &a [*a]", b"TEST: *a", b"  ? [a]", b"<<: *a", b"  FPN_ON: {a: b}", b"---"]
        return mutate_text(data, rng, lines)

    (tmp_path / "a.yaml").write_text(detectron.cfg_text("resnext-voting"))
    assert_read_or_refused(tmp_path / "a.yaml", read, mutate)


def test_an_onnx_file_and_its_tensors(tmp_path, monkeypatch):
    def read(path):
        model, _ = read_model(path)
        assert all(isinstance(node.op_type, str) for node in model.graph)
        attributes = (a.value for node in model.graph.all_nodes() for a in node.attributes.values())
        for item in (*(v.const_value for v in model.graph.initializers.values()), *attributes):
            if isinstance(item, ir.TensorProtocol):
                assert item.numpy().shape == item.shape.numpy()

    monkeypatch.setattr("irconv.frontends.onnx.file._MAPPED_BYTES", 40)
    text = """(float[4] x) => (y) <int64[2] k = {1, 2}> {
        c = Constant<value = float[4] {1, 2, 3, 4}>()  y = Sum(x, c, w, v, s, e) }"""
    model = parse(text, w=(3, 4), v=(4,), e=(4,))
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "data", 4, 16)
    model.graph.initializer[-1].ClearField("raw_data")
    parts = onnx.numpy_helper.from_array(ramp(2), "s"), onnx.numpy_helper.from_array(np.arange(2))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    (tmp_path / "data").write_bytes(b"\1" * 20)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    assert_read_or_refused(tmp_path / "a.onnx", read, in_place, 3000)
