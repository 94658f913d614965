"""Each of TensorFlow's formats, against what TensorFlow computed before it was saved."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L

import irconv
from irconv.graph.metadata import Role, role
from irconv.runtime.sessions import open_session
from tests.frontends.keras.support import noise, seeded, source_check
from tests.support.artifacts import run
from tests.support.graphs import assert_close, op_types

v1 = tf.compat.v1
X = noise(2, 8, 10, 3)


def variable(name, *shape, low=-0.5):
    values = np.random.default_rng(len(name)).uniform(low, 1, shape).astype(np.float32)
    return v1.get_variable(name, initializer=values, trainable="moving" not in name)


def training_graph(switch="is_training"):
    x = v1.placeholder(tf.float32, [None, 8, 10, 3], "x")
    labels = v1.placeholder(tf.float32, [None, 2], "labels")
    keep = v1.placeholder_with_default(1.0, [], "keep")
    is_training = v1.placeholder(tf.bool, [], switch)
    y = tf.nn.conv2d(x, variable("conv1/weights", 3, 3, 3, 4), 2, "SAME")
    gamma, beta, mean = (variable(f"bn/{name}", 4) for name in ("gamma", "beta", "moving_mean"))
    variance = variable("bn/moving_variance", 4, low=0.5)
    y = tf.cond(
        is_training,
        lambda: v1.nn.fused_batch_norm(y, gamma, beta)[0],
        lambda: v1.nn.fused_batch_norm(y, gamma, beta, mean, variance, is_training=False)[0],
    )
    y = tf.nn.conv2d(tf.nn.relu(y, "act"), variable("conv2/weights", 1, 1, 4, 2), 1, "SAME")
    y = tf.reduce_mean(
        v1.nn.dropout(y + variable("conv2/biases", 2), keep_prob=keep), [1, 2], name="y"
    )
    v1.train.AdamOptimizer().minimize(tf.reduce_sum((y - labels) ** 2, name="loss"))
    return x, y, is_training


@pytest.fixture(scope="module", params=["reference variables", "resource variables"])
def tf1(request, tmp_path_factory):
    """A folder with the same network in TF1's three formats, and its output."""
    folder, is_old = tmp_path_factory.mktemp("tf1"), request.param.startswith("reference")
    if is_old:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    with tf.Graph().as_default(), v1.variable_scope("", use_resource=not is_old):
        x, y, is_training = training_graph()
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(folder / "model.ckpt"))
            v1.saved_model.simple_save(session, str(folder / "saved"), {"image": x}, {"scores": y})
            frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
            (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
            (folder / "unfrozen.pb").write_bytes(session.graph_def.SerializeToString())
            return folder, session.run(y, {x: X, is_training: False})


@pytest.mark.parametrize(
    ("file", "options", "ports"),
    [
        ("frozen.pb", {}, ["x:0", "y:0"]),
        ("model.ckpt.meta", {"inputs": "x", "outputs": "y"}, ["x", "y"]),
        ("saved", {}, ["image", "scores"]),
    ],
)
def test_tf1(tf1, file, options, ports, tmp_path):
    folder, want = tf1
    report = irconv.convert(folder / file, "torch", output=tmp_path / "out", **options)
    source = (tmp_path / "out" / "model.py").read_text()
    assert_close(run(tmp_path / "out", report, [X]), [want])
    assert source_check(report).made
    assert [port.name for port in (*report.inputs, *report.outputs)] == ports
    assert "is_training is set to False" in report.warnings[0]
    assert "self.conv1 = nn.Conv2d" in source
    assert "self.bn = nn.BatchNorm2d" in source
    assert not any(word in source for word in ("permute", "transpose", "rand"))


def test_a_training_graph_lists_its_candidates(tf1):
    with pytest.raises(irconv.InputError, match=r"--outputs.\nLikely inputs: x:0 .*\n.* y:0"):
        irconv.load(tf1[0] / "model.ckpt.meta")
    with pytest.raises(irconv.InputError, match=r"no such tensor.\nSimilar names: .*act"):
        irconv.load(tf1[0] / "frozen.pb", outputs="actt")
    with pytest.raises(irconv.InputError, match="is not frozen"):
        irconv.load(tf1[0] / "unfrozen.pb", outputs="y")


def test_a_switch_without_a_name(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, y, switch = training_graph(switch=None)
        session.run(v1.global_variables_initializer())
        path = v1.train.Saver().save(session, str(tmp_path / "model.ckpt")) + ".meta"
        expected = session.run(y, {x: X, switch: False})
    with pytest.raises(irconv.InputError, match=r"Likely outputs: y:0, loss:0\."):
        irconv.load(path)
    with pytest.warns(irconv.ConversionWarning, match="Placeholder is set to False"):
        model = irconv.load(path, outputs="y")
    np.testing.assert_allclose(open_session(model)([X])[0], expected, atol=1e-5)


def test_cut_and_resized(tf1, tmp_path):
    options = {"inputs": "act", "input_shape": "act=1,H,W,4", "output": tmp_path / "model.onnx"}
    report = irconv.convert(tf1[0] / "frozen.pb", **options)
    assert [port.shape for port in report.inputs] == [[1, "H", "W", 4]]
    assert "different sizes" in source_check(report).detail


@pytest.fixture(scope="module")
def network():
    image = keras.Input((8, 10, 3), name="image")
    x = L.BatchNormalization(name="bn")(L.Conv2D(4, 3, padding="same", name="stem")(image))
    x = L.DepthwiseConv2D(3)(L.Conv2D(4, 1, groups=2, activation="gelu")(x))
    x = L.LayerNormalization()(L.Dense(5)(L.Flatten()(x)))
    return seeded(keras.Model(image, {"scores": L.Dense(2, name="head")(x)}))


@pytest.fixture(scope="module")
def exported(network, tmp_path_factory):
    network.export(folder := tmp_path_factory.mktemp("tf2") / "saved", verbose=False)
    return folder


def test_tf2_keeps_names_and_layers(network, exported, tmp_path):
    model = irconv.load(exported)
    assert_close(open_session(model)([X]), [np.asarray(network(X)["scores"])])
    assert {"BatchNormalization", "Gelu", "LayerNormalization"} <= set(op_types(model))
    roles = {name: role(value) for name, value in model.graph.initializers.items()}
    assert (roles["stem/kernel"], roles["bn/moving_mean"]) == (Role.PARAMETER, Role.BUFFER)
    report = irconv.convert(exported, "torch", output=tmp_path / "out")
    assert source_check(report).made
    assert [port.name for port in (*report.inputs, *report.outputs)] == ["image", "scores"]
    assert "permute" not in (tmp_path / "out" / "model.py").read_text()


def test_tf2_with_a_loop_and_two_inputs(tmp_path):
    steps, extra = keras.Input((None, 3), name="steps"), keras.Input((2,), name="extra")
    model = seeded(keras.Model([steps, extra], L.LSTM(2)(steps) * extra))
    model.export(tmp_path / "saved", verbose=False)
    report = irconv.convert(tmp_path / "saved", output=tmp_path / "model.onnx")
    given = {"steps": noise(2, 4, 3), "extra": noise(2, 2)}
    got = run(tmp_path / "model.onnx", report, [given[port.name] for port in report.inputs])
    assert_close(got, [np.asarray(model(list(given.values())))])


def lite(exported, path, **settings):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(exported))
    vars(converter).update(settings)
    path.write_bytes(converter.convert())
    return path


def test_tflite(network, exported, tmp_path):
    report = irconv.convert(lite(exported, tmp_path / "m.tflite"), "torch", output=tmp_path / "out")
    assert_close(run(tmp_path / "out", report, [X]), [np.asarray(network(X)["scores"])])
    assert source_check(report).made
    assert "permute" not in (tmp_path / "out" / "model.py").read_text()


def test_quantised_tflite(exported, tmp_path):
    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: [[X]],
    }
    report = irconv.convert(
        lite(exported, tmp_path / "m.tflite", **settings), output=tmp_path / "m.onnx"
    )
    assert source_check(report).made
    assert "QuantizeLinear" in op_types(irconv.load(tmp_path / "m.onnx"))


