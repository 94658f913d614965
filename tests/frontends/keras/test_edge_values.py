"""The table against Keras itself, on the values that translations get wrong."""

import tempfile

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from keras import layers as L
from keras import ops

import irconv
from tests.frontends.keras.support import noise, seeded
from tests.frontends.keras.test_layers import TOKENS
from tests.support.edge_values import FLOATS, INTEGERS, NOT_FINITE, assert_each_close, pairs

pytestmark = [
    pytest.mark.usefixtures("by_table"),
    pytest.mark.filterwarnings("ignore:Layer .* does not support masking"),
]
EVERY = np.concatenate([FLOATS, NOT_FINITE])
TIES = np.float32(
    [[0, 0, 0, 0], [-0.0, 0, -0.0, 0], [0, -0.0, 0, -0.0], [2, 5, 5, 2], [-1e30, 1e30, 1e30, -1e30]]
)
EXTREMES = np.float32([[1e-30, 3e-30, 0, -2e-30], [90, 100, -90, 95], [-200, -300, -250, -200]])
ROWS = np.concatenate([TIES, EXTREMES])
ROUNDED = 1e-6
"""For results that Keras or onnxruntime has only to the precision of numbers near 1."""


def converted(model, arrays):
    with tempfile.TemporaryDirectory() as folder:
        irconv.convert(model, output=f"{folder}/model.onnx", verify=False)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})


def assert_same(cases, *arrays, atol=1e-35, package=keras):
    """`cases` takes a symbolic tensor for each array, and gives a dict of results."""
    inputs = [package.Input(batch_shape=x.shape, dtype=x.dtype.name) for x in arrays]
    results = cases(*inputs)
    model = seeded(package.Model(inputs, list(results.values())))
    expected = keras.tree.flatten(model(list(map(tf.constant, arrays))))
    actual = converted(model, arrays)
    faults = []
    for name, *both in zip(results, actual, expected, strict=True):
        try:
            assert_each_close(*both, atol)
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    assert not faults, "\n".join(faults)


def each(module, names, *args, **options):
    return {name: getattr(module, name)(*args, **options) for name in names.split()}


