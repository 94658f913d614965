"""What the written model is like to load, look into and train."""

import random as python_random

import numpy as np
import pytest

import irconv
from irconv.backends.keras import functional
from irconv.backends.keras.session import import_keras
from tests.backends.keras.cases import CASES, NORM
from tests.support.artifacts import assert_converts, generated
from tests.support.graphs import parse, random

keras = import_keras()


@pytest.fixture(params=["functional", "subclass"])
def convert(request, tmp_path, monkeypatch):
    """Gives the model in either form; too deep a chain is one reason for a subclass."""
    if request.param == "subclass":
        monkeypatch.setattr(functional, "MAX_DEPTH", 0)

    def run(model):
        report = assert_converts(model, "keras", tmp_path)
        assert report.needs_source == (request.param == "subclass")
        return generated(tmp_path / "keras").load()

    return run


def count(variables):
    return sum(np.prod(variable.shape) for variable in variables)


def test_weights_are_trainable_wherever_they_are_used_and_constants_are_not(convert):
    model = parse(
        """(float[1,20,4] x) => (float[1,21,4] y) {
        a = Mul(x, gain)  b = Add(a, grid)  c = Concat<axis=1>(token, b)
        d = Gather(position_embedding, places)  y = Add(c, d) }""",
        gain=(4,),
        grid=(20, 4),
        token=(1, 1, 4),
        position_embedding=(30, 4),
        places=np.arange(21),
    )
    network = convert(model)
    assert count(network.trainable_weights) == 4 + 4 + 30 * 4
    network.trainable = True
    assert count(network.trainable_weights) == 4 + 4 + 30 * 4


def test_tied_weights_are_one_variable(convert):
    model = parse(
        """(float[N,2,5,5] x, float[N,2,4,4] z, int64[N] i) => (float[N,2,3,3] y, float[N,6] u) {
        a = Conv<pads=[0,0,1,1], strides=[2,2]>(z, twin)  r = Relu(a)
        b = Conv<pads=[0,0,1,1], strides=[2,2]>(x, twin)  c = Add(r, b)
        y = ConvTranspose(c, other)
        e = Gather(table, i)  u = Gemm<transB=1>(e, table) }""",
        twin=(2, 2, 3, 3),
        other=(2, 2, 2, 2),
        table=(6, 3),
    )
    assert count(convert(model).trainable_weights) == 36 + 16 + 18


def test_training_switches_batch_norm_and_dropout(convert):
    model = parse(
        """(float[N,4] x) => (float[N,4] y) {
        [bn] a = BatchNormalization<momentum=0.75>(x, g, c, mean, var)  y = Dropout(a, ratio) }""",
        **NORM | {"mean": np.zeros(4, np.float32)},
        ratio=np.float32(0.5),
    )
    network, x = convert(model), random(100, 4)
    assert np.all(np.array(network(x)) != 0)
    assert 0.3 < np.mean(np.array(network(x, training=True)) == 0) < 0.7
    np.testing.assert_allclose(network.get_layer("bn").moving_mean, x.mean(0) / 4, atol=1e-6)
    assert count(network.trainable_weights) == 8


def test_names_give_way_only_to_keras_s_own(convert):
    model = parse(
        """(float[N,3] x) => (float[N,3] y) {
        [add] a = MatMul(x, w)  b = Add(a, half)  [fit] c = MatMul(b, v)  [conv] y = MatMul(c, u) }
        """,
        **dict.fromkeys("wvu", (3, 3)),
        half=np.float32(0.5),
    )
    names = [layer.name for layer in convert(model).layers if layer.weights]
    assert names in (["add_layer", "fit", "conv"], ["add", "fit_1", "conv"])


def test_a_chain_too_deep_for_a_functional_model_loads(tmp_path):
    body = " ".join(f"x{index + 1} = Sin(x{index})" for index in range(1100))
    model = parse(f"(float[2] x0) => (float[2] x1100) {{ {body} }}")
    assert assert_converts(model, "keras", tmp_path).needs_source


@pytest.mark.parametrize("name", ["sizes_as_integers", "while"])
def test_predict_takes_one_size_after_another(name, tmp_path):
    """From the second size on, TensorFlow traces the model with that axis unknown."""
    irconv.convert(CASES[name].model, "keras", output=tmp_path / name, verify=False)
    network, (x,) = generated(tmp_path / name).load(), CASES[name].inputs()
    for part in x, x[:2, :3]:
        for got, want in zip(network.predict_on_batch(part), network(part), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)


def test_the_caller_s_session_is_neither_used_nor_changed(tmp_path):
    keras.config.set_image_data_format("channels_first")
    keras.config.set_dtype_policy("mixed_float16")
    try:
        number = int(keras.layers.ZeroPadding2D().name.partition("2d")[2].strip("_") or 0)
        before = python_random.getstate(), dict(keras.saving.get_custom_objects())
        for name in "strided_padding_is_not_same", "if":
            (tmp_path / name).mkdir()
            assert_converts(CASES[name].model, "keras", tmp_path / name)
        assert (python_random.getstate(), keras.saving.get_custom_objects()) == before
        layer = keras.layers.ZeroPadding2D()
        assert layer.name == f"zero_padding2d_{number + 1}"
        assert (layer.data_format, layer.compute_dtype) == ("channels_first", "float16")
    finally:
        keras.config.set_image_data_format("channels_last")
        keras.config.set_dtype_policy("float32")


def test_expanding_a_size_that_may_be_1(tmp_path):
    model = parse("(float[N,3] x, float[M,3] y) => (z) { s = Shape(y)  z = Expand(x, s) }")
    assert_converts(model, "keras", tmp_path, [random(1, 3), random(4, 3)])