def graph_file(path, build):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, [2, 3], "x"))
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


def test_unknown_operators_are_listed_and_can_be_cut_off(tmp_path):
    path = graph_file(tmp_path / "g.pbtxt", lambda x: tf.math.digamma(tf.exp(x, "e"), "odd"))
    with pytest.raises(irconv.UnsupportedError, match="odd: tf2onnx has no Digamma"):
        irconv.load(path)
    assert op_types(irconv.load(path, outputs="e")) == ["Exp"]


def test_where_hides_what_it_does_not_choose(tmp_path):
    path = graph_file(tmp_path / "g.pb", lambda x: tf.where(x > 0, tf.math.log1p(x) + 1, -x))
    x = np.float32([[-3, -1, 0], [1, 2, 3]])
    assert_close(open_session(irconv.load(path))([x]), [np.where(x > 0, np.log1p(abs(x)) + 1, -x)])


def save_in_a_function(path):
    @tf.function(autograph=False)
    def save():
        tf.raw_ops.Save(filename=path, tensor_names=["a"], data=[1.0])
        return tf.constant(1.0)

    return save()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: tf.io.write_file(path, "text"),
        lambda path: tf.print("text", output_stream=f"file://{path}"),
        save_in_a_function,
    ],
)
def test_a_graph_that_writes_files_is_not_run(tmp_path, write):
    def build(x):
        with tf.control_dependencies([write(str(tmp_path / "note"))]):
            tf.exp(x)

    with pytest.raises(irconv.InputError, match="--trust"):
        irconv.convert(graph_file(tmp_path / "g.pb", build), output=tmp_path / "g.onnx")
    assert not (tmp_path / "note").exists()


