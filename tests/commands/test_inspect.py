import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import irconv
from tests.support.artifacts import command
from tests.support.graphs import parse

DIGITS = Path(__file__).parents[2] / "models" / "digits" / "deploy.prototxt"


def test_the_layer_table():
    found = json.loads(command("inspect", DIGITS, "--json").stdout)
    layers = {layer.pop("name"): layer for layer in found["layers"]}
    assert found["version"] == 1
    assert layers["conv2"] == {
        "operators": ["Conv"],
        "shape": ["batch", 32, 4, 4],
        "parameters": 32 * 16 * 9,
        "multiply_adds": 32 * 4 * 4 * 16 * 9,
    }
    assert layers["bn2"]["parameters"] == 2 * 32
    assert layers["fc"]["multiply_adds"] == 128 * 10
    assert set(found["targets"].values()) == {None}


def test_shared_weights_count_once_and_free_sizes_leave_the_cost_open():
    text = "(float[N,T,4] x) => (y) { [a] h = MatMul(x, w)  [b] y = MatMul(h, w) }"
    layers = irconv.inspect(parse(text, w=(4, 4))).layers
    assert [(x.parameters, x.multiply_adds) for x in layers] == [(16, None), (0, None)]
    fixed = irconv.inspect(parse(text, w=(4, 4)), input_shape="x=N,5,4").layers
    assert [layer.multiply_adds for layer in fixed] == [80, 80]


def test_what_blocks_a_target_is_named():
    targets = irconv.inspect(parse("(float[2] x) => (y) { [words] y = Cast<to=8>(x) }")).targets
    assert targets.pop("onnx") is None
    assert all("words: Cast" in obstacle for obstacle in targets.values())


def test_a_model_with_a_foreign_layer_is_still_listed():
    model = parse("(float[2] x) => (float[2] y) { [a] h = Relu(x)  [b] y = my.Magic(h) }")
    found = irconv.inspect(model)
    assert [layer.name for layer in found.layers] == ["a", "b"]
    assert all("my.Magic" in obstacle for obstacle in found.targets.values())


def test_weights_alone_show_their_ranges_and_nans(tmp_path):
    np.savez(tmp_path / "w.npz", a=np.float32([[1, np.nan], [-2, np.inf]]))
    (tensor,) = irconv.inspect(tmp_path / "w.npz").tensors
    assert (tensor.minimum, tensor.maximum, tensor.nans, tensor.infinities) == (-2, 1, 1, 1)
    assert "no graph" in command("inspect", tmp_path / "w.npz").stdout


def test_a_dump_has_the_passes_that_changed_something(tmp_path):
    options = {"output": tmp_path / "a.onnx", "dump_passes": tmp_path / "dump", "fuse_bn": True}
    report = irconv.convert(DIGITS, **options)
    names = ["00-source.onnx", "02-recover_layers.onnx", "03-fuse_batch_norm.onnx"]
    assert sorted(path.name for path in (tmp_path / "dump").iterdir()) == names
    assert report.passes[2].removed == {"BatchNormalization": 2}
    for name in names:
        onnx.checker.check_model(tmp_path / "dump" / name, full_check=True)
    with pytest.raises(irconv.InputError, match="earlier dump"):
        irconv.convert(DIGITS, **options | {"output": tmp_path / "b.onnx"})
