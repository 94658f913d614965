"""`--into-weights` and `--into-shape`, for each kind of model."""

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from tests.support.graphs import parse

from .support import (
    assert_close,
    blobs,
    image,
    loaded,
    prototxt,
    randomised,
    run_torch,
    small_net,
)

X = image(2, 3, 4, 6)


def test_a_module_keeps_its_given_weights_where_it_is_not_filled(net, caffe_net, tmp_path):
    own, module = randomised(small_net(classes=7), seed=1), small_net(classes=7)
    torch.save(own.state_dict(), path := tmp_path / "own.pth")
    before = module.fc.weight.clone()
    irconv.transplant(caffe_net, module, into_weights=path, partial=True, output=tmp_path / "o.pth")
    assert torch.equal(module.fc.weight, before)
    filled = loaded(module, tmp_path / "o.pth")
    assert torch.equal(filled.conv1.weight, net.conv1.weight)
    assert torch.equal(filled.fc.weight, own.fc.weight)
    with pytest.raises(irconv.InputError, match="would destroy"):
        irconv.transplant(caffe_net, module, into_weights=path, output=path, force=True)


def test_a_prototxt_keeps_its_given_weights_where_it_is_not_filled(net, caffe_net, tmp_path):
    own, path = randomised(small_net(classes=7), seed=1), prototxt(tmp_path, classes=7)
    weights, out = tmp_path / "own.caffemodel", tmp_path / "out.caffemodel"
    irconv.transplant(own, path, output=weights)
    irconv.transplant(caffe_net, path, into_weights=weights, partial=True, output=out)
    got = blobs(out)
    assert np.array_equal(got["c/0"], net.conv1.weight.detach())
    assert np.array_equal(got["ip/0"], own.fc.weight.detach())


def test_a_keras_file_keeps_its_given_weights_where_it_is_not_filled(tmp_path):
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dense(2)])
    model.save(path := tmp_path / "model.keras")
    model.set_weights(own := [x + 1 for x in model.get_weights()])
    model.save_weights(weights := tmp_path / "own.weights.h5")
    source = randomised(nn.Sequential(nn.Linear(4, 3)))
    irconv.transplant(source, path, into_weights=weights, partial=True, output=tmp_path / "o.keras")
    got = keras.models.load_model(tmp_path / "o.keras").get_weights()
    assert np.array_equal(got[0], source[0].weight.detach().T)
    assert np.array_equal(got[2], own[2])


def test_a_shape_gives_a_module_a_graph_to_check(net, state_dict, tmp_path):
    np.savez(tmp_path / "x.npz", input=X)
    np.savez(tmp_path / "y.npz", output=run_torch(net, X) + 1)
    given = {"sample": tmp_path / "x.npz", "expect": tmp_path / "y.npz"}
    given |= {"into_shape": "input=batch,3,4,6", "output": tmp_path / "out.pth"}
    with pytest.raises(irconv.MismatchError):
        irconv.transplant(state_dict, small_net(), **given)
    del given["sample"], given["expect"]
    report = irconv.transplant(state_dict, small_net(), **given)
    assert not report.warnings
    assert report.checks[-1].name == "written model against filled model"
    assert_close(run_torch(loaded(small_net(), tmp_path / "out.pth"), X), run_torch(net, X))


def test_a_shape_replaces_that_of_a_prototxt(caffe_net, tmp_path):
    path, out = prototxt(tmp_path), tmp_path / "out.caffemodel"
    path.write_text(path.read_text().replace("dim: 4 dim: 6", "dim: 8 dim: 8"))
    with pytest.raises(irconv.InputError, match=r"ip \[5, 64\]: ip \[5, 24\] does not fit"):
        irconv.transplant(caffe_net, path, output=out)
    irconv.transplant(caffe_net, path, into_shape="data=1,3,4,6", output=out)
    assert out.read_bytes() == caffe_net.with_suffix(".caffemodel").read_bytes()


def test_a_shape_for_no_input_is_refused(caffe_net, tmp_path):
    with pytest.raises(irconv.InputError, match=r"--into-shape names image, and .* data"):
        irconv.transplant(caffe_net, prototxt(tmp_path), into_shape="image=1,3,4,6", dry_run=True)


@pytest.mark.parametrize("given", [{"into_shape": "x=1"}, {"into_weights": "own.pth"}])
def test_neither_goes_without_a_model(state_dict, given):
    with pytest.raises(irconv.InputError, match="no effect without --into"):
        irconv.transplant(state_dict, dry_run=True, **given)


def test_a_file_of_weights_has_no_use_for_either(state_dict):
    with pytest.raises(irconv.InputError, match="Leave out --into-weights"):
        irconv.transplant(state_dict, state_dict, into_weights=state_dict, dry_run=True)
    report = irconv.transplant(state_dict, state_dict, into_shape="x=1", dry_run=True)
    assert "--into-shape has no effect" in report.warnings[0]


def test_a_live_model_is_named_by_its_class(caffe_net):
    with pytest.raises(irconv.InputError, match=r"^--into ModelProto is in the onnx format"):
        irconv.transplant(caffe_net, parse("(float[2] x) => (y) { y = Neg(x) }"), dry_run=True)
