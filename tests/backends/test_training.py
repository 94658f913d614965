"""A converted model trains as its original does."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import irconv
from tests.support.artifacts import generated
from tests.support.graphs import assert_close, random


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.positions = nn.Parameter(torch.randn(1, 16, 8))
        self.query, self.key, self.value = (nn.Linear(8, 8, bias=False) for _ in range(3))
        self.layer_norm, self.head = nn.LayerNorm(8), nn.Linear(8, 5)

    def forward(self, image):
        x = torch.relu(self.norm(self.stem(image))).flatten(2).transpose(1, 2) + self.positions
        q, k, v = (
            f(x).reshape(-1, 16, 2, 4).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        mixed = (q @ k.transpose(2, 3) / 2).softmax(-1) @ v
        x = self.layer_norm(x + mixed.transpose(1, 2).reshape(-1, 16, 8))
        return self.head(nn.functional.gelu(x).mean(1))


IMAGES, WANTED = random(6, 3, 4, 4), random(6, 5)


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    module = Attentive()
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(torch.randn_like(weight) * 0.2)
    return module


@pytest.fixture(scope="module")
def exported(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("training") / "attentive.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            original.eval(),
            (torch.from_numpy(IMAGES),),
            path,
            input_names=["image"],
            dynamic_axes={"image": {0: "batch"}},
            opset_version=14,  # before LayerNormalization and Gelu, which must be recovered
            do_constant_folding=False,
            dynamo=False,
        )
    return path


def torch_gradients(module):
    """Each parameter with its gradient, in training mode."""
    module.train().zero_grad()
    ((module(torch.from_numpy(IMAGES)) - torch.from_numpy(WANTED)) ** 2).mean().backward()
    return [(weight.detach().numpy(), weight.grad.numpy()) for weight in module.parameters()]


def assert_same_gradients(got, want):
    """Pair elements by their weights' values, which are distinct, whatever the arrangement."""

    def by_value(pairs):
        ordered = [(np.sort(w, axis=None), g.ravel()[np.argsort(w, axis=None)]) for w, g in pairs]
        return [array for pair in sorted(ordered, key=lambda pair: pair[0][0]) for array in pair]

    assert_close(by_value(got), by_value(want))


def test_pytorch_gradients(original, exported, tmp_path):
    irconv.convert(exported, "torch", output=tmp_path / "out")
    regenerated = generated(tmp_path / "out").load()
    assert_same_gradients(torch_gradients(regenerated), torch_gradients(original))


def test_keras_gradients_and_fit(original, exported, tmp_path):
    assert not irconv.convert(exported, "keras", output=tmp_path / "out").needs_source
    model = keras.models.load_model(tmp_path / "out" / "model.keras")
    images = IMAGES.transpose(0, 2, 3, 1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(images, training=True) - WANTED) ** 2)
    weights = model.trainable_weights
    gradients = [tf.convert_to_tensor(g).numpy() for g in tape.gradient(loss, weights)]
    got = [(weight.numpy(), gradient) for weight, gradient in zip(weights, gradients, strict=True)]
    assert_same_gradients(got, torch_gradients(original))

    model.compile(keras.optimizers.Adam(0.01), "mse")
    losses = model.fit(images, WANTED, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
