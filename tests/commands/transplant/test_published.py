"""Published transformers fill models that were written by hand, with no recipe."""

import keras
import numpy as np
import pytest
import torch
import transformers as hf
from keras import layers, ops
from torch import nn

import irconv
from tests.frontends.huggingface import models

from .support import assert_close, loaded


class Positions(layers.Layer):
    def call(self, x):
        return ops.arange(ops.shape(x)[1])[None]

    def compute_output_spec(self, x):
        return keras.KerasTensor((1, x.shape[1]), "int32")


def gpt(config, length):
    tokens = keras.Input((length,), dtype="int32", name="tokens")
    width, heads = config.n_embd, config.n_head
    places = layers.Embedding(config.n_positions, width)(Positions()(tokens))
    x = layers.Embedding(config.vocab_size, width)(tokens) + places
    for _ in range(config.n_layer):
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        x += layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True)
        y = layers.Dense(4 * width)(layers.LayerNormalization(epsilon=1e-5)(x))
        x += layers.Dense(width)(ops.gelu(y, approximate=True))
    x = layers.LayerNormalization(epsilon=1e-5)(x)
    return keras.Model(tokens, layers.Dense(config.vocab_size, use_bias=False)(x))


class Encoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.hidden_size
        self.kinds = nn.Embedding(config.type_vocab_size, width)
        self.places = nn.Parameter(torch.zeros(config.max_position_embeddings, width))
        self.words, self.norm = nn.Embedding(config.vocab_size, width), nn.LayerNorm(width, 1e-12)
        sizes = width, config.num_attention_heads, config.intermediate_size
        layer = nn.TransformerEncoderLayer(*sizes, 0.1, "gelu", 1e-12, batch_first=True)
        self.encoder = nn.TransformerEncoder(
            layer, config.num_hidden_layers, enable_nested_tensor=False
        )

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.places[: input_ids.shape[1]] + self.words(input_ids) + self.kinds(token_type_ids)
        return self.encoder(self.norm(x), src_key_padding_mask=attention_mask == 0)


def published(name):
    return pytest.param(name, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["small", published("distilbert/distilgpt2")])
def test_gpt2_into_keras(name, tmp_path):
    if name == "small":
        sizes = {"n_embd": 16, "n_head": 4, "n_layer": 2, "n_positions": 64, "vocab_size": 50}
        original, source = models.saved(
            tmp_path / "gpt", hf.GPT2LMHeadModel, **sizes, **models.TOKENS
        )
    else:
        original, source = hf.AutoModelForCausalLM.from_pretrained(name), f"hf:{name}"
    target = gpt(original.config, None)
    assert not irconv.transplant(source, target, output=tmp_path / "out.weights.h5").gaps
    target.load_weights(tmp_path / "out.weights.h5")
    ids = models.texts()["input_ids"]
    wanted = models.in_transformers(original, {"input_ids": ids}).logits
    assert_close(ops.convert_to_numpy(target(ids)), wanted.numpy())


@pytest.mark.parametrize("name", ["small", published("sentence-transformers/all-MiniLM-L6-v2")])
def test_bert_into_a_transformer_encoder(name, tmp_path):
    if name == "small":
        original, source = models.embedder(tmp_path / "bert")
    else:
        original, source = hf.AutoModel.from_pretrained(name), f"hf:{name}"
    target = Encoder(original.config)
    assert not irconv.transplant(source, target, output=tmp_path / "out.pth").gaps
    feeds = models.texts() | {"token_type_ids": np.arange(30).reshape(3, 10) % 2}
    got = models.in_transformers(loaded(target, tmp_path / "out.pth").eval(), feeds)
    assert_close(got.numpy(), models.in_transformers(original, feeds).last_hidden_state.numpy())


class Renamed(Encoder):
    def forward(self, words, segments, padding):
        return super().forward(words, padding, segments)


@pytest.mark.slow
def test_inputs_under_other_names_and_in_another_order(tmp_path):
    original, source = models.embedder(tmp_path / "bert")
    target = Renamed(original.config)
    assert not irconv.transplant(source, target, output=tmp_path / "out.pth").gaps
    feeds = models.texts() | {"token_type_ids": np.arange(30).reshape(3, 10) % 2}
    ordered = (feeds[key] for key in ("input_ids", "token_type_ids", "attention_mask"))
    got = loaded(target, tmp_path / "out.pth").eval()(*map(torch.from_numpy, ordered)).detach()
    assert_close(got.numpy(), models.in_transformers(original, feeds).last_hidden_state.numpy())


class Tiny(nn.Module):
    """One GPT block, whose weights are all square but for the joint projection."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.norms = nn.ModuleList(nn.LayerNorm(16) for _ in range(3))
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.Linear(16, 16), nn.GELU("tanh"), nn.Linear(16, 16))

    def forward(self, ids, targets=None):
        assert targets is None
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        heads = self.qkv(self.norms[0](x)).unflatten(2, (3, 4, 4)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return self.norms[2](x + self.mlp(self.norms[1](x)))


def test_gpt2_into_a_module_without_a_mask_and_then_without_graphs(tmp_path):
    sizes = {"n_embd": 16, "n_inner": 16, "n_head": 4, "n_layer": 1, "n_positions": 64}
    original, source = models.saved(
        tmp_path / "gpt", hf.GPT2Model, vocab_size=50, **sizes, **models.TOKENS
    )
    files = [tmp_path / name for name in ("source.pth", "target.pth", "filled.pth")]
    recipe, ids = tmp_path / "recipe.toml", models.texts()["input_ids"]
    wanted = models.in_transformers(original, {"input_ids": ids}).last_hidden_state.numpy()
    torch.save(original.state_dict(), files[0])
    torch.save(Tiny().state_dict(), files[1])
    for sides, options in (
        ((source, Tiny()), {"save_recipe": recipe}),
        (files[:2], {"recipe": recipe}),
    ):
        irconv.transplant(*sides, output=files[2], force=True, **options)
        assert_close(loaded(Tiny(), files[2])(torch.from_numpy(ids)).detach().numpy(), wanted)
