"""Every type of element that safetensors and torch share, against those two."""

import numpy as np
import onnx_ir as ir
import pytest
import safetensors.torch
import torch

import irconv
from irconv.files.safetensors import read_safetensors, write_safetensors
from tests.frontends.weights.test_containers import arrays_of

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMES += [*FLOAT8, "bool", "float16", "bfloat16", "float32", "float64", "complex64"]
VALUES = torch.tensor([[0.5, 1, 2], [3, 14, 96]])
TENSORS = {f"{name}.weight": VALUES.to(getattr(torch, name)) for name in NAMES}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        assert (found[key].dtype, found[key].shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(found[key].view(torch.uint8), tensor.view(torch.uint8))


@pytest.mark.parametrize("save", [safetensors.torch.save_file, torch.save])
def test_read(save, tmp_path):
    save(TENSORS, tmp_path / "weights")
    arrays = arrays_of(irconv.load(tmp_path / "weights"))
    for key, tensor in TENSORS.items():
        assert f"{arrays[key].dtype.name}.weight" == key
        np.testing.assert_array_equal(arrays[key].astype("c8"), tensor.to(torch.complex64))
    assert len(irconv.inspect(tmp_path / "weights").tensors) == len(NAMES)


def test_written(tmp_path):
    tensors = {
        **TENSORS,
        "float4": torch.tensor([[0x21, 0xF7]]).byte().view(torch.float4_e2m1fn_x2),
    }
    safetensors.torch.save_file(tensors, tmp_path / "a")
    np.testing.assert_array_equal(read_safetensors(tmp_path / "a")["float4"], [[0.5, 1, 6, -6]])
    stored = irconv.load(tmp_path / "a").graph.initializers
    write_safetensors({key: value.const_value for key, value in stored.items()}, tmp_path / "b")
    assert_same(safetensors.torch.load_file(tmp_path / "b"), tensors)


@pytest.mark.parametrize(
    ("name", "load"), [("b.safetensors", safetensors.torch.load_file), ("b.pth", torch.load)]
)
def test_transplanted(name, load, tmp_path):
    tensors = {key: tensor for key, tensor in TENSORS.items() if "float" in key}
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors")
    irconv.transplant(tmp_path / "a.safetensors", output=tmp_path / name)
    assert_same(load(tmp_path / name), tensors)


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_weights_fill_a_file_of_float32(name, tmp_path):
    weight = TENSORS[f"{name}.weight"]
    safetensors.torch.save_file({"weight": weight}, tmp_path / "a.safetensors")
    safetensors.torch.save_file({"weight": VALUES * 0}, into := tmp_path / "into.safetensors")
    irconv.transplant(tmp_path / "a.safetensors", into, output=tmp_path / "b.safetensors")
    assert_same(safetensors.torch.load_file(tmp_path / "b.safetensors"), {"weight": weight.float()})


def test_a_type_that_safetensors_lacks(tmp_path):
    with pytest.raises(irconv.UnsupportedError, match=r"cannot hold .*complex128"):
        write_safetensors({"w": ir.Tensor(np.ones(2, "c16"))}, tmp_path / "a.safetensors")
