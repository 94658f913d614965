"""Small networks. Tests name this file as a user would: nets.py:Classifier."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(x + self.bn(self.conv(x)))


class Classifier(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3)
        self.body = nn.Sequential(Block())
        self.flatten = nn.Flatten()
        self.drop = nn.Dropout(0.25)
        self.fc = nn.Linear(4 * 4 * 5, classes)

    def forward(self, image):
        features = self.flatten(self.body(self.stem(image)))
        return {"logits": self.fc(self.drop(features)), "features": features}


def trained(module):
    """With no weight or statistic at its initial value."""
    generator = torch.Generator().manual_seed(1)
    for key, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            values = torch.rand(tensor.shape, generator=generator)
            tensor.copy_(values + 0.5 if key.endswith("running_var") else values - 0.5)
    return module


class Tiny(nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.fc = nn.Linear(3, width)
        self.bn = nn.BatchNorm1d(width)

    def forward(self, x):
        return self.bn(self.fc(x))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.gain = nn.Parameter(torch.ones(()))
        self.register_buffer("offset_weight", torch.linspace(0, 1, 4))
        self.register_buffer("bias_table", torch.linspace(1, 2, 4), persistent=False)

    def forward(self, ids, unused=None, mask=None):
        x = self.embed(ids) * self.gain + self.offset_weight + self.bias_table
        return self.head(x if mask is None else x * mask[..., None])
