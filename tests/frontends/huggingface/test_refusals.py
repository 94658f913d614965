"""What cannot be converted rightly is refused, with its cause."""

import http.server
import os
import threading

import numpy as np
import pytest
import safetensors.numpy
import transformers

import irconv
from tests.support.artifacts import command

from . import models

OWN_CODE = """
import pathlib, transformers
pathlib.Path({mark!r}).touch()

class OwnConfig(transformers.BertConfig):
    model_type = "own"

class Own(transformers.BertModel):
    config_class = OwnConfig
"""


@pytest.fixture
def folder(tmp_path):
    return models.bert(tmp_path / "bert")[1]


def test_a_weight_that_the_checkpoint_lacks(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    del weights["bert.pooler.dense.bias"]
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(irconv.InputError, match=r"lacks bert\.pooler\.dense\.bias, which would"):
        irconv.load(folder)


@pytest.mark.parametrize("task", [None, "feature-extraction"])
def test_quantised_weights_whose_scales_would_be_ignored(folder, task):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    key = "bert.encoder.layer.0.output.dense.weight"
    weights |= {key: (weights[key] * 100).astype("int8"), f"{key}_scale": np.float32([0.01])}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    models.edit_config(folder, quantization_config={"quant_method": "modelopt"})
    with pytest.raises(irconv.UnsupportedError, match=r"would ignore \S+dense.weight_scale"):
        irconv.load(folder, task=task)


def test_layers_that_the_config_leaves_out_are_named(tmp_path):
    settings = models.TEXT | {"num_hidden_layers": 2}
    _, folder = models.saved(tmp_path / "bert", transformers.BertForMaskedLM, **settings)
    options = {"task": "feature-extraction", "verify": False}
    assert not irconv.convert(folder, output=tmp_path / "a.onnx", **options).warnings
    models.edit_config(folder, num_hidden_layers=1)
    [warning] = irconv.convert(folder, output=tmp_path / "b.onnx", **options).warnings
    assert "no place for the weights" in warning and "encoder.layer.1." in warning


@pytest.mark.parametrize("is_alone", [False, True])
def test_an_adapter(folder, is_alone):
    for path in folder.iterdir() if is_alone else ():
        path.unlink()
    models.write_json(folder / "adapter_config.json", {"peft_type": "LORA"})
    with pytest.raises(irconv.InputError, match="holds a PEFT adapter"):
        irconv.load(folder)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"task": "text-clasification"}, "Did you mean text-classification"),
        ({}, {"task": "object-detection"}, "has no head for --task object-detection. It has feat"),
        ({}, {"kv_cache": True}, "BertForSequenceClassification does not"),
        ({}, {"input_shape": "input_ids=1,100"}, "does not take this --input-shape"),
        ({"vocab_size": 51}, {}, r"word_embeddings.weight is \[50, 16\], not \[51, 16\]"),
        ({"model_type": "bort2"}, {}, "does not know the model_type of .*'bort2'"),
        ({"architectures": ["MyBert"]}, {}, "saved by the class MyBert"),
        ({"transformers_weights": "../x.safetensors"}, {}, "outside its folder"),
    ],
)
def test_a_config_or_flag_that_does_not_fit(folder, changes, options, message):
    models.edit_config(folder, **changes)
    with pytest.raises(irconv.Error, match=message):
        irconv.load(folder, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", b'{"model_type": ', "config.json is not valid JSON"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("model.safetensors", b"\x40" + bytes(20), "transformers cannot load"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../b"}}', "file beside it"),
    ],
)
def test_a_damaged_file(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(irconv.InputError, match=message):
        irconv.load(folder)


def test_a_config_as_notepad_saves_it(folder):
    (config := folder / "config.json").write_text(config.read_text(), "utf-16", newline="\r\n")
    assert [port.name for port in irconv.load(folder).graph.outputs] == ["logits"]


def test_no_file_is_copied_from_outside(folder, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (folder / "vocab.txt").symlink_to(tmp_path / "secret")
    with pytest.raises(irconv.InputError, match="outside its folder"):
        irconv.convert(folder, "optimum", output=tmp_path / "out")


def test_code_runs_only_with_trust(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "c"))
    monkeypatch.syspath_prepend(tmp_path)  # so that what transformers adds to it is undone
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(mark := tmp_path / "ran")))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.Own"}
    models.edit_config(folder, model_type="own", architectures=["Own"], auto_map=classes)
    with pytest.raises(irconv.InputError, match="pass --trust"):
        irconv.load(folder)
    assert not mark.exists()
    assert irconv.load(folder, trust=True).graph.name == "Own"


def test_a_bare_name_suggests_the_prefix():
    with pytest.raises(irconv.InputError, match=r"write hf:Qwen/Qwen2\.5-0\.5B"):
        irconv.load("Qwen/Qwen2.5-0.5B")


@pytest.mark.parametrize("options", [{"kv_cache": True}, {"task": "fill-mask"}, {"to": "optimum"}])
def test_other_sources_take_none_of_this(tmp_path, options):
    with pytest.raises(irconv.InputError, match="is for Hugging Face models"):
        irconv.convert("models/digits/deploy.prototxt", output=tmp_path / "a.onnx", **options)


class _Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        code = self.path.split("/")[4]
        self.send_response(403 if code == "GatedRepo" else 404)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.mark.parametrize(
    ("name", "is_offline", "message"),
    [
        ("a/RepoNotFound", False, "The hub has no model a/RepoNotFound"),
        ("a/GatedRepo", False, "is gated"),
        ("a/RevisionNotFound@v2", False, "no branch, tag or commit v2"),
        ("a/b", True, "HF_HUB_OFFLINE forbids"),
        ("a/b/c", True, "no name of a model"),
    ],
)
def test_a_model_that_cannot_be_downloaded(tmp_path, name, is_offline, message):
    with http.server.HTTPServer(("127.0.0.1", 0), _Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": str(int(is_offline))}
        settings["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        others = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        result = command("inspect", f"hf:{name}", env=others | settings | {"no_proxy": "*"})
        server.shutdown()
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())


def test_code_that_pads_an_odd_number_of_frames(tmp_path):
    settings = {
        "conv_dim": [4] * 13,
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
    }
    _, folder = models.saved(tmp_path / "sew", transformers.SEWForCTC, **models.TEXT, **settings)
    with pytest.raises(irconv.UnsupportedError, match="Axis 1 of input_values cannot be dynamic"):
        irconv.load(folder)


def test_optimum_gets_no_decoder_without_its_cache(tmp_path):
    _, folder = models.llama(tmp_path / "llama")
    with pytest.raises(irconv.UnsupportedError, match="generates with a cache"):
        irconv.convert(
            folder, "optimum", output=tmp_path / "out", input_shape="inputs_embeds=1,3,16"
        )
