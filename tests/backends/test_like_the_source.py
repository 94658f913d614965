"""Both regenerated models train as their source does: gradients, statistics and dropout."""

import struct

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from keras import layers, ops
from keras.src.applications.convnext import StochasticDepth
from torch import nn

import irconv
from tests.frontends.caffe import nets as caffe
from tests.frontends.caffe import wire
from tests.frontends.darknet import cases as darknet
from tests.support.artifacts import generated
from tests.support.training import Trained, numbers, regenerate, seeded, shared_axes

TARGETS = ["torch", "keras"]


class KeptNorm(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


class Partly(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 4, padding_idx=2)
        self.frozen, self.bias_only = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)
        self.bias_only.weight.requires_grad_(False)
        self.scale = nn.Parameter(torch.ones(4), requires_grad=False)
        self.teacher, self.kept = nn.Linear(4, 4), KeptNorm(4)
        self.averaging, self.fixed_affine = nn.BatchNorm1d(4, momentum=None), nn.BatchNorm1d(4)
        self.fixed_affine.requires_grad_(False)
        self.averaging.num_batches_tracked += 2

    def forward(self, x):
        x = self.bias_only(self.frozen(self.table(x).sum(1))) * self.scale
        with torch.no_grad():
            taught = self.teacher(x)
        x = x + (x.round() - x).detach() + taught * x.data
        return self.kept(x) + self.averaging(x) * self.fixed_affine(x.cos())


def partly_in_keras():
    base = keras.Sequential([keras.Input((4,)), layers.Dense(4), layers.BatchNormalization()])
    base.trainable = False
    x = inputs = keras.Input((3,))
    x = layers.BatchNormalization(momentum=0.5)(base(layers.Dense(4)(x)))
    x = layers.Dense(4, trainable=False)(x) * ops.stop_gradient(x)
    return keras.Model(inputs, layers.BatchNormalization()(x, training=False))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", ["module", "live", "file"])
def test_gradients_and_statistics(source, target, tmp_path):
    rows = 32
    if source == "module":
        model = given = seeded(Partly())
        batches = np.random.default_rng(0).integers(0, 7, (3, rows, 3))
    else:
        model = given = seeded(partly_in_keras())
        batches = numbers(3, rows, 3)
    if source == "file":
        model.save(given := tmp_path / "source.keras")
    new = regenerate(given, target, tmp_path, "batch,3:int64" * (source == "module"))
    old = Trained(model)
    for x in batches:
        np.testing.assert_allclose(new.gradients(x), old.gradients(x), rtol=1e-3, atol=2e-3)
    np.testing.assert_allclose(new.statistics("mean"), old.statistics("mean"), atol=1e-5)
    closeness = 1e-5 if new.is_torch == old.is_torch else 1.01 / (rows - 1)
    np.testing.assert_allclose(new.statistics("var"), old.statistics("var"), rtol=closeness)


