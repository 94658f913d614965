"""Whole Keras 3 models: their structure, their files, and layers that the table lacks."""

import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

import irconv
from irconv.commands import load
from irconv.frontends.keras.builder import origin
from irconv.frontends.keras.live import find_layer
from irconv.graph.metadata import Role, role
from irconv.options import Reading
from tests.frontends.keras.mutations import members, write_archive
from tests.frontends.keras.support import assert_reads, noise, saved, seeded, source_check
from tests.support.graphs import op_types


def convnet():
    image = keras.Input((8, 10, 3), name="image")
    x = L.Conv2D(4, 3, strides=2, padding="same", name="stem")(L.Rescaling(0.5)(image))
    x = L.ReLU(name="act")(L.BatchNormalization(name="bn")(x))
    gate = L.Dense(4, "sigmoid", name="gate")(L.GlobalAveragePooling2D()(x))
    x = L.Add()([x, L.DepthwiseConv2D(3, padding="same")(L.Multiply()([x, gate]))])
    logits = L.Dense(3, name="logits")(L.Flatten()(x))
    return seeded(keras.Model(image, [logits, L.Conv2D(2, 1, name="map")(x)]))


def nested():
    shared = L.Dense(4, name="shared")
    x = keras.Input((4,))
    block = keras.Sequential([L.Dense(4), L.BatchNormalization()], name="block")
    inner = keras.Model(x, [block(shared(x)), -x], name="inner")
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    return seeded(keras.Model([a, b], {"z": inner(shared(shared(a)))[0], "y": inner(b)[1]}))


def edited(path, change):
    """Change the config of an archive, which is compressed on the way."""
    contents = members(path)
    change(config := json.loads(contents["config.json"]))
    return write_archive(path, contents, config, zipfile.ZIP_DEFLATED)


def test_torch_keeps_names_and_batch_norm_and_has_no_transposes(tmp_path):
    report = irconv.convert(convnet(), "torch", output=tmp_path / "out")
    source = (tmp_path / "out" / "model.py").read_text()
    assert source_check(report).made
    assert [(port.name, port.perm) for port in report.outputs] == [
        ("logits", None),
        ("map", [0, 3, 1, 2]),
    ]
    assert report.inputs[0].shape == ["batch", 3, 8, 10]
    assert "self.stem = nn.Conv2d" in source
    assert "self.bn = nn.BatchNorm2d" in source
    assert "permute" not in source
    assert "transpose" not in source


@pytest.mark.usefixtures("by_table")
@pytest.mark.parametrize("file", [None, "model.keras"])
def test_shared_layers_have_one_initializer_each(file, tmp_path):
    model = nested()
    graph = assert_reads(model, file and saved(model, tmp_path / file)).graph
    roles = [role(value) for value in graph.initializers.values()]
    assert (roles.count(Role.PARAMETER), roles.count(Role.BUFFER)) == (6, 2)
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["a", "b", "y", "z"]


@pytest.mark.parametrize("build", [convnet, nested])
def test_initializers_are_traceable_to_their_variables(build, tmp_path):
    model = build()
    for source in model, saved(model, tmp_path / "model.keras"):
        values = load.read(Reading(source)).model.graph.initializers.values()
        learned = [value for value in values if role(value) != Role.CONSTANT]
        assert len(learned) == len(model.weights)
        for value in learned:
            path, index = origin(value)
            np.testing.assert_array_equal(
                value.const_value.numpy(), find_layer(model, path).weights[index]
            )


def test_other_files(tmp_path):
    model = convnet()
    assert_reads(model, saved(model, tmp_path / "model.h5"))
    model.save(tmp_path / "unzipped", zipped=False)
    assert_reads(model, tmp_path / "unzipped")
    archive = saved(model, tmp_path / "model.keras")
    seeded(model, seed=5).save_weights(tmp_path / "later.weights.h5")
    assert_reads(model, archive, weights=tmp_path / "later.weights.h5")


def test_a_file_is_read_without_keras(tmp_path):
    path = saved(convnet(), tmp_path / "model.keras")
    script = "import sys, irconv; irconv.load(sys.argv[1]); "
    script += "print({'keras', 'tensorflow'} & {*sys.modules})"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    assert result.stdout.strip() == b"set()"


def test_a_folder_that_irconv_wrote_reads_back(tmp_path):
    model = convnet()
    irconv.convert(model, "keras", output=tmp_path / "out", verify=False)
    assert_reads(model, tmp_path / "out")


def test_a_folder_with_a_subclass_needs_trust(tmp_path, monkeypatch):
    monkeypatch.setattr("irconv.backends.keras.functional.MAX_DEPTH", 0)
    x = keras.Input((None, 3))
    model = seeded(keras.Model(x, L.MultiHeadAttention(1, 2)(x, x, use_causal_mask=True)))
    assert irconv.convert(model, "keras", output=tmp_path / "out", verify=False).needs_source
    with pytest.raises(irconv.InputError, match="--trust"):
        irconv.load(tmp_path / "out")
    assert_reads(model, tmp_path / "out", trust=True)


