"""Ten full-size architectures with seeded weights, as PyTorch modules and as ONNX files."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers as hf
from torch import nn

CLASSES = {"num_labels": 1000}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


class Entry(NamedTuple):
    build: Callable[[], nn.Module]
    inputs: dict[str, tuple[int, ...]]
    free_axes: tuple[str, ...] = ("batch",)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 32, num_layers=2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(64, 5)

    def forward(self, frames):
        states, _ = self.lstm(frames)
        return [self.tags(states)]


class Hourglass(nn.Module):
    """A U-Net of two levels."""

    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

        self.down1, self.down2, self.bottom = block(3, 16), block(16, 32), block(32, 64)
        self.pool = nn.MaxPool2d(2)
        self.grow2 = nn.ConvTranspose2d(64, 32, 3, stride=2, padding=1, output_padding=1)
        self.grow1 = nn.Upsample(scale_factor=2.0, mode="bilinear")
        self.up2, self.up1, self.mask = block(64, 32), block(48, 16), nn.Conv2d(16, 2, 1)

    def forward(self, image):
        fine = self.down1(image)
        coarse = self.down2(self.pool(fine))
        x = self.grow2(self.bottom(self.pool(coarse)))
        x = self.grow1(self.up2(torch.cat([x, coarse], 1)))
        return [self.mask(self.up1(torch.cat([x, fine], 1)))]


def _classifier(family, **options):
    config = getattr(hf, f"{family}Config")(**CLASSES, **options)
    return Entry(lambda: getattr(hf, f"{family}ForImageClassification")(config), IMAGE)


IMAGE = {"pixel_values": (1, 3, 224, 224)}
TOKENS = dict.fromkeys(["input_ids", "attention_mask"], (1, 128))
SEQUENCES = ("batch", "sequence")
ZOO = {
    "lstm": Entry(Recurrent, {"frames": (1, 20, 16)}, SEQUENCES),
    "unet": Entry(Hourglass, {"image": (1, 3, 64, 64)}),
    "resnet50": _classifier("ResNet"),
    "mobilenetv2": _classifier("MobileNetV2"),
    "convnext": _classifier("ConvNext", layer_scale_init_value=0.2),
    "swin": _classifier("Swin"),
    "dinov2": Entry(
        lambda: hf.Dinov2Model(
            hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        ),
        IMAGE,
    ),
    "minilm": Entry(
        lambda: hf.BertModel(hf.BertConfig(**MINILM), add_pooling_layer=False),
        TOKENS | {"token_type_ids": TOKENS["input_ids"]},
        SEQUENCES,
    ),
    "distilgpt2": Entry(
        lambda: hf.GPT2LMHeadModel(
            hf.GPT2Config(n_layer=6, use_cache=False, attn_implementation="eager")
        ),
        TOKENS,
        SEQUENCES,
    ),
    "whisper_encoder": Entry(
        lambda: hf.WhisperModel(hf.WhisperConfig()).encoder, {"input_features": (1, 80, 3000)}
    ),
}
# keras.applications has the first ResNet, which strides earlier and so computes less.
ENTRIES = ZOO | {"resnet50_v1": _classifier("ResNet", downsample_in_bottleneck=True)}


class Positional(nn.Module):
    """Takes its inputs in order, and gives the main output alone."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def sample(name: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)

    def draw(port, shape):
        if port == "input_ids":
            return random.integers(20_000, size=shape)
        if port == "attention_mask":  # the last quarter is padding
            return (np.indices(shape)[1] < shape[1] * 3 // 4).astype(np.int64)
        if port == "token_type_ids":
            return np.zeros(shape, np.int64)
        return random.uniform(-1, 1, shape).astype(np.float32)

    return {port: draw(port, shape) for port, shape in ENTRIES[name].inputs.items()}


@torch.no_grad()
def module(name: str) -> nn.Module:
    """As after training, no two weights are equal, and batch norm has seen data."""
    torch.manual_seed(0)
    network = Positional(ENTRIES[name].build(), list(ENTRIES[name].inputs))
    for weight in network.parameters():
        if weight.ndim == 1 or not weight.any():
            weight += 0.03 * torch.randn_like(weight)
    if norms := [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for layer in norms:
            layer.momentum = None
        network(*(torch.rand(2, *shape[1:]) * 2 - 1 for shape in ENTRIES[name].inputs.values()))
    return network.eval()


@torch.no_grad()
def export(name: str, folder: Path, *, folded: bool) -> Path:
    """Writes NAME.onnx, and NAME.npz with a sample of its inputs, unless they are there."""
    feeds, path = sample(name), folder / f"{name}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module(name),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            dynamo=False,
            opset_version=17,
            do_constant_folding=folded,
            input_names=list(feeds),
            output_names=["output"],
            dynamic_axes={port: dict(enumerate(ENTRIES[name].free_axes)) for port in feeds},
        )
    np.savez(path.with_suffix(".npz"), **feeds)
    return path


def export_all(folder: Path) -> dict[str, Path]:
    """As the exporter does by default, which folds batch norm into the convolutions."""
    return {name: export(name, folder, folded=True) for name in ZOO}


def export_unfolded(name: str, folder: Path) -> Path:
    """With its batch norm, so that a converted model has no less to do than the module."""
    return export(name, folder, folded=False)
