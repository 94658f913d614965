"""Code of the user's that a config does not show: own `call`s, and namesakes of Keras's own."""

import importlib.metadata
import json
import runpy

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import irconv
from irconv.commands import load
from irconv.options import Reading
from tests.frontends.keras.support import assert_reads, noise, saved, seeded, source_check
from tests.frontends.keras.test_layers import TOKENS
from tests.support.graphs import op_types

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model|Layer .* masking")
BOTH = pytest.mark.parametrize(
    "package", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras3", "keras2"]
)

CODE = """
import {package} as keras

class Doubled(keras.Model):
    def call(self, x, training=None, mask=None):
        return super().call(x) * 2

class Trained(keras.Model):
    def train_step(self, data):
        return {{}}

class Sequential(keras.Sequential):
    def call(self, x, training=None, mask=None):
        return super().call(x) * 2

class Model(Doubled):
    pass

class ReLU(keras.layers.ReLU):
    def call(self, x):
        return x * 2

class LSTMCell(keras.layers.LSTMCell):
    def call(self, x, states, training=None):
        return super().call(x * 2, states)

class GRU(keras.layers.GRU):
    def call(self, x, initial_state=None, mask=None, training=None):
        return super().call(x * 2)

class Halved(keras.layers.Layer):
    def call(self, x):
        return x / 2

def gelu(x):
    return x * 2
"""


def code_in(folder, package, module="__main__"):
    file = folder / ("model.py" if module == "__main__" else f"{module}.py")
    file.write_text(CODE.format(package=package.__name__))
    return file, runpy.run_path(file, run_name=module)


def graph(package, kind=None, layer=None):
    x = package.Input((5, 3), name="x")
    y = package.layers.BatchNormalization()(package.layers.Dense(3)(x))
    return seeded((kind or package.Model)(x, layer(y) if layer else y))


