"""Each family of layers and of keras.ops, live and from a file, against Keras."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

from tests.frontends.keras.support import assert_reads, noise, saved, seeded

pytestmark = pytest.mark.usefixtures("by_table")
FIRST = {"data_format": "channels_first"}


def convolutions(x):
    yield L.Conv2D(4, (3, 2), strides=2, padding="same", activation="relu")(x)
    yield L.Conv2D(4, 3, dilation_rate=2, padding="same", use_bias=False)(x)
    yield L.Conv2D(6, 3, groups=2, activation=L.LeakyReLU(0.1))(x)
    yield L.Conv2D(2, 3, **FIRST)(x)
    yield L.DepthwiseConv2D(3, strides=2, depth_multiplier=2, padding="same")(x)
    yield L.SeparableConv2D(3, 2, depth_multiplier=2, padding="same")(x)
    for size, stride in (3, 2), (2, 3), (4, 2):
        for padding in "same", "valid":
            for extra in None, 1:
                yield L.Conv2DTranspose(2, size, stride, padding, extra)(x)
    yield L.Conv1D(3, 3, padding="causal", dilation_rate=2)(x[:, 0])
    yield L.SeparableConv1D(3, 3, strides=2)(x[:, 0])
    yield L.Conv1DTranspose(3, 3, strides=2)(x[:, 0])
    yield L.Conv3D(2, 2, padding="same")(x[..., None])


def pools(x):
    for kind in L.MaxPooling2D, L.AveragePooling2D:
        yield kind(2)(x)
        yield kind(3, (2, 1), "same")(x)
    yield L.MaxPooling1D(3, 2, "same", **FIRST)(x[:, 0])
    yield L.AveragePooling3D(2)(x[..., None])
    yield L.GlobalAveragePooling2D()(x)
    yield L.GlobalMaxPooling2D(keepdims=True)(x)
    yield L.GlobalMaxPooling1D(**FIRST)(x[:, 0])
    yield L.AdaptiveAveragePooling2D((3, 2))(x)


def norms(x):
    for axis in -1, 1, 2:
        yield L.BatchNormalization(axis, center=axis != 1, scale=axis != 2)(x)
    yield L.BatchNormalization(renorm=True)(x[:, 0, 0])
    yield L.LayerNormalization()(x)
    yield L.LayerNormalization(axis=[1, 3], center=False)(x)
    yield L.LayerNormalization(axis=1, scale=False)(x)
    for groups in 1, 2, -1:
        yield L.GroupNormalization(groups)(x)
    yield L.GroupNormalization(2)(x[:, 0, 0])
    yield L.GroupNormalization(3, axis=1)(x)
    yield L.RMSNormalization()(x)
    yield L.UnitNormalization(axis=[1, 2])(x)


def activations(x):
    names = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
        linear log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax
        softplus softsign sparse_sigmoid tanh tanh_shrink"""
    yield from (L.Activation(name)(x * 3) for name in names.split())
    for options in (1.0,), (None, 0.2), (1.5, 0.1, 0.5), (None, 0, 0.5), (1.0, 0.3):
        yield L.ReLU(*options)(x)
    yield from (L.LeakyReLU()(x), L.ELU(0.5)(x), L.PReLU()(x), L.PReLU(shared_axes=[1, 2])(x))
    yield from (L.Softmax(1)(x), L.Softmax([1, 2])(x), L.Softmax()(x, mask=x > 0))
    yield from (ops.gelu(x), ops.gelu(x, False), ops.softmax(x, None), ops.leaky_relu(x))


def reshaping(x):
    yield from (L.Flatten()(x), L.Flatten(**FIRST)(x), L.Reshape((-1, 8))(x))
    yield from (L.Permute((3, 1, 2))(x), L.RepeatVector(3)(x[:, 0, 0]))
    yield from (L.ZeroPadding2D(((1, 2), (0, 3)))(x), L.ZeroPadding1D((1, 2), **FIRST)(x[:, 0]))
    yield from (L.Cropping2D(((1, 0), (2, 1)))(x), L.Cropping1D(2)(x[:, 0]))
    yield from (L.UpSampling1D(3)(x[:, 0]), L.UpSampling3D((1, 2, 3))(x[..., None]))
    for interpolation in "nearest", "bilinear":
        yield L.UpSampling2D((2, 3), interpolation=interpolation)(x)


def merging(x):
    for kind in L.Add, L.Average, L.Multiply, L.Maximum, L.Minimum:
        yield kind()([x, ops.sin(x), x[:, 0, 0]])
    yield from (L.Subtract()([x, ops.sin(x)]), L.Concatenate(1)([x, ops.sin(x)]))
    rows, row = x[:, 0], x[:, 1, 0]
    yield from (L.Dot(1)([row, row]), L.Dot(2, normalize=True)([rows, rows]))
    yield from (L.Dot((2, 1))([rows, row]), L.Dot((1, 2))([row, rows]), L.Dot(1)([rows, rows]))