@pytest.mark.parametrize("trust", [False, True])
def test_a_script_that_only_lies_beside_the_model_is_not_run(tmp_path, trust):
    saved(keras.Sequential([keras.Input((3,)), L.Dense(2)]), tmp_path / "model.keras")
    (tmp_path / "model.py").write_text("raise SystemExit('training began')")
    report = irconv.convert(tmp_path, output=tmp_path.with_suffix(".onnx"), trust=trust)
    assert source_check(report).made


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": "act"},
        {"inputs": "bn", "outputs": "map"},
        {"outputs": "map", "input_shape": "image=1,H,W,3"},
    ],
)
def test_a_cut_or_resized_model_is_still_checked_against_keras(options, tmp_path):
    assert source_check(irconv.convert(convnet(), output=tmp_path / "m.onnx", **options)).made


def test_a_mismatch_names_its_layer(tmp_path):
    model = convnet()
    norm = model.get_layer("bn")
    config = norm.get_config()
    norm.get_config = lambda: config | {"epsilon": 0.5}
    with pytest.raises(irconv.MismatchError) as caught:
        irconv.convert(model, output=tmp_path / "model.onnx")
    assert caught.value.layer == "bn"


class Block(L.Layer):
    def build(self, shape):
        self.conv, self.bn = L.Conv1D(3, 1, name="conv"), L.BatchNormalization(name="bn")
        self.gain = self.add_weight((3,), name="gain")

    def call(self, x, training=None):
        return x + ops.multiply(self.bn(self.conv(x), training=training), self.gain)


@keras.saving.register_keras_serializable("irconv_tests")
class Raw(L.Layer):
    def build(self, shape):
        self.gain = self.add_weight((3,), name="gain")

    def call(self, x):
        return tf.math.cumsum(x, axis=1) * tf.exp(self.gain)


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.block, self.head = Block(name="block"), L.Dense(2, name="head")

    def call(self, x):
        return self.head(self.block(x))


def test_a_subclass_is_unfolded_into_its_layers(tmp_path):
    model, x = Net(), noise(2, 5, 3)
    model(x)
    graph = assert_reads(seeded(model), inputs=[x])
    assert "BatchNormalization" in op_types(graph)
    assert {"block.conv.kernel", "block.gain", "head.bias"} <= set(graph.graph.initializers)
    assert not model.head._inbound_nodes
    assert source_check(irconv.convert(model, output=tmp_path / "model.onnx")).made


def test_unknown_layers_go_through_tf2onnx(tmp_path):
    raw = Raw(name="raw")
    x = keras.Input((5, 3))
    y = L.RNN([L.SimpleRNNCell(3), L.SimpleRNNCell(2)])(raw(raw(x)))
    model = seeded(keras.Model(x, L.Activation("squareplus")(y)))
    graph = assert_reads(model, saved(model, tmp_path / "model.keras")).graph
    assert role(graph.initializers["raw.gain"]) == Role.PARAMETER


def test_an_unknown_key_is_not_ignored(tmp_path):
    def change(config):
        config["config"]["layers"][2]["config"]["rotated"] = True

    with pytest.raises(irconv.UnsupportedError, match=r"stem: .*rotated=True"):
        irconv.load(edited(saved(convnet(), tmp_path / "model.keras"), change))


def test_a_class_of_the_users_script_is_not_taken_for_its_namesake(tmp_path):
    class Softmax(L.Layer):
        __module__ = "__main__"

        def call(self, x):
            return ops.softmax(x / 3)

    path = saved(keras.Sequential([keras.Input((3,)), Softmax(name="own")]), tmp_path / "m.keras")
    with pytest.raises(irconv.UnsupportedError, match=r"own: __main__\.Softmax: irconv does not"):
        irconv.load(path)


def test_all_refusals_come_at_once():
    x = keras.Input(batch_shape=(1, 4, 3))
    y = L.Dropout(0.5, name="drop")(x, training=True)
    model = keras.Model(x, [L.GRU(2, "elu", stateful=True, name="first")(x), y])
    with pytest.raises(
        irconv.UnsupportedError, match=r"drop: .*training=True\nfirst: .*it keeps a state"
    ):
        irconv.load(model)


def test_a_network_may_start_after_a_refused_layer(tmp_path):
    refused = L.GRU(2, "elu", stateful=True, name="gru")
    parts = [keras.Input(batch_shape=(1, 4, 3)), refused, L.Dense(5)]
    options = {"inputs": "gru", "input_shape": "gru=3,2", "output": tmp_path / "model.onnx"}
    report = irconv.convert(keras.Sequential(parts), **options)
    assert report.outputs[0].shape == [3, 5]
    assert source_check(report).made


def test_bad_files(tmp_path):
    model = convnet()
    for name in "model.keras", "model.h5":
        path = saved(model, tmp_path / name)
        path.write_bytes(path.read_bytes()[:-2000])
        with pytest.raises(irconv.InputError, match="Is the download complete"):
            irconv.load(path)
    path = edited(saved(model, tmp_path / "odd.keras"), lambda c: c["config"].pop("input_layers"))
    with pytest.raises(irconv.InputError, match="malformed"):
        irconv.load(path)
    model.save_weights(tmp_path / "alone.weights.h5")
    with pytest.raises(irconv.InputError, match="--weights"):
        irconv.load(tmp_path / "alone.weights.h5")
    with pytest.raises(irconv.InputError, match="logits has the shape"):
        irconv.load(model, input_shape="image=1,16,16,3")