def test_an_input_pipeline_that_is_cut_off_needs_no_trust(tmp_path):
    def build(x):
        files = tf.data.Dataset.from_tensor_slices(["a.png"]).map(tf.io.read_file)
        v1.data.make_initializable_iterator(files).get_next()
        tf.exp(x, "e")

    assert op_types(irconv.load(graph_file(tmp_path / "g.pb", build), outputs="e")) == ["Exp"]


def test_a_constant_far_larger_than_its_file(tmp_path):
    def build(x):
        tf.add(x, v1.constant(1.0, shape=[123, 1, 1]))

    path = graph_file(tmp_path / "g.pbtxt", build)
    path.write_text(path.read_text().replace("size: 123", "size: 123000000000"))
    with pytest.raises(irconv.InputError, match="limit on unpacked size"):
        irconv.load(path)


def test_cut_off_files(tf1, tmp_path):
    for name in "frozen.pb", "model.ckpt.meta":
        (tmp_path / name).write_bytes((tf1[0] / name).read_bytes()[:-99])
        with pytest.raises(irconv.InputError, match="Is the download complete"):
            irconv.load(tmp_path / name)
    (tmp_path / "model.ckpt.meta").write_bytes((tf1[0] / "model.ckpt.meta").read_bytes())
    with pytest.raises(irconv.InputError, match=r"model\.ckpt\.index does not exist"):
        irconv.load(tmp_path / "model.ckpt.meta", outputs="y")
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(9))
    with pytest.raises(irconv.InputError, match="damaged"):
        irconv.load(tmp_path / "m.tflite")


def test_without_the_extra(exported):
    script = """
import sys, irconv
sys.modules["tf2onnx"] = None
try:
    irconv.load(sys.argv[1])
except irconv.InputError as error:
    print(error, "tensorflow" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", script, exported], capture_output=True, check=True
    )
    assert result.stdout.endswith(b'pip install ".[tensorflow]" False\n')