class DropPath(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        return x / 0.75 * (0.75 + torch.rand(len(x), 1, 1, 1)).floor()


class Dropping(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.conv, self.step = nn.Conv2d(3, 5, 1), step

    def forward(self, x):
        x = self.conv(x)
        return self.step(x)


class DroppingInline(Dropping):
    def forward(self, x):
        return self.step(self.conv(x), self.training)


def dropping_in_keras(layer):
    return keras.Sequential([keras.Input((4, 6, 3)), layers.Conv2D(5, 1), layer])


def drop_path(x, is_training):
    if not is_training:
        return x
    noise = torch.empty([len(x), 1, 1, 1], dtype=x.dtype).bernoulli_(0.75)
    return x * noise.div_(0.75)


def drop_connect(x, is_training):
    if is_training:
        kept = 0.75
        kept += torch.rand([x.shape[0], 1, 1, 1], device=x.device)
        x = x / 0.75 * torch.floor(kept)
    return x


def drop_columns(x, is_training):
    if is_training:
        x.masked_fill_(torch.rand(len(x), 1, 1, x.shape[-1]) < 0.25, 0)
        x /= 0.75
    return x


DROPOUTS = {
    "a function for stochastic depth": lambda: DroppingInline(drop_path),
    "scaled first": lambda: DroppingInline(drop_connect),
    "scaled last, in place": lambda: DroppingInline(drop_columns),
    "TorchScript": lambda: torch.jit.script(Dropping(nn.Dropout2d(0.25))),
    "Dropout2d": lambda: Dropping(nn.Dropout2d(0.25)),
    "stochastic depth": lambda: Dropping(DropPath()),
    "a rate of 0 in eval mode": lambda: DroppingInline(lambda x, on: F.dropout(x, 0.25 * on, on)),
    "SpatialDropout2D": lambda: dropping_in_keras(layers.SpatialDropout2D(0.25)),
    "ConvNeXt's StochasticDepth": lambda: dropping_in_keras(StochasticDepth(0.25)),
    "noise_shape": lambda: dropping_in_keras(layers.Dropout(0.25, noise_shape=(None, 1, 6, 1))),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", DROPOUTS)
def test_values_drop_at_the_same_rate_along_the_same_axes(name, target, tmp_path):
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    old = Trained(seeded(DROPOUTS[name]()))
    x = numbers(2000, *((3, 4, 6) if old.is_torch else (4, 6, 3)))
    new = regenerate(old.model, target, tmp_path, "batch,3,4,6" * old.is_torch)
    got, wanted = new(x), old(x)
    assert (got == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert shared_axes(got == 0) == shared_axes(wanted == 0)
    both = (got != 0) & (wanted != 0)
    np.testing.assert_allclose(got[both], wanted[both], atol=1e-5)


class Attending(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.attention, self.how = nn.MultiheadAttention(4, 2, 0.3, batch_first=True), how

    def forward(self, x):
        if self.how == "function":
            heads = x.unflatten(2, (2, 2)).transpose(1, 2)
            rate = 0.3 if self.training else 0.0
            return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=rate).flatten(1)
        return self.attention(x, x, x, need_weights=self.how == "weights")[0]


def on_sequences(call):
    inputs = keras.Input((5, 4))
    return keras.Model(inputs, call(inputs))


WITHIN = {
    "sdpa": lambda: Attending("function"),
    "MultiheadAttention": lambda: Attending("fused"),
    "MultiheadAttention with weights": lambda: Attending("weights"),
    "MultiHeadAttention": lambda: on_sequences(
        lambda x: layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x)
    ),
    "LSTM": lambda: on_sequences(layers.LSTM(3, dropout=0.3)),
    "recurrent": lambda: on_sequences(layers.LSTM(3, recurrent_dropout=0.4)),
    "both": lambda: on_sequences(layers.GRU(3, dropout=0.2, recurrent_dropout=0.3)),
    "GaussianNoise": lambda: on_sequences(layers.GaussianNoise(0.3)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", WITHIN)
def test_dropout_within_a_layer_spreads_results_as_far(name, target, tmp_path):
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    old = Trained(seeded(WITHIN[name]()))
    new = regenerate(old.model, target, tmp_path, "batch,5,4" * old.is_torch)
    x = numbers(1, 5, 4).repeat(20_000, 0)
    got, wanted = new(x), old(x)
    assert wanted.std(0).mean() > 0.005
    np.testing.assert_allclose(got.std(0), wanted.std(0), rtol=0.08, atol=1e-4)


def test_making_a_keras_model_trainable_trains_no_constant(tmp_path):
    class Blurred(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 1, bias=False)
            self.register_buffer("blur", torch.rand(3, 3, 3, 3), persistent=False)
            self.register_buffer("offsets", torch.rand(3, 6, 6))

        def forward(self, x):
            return F.conv2d(self.conv(x), self.blur) + self.offsets

    regenerate(Blurred(), "keras", tmp_path, "batch,3,8,8")
    model = keras.models.load_model(tmp_path / "keras/model.keras")
    model.trainable = True
    assert [weight.shape for weight in model.trainable_weights] == [(1, 1, 3, 3)]


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-1, 1)


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.ones(4))

    def forward(self, x):
        if self.training:
            self.codes.data.mul_(2)
            self.codes.data = self.codes + 1
            x = x.roll(int(torch.randint(3, (2,))[0]), 0)
        return Rounding.apply(x) * self.codes


def test_what_is_lost_is_named_only_for_a_target_that_trains(tmp_path):
    options = {"input_shape": "x=2,4", "verify": False}
    assert not irconv.convert(Unusual(), output=tmp_path / "net.onnx", **options).warnings
    warnings = irconv.convert(Unusual(), "torch", output=tmp_path / "out", **options).warnings
    phrases = "backward method of Rounding", "updates of buffers", "random steps of the model"
    assert all(phrase in warning for phrase, warning in zip(phrases, warnings, strict=True))
    assert generated(tmp_path / "out").load().codes.tolist() == [1] * 4


def learned(folder, target):
    """The sizes of the weights that train."""
    model = generated(folder).load()
    if target == "keras":
        return sorted(int(np.prod(weight.shape)) for weight in model.trainable_weights)
    return sorted(weight.numel() for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rates", "sizes"), [((0, 2), [2]), ((1, 0), [6]), ((0.1,), [2, 6])])
def test_a_caffe_blob_with_no_learning_rate_is_frozen(rates, sizes, target, tmp_path):
    specs = " ".join(f"param {{ lr_mult: {rate} }}" for rate in rates)
    path = caffe.write(
        tmp_path, caffe.NET.replace("convolution_param", f"{specs} convolution_param")
    )
    regenerate(path, target, tmp_path)
    assert learned(tmp_path / target, target) == sizes


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("has_loss", [True, False])
def test_global_statistics_stay_fixed_in_a_caffe_net_that_trains(has_loss, target, tmp_path):
    norm = caffe.layer("bn", "BatchNorm", "data", "batch_norm_param { use_global_stats: true }")
    text = caffe.INPUT + norm + caffe.layer("loss", "EuclideanLoss", "bn data") * has_loss
    weights = wire.layer("bn", np.zeros(3, "f"), np.ones(3, "f"), np.ones(1, "f"))
    report = irconv.convert(
        caffe.write(tmp_path, text, weights), target, output=tmp_path / "out", verify=False
    )
    new = Trained(generated(tmp_path / "out").load(), report)
    new(numbers(2, 3, 4, 4))
    assert new.statistics("mean").any() != has_loss


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dialect", "step"), [("pjreddie", 0.01), ("alexeyab", 0.1)])
def test_statistics_move_as_fast_as_in_each_darknet(dialect, step, target, tmp_path):
    sections = "net channels=1 height=2 width=2\nconvolutional filters=1 size=1 batch_normalize=1"
    weights = struct.pack(
        "<4i5f", 0, 1, 0, 0, 0, 1, 0, 1, 2
    )  # shift, scale, mean, variance, kernel
    path = darknet.write(tmp_path, sections, weights)
    report = irconv.convert(path, target, output=tmp_path / "out", dialect=dialect, verify=False)
    new = Trained(generated(tmp_path / "out").load(), report)
    new(x := numbers(3, 1, 2, 2))
    assert new.statistics("mean") == pytest.approx([step * 2 * x.mean()], rel=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_a_saved_model_keeps_its_frozen_variables_and_stopped_gradients(target, tmp_path):
    module, x = tf.Module(), numbers(2, 3)
    module.kernel = tf.Variable(numbers(3, 3, seed=2))
    module.fixed = tf.Variable(numbers(3, 2, seed=3), trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def call(x):
        y = x @ module.kernel
        return (y * tf.stop_gradient(y)) @ module.fixed / 100

    tf.saved_model.save(module, str(tmp_path / "saved"), call)
    irconv.convert(tmp_path / "saved", target, output=tmp_path / "out", verify=False)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(call(x)))
    wanted = np.ravel(tape.gradient(loss, module.kernel))[np.argsort(np.ravel(module.kernel))]
    got = Trained(generated(tmp_path / "out").load()).gradients(x)
    np.testing.assert_allclose(got[:, 1], wanted, rtol=1e-4, atol=1e-5)


def test_random_augmentation_is_named_as_lost(tmp_path):
    source = dropping_in_keras(layers.RandomFlip(name="flip"))
    [warning] = irconv.convert(source, "torch", output=tmp_path / "out", verify=False).warnings
    assert warning == "In training, the result will lack the random steps of flip."
