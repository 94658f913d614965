"""Steps with a cache give the logits of one run over the whole text."""

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers as hf

import irconv
from tests.support.artifacts import run

from . import models
from .models import TEXT, assert_close, in_onnxruntime, in_transformers, texts

STEPS = (0, 5), (5, 6), (6, 10)


def mistral(folder):
    return models.saved(
        folder, hf.MistralForCausalLM, **TEXT, num_key_value_heads=2, sliding_window=3
    )


@pytest.mark.parametrize(
    ("save", "target"),
    [(mistral, "onnx"), *((models.llama, target) for target in ("torch", "keras", "tflite"))],
)
def test_steps_with_padding_on_the_left(tmp_path, save, target):
    model, folder = save(tmp_path / "source")
    report = irconv.convert(folder, target, output=tmp_path / "out", kv_cache=True)
    assert [port.name for port in report.outputs] == ["logits", "present.0.key", "present.0.value"]
    ids, mask = texts()["input_ids"], texts()["attention_mask"][:, ::-1].copy()
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    past, steps = [np.zeros((3, 2, 0, 4), np.float32)] * 2, []
    for start, end in STEPS:
        feeds = [x.copy() for x in (ids[:, start:end], mask[:, :end], positions[:, start:end])]
        logits, *past = run(tmp_path / "out", report, [*feeds, *past])
        steps.append(logits)
    whole = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    expected = in_transformers(model, whole).logits.numpy()
    assert_close(np.concatenate(steps, 1)[mask == 1], expected[mask == 1])


@pytest.mark.parametrize("save", [models.t5, models.whisper])
def test_the_merged_decoder(tmp_path, save):
    model, folder = save(tmp_path / "source")
    irconv.convert(folder, "optimum", output=(out := tmp_path / "out"))
    assert (out / "config.json").read_bytes() == (folder / "config.json").read_bytes()
    sound = {"input_features": np.random.default_rng(0).random((3, 8, 20), "f")}
    source = texts(length=8) if save is models.t5 else sound
    encoded = in_onnxruntime(out / "encoder_model.onnx", source)["last_hidden_state"]
    feeds = {"encoder_hidden_states": encoded}
    if "attention_mask" in source:
        feeds["encoder_attention_mask"] = source["attention_mask"]
    ports = onnxruntime.InferenceSession(decoder := out / "decoder_model_merged.onnx").get_inputs()
    for port in (port for port in ports if port.name.startswith("past")):
        feeds[port.name] = np.ones((3, port.shape[1], 1, port.shape[3]), np.float32)
    pasts = [port.name.partition(".")[2] for port in ports if port.name.startswith("past")]
    assert pasts[:4] == ["0.decoder.key", "0.decoder.value", "0.encoder.key", "0.encoder.value"]
    ids, steps = texts()["input_ids"], []
    for start, end in STEPS:
        step = {"input_ids": ids[:, start:end], "use_cache_branch": np.array([start > 0])}
        results = in_onnxruntime(decoder, feeds | step)
        steps.append(results.pop("logits"))
        feeds |= {name.replace("present", "past_key_values"): x for name, x in results.items()}
        feeds["encoder_hidden_states"] = 0 * encoded  # later steps take the cache's word for it
    expected = in_transformers(model, source | {"decoder_input_ids": ids}).logits
    assert_close(np.concatenate(steps, 1), expected)
    stored = [x.raw_data for x in onnx.load(decoder).graph.initializer if len(x.raw_data) > 512]
    assert len(stored) == len(set(stored))
    assert save is models.t5 or irconv.verify(folder, out).comparisons[-1].agrees


@pytest.mark.parametrize("precision", ["fp16", "int8-dynamic"])
def test_fewer_bits_for_optimum(tmp_path, precision):
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 1, "num_heads": 4}
    _, folder = models.saved(tmp_path / "t5", hf.T5ForConditionalGeneration, vocab_size=99, **sizes)
    report = irconv.convert(folder, "optimum", output=tmp_path / "out", precision=precision)
    assert report.size < 0.75 * report.float_size


def test_the_decoder_of_two_by_itself(tmp_path):
    model = irconv.load(models.t5(tmp_path / "t5")[1], kv_cache=True)
    assert [port.name for port in model.graph.inputs] == [
        *("decoder_input_ids", "encoder_hidden_states", "encoder_attention_mask"),
        *(f"past_key_values.{n}.decoder.{part}" for n in (0, 1) for part in ("key", "value")),
    ]
