"""Small models of transformers with seeded weights, saved as users save them."""

import json

import numpy as np
import onnxruntime
import torch
import transformers as hf

WORDS = 50
TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}
VISION = {key: TEXT[key] for key in list(TEXT)[1:5]} | {"image_size": 16, "patch_size": 8}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
            weight.normal_(0 if weight.ndim > 1 else 0.5, spread)
    model.save_pretrained(folder)
    return model, folder


def bert(folder, kind=hf.BertForSequenceClassification):
    return saved(folder, kind, **TEXT)


def embedder(folder, modules=("Pooling", "Normalize"), **pooling):
    model, _ = bert(folder, hf.BertModel)
    listed = [
        {"path": f"{n}_{name}" if n else "", "type": f"sentence_transformers.models.{name}"}
        for n, name in enumerate(["Transformer", *modules])
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "1_Pooling/config.json", pooling or {"pooling_mode_mean_tokens": True})
    return model, folder


def llama(folder):
    return saved(folder, hf.LlamaForCausalLM, **TEXT | TOKENS, num_key_value_heads=2)


def t5(folder):
    sizes = {
        "d_model": 16,
        "d_kv": 4,
        "d_ff": 24,
        "num_layers": 1,
        "num_decoder_layers": 2,
        "num_heads": 4,
    }
    kind = hf.T5ForConditionalGeneration
    return saved(folder, kind, vocab_size=WORDS, decoder_start_token_id=0, **sizes)


def whisper(folder):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    both = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    lengths = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 32}
    others = TOKENS | {"vocab_size": WORDS, "d_model": 16, "decoder_start_token_id": 1}
    return saved(folder, hf.WhisperForConditionalGeneration, **both, **lengths, **others)


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def edit_config(folder, **changes):
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)


def texts(batch=3, length=10):
    """The first is padded."""
    ids = np.random.default_rng(0).integers(3, WORDS, (batch, length))
    mask = np.ones_like(ids)
    mask[0, -4:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def in_transformers(model, feeds):
    with torch.no_grad():
        return model(**{name: torch.tensor(x) for name, x in feeds.items()})


def in_onnxruntime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-4 * float(np.abs(np.asarray(expected)).max()))
