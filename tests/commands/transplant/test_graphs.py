"""Both sides have a graph: layers are matched by place, and the numbers are checked."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import irconv
from irconv.backends.weights.chainer import ChainerWeights
from irconv.runtime.sessions import open_session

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


def run_caffe(path, weights, x=X):
    return open_session(irconv.load(path, weights=weights))([x])[0]


def test_batch_norm_becomes_batch_norm_and_scale_and_a_missing_bias_zero(net, caffe_net):
    stored = blobs(caffe_net.with_suffix(".caffemodel"))
    assert not stored["c/1"].any()
    assert stored["b/2"].tolist() == [1]
    assert np.array_equal(stored["b/1"], net.bn1.running_var)
    assert np.array_equal(stored["s/0"], net.bn1.weight.detach())
    assert_close(run_caffe(caffe_net, None), run_torch(net, X))


def test_batch_norm_is_folded_where_the_target_has_none_and_comes_back_idle(
    net, caffe_net, tmp_path
):
    plain, out = prototxt(tmp_path, norm=False), tmp_path / "plain.caffemodel"
    report = irconv.transplant(caffe_net, plain, output=out, swap_rb=True)
    assert report.filled[0].changes == ["b folded in", "red and blue swapped"]
    assert not report.left and not report.dropped
    assert_close(run_caffe(plain, out), run_torch(net, X[:, ::-1]))

    module = small_net()  # it has batch norm, and no bias before it
    irconv.transplant(plain, module, weights=out, output=tmp_path / "back.pth")
    assert_close(run_torch(loaded(module, tmp_path / "back.pth"), X), run_torch(net, X[:, ::-1]))


@pytest.mark.parametrize(
    ("change", "layer", "words"),
    [
        ({"stride": 1}, "p", r"strides: \[1, 1\] in the filled model, \[2, 2\] in the source"),
        ({"eps": 0.1}, "b", "another epsilon: 0.1 in the filled model, 1e-05 in the source"),
    ],
)
def test_a_difference_is_named(caffe_net, tmp_path, change, layer, words):
    with pytest.raises(irconv.MismatchError, match=words) as raised:
        irconv.transplant(caffe_net, prototxt(tmp_path, **change), output=tmp_path / "out")
    assert raised.value.layer == layer
    assert [path.name for path in tmp_path.iterdir()] == ["net.prototxt"]


def test_another_activation_is_named(caffe_net, tmp_path):
    path = prototxt(tmp_path)
    path.write_text(path.read_text().replace("ReLU", "TanH"))
    with pytest.raises(irconv.MismatchError, match="model computes Tanh, and the source Relu"):
        irconv.transplant(caffe_net, path, output=tmp_path / "out")


def test_a_difference_within_the_tolerance_does_not_count(caffe_net, tmp_path):
    report = irconv.transplant(caffe_net, prototxt(tmp_path, eps=2e-5), output=tmp_path / "out")
    assert 0 < report.checks[0].error < 1e-4


def test_a_last_softmax_on_one_side_is_told(caffe_net, tmp_path):
    report = irconv.transplant(caffe_net, prototxt(tmp_path, softmax=True), output=tmp_path / "o")
    assert "Only the target ends in a softmax" in report.warnings[0]


def test_a_partial_fill_must_be_asked_for(caffe_net, tmp_path):
    path, out = prototxt(tmp_path, classes=7), tmp_path / "out.caffemodel"
    with pytest.raises(irconv.InputError, match=r"ip \[7, 24\]: ip \[5, 24\] does not fit"):
        irconv.transplant(caffe_net, path, output=out)
    assert not out.exists()
    irconv.transplant(caffe_net, path, output=out, partial=True, report=tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["version"] == 1
    assert report["left"][0]["tensors"] == ["ip/0", "ip/1"]
    assert report["checks"][0]["error"] < 1e-4
    assert not any(key.startswith("ip/") for key in blobs(out))


def test_a_saved_recipe_gives_the_same_file(caffe_net, tmp_path):
    path, recipe = prototxt(tmp_path), tmp_path / "saved.toml"
    out = tmp_path / "out.caffemodel"
    irconv.transplant(caffe_net, path, output=out, dry_run=True, save_recipe=recipe)
    assert not out.exists()
    assert not irconv.transplant(caffe_net, path, output=out, recipe=recipe).warnings
    assert out.read_bytes() == caffe_net.with_suffix(".caffemodel").read_bytes()


@pytest.mark.parametrize("victim", ["source", "weights", "into"])
def test_no_input_is_overwritten(caffe_net, tmp_path, victim):
    path, weights = prototxt(tmp_path), caffe_net.with_suffix(".caffemodel")
    out = {"source": caffe_net, "weights": weights, "into": path}[victim]
    with pytest.raises(irconv.InputError, match="would destroy"):
        irconv.transplant(caffe_net, path, output=out, force=True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4)
        self.lstm = nn.LSTM(4, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 4, batch_first=True)
        self.norm = nn.LayerNorm(4, eps=1e-3)

    def forward(self, tokens):
        return self.norm(self.gru(self.lstm(self.words(tokens))[0])[0])


def test_gates_are_reordered_and_two_biases_summed(tmp_path):
    keras = pytest.importorskip("keras")
    layers, module = keras.layers, randomised(Recurrent())
    model = keras.Sequential(
        [
            keras.Input((5,), dtype="int32"),
            layers.Embedding(9, 4),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.GRU(4, return_sequences=True),
            layers.LayerNormalization(),
        ]
    )
    before = model.get_weights()
    irconv.transplant(module, model, output=tmp_path / "out.weights.h5")
    assert all(map(np.array_equal, before, model.get_weights()))
    model.load_weights(tmp_path / "out.weights.h5")
    tokens = np.arange(10).reshape(2, 5) % 9
    assert_close(np.asarray(model(tokens)), run_torch(module, tokens))

    other = Recurrent()
    irconv.transplant(model, other, output=tmp_path / "out.safetensors")
    other.load_state_dict(
        pytest.importorskip("safetensors.torch").load_file(tmp_path / "out.safetensors")
    )
    assert_close(run_torch(other, tokens), run_torch(module, tokens))


def test_a_norm_between_flatten_and_dense_and_a_transposed_convolution_in_keras_2(tmp_path):
    keras = pytest.importorskip("tf_keras")
    layers = keras.layers
    module = randomised(
        nn.Sequential(
            nn.ConvTranspose2d(3, 3, 2, 2), nn.Flatten(), nn.BatchNorm1d(288), nn.Linear(288, 2)
        )
    )
    model = keras.Sequential(
        [
            layers.Conv2DTranspose(3, 2, 2, input_shape=(4, 6, 3)),
            layers.Flatten(),
            layers.BatchNormalization(epsilon=1e-5),
            layers.Dense(2),
        ]
    )
    model.save(tmp_path / "model.h5")
    irconv.transplant(module, tmp_path / "model.h5", output=tmp_path / "ckpt", to="tf-checkpoint")
    model.load_weights(str(tmp_path / "ckpt")).assert_consumed()
    assert_close(model(X.transpose(0, 2, 3, 1)).numpy(), run_torch(module, X))


def test_tied_weights_stay_tied(tmp_path):
    def build():
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        net[2].weight = net[0].weight
        return net

    source = randomised(build())
    irconv.transplant(source, build(), output=tmp_path / "out.pth", input_shape="input=2,4")
    state = torch.load(tmp_path / "out.pth")
    assert all(torch.equal(state[key], value) for key, value in source.state_dict().items())


def test_a_prototxt_for_training_takes_the_shape_of_the_source(caffe_net, tmp_path):
    path, out = prototxt(tmp_path), tmp_path / "out.caffemodel"
    data = 'layer { name: "d" type: "Data" top: "data" top: "label" data_param { batch_size: 8 } }'
    path.write_text(data + path.read_text().split("}", 1)[1])
    irconv.transplant(caffe_net, path, output=out)
    assert out.read_bytes() == caffe_net.with_suffix(".caffemodel").read_bytes()


def ending_in(path, *layers):
    path.write_text(path.read_text() + "\n".join(f'layer {{ bottom: "ip" {x} }}' for x in layers))
    return path


def test_another_activation_behind_an_index_is_found_and_shown(caffe_net, tmp_path):
    label = 'name: "label" type: "ArgMax" top: "label" argmax_param { axis: 1 }'
    source, target = (ending_in(prototxt(tmp_path, name=name), label) for name in "ab")
    given = {"weights": caffe_net.with_suffix(".caffemodel"), "report": tmp_path / "r.html"}
    irconv.transplant(source, target, output=tmp_path / "same", **given)
    assert "Verified" in given["report"].read_text()
    target.write_text(
        target.read_text().replace('"ReLU"', '"ReLU" relu_param { negative_slope: 0.01 }')
    )
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.transplant(source, target, output=tmp_path / "other", **given)
    assert caught.value.layer == "r"
    assert "first at the layer r" in given["report"].read_text()


@pytest.mark.parametrize("names", ["pq", "uv"])
def test_each_output_of_the_source_serves_one_of_the_target(caffe_net, tmp_path, names):
    def heads(file, names, *kinds):
        layers = (
            f'name: "o{n}" top: "o{n}" type: "{k}"' for n, k in zip(names, kinds, strict=True)
        )
        return ending_in(prototxt(tmp_path, name=file), *layers)

    source, weights = heads("a", "pq", "ReLU", "TanH"), caffe_net.with_suffix(".caffemodel")
    turned = heads("b", names[::-1], "TanH", "ReLU")
    irconv.transplant(source, turned, weights=weights, output=tmp_path / "same")
    with pytest.raises(irconv.MismatchError):
        twice = heads("c", names, "TanH", "TanH")
        irconv.transplant(source, twice, weights=weights, output=tmp_path / "other")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: {key.upper(): x for key, x in tensors.items()}, "lacks"),
        (lambda tensors: {key: x.reshape(-1) for key, x in tensors.items()}, "has the shape"),
        (lambda tensors: {key: x[::-1] for key, x in tensors.items() if x.ndim}, "differs"),
    ],
    ids=["names", "shapes", "values"],
)
def test_a_written_file_is_read_back(state_dict, tmp_path, monkeypatch, change, words):
    write = ChainerWeights.write
    monkeypatch.setattr(ChainerWeights, "write", lambda s, x, *more: write(s, change(x), *more))
    with pytest.raises(irconv.MismatchError, match=words):
        irconv.transplant(state_dict, output=tmp_path / "out.npz")
    assert not list(tmp_path.iterdir())