def test_functions_of_one_float():
    names = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh erf erfc exp exp2
        expm1 floor isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not
        negative reciprocal round rsqrt sign sin sinh sqrt square tan tanh trunc"""

    def cases(x):
        return each(ops, names, x) | {
            "round to tenths": ops.round(x, 1),
            "clip": ops.clip(x, -1, 2.5),
            "crossed clip": ops.clip(x, 2.5, -1),
            "cast": ops.cast(x, "bool"),
            **{f"power {n}": x**n for n in (0, 2, 3, 0.5, -1)},
        }

    assert_same(cases, EVERY)


def test_functions_of_two_floats():
    names = """add arctan2 divide divide_no_nan equal floor_divide greater_equal less logical_and
        logical_xor maximum minimum multiply not_equal power subtract"""
    values = np.append(EVERY, np.float32([0.1, -0.1]))
    assert_same(lambda x, y: each(ops, names, x, y), *pairs(values))
    assert_same(lambda x, y: each(ops, "fmod mod", x, y), *pairs(values))
    assert_same(lambda x, y: each(ops, "logaddexp", x, y), *pairs(values), atol=ROUNDED)


def test_functions_of_integers():
    names = """add bitwise_and bitwise_or bitwise_xor divide divide_no_nan equal floor_divide fmod
        greater maximum minimum mod multiply"""

    def cases(x, y):
        unary = each(ops, "abs bitwise_not ceil floor negative sign sqrt square trunc relu", x)
        return each(ops, names, x, y) | unary | {"cube": x**3, "clip": ops.clip(x, -2, 2**24 + 1)}

    x, y = pairs(INTEGERS.astype("int32"))
    assert_same(cases, x[y != 0], y[y != 0])


def test_activations():
    exact = """exponential hard_shrink hard_tanh leaky_relu log_sigmoid mish relu relu6 soft_shrink
        softplus softsign tanh"""
    rounded = "celu elu gelu hard_sigmoid hard_silu selu sigmoid silu sparse_sigmoid tanh_shrink"

    def cases(x):
        options = (1.0,), (None, 0.2), (1.5, 0.1, 0.5), (None, 0, 0.5), (1.0, 0.3), (0.25, 0, 0.5)
        return {name: L.Activation(name)(x) for name in exact.split()} | {
            **{f"ReLU{option}": L.ReLU(*option)(x) for option in options},
            "steep": L.LeakyReLU(2.0)(x),
            "PReLU": L.PReLU()(x),
        }

    def others(x):
        return {name: L.Activation(name)(x) for name in rounded.split()} | {
            "ELU": L.ELU(-0.5)(x),
            "narrow celu": ops.celu(x, 0.5),
            "tanh gelu": ops.gelu(x),
        }

    assert_same(cases, FLOATS[None])
    assert_same(others, FLOATS[None], atol=ROUNDED)


def test_reductions_and_rankings():
    def cases(x):
        names = "all any argmax argmin argsort cumsum max mean min prod sort std sum var"
        return each(ops, names, x, axis=1) | dict(zip("vi", ops.top_k(x, 3), strict=True))

    assert_same(cases, ROWS)


def test_softmax_and_logsumexp():
    def cases(x):
        planes = ops.reshape(x, (-1, 2, 2))
        return each(ops, "log_softmax logsumexp softmax", x, axis=1) | {
            "Softmax of two axes": L.Softmax([1, 2])(planes),
            "softmax of two axes": ops.softmax(planes, (1, 2)),
            "log_softmax of two axes": ops.log_softmax(planes, (1, 2)),
            "mask": L.Softmax()(x, mask=x > 3),
            "mask of floats": L.Softmax()(x, mask=x / 8),
        }

    hidden = np.float32([[-np.inf] * 4, [0, -np.inf, 1, -np.inf]])
    assert_same(cases, np.concatenate([ROWS, hidden]), atol=ROUNDED)
    # TensorFlow's softmax of +inf depends on the processor: with oneDNN, only one class is NaN.
    assert_same(lambda x: each(ops, "logsumexp", x, axis=1), np.float32([[np.inf, 0, 1, 2]]))


def test_normalisation_and_pools():
    def cases(x):
        steps = x[..., None]
        return {
            "batch": L.BatchNormalization()(x),
            "layer": L.LayerNormalization()(x),
            "group": L.GroupNormalization(2)(x),
            "instance": L.GroupNormalization(-1)(steps),
            "rms": L.RMSNormalization()(x),
            "unit": L.UnitNormalization()(x),
            "normalize": ops.normalize(x),
            "cosine": L.Dot(1, normalize=True)([x, x]),
            "no variance": L.Normalization(mean=0, variance=0)(x),
            "max": L.MaxPooling1D(3, 1, "same")(steps),
            "average": L.AveragePooling1D(3, 1, "same")(steps),
            "global": L.GlobalMaxPooling1D()(steps),
        }

    small = np.float32([[1e-7, 0, 0, 2e-7], [1e-13, 0, 0, 0]])
    assert_same(cases, np.concatenate([np.delete(ROWS, 4, 0), small]), atol=ROUNDED)
    far = np.float32([[1000, 1001, 1003, 1004]])
    assert_same(cases, far, atol=np.spacing(far.max()))


def test_negative_and_repeated_indices():
    def cases(x, indices):
        places = ops.abs(indices[0])[:, None] % 3
        scattered = {
            f"scatter {how}": ops.scatter_update(x, places, ops.take(x, indices[1], 0), how)
            for how in (None, "add", "max", "min", "mul")
        }
        return scattered | {
            "take": ops.take(x, indices, 1),
            "take flat": ops.take(x, indices),
            "take along": ops.take_along_axis(x, indices, 1),
            "one_hot": ops.one_hot(indices, 3),
            "one_hot first": ops.one_hot(indices, 2, 0, "bool"),
            "embedding": L.Embedding(4, 2)(indices),
            "item": x[:, -1],
            "beyond": x[:, -9:9],
            "backwards": x[:, 9:-9:-1],
            "before the start": x[:, -9::-1],
            "empty": x[:, 3:1],
            "roll": ops.roll(x, -9, 1),
            "triangle": ops.tril(x, -9),
            "repeat": ops.repeat(x, [0, 2, 0, 1], 1),
        }

    indices = np.int32([[0, -1, -1, 3, -4], [2, 2, -3, 0, 1], [-2, 1, 1, 1, 3], [0, 0, 0, 0, 0]])
    assert_same(cases, noise(4, 4), indices)


def masked(package, x, given):
    layers, cases = package.layers, {}

    def fresh():  # attention takes the mask off what it reads
        return layers.Masking()(x)

    def heads(**options):
        return layers.MultiHeadAttention(2, 2, **options)

    state = x[:, 0] + 1
    for name, layer in {
        "GRU": layers.GRU(3, return_state=True, go_backwards=True),
        "SimpleRNN": layers.SimpleRNN(3, return_state=True, return_sequences=True),
    }.items():
        cases[name], cases[f"{name} state"] = layer(x, initial_state=state, mask=given)
    steps = package.Input(x.shape[1:])
    inner = package.Model(steps, layers.SimpleRNN(2)(steps))
    rows = given[:, :, None]
    return cases | {
        "with a state": layers.SimpleRNN(3)(fresh(), initial_state=state),
        "both ways": layers.Bidirectional(layers.SimpleRNN(2))(fresh()),
        "both with states": layers.Bidirectional(layers.SimpleRNN(3))(fresh(), [state, -state]),
        "each step": layers.SimpleRNN(2)(layers.TimeDistributed(layers.ReLU())(fresh())),
        "average": layers.GlobalAveragePooling1D()(x, mask=given),
        "nested": inner(x, mask=given),
        "softmax": layers.Softmax(1)(x * 100 + 100, mask=rows),
        "softmax of two axes": layers.Softmax([1, 2])(x, mask=rows),
        "attention": layers.Attention()([x * 99, layers.Masking(1.0)(x + 1)]),
        "causal": layers.AdditiveAttention()([fresh(), fresh()], use_causal_mask=True),
        "heads": heads()(x * 999, x, attention_mask=rows),
        "scores": heads()(fresh(), x, return_attention_scores=True)[1],
        "given": heads(dropout=0.1)(x, x * 2, attention_mask=rows),
    }


@pytest.mark.parametrize(
    "package", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras3", "keras2"]
)
def test_fully_masked_rows_and_sequences(package):
    x = noise(4, 5, 3) * (TOKENS != 0)[..., None]
    assert_same(lambda *xs: masked(package, *xs), x, TOKENS > 1, atol=1e-5, package=package)


def test_what_a_mask_hides_may_be_anything():
    def cases(x, mask):
        return {
            "average": L.GlobalAveragePooling1D()(x, mask=mask),
            "GRU": L.GRU(2)(x, mask=mask),
            "grouped": L.GroupQueryAttention(2, 2, 1)(ops.sign(x), ops.sign(x), query_mask=mask),
            "query_mask": L.MultiHeadAttention(1, 2)(ops.sign(x), ops.sign(x), query_mask=mask),
        }

    x = np.where(TOKENS[..., None], noise(4, 5, 2), np.float32(np.inf))
    assert_same(cases, x, TOKENS != 0, atol=ROUNDED)


def test_tensorflow_functions_in_keras_2():
    def of_floats(x, y):
        names = "ceil erfc expm1 log1p log_sigmoid round rsqrt sign softplus"
        both = "divide_no_nan floordiv floormod maximum pow squared_difference"
        return each(tf.math, names, x) | each(tf.math, both, x, y)

    def of_integers(x, y):
        return each(tf.math, "divide floordiv floormod truediv", x, y) | {
            "mean": tf.reduce_mean(tf.stack([x % 9, y % 9 - 9]), 0),
            "one_hot": tf.one_hot(x, 3),
            "sum": tf.reduce_sum(tf.cast(x % 9, "int8"), keepdims=True),
        }

    def of_rows(x):
        return each(tf.math, "argmax argmin l2_normalize reduce_logsumexp", x, axis=1) | {
            "where": tf.where(x > 0, x, -1.0),
            "crossed clip": tf.clip_by_value(x, 3, 1),
            "top_k": tf.math.top_k(x, 2)[1],
            "steep": tf.nn.leaky_relu(x, 2.0),
            "thresholded": tf_keras.layers.ThresholdedReLU(2.0)(x),
            "cosine": tf_keras.layers.Dot(1, normalize=True)([x, x]),
        }

    x, y = pairs(INTEGERS.astype("int32"))
    floats = np.append(FLOATS, np.float32(0.1))
    a, b = pairs(floats[(abs(floats) < 1e20) & (abs(floats) != np.float32(1e-30))])
    assert_same(of_floats, a, b, package=tf_keras)  # which would flush subnormal quotients to zero
    assert_same(of_integers, x[y != 0], y[y != 0], package=tf_keras)
    assert_same(of_rows, ROWS, package=tf_keras)