def dense(x):
    yield L.Dense(3, "tanh")(L.SpatialDropout2D(0.5)(L.Dropout(0.5)(L.GaussianNoise(1)(x))))
    yield L.EinsumDense("abcd,cde->abe", (6, 3), bias_axes="e")(x)
    yield L.EinsumDense("...c,c->...c", 4, bias_axes="c")(x)
    yield L.EinsumDense("...c,cd->...d", 3)(x)
    yield L.Embedding(5, 3)(ops.abs(x))
    yield L.TimeDistributed(L.Dense(2))(x)
    yield L.TimeDistributed(keras.Sequential([L.Conv1D(2, 3), L.BatchNormalization()]))(x)


def preprocessing(x):
    yield from (L.Rescaling(2.0, -1)(x), L.Rescaling([1.0, 2.0, 3.0, 4.0])(x))
    yield L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True)(x)
    for axis in None, 1, -1:
        (adapted := L.Normalization(axis)).adapt(noise(3, 6, 8, 4) + 1)
        yield adapted(x)
    for interpolation in "nearest", "bilinear":
        yield L.Resizing(9, 5, interpolation)(x)
        yield L.Resizing(4, 4, interpolation, crop_to_aspect_ratio=True)(x)
    yield L.Resizing(4, 3, antialias=True)(x)
    yield L.CenterCrop(3, 5)(L.RandomFlip()(L.RandomRotation(0.1)(L.RandomZoom(0.1)(x))))


def recurrent(x):
    x, state = x[:, 0], x[:, 1, 0]
    for kind in L.SimpleRNN, L.GRU, L.LSTM:
        states = [state, -state][: 1 + (kind is L.LSTM)]
        yield kind(3, "relu", use_bias=False, go_backwards=True, return_sequences=True)(x)
        yield from kind(4, return_state=True)(x, initial_state=states)
    yield L.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid")(x)
    yield L.RNN(L.LSTMCell(3, activation=None))(x)
    both = L.Bidirectional(L.LSTM(4, return_sequences=True, return_state=True))
    yield from both(x, initial_state=[state, -state, 2 * state, state / 2])
    yield L.Bidirectional(L.GRU(3), "ave")(x)
    yield from L.Bidirectional(L.SimpleRNN(3, return_sequences=True), None)(x)
    back = L.GRU(3, return_sequences=True, go_backwards=True)
    yield L.Bidirectional(L.LSTM(3, return_sequences=True), "mul", backward_layer=back)(x)


def attention(x):
    query, value, key = x[:, 0], x[:, :, 0], x[:, :, 1]
    yield L.MultiHeadAttention(2, 3)(query, query, use_causal_mask=True)
    yield from L.MultiHeadAttention(2, 3, 5, output_shape=(2, 3), use_bias=False)(
        query, value, key, return_attention_scores=True
    )
    yield L.MultiHeadAttention(2, 3, use_gate=True, sliding_window=3)(query, value)
    yield L.MultiHeadAttention(1, 3)(query, value, attention_mask=ops.swapaxes(x[..., 0], 1, 2) > 1)
    yield L.GroupQueryAttention(3, 4, 2)(query, value)
    yield L.Attention(use_scale=True)([query, value, key], use_causal_mask=True)
    yield L.Attention(score_mode="concat")([query, value])
    yield L.AdditiveAttention()([query, value])


def arithmetic(x):
    for name in [
        "abs",
        "arctan",
        "ceil",
        "cos",
        "erf",
        "erfc",
        "exp2",
        "expm1",
        "floor",
        "sign",
        "sinh",
        "square",
        "trunc",
    ]:
        yield getattr(ops, name)(x)
    for name in ["log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"]:
        yield getattr(ops, name)(x + 3)
    whole = ops.cast(x * 5, "int32")
    for name in [
        "add",
        "subtract",
        "divide",
        "floor_divide",
        "mod",
        "fmod",
        "maximum",
        "less",
        "not_equal",
    ]:
        yield from (getattr(ops, name)(x, -0.7), getattr(ops, name)(whole, -3))
    yield from (2 - x, 2**x, whole * 0.5, whole + x, x * np.arange(4, dtype="float32"))
    yield from (ops.clip(x, -1, 0.5), ops.where(x > 0, x, 0), ops.round(x, 1), (x > 0) & (x < 1))
    yield from (x @ noise(4, 3), ops.einsum("abcd,abed->ace", x, x), ops.normalize(x))


def reductions(x):
    for name in [
        "sum",
        "prod",
        "mean",
        "max",
        "min",
        "var",
        "std",
        "logsumexp",
        "argmax",
        "argmin",
    ]:
        yield getattr(ops, name)(x, axis=1, keepdims=True)
    yield from (ops.mean(x, (1, 2)), ops.sum(x), ops.sum(x > 0, -1), ops.max(x, 1, initial=1.5))
    yield from (ops.any(x > 1, 1), ops.all(x > -1, 1), ops.cumsum(x, 2), ops.argsort(x, 1))
    yield from (*ops.top_k(x, 2), *ops.moments(x, [1]), ops.sort(x))


