"""What a file leaves open: its signature, and its switches for training."""

import numpy as np
import pytest
import tensorflow as tf

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import noise, source_check
from tests.support.graphs import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::irconv.ConversionWarning")

v1 = tf.compat.v1
X = noise(2, 3)
SIGNATURES = {
    "decode": lambda x: {"y": tf.exp(x)},
    "encode": lambda x: {"latent": tf.sin(x)},
    "predict": lambda x: {"y": tf.cos(x)},
}


def save_tf2(folder, signatures):
    spec = tf.TensorSpec([None, 3], name="x")
    traced = {
        k: tf.function(f, autograph=False).get_concrete_function(spec)
        for k, f in signatures.items()
    }
    tf.saved_model.save(tf.Module(), str(folder), traced)
    return folder


def save_tf1(folder, signatures):
    with tf.Graph().as_default(), v1.Session() as session:
        x, builder = v1.placeholder(tf.float32, [None, 3]), v1.saved_model.Builder(str(folder))
        define = v1.saved_model.predict_signature_def
        definitions = {name: define({"x": x}, f(x)) for name, f in signatures.items()}
        builder.add_meta_graph_and_variables(session, ["serve"], definitions)
        builder.save()
    return folder


def save_tflite(folder, signatures):
    saved = str(save_tf2(folder, signatures))
    converter = tf.lite.TFLiteConverter.from_saved_model(saved, signature_keys=list(signatures))
    (path := folder / "m.tflite").write_bytes(converter.convert())
    return path


@pytest.mark.parametrize("save", [save_tf2, save_tf1, save_tflite])
def test_one_of_several_signatures_must_be_named(save, tmp_path):
    source = save(tmp_path / "saved", SIGNATURES)
    with pytest.raises(irconv.InputError, match=r"encode: x -> latent\n.*\n.*--outputs decode/y"):
        irconv.load(source)
    with pytest.raises(irconv.InputError, match=r"decode: x -> y\n  predict: x -> y"):
        irconv.load(source, outputs="y")
    assert_close(open_session(irconv.load(source, outputs="predict/y"))([X]), [np.cos(X)])
    report = irconv.convert(source, inputs="x", outputs="latent", output=tmp_path / "m.onnx")
    assert source_check(report).made
    assert [port.name for port in (*report.inputs, *report.outputs)] == ["x", "latent"]
    assert_close(open_session(irconv.load(tmp_path / "m.onnx"))([X]), [np.sin(X)])


@pytest.mark.parametrize("save", [save_tf2, save_tflite])
def test_serving_default_is_the_default_wherever_it_stands(save, tmp_path):
    names = ["a", "serving_default", "z"]
    source = save(tmp_path / "saved", dict(zip(names, SIGNATURES.values(), strict=True)))
    assert_close(open_session(irconv.load(source))([X]), [np.sin(X)])


def dropout(x):
    return tf.nn.dropout(x, 0.5)


@pytest.mark.parametrize(
    ("name", "dtype", "build", "value", "stays"),
    [
        ("training", bool, lambda x, on: tf.cond(on, lambda: dropout(x), lambda: x), False, False),
        ("no_train", bool, lambda x, on: tf.cond(on, lambda: x, lambda: dropout(x)), True, False),
        ("constrained", bool, lambda x, on: tf.cond(on, lambda: abs(x), lambda: x), True, True),
        ("keep_prob", np.float32, lambda x, keep: v1.nn.dropout(x, keep_prob=keep), 1, False),
        ("keep_prob", np.float32, lambda x, keep: x * keep, 0.8, True),
    ],
)
def test_a_switch_is_set_only_if_the_graph_shows_how(name, dtype, build, value, stays, tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, switch = v1.placeholder(tf.float32, [2, 3], "x"), v1.placeholder(dtype, [], name)
        expected = session.run(tf.exp(build(x, switch), "y"), {x: X, switch: value})
    tf.io.write_graph(graph, str(tmp_path), "g.pb", as_text=False)
    model = irconv.load(tmp_path / "g.pb", outputs="y")
    assert [port.name for port in model.graph.inputs] == ["x:0", f"{name}:0"][: 1 + stays]
    assert_close(open_session(model)([X, np.array(value, dtype)][: 1 + stays]), [expected])
