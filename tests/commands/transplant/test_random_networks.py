"""Random networks, written once in PyTorch and once in Keras, with other names in another order.

Every layer has the same width, so that shapes tell nothing. The frameworks themselves judge.
"""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import irconv

from .support import assert_close, image, loaded, randomised, run_torch

keras = pytest.importorskip("keras")

WIDTH = 4
KINDS = ("conv", "conv", "conv_bn", "depthwise", "bn", "add", "subtract", "concat")


def random_steps(rng):
    """Each is a kind, the tensors that it reads, and an activation. The unread ones are joined."""
    steps = [("stem", [0], None)]
    for _ in range(9):
        kind, known = rng.choice(KINDS), range(1, len(steps) + 1)
        count = 2 if kind in ("add", "subtract", "concat") else 1
        if count <= len(known):
            steps.append((kind, rng.sample(known[-3:], count), rng.choice([None, "relu", "tanh"])))
    read = {index for _, inputs, _ in steps for index in inputs}
    ends = [index for index in range(1, len(steps) + 1) if index not in read]
    rng.shuffle(ends)
    return steps, ends


class TorchNet(nn.Module):
    def __init__(self, steps, ends, rng):
        super().__init__()
        self.steps, self.ends = steps, ends
        self.head = nn.Linear(WIDTH * len(ends) * 4 * 6, 3)
        self.names = [f"m{number}" for number in rng.sample(range(100), len(steps))]
        for name, (kind, _, _) in sorted(zip(self.names, steps, strict=True)):
            self.add_module(name, self.layer(kind))

    @staticmethod
    def layer(kind):
        inputs = {"stem": 3, "concat": 2 * WIDTH}.get(kind, WIDTH)
        groups = WIDTH if kind == "depthwise" else 1
        conv = nn.Conv2d(inputs, WIDTH, 3, padding=1, groups=groups, bias=kind != "conv_bn")
        norm = nn.BatchNorm2d(WIDTH, eps=1e-3)
        others = {"conv_bn": nn.Sequential(conv, norm), "bn": norm}
        return nn.Identity() if kind in ("add", "subtract") else others.get(kind, conv)

    def forward(self, x):
        tensors = [x]
        for name, (kind, inputs, activation) in zip(self.names, self.steps, strict=True):
            xs = [tensors[index] for index in inputs]
            join = {"add": torch.add, "subtract": torch.sub}.get(kind)
            y = join(*xs) if join else getattr(self, name)(torch.cat(xs, 1))
            tensors.append(getattr(functional, activation)(y) if activation else y)
        return self.head(torch.cat([tensors[index] for index in self.ends], 1).flatten(1))


def keras_net(steps, ends, rng):
    layers, names = keras.layers, iter(f"k{n}" for n in rng.sample(range(100), 100))
    tensors = [keras.Input((4, 6, 3))]
    for kind, inputs, activation in steps:
        xs = [tensors[index] for index in inputs]
        y = layers.Concatenate()(xs) if kind == "concat" else xs[0]
        if kind == "add":
            y = layers.Add()(xs[::-1])
        elif kind == "subtract":
            y = layers.Subtract()(xs)
        elif kind == "depthwise":
            y = layers.DepthwiseConv2D(3, padding="same", name=next(names))(y)
        elif kind != "bn":
            has_bias = kind != "conv_bn" or rng.random() < 0.5
            y = layers.Conv2D(WIDTH, 3, padding="same", use_bias=has_bias, name=next(names))(y)
        if kind.endswith("bn"):
            y = layers.BatchNormalization(name=next(names))(y)
        tensors.append(layers.Activation(activation)(y) if activation else y)
    last = [tensors[index] for index in ends]
    flat = layers.Flatten()(layers.Concatenate()(last) if len(last) > 1 else last[0])
    return keras.Model(tensors[0], layers.Dense(3, name=next(names))(flat))


def check_both_ways(seed, folder):
    rng = random.Random(seed)
    steps, ends = random_steps(rng)
    module, model = randomised(TorchNet(steps, ends, rng), seed), keras_net(steps, ends, rng)
    x = image(2, 3, 4, 6)

    irconv.transplant(module, model, output=folder / "out.keras")
    filled = keras.models.load_model(folder / "out.keras")
    assert_close(np.asarray(filled(x.transpose(0, 2, 3, 1))), run_torch(module, x))

    numbers = np.random.default_rng(seed)
    model.set_weights(
        [
            numbers.uniform(0.5, 1, w.shape) if w.ndim == 1 else numbers.normal(0, 0.2, w.shape)
            for w in model.weights
        ]
    )
    irconv.transplant(model, module, output=folder / "out.pth")
    want = np.asarray(model(x.transpose(0, 2, 3, 1)))
    assert_close(run_torch(loaded(module, folder / "out.pth"), x), want)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_network_transplants_both_ways(seed, tmp_path):
    check_both_ways(seed, tmp_path)
