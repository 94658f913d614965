"""A folder converts with no flags, and the result gives what transformers does."""

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf

import irconv
from tests.support.artifacts import run

from . import models
from .models import TEXT, VISION, assert_close, in_onnxruntime, in_transformers, texts


def converted(folder, **options):
    output = folder.parent / "model.onnx"
    return irconv.convert(folder, output=output, **options), output


def shapes(report):
    return {port.name: port.shape for port in report.inputs}


def test_a_text_classifier(tmp_path):
    model, folder = models.bert(tmp_path / "bert")
    report, path = converted(folder)
    names = "input_ids", "attention_mask", "token_type_ids"
    assert shapes(report) == {name: ["batch", "length"] for name in names}
    feeds = texts() | {"token_type_ids": texts()["input_ids"] % 2}
    assert_close(in_onnxruntime(path, feeds)["logits"], in_transformers(model, feeds).logits)


def test_a_mixture_of_experts_in_bfloat16_and_in_shards(tmp_path):
    settings = TEXT | {"num_local_experts": 3, "num_key_value_heads": 2}
    model, _ = models.saved(tmp_path / "float", hf.MixtralForCausalLM, **settings)
    model.bfloat16().save_pretrained(folder := tmp_path / "moe", max_shard_size=3000)
    reloaded = hf.MixtralForCausalLM.from_pretrained(folder, dtype=torch.float32)
    got = in_onnxruntime(converted(folder)[1], texts())["logits"]
    assert got.dtype == np.float32
    assert_close(got, in_transformers(reloaded, texts()).logits)


def test_images_are_as_large_as_the_processor_makes_them(tmp_path):
    settings = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
    _, folder = models.saved(tmp_path / "net", hf.ResNetForImageClassification, **settings)
    assert irconv.load(folder).graph.inputs[0].shape.is_dynamic(2)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 40, "width": 24}}
    models.write_json(folder / "preprocessor_config.json", processor)
    assert list(irconv.load(folder).graph.inputs[0].shape)[1:] == [3, 40, 24]


def test_texts_and_images_need_not_be_as_many(tmp_path):
    parts = {"text_config": TEXT | models.TOKENS, "vision_config": VISION}
    model, folder = models.saved(tmp_path / "clip", hf.CLIPModel, **parts, projection_dim=8)
    feeds = texts() | {"pixel_values": np.random.default_rng(0).random((5, 3, 16, 16), "f")}
    got = in_onnxruntime(converted(folder)[1], feeds)["logits_per_image"]
    assert_close(got, in_transformers(model, feeds).logits_per_image)


def test_another_head_at_a_fixed_size(tmp_path):
    model, folder = models.bert(tmp_path / "bert", hf.BertForMaskedLM)
    report, path = converted(folder, task="feature-extraction", input_shape="input_ids=3,10")
    assert list(shapes(report).values()) == [[3, 10]] * 3
    assert [port.name for port in report.outputs] == ["last_hidden_state"]  # it has no pooler
    got = in_onnxruntime(path, texts() | {"token_type_ids": np.zeros((3, 10), int)})
    assert_close(got["last_hidden_state"], in_transformers(model.bert, texts()).last_hidden_state)


def test_sentence_embeddings(tmp_path):
    modes = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
    modules = "Pooling", "Dense", "Normalize"
    model, folder = models.embedder(tmp_path / "embedder", modules, pooling_mode=modes)
    dense = {"in_features": 96, "out_features": 5, "bias": False}
    models.write_json(folder / "2_Dense/config.json", dense)
    weight = torch.randn(5, 96) / 20
    safetensors.torch.save_file({"linear.weight": weight}, folder / "2_Dense/model.safetensors")
    got = in_onnxruntime(converted(folder)[1], texts() | {"token_type_ids": np.zeros((3, 10), int)})

    tokens = in_transformers(model, texts()).last_hidden_state[0, :6].numpy()
    pooled = [tokens[-1], tokens[0], tokens.max(0), tokens.mean(0), tokens.sum(0) / 6**0.5]
    pooled.append(np.average(tokens, 0, np.arange(1, 7)))
    expected = np.tanh(weight.numpy() @ np.concatenate(pooled))
    assert_close(got["sentence_embedding"][0], expected / np.linalg.norm(expected))


