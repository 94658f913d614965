"""Published models, downloaded by name, in the runtimes that people load them in."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers as hf

import irconv
from tests.support.pages import ROOT

from .models import assert_close, in_onnxruntime

pytestmark = pytest.mark.slow

# optimum needs an older transformers, which `make test-slow` installs apart.
GENERATE = """
import json, sys, torch
from optimum import onnxruntime
kind, folder, inputs = sys.argv[1:]
model = getattr(onnxruntime, f"ORTModelFor{kind}").from_pretrained(folder)
tokens = model.generate(**torch.load(inputs), min_new_tokens=16, max_new_tokens=24, do_sample=False)
print(json.dumps(tokens.tolist()))
"""
PROMPTS = ["translate English to German: The house is wonderful.", "summarize: It rained all day"]


def text_inputs(name, side):
    tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(PROMPTS, padding=True, return_tensors="pt")


def sound_inputs(name):
    chirp = np.sin(np.linspace(0, 80, 48000) ** 2).astype(np.float32)
    extractor = hf.AutoFeatureExtractor.from_pretrained(name)
    return extractor(chirp, sampling_rate=16000, return_tensors="pt")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", "CausalLM"),
        ("google-t5/t5-small", "Seq2SeqLM"),
        ("openai/whisper-tiny", "SpeechSeq2Seq"),
    ],
)
def test_optimum_generates_the_tokens_of_transformers(tmp_path, name, kind):
    irconv.convert(f"hf:{name}", "optimum", output=tmp_path / "out")
    side = "left" if kind == "CausalLM" else "right"
    inputs = dict(sound_inputs(name) if "Speech" in kind else text_inputs(name, side))
    torch.save(inputs, tmp_path / "inputs.pt")
    model = getattr(hf, f"AutoModelFor{kind}").from_pretrained(name)
    expected = model.generate(**inputs, min_new_tokens=16, max_new_tokens=24, do_sample=False)
    words = [sys.executable, "-c", GENERATE, kind, tmp_path / "out", tmp_path / "inputs.pt"]
    settings = {"PYTHONPATH": str(ROOT / "build/bench/optimum"), "USE_TF": "0"}
    result = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == expected.tolist()


def test_minilm_gives_the_embeddings_of_sentence_transformers(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    irconv.convert(f"hf:{name}", output=tmp_path / "minilm.onnx")
    inputs = {key: x.numpy() for key, x in text_inputs(name, "right").items()}
    embeddings = in_onnxruntime(tmp_path / "minilm.onnx", inputs)["sentence_embedding"]
    # As sentence-transformers 6.3 encodes them.
    starts = [
        [0.0610964, 0.08834, 0.0926798, -0.016775],
        [0.0253248, 0.1002834, 0.1207474, 0.0475414],
    ]
    assert_close(embeddings[:, :4], starts)


def test_the_chat_model_of_the_manual_generates_the_tokens_of_transformers(tmp_path):
    """Its rounding errors on some random caches are past the tolerance."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    report = irconv.convert(f"hf:{name}", output=tmp_path / "chat.onnx", kv_cache=True)
    ids = hf.AutoTokenizer.from_pretrained(name)("The capital of France is")["input_ids"]
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    [expected] = model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False).tolist()
    past = {x.name: np.zeros((1, 3, 0, 64), "f") for x in report.inputs if "past" in x.name}
    start = 0
    while len(ids) < len(expected):
        feeds = {
            "input_ids": np.array([ids[start:]]),
            "attention_mask": np.ones((1, len(ids)), np.int64),
            "position_ids": np.arange(start, len(ids))[None],
        }
        results = in_onnxruntime(tmp_path / "chat.onnx", feeds | past)
        past = {key: results[key.replace("past_key_values", "present")] for key in past}
        start = len(ids)
        ids.append(int(results["logits"][0, -1].argmax()))
    assert ids == expected
