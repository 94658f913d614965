"""One transformer block in many spellings, in PyTorch and in Keras."""

import random
from dataclasses import dataclass

import keras
import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 32


class Conv1D(nn.Module):
    """GPT-2's dense layer, whose weight is (inputs, outputs)."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


class Pointwise(nn.Conv1d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 1)

    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


def normed(inputs, outputs):
    return nn.utils.parametrizations.weight_norm(nn.Linear(inputs, outputs))


DENSE = {"linear": nn.Linear, "gpt2": Conv1D, "1x1": Pointwise, "weight norm": normed}
PROJECTIONS = ["separate", "stacked", "by head", "heads last"]


@dataclass
class Spelling:
    projections: str = "separate"
    product: str = "sdpa"
    rotary: str = ""
    gate: str = "separate"
    dense: str = "linear"
    has_norms: bool = False
    seed: int = 0
    """For the layers' names, and the order in which they are defined and called."""

    @classmethod
    def drawn(cls, seed, *, is_rotary, has_norms):
        pick = random.Random(seed).choice
        rotary = pick(["halves", "pairs", "complex"]) if is_rotary else ""
        gate, product = pick(["separate", "stacked", "alternating"]), pick(["sdpa", "@", "einsum"])
        return cls(pick(PROJECTIONS), product, rotary, gate, pick([*DENSE]), has_norms, seed)


class Attention(nn.Module):
    def __init__(self, heads, how, is_cross=False):
        super().__init__()
        self.heads, self.how, shuffler = heads, how, random.Random(how.seed)
        joint = "kv" if is_cross else "qkv"
        joint = "".join(shuffler.sample(joint, len(joint))) if how.seed else joint
        self.groups = [*"qkv"] if how.projections == "separate" else [joint, *"q" * is_cross]
        shuffler.shuffle(self.groups)
        names = shuffler.sample(["query", "key", "value"], 3) if how.seed else self.groups
        self.names = dict(zip(self.groups, names, strict=False))
        for group, name in self.names.items():
            self.add_module(name, DENSE[how.dense](WIDTH, WIDTH * len(group)))
        self.out = DENSE[how.dense](WIDTH, WIDTH)
        kind = nn.LayerNorm if how.has_norms else nn.Identity
        self.first_norm, self.second_norm = kind(WIDTH // heads), kind(WIDTH // heads)

    def split(self, y, count):
        """Each part as (batch, heads, length, width)."""
        if self.how.projections == "by head":
            return [x.transpose(1, 2) for x in y.unflatten(2, (self.heads, -1)).chunk(count, 3)]
        if self.how.projections == "heads last":
            return y.unflatten(2, (count, -1, self.heads)).permute(2, 0, 4, 1, 3).unbind(0)
        return [x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in y.split(WIDTH, 2)]

    def rotated(self, x):
        half = x.shape[3] // 2
        angles = torch.arange(x.shape[2])[:, None] * 0.5 ** torch.arange(half)
        cos, sin = angles.cos(), angles.sin()
        if self.how.rotary == "halves":
            turned = torch.cat([-x[..., half:], x[..., :half]], -1)
            return x * torch.cat([cos, cos], -1) + turned * torch.cat([sin, sin], -1)
        if self.how.rotary == "pairs":
            a, b = x[..., ::2], x[..., 1::2]
            return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)
        if self.how.rotary == "complex":
            z = torch.view_as_complex(x.unflatten(3, (half, 2)).contiguous())
            return torch.view_as_real(z * torch.complex(cos, sin)).flatten(-2)
        return x

    def attend(self, x, memory):
        parts = {}
        for group, name in self.names.items():
            y = self.get_submodule(name)(x if "q" in group else memory)
            parts |= zip(group, self.split(y, len(group)), strict=True)
        q, k = self.rotated(self.first_norm(parts["q"])), self.rotated(self.second_norm(parts["k"]))
        if self.how.product == "sdpa":
            y = F.scaled_dot_product_attention(q, k, parts["v"])
        elif self.how.product == "@":
            y = (q @ k.transpose(2, 3) / q.shape[3] ** 0.5).softmax(-1) @ parts["v"]
        else:
            weights = (torch.einsum("bhsd,bhld->bhsl", k, q) / q.shape[3] ** 0.5).softmax(2)
            y = torch.einsum("bhsd,bhsl->bhld", parts["v"], weights)
        order = (0, 2, 3, 1) if self.how.projections == "heads last" else (0, 2, 1, 3)
        return self.out(y.permute(order).flatten(2))

    def forward(self, x):
        return self.attend(x, x)


class CrossAttention(Attention):
    def __init__(self, heads, how):
        super().__init__(heads, how, is_cross=True)

    def forward(self, x, memory):
        return self.attend(x, memory)


class BuiltIn(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, heads, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)[0]


class CrossBuiltIn(BuiltIn):
    def forward(self, x, memory):
        return self.attention(x, memory, memory, need_weights=False)[0]


def in_keras(heads, is_cross):
    inputs = [keras.Input((None, WIDTH), name=name) for name in ["x", "memory"][: 1 + is_cross]]
    layer = keras.layers.MultiHeadAttention(heads, WIDTH // heads, bias_initializer="he_normal")
    return keras.Model(inputs if is_cross else inputs[0], layer(inputs[0], inputs[-1]))


class Block(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, dense = how, DENSE[how.dense]
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention(4, how)
        self.mlp = nn.ModuleList(
            dense(WIDTH, n) for n in ([24, 24] if how.gate == "separate" else [48])
        )
        self.down = dense(24, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        y = [layer(x) for layer in self.mlp]
        if self.how.gate != "separate":
            y = (
                y[0].chunk(2, -1)
                if self.how.gate == "stacked"
                else (y[0][..., ::2], y[0][..., 1::2])
            )
        gate, up = y[::-1] if self.how.seed % 2 else y
        return x + self.down(up * F.silu(gate) if self.how.seed % 3 else F.silu(gate) * up)