@pytest.mark.parametrize("target", ["torch", "keras"])
def test_rms_norm_and_shared_heads_are_layers(tmp_path, target):
    irconv.convert(models.llama(tmp_path / "llama")[1], target, output=tmp_path / "out")
    code = (tmp_path / "out/model.py").read_text()
    assert code.count("nn.RMSNorm(" if target == "torch" else "layers.RMSNormalization(") == 3
    assert ("enable_gqa=True" in code) == (target == "torch")


def test_the_operators_of_opset_23(tmp_path):
    model, folder = models.llama(tmp_path / "llama")
    model.set_attn_implementation("eager")
    path = converted(folder, opset=23)[1]
    kinds = [node.op_type for node in irconv.load(path).graph]
    assert list(map(kinds.count, ["RMSNormalization", "RotaryEmbedding", "Attention"])) == [3, 2, 1]
    feeds = {name: x[:, ::-1].copy() for name, x in texts().items()}  # padded on the left
    assert_close(in_onnxruntime(path, feeds)["logits"], in_transformers(model, feeds).logits)


LINEAR = {f"linear_{side}_head_dim": 4 for side in ("key", "value")}
LINEAR |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("MambaForCausalLM", {"state_size": 3}),
        ("Qwen3_5ForCausalLM", LINEAR | {"layer_types": ["linear_attention"], "use_cache": False}),
    ],
)
def test_a_recurrence_takes_any_length(tmp_path, kind, settings):
    model, folder = models.saved(tmp_path / "model", getattr(hf, kind), **TEXT | settings)
    ids = np.random.default_rng(0).integers(0, models.WORDS, (2, 70))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    got = in_onnxruntime(converted(folder)[1], feeds)["logits"]
    assert_close(got, in_transformers(model, feeds).logits)


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.2], "long_factor": [2.0, 5.0]}
DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0}


@pytest.mark.parametrize(
    ("kind", "rope", "target"),
    [("Phi3ForCausalLM", LONG_ROPE, "onnx"), ("LlamaForCausalLM", DYNAMIC_ROPE, "torch")],
)
def test_rotary_frequencies_that_follow_the_length(tmp_path, kind, rope, target):
    settings = TEXT | models.TOKENS | {"original_max_position_embeddings": 32}
    model, folder = models.saved(
        tmp_path / "model", getattr(hf, kind), **settings, rope_parameters={**rope}
    )
    report = irconv.convert(folder, target, output=tmp_path / "out")
    for length in 32, 33, 100, 8:
        feeds = texts(length=length)
        [got] = run(tmp_path / "out", report, list(feeds.values()))
        assert_close(got, in_transformers(model, feeds).logits)


def test_speech_takes_any_length_that_its_table_of_positions_has(tmp_path):
    convolutions = {"conv_dim": [4], "conv_stride": [50], "conv_kernel": [50]}
    positions = {"max_source_positions": 300, "num_conv_pos_embedding_groups": 2}
    kind = hf.Wav2Vec2ConformerForCTC
    model, folder = models.saved(tmp_path / "model", kind, **TEXT, **convolutions, **positions)
    feeds = {"input_values": np.random.default_rng(0).random((1, 50 * 300), "f")}
    got = in_onnxruntime(converted(folder)[1], feeds)["logits"]
    assert_close(got, in_transformers(model, feeds).logits)


def test_saving_the_folder_again_changes_no_loaded_model(tmp_path):
    model, folder = models.bert(tmp_path / "bert")
    weight = irconv.load(folder).graph.initializers["classifier.bias"]
    with (folder / "model.safetensors").open("r+b") as file:
        file.write(bytes((folder / "model.safetensors").stat().st_size))
    assert_close(weight.const_value.numpy(), model.classifier.bias.detach())


def test_a_batch_takes_the_folder_for_one_model(tmp_path):
    _, folder = models.bert(tmp_path / "zoo/bert")
    summary = irconv.batch(tmp_path / "zoo", "onnx", output=tmp_path / "out", jobs=1)
    assert [job.status for job in summary.jobs] == ["converted"]
    assert irconv.verify(folder, tmp_path / "out/bert.onnx").comparisons[-1].agrees