def shapes(x):
    yield from (ops.reshape(x, (-1, 3, 4)), ops.squeeze(ops.expand_dims(x, 2), 2))
    yield from (ops.transpose(x), ops.moveaxis(x, [1, 2], [3, 1]), ops.flip(x, 2))
    yield from (*ops.split(x, 2, -1), *ops.split(x, [1, 3], 1), *ops.unstack(x, axis=3))
    yield from (ops.stack([x, -x], 1), ops.concatenate([x, -x], 2), ops.roll(x, (1, -2), (1, 2)))
    yield from (ops.tile(x, [2, 1]), ops.repeat(x, 2, 1), ops.zeros_like(x), ops.tril(x, 1))
    for mode in "constant", "reflect", "symmetric":
        yield ops.pad(x, [(0, 0), (1, 2), (2, 0), (0, 0)], mode)
    yield from (x[:, 1:-1, ::2], x[:, None, -1, ..., None, 1], x[:, ::-1], x[..., 3:0:-2])
    yield from (ops.take(x, [2, -1], 1), ops.take_along_axis(x, ops.argsort(x[:, :1]), 3))
    yield from (ops.one_hot(ops.cast(x, "int32"), 3), ops.depth_to_space(x, 2))
    yield from (ops.space_to_depth(x, 2), ops.image.resize(x, (7, 3)))
    yield from (ops.conv(x, noise(3, 3, 4, 2)), ops.depthwise_conv(x, noise(3, 3, 4, 2)))


FAMILIES = [convolutions, pools, norms, activations, reshaping, merging, dense, preprocessing]
FAMILIES += [recurrent, attention, arithmetic, reductions, shapes]


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, tmp_path):
    x = keras.Input((6, 8, 4))
    model = keras.Model(x, list(family(x)))
    if family is not preprocessing:
        seeded(model)
    assert_reads(model, saved(model, tmp_path / "model.keras"))


def test_free_sizes():
    x = keras.Input((None, None, 3))
    y = L.Conv2D(4, 3, strides=2, padding="same")(x)
    y = L.UpSampling2D()(L.AveragePooling2D(3, 2, "same")(y))
    model = seeded(keras.Model(x, L.TimeDistributed(L.LSTM(2))(y)))
    for size in (7, 10), (12, 5):
        assert_reads(model, inputs=[noise(2, *size, 3)])


# Masked at the end, at the start, in between, and throughout.
TOKENS = np.array([[3, 1, 2, 0, 0], [0, 0, 4, 2, 1], [1, 0, 2, 0, 3], [0, 0, 0, 0, 0]], "int32")


def masked(layers, tokens):
    x = layers.Embedding(5, 4, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(layers.Dropout(0.1)(layers.Dense(4)(x)))
    yield layers.GRU(3)(layers.SimpleRNN(3, return_sequences=True)(x))
    yield from layers.LSTM(3, return_sequences=True, return_state=True, go_backwards=True)(x)
    yield layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    yield layers.SimpleRNN(2)(layers.TimeDistributed(layers.Dense(2))(x))
    plain = layers.Embedding(5, 4)(tokens)
    yield layers.SimpleRNN(2)(layers.Add()([x, plain]))
    yield layers.SimpleRNN(2)(layers.Concatenate()([x, plain]))
    yield layers.SimpleRNN(2)(layers.Conv1D(2, 1)(x))
    yield layers.SimpleRNN(2)(layers.Masking()(layers.ReLU()(layers.Dense(1)(plain))))
    yield layers.Attention()([x, x])
    own, other = layers.Dense(4)(x), layers.Dense(4)(x)
    attended = layers.MultiHeadAttention(2, 3)(own, own)
    yield from map(layers.SimpleRNN(2), [attended, layers.Add()([own, attended])])
    yield layers.MultiHeadAttention(2, 3, dropout=0.1)(other, other)
    yield layers.SimpleRNN(2)(other)


@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
def test_masks(tmp_path):
    tokens = keras.Input((None,), dtype="int32")
    model = seeded(keras.Model(tokens, list(masked(L, tokens))))
    assert_reads(model, inputs=[TOKENS])
    assert_reads(model, saved(model, tmp_path / "model.keras"), [TOKENS])


def test_average_over_unmasked_steps():
    model = keras.Sequential([keras.Input((5,), dtype="int32"), L.Embedding(5, 4, mask_zero=True)])
    model.add(L.GlobalAveragePooling1D())
    assert_reads(seeded(model), inputs=[TOKENS[:3]])


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 1e-2), ("float64", 1e-12)])
def test_dtype_policies(policy, tolerance):
    x = keras.Input((4,))
    y = L.BatchNormalization(dtype=policy, epsilon=2**-10)(L.Dense(3, dtype=policy)(x))
    assert_reads(seeded(keras.Model(x, y)), tolerance=tolerance)
