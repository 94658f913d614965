"""A transformer comes out as its own classes, with a loop over its layers."""

import keras
import pytest
import torch
import transformers as hf

import irconv
from tests.frontends.huggingface import models
from tests.frontends.huggingface.models import TEXT, TOKENS, VISION
from tests.support.artifacts import generated
from tests.support.pages import blocks

KINDS = {
    "bert": (hf.BertForSequenceClassification, TEXT),
    "llama": (hf.LlamaForCausalLM, TEXT | TOKENS | {"num_key_value_heads": 2}),
    "vit": (hf.ViTForImageClassification, VISION),
}


def convert(name, depth, folder, target="torch"):
    kind, settings = KINDS[name]
    original, _ = models.saved(folder / name, kind, **settings | {"num_hidden_layers": depth})
    report = irconv.convert(folder / name, target, output=folder / target, verify=False)
    assert not report.warnings and not report.needs_source
    return original, (folder / target / "model.py").read_text()


@pytest.mark.parametrize("name", KINDS)
def test_checkpoints_load_both_ways(name, tmp_path):
    original, code = convert(name, 2, tmp_path)
    assert code.count("\n") <= 160
    assert name != "llama" or code == blocks("docs/pytorch.md", "python")[-1]
    module = generated(tmp_path / "torch").load()
    torch.testing.assert_close(module.state_dict(), original.state_dict())
    module.load_state_dict(original.state_dict())
    original.load_state_dict(module.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_depth_changes_one_number(name, tmp_path):
    (_, shallow), (_, deep) = (convert(name, n, tmp_path / str(n)) for n in (2, 12))
    assert shallow.replace("range(2)", "range(12)") == deep


def test_a_class_token_and_attention_in_a_functional_keras_model(tmp_path):
    original, code = convert("vit", 2, tmp_path, "keras")
    assert code.count("MultiHeadAttention(") == 1 and "for index in range(2):" in code
    model, images = (
        keras.models.load_model(tmp_path / "keras/model.keras"),
        torch.rand(3, 3, 16, 16),
    )
    wanted = models.in_transformers(original, {"pixel_values": images.numpy()}).logits
    models.assert_close(model.predict(images.movedim(1, 3).numpy(), verbose=0), wanted)
    assert model.count_params() == original.num_parameters()