@BOTH
@pytest.mark.parametrize("suffix", [".keras", pytest.param(".h5", marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_models_own_call_counts(package, suffix, is_nested, tmp_path):
    script, code = code_in(tmp_path, package)
    model = graph(package, code["Doubled"])
    model = graph(package, layer=model) if is_nested else model
    path = saved(model, tmp_path / f"net{suffix}")
    assert_reads(model)
    assert_reads(model, path, trust=True)
    with pytest.raises(irconv.Error, match=r"__main__\.Doubled.*--trust") as caught:
        irconv.load(path)
    assert isinstance(caught.value, irconv.InputError | irconv.UnsupportedError)
    script.unlink()
    with pytest.raises(irconv.Error, match=r"code of Doubled is missing\. Define it in model\.py"):
        irconv.load(path, trust=True)


@BOTH
def test_a_subclass_that_only_trains_otherwise_keeps_its_layers(package, tmp_path):
    script, code = code_in(tmp_path, package, "nets")
    model = graph(package, code["Trained"], graph(package, code["Trained"]))
    path = saved(model, tmp_path / "net.keras")
    for source in model, path:
        assert op_types(assert_reads(model, source, trust=True)).count("BatchNormalization") == 2
    assert load.read(Reading(path, trust=True)).files == [path, script]


@BOTH
def test_a_subclass_without_its_code_is_told_how_to_load(package, tmp_path):
    model = graph(package, code_in(tmp_path, package)[1]["Trained"])
    path = saved(model, tmp_path / "net.keras")
    with pytest.raises(irconv.InputError, match=r"custom_objects=\{'Trained': keras.Model\}"):
        irconv.load(path)
    assert_reads(model, package.models.load_model(path, {"Trained": package.Model}))


def test_a_layer_of_an_h5_file_is_found_in_the_script_beside_it(tmp_path):
    model = graph(keras, layer=code_in(tmp_path, keras)[1]["Halved"]())
    assert_reads(model, saved(model, tmp_path / "net.h5"), trust=True)


def test_a_nested_subclass_can_be_cut_off(tmp_path):
    model = graph(keras, layer=graph(keras, code_in(tmp_path, keras)[1]["Doubled"]))
    front = keras.Model(model.input, model.layers[2].output)
    assert_reads(front, saved(model, tmp_path / "net.keras"), outputs=model.layers[2].name)


def namesakes(package, code):
    layers = package.layers
    yield code["Sequential"]([layers.Dense(3)])
    yield code["ReLU"]()
    yield layers.Dense(3, code["ReLU"]())
    yield layers.Dense(3, code["gelu"])
    yield layers.TimeDistributed(code["ReLU"]())
    yield layers.RNN(code["LSTMCell"](3))
    with package.utils.custom_object_scope({"GRU": code["GRU"]}):
        both = layers.Bidirectional(code["GRU"](2))
    yield both


@BOTH
@pytest.mark.slow
def test_live_namesakes_of_built_in_classes_run_their_own_code(package, tmp_path):
    x, parts = package.Input((5, 3)), namesakes(package, code_in(tmp_path, package)[1])
    assert_reads(seeded(package.Model(x, [part(x) for part in parts])))


@BOTH
def test_saved_namesakes_of_built_in_classes_are_refused(package, tmp_path):
    x, parts = package.Input((5, 3)), list(namesakes(package, code_in(tmp_path, package)[1]))
    if package is tf_keras:  # which saves a function by its name alone
        del parts[3]
    model = package.Model(x, [part(x) for part in parts])
    with pytest.raises(irconv.UnsupportedError) as caught:
        irconv.load(saved(model, tmp_path / "net.keras"))
    assert [part.name for part in parts if part.name not in str(caught.value)] == []


def test_a_subclass_named_model_is_told_from_the_old_name_of_a_graph(tmp_path):
    model = graph(keras, code_in(tmp_path, keras)[1]["Model"])
    with pytest.raises(irconv.InputError, match="subclassed model"):
        irconv.load(saved(model, tmp_path / "net.h5"))


def test_a_function_registered_under_a_built_in_name_counts(tmp_path):
    gelu = code_in(tmp_path, tf_keras)[1]["gelu"]
    model = graph(tf_keras, layer=tf_keras.layers.Activation(gelu))
    with tf_keras.utils.custom_object_scope({"gelu": gelu}):
        assert_reads(model, saved(model, tmp_path / "net.h5"))


@pytest.mark.parametrize(("name", "version"), [("gelu", "2.2.4"), ("hard_swish", "2.15.0")])
def test_an_activation_that_the_release_lacked_is_the_users(name, version, tmp_path):
    path = saved(graph(tf_keras), tmp_path / "net.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace("linear", name)
        file.attrs["keras_version"] = version
    with pytest.raises(irconv.UnsupportedError, match=f"{name} is a custom function"):
        irconv.load(path)


def test_methods_that_replace_call_from_outside():
    class Shifted(keras.layers.Layer):
        def __call__(self, x):
            return super().__call__(x) if keras.backend.is_keras_tensor(x) else self.call(x + 1)

        def call(self, x):
            return x * 2

    model = graph(keras, layer=Shifted())
    dense = model.layers[1]
    dense.call = lambda x, training=None: x * 3 + dense.bias
    assert_reads(model)


def test_a_custom_layers_mask_reaches_later_layers():
    class Tokens(keras.layers.Layer):
        def build(self, shape):
            self.table = keras.layers.Embedding(5, 3)
            self.table.build(shape)

        def call(self, x):
            return self.table(x) * 2

        def compute_mask(self, x, mask=None):
            return keras.ops.not_equal(x, 0)

    model = keras.Sequential([keras.Input((5,), dtype="int32"), Tokens(), keras.layers.GRU(2)])
    assert_reads(seeded(model), inputs=[TOKENS])


def as_json(folder, *layers):
    model = keras.Sequential([keras.Input((5, 1)), keras.layers.Masking(), *layers])
    seeded(model).save_weights(folder / "net.weights.h5")
    (folder / "net.json").write_text(model.to_json())
    return model, folder / "net.json", [np.float32(TOKENS)[..., None] * noise(4, 5, 1)]


def test_json_follows_the_masks_of_the_installed_keras(tmp_path):
    lstm = keras.layers.LSTM
    assert_reads(*as_json(tmp_path, lstm(2, return_sequences=True), lstm(2)))


def test_an_unknown_release_is_refused_only_where_it_matters(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda package: "2.15.0")
    first = keras.layers.LSTM(2, return_sequences=True)
    assert_reads(*as_json(tmp_path, first, keras.layers.Dense(2)))
    model, path, inputs = as_json(tmp_path, first, keras.layers.LSTM(2))
    with pytest.raises(irconv.InputError, match='"keras_version"'):
        irconv.load(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"keras_version": keras.__version__}))
    assert_reads(model, path, inputs)


@pytest.mark.parametrize(("last", "is_checked"), [("LSTM", False), ("Dense", True)])
def test_the_installed_keras_is_no_reference_for_other_masks(last, is_checked, tmp_path):
    first = keras.layers.LSTM(2, return_sequences=True)
    _, path, inputs = as_json(tmp_path, first, getattr(keras.layers, last)(2, name="last"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"keras_version": "3.10.0"}))
    np.save(tmp_path / "x.npy", *inputs)
    report = irconv.convert(path, output=tmp_path / "net.onnx", sample=tmp_path / "x.npy")
    check = source_check(report)
    assert check.made == is_checked
    assert is_checked or ("Keras 3.10.0 saved it" in check.detail and "last" in check.detail)


def test_a_named_input_must_be_read():
    class Ignoring(keras.Model):
        def call(self, pair):
            return pair[0] * 2

    class Measuring(keras.Model):
        def call(self, pair):
            return pair[0] * pair[1].shape[1]

    shapes = {"a": "2,3", "b": "2,3"}
    with pytest.raises(irconv.InputError, match="never reads the input b"):
        irconv.load(Ignoring(), input_shape=shapes)
    assert len(irconv.load(Measuring(), input_shape=shapes).graph.inputs) == 2
