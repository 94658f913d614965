"""Small networks and files for the tests of `irconv.transplant`."""

import numpy as np
import torch
from torch import nn

from irconv.frontends.caffe.files import read_weights


def randomised(module, seed=0):
    """With statistics and biases that are not the defaults, so that a lost one shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if not tensor.is_floating_point():
                continue
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor.copy_(noise / tensor[0].numel() ** 0.5)
            else:
                is_positive = name.endswith(("running_var", "weight"))
                tensor.copy_(0.5 + noise.abs() if is_positive else 0.3 * noise)
    return module.eval()


def run_torch(module, x):
    with torch.no_grad():
        return module.eval()(torch.from_numpy(np.ascontiguousarray(x))).numpy()


def loaded(module, path):
    module.load_state_dict(torch.load(path, weights_only=True))
    return module


def image(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(got, want):
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 1e-4 * np.abs(want).max()


def blobs(path):
    return {
        f"{layer}/{index}": blob.read().reshape(blob.shape)
        for layer, own in read_weights(path).items()
        for index, blob in own.items()
    }


def write_recipe(folder, text):
    (path := folder / "recipe.toml").write_text(f"version = 1\n{text}")
    return path


def small_net(*, norm=True, classes=5):
    layers = {
        "conv1": nn.Conv2d(3, 4, 3, padding=1, bias=not norm),
        "bn1": nn.BatchNorm2d(4) if norm else nn.Identity(),
        "relu1": nn.ReLU(),
        "pool1": nn.MaxPool2d(2),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(24, classes),
    }
    net = nn.Sequential()
    for name, layer in layers.items():
        net.add_module(name, layer)
    return net


def prototxt(folder, *, norm=True, classes=5, stride=2, eps=1e-5, softmax=False, name="net"):
    """`small_net`, under other names."""
    text = """
        input: "data" input_shape { dim: 1 dim: 3 dim: 4 dim: 6 }
        layer { name: "c" type: "Convolution" bottom: "data" top: "x"
                 convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
    """
    if norm:
        text += f"""
        layer {{ name: "b" type: "BatchNorm" bottom: "x" top: "x"
                 batch_norm_param {{ eps: {eps} }} }}
        layer {{ name: "s" type: "Scale" bottom: "x" top: "x" scale_param {{ bias_term: true }} }}
        """
    text += f"""
        layer {{ name: "r" type: "ReLU" bottom: "x" top: "x" }}
        layer {{ name: "p" type: "Pooling" bottom: "x" top: "p"
                 pooling_param {{ kernel_size: 2 stride: {stride} }} }}
        layer {{ name: "ip" type: "InnerProduct" bottom: "p" top: "ip"
                 inner_product_param {{ num_output: {classes} }} }}
    """
    text += 'layer { name: "prob" type: "Softmax" bottom: "ip" top: "prob" }' * softmax
    (path := folder / f"{name}.prototxt").write_text(text)
    return path
