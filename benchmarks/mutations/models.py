"""Small models that resemble real ones. Each function returns one, and its ordinary inputs."""

import numpy as np
from numpy import float32, int32, int64
from onnx import TensorProto

from .builder import port


def images(rng, count, size, objects):
    """Bright rectangles on a dim slope, with a camera's noise, in 0..1."""
    height, width = size
    drawn = np.zeros((count, 3, height, width)) + np.linspace(0.05, 0.25, width)
    for image in drawn:
        for _ in range(objects):
            rows, columns = (rng.integers(side // 4, side // 2) for side in size)
            top, left = rng.integers(height - rows), rng.integers(width - columns)
            image[:, top : top + rows, left : left + columns] = rng.uniform(0.55, 1, (3, 1, 1))
    return (drawn + rng.normal(0, 0.01, drawn.shape)).clip(0, 1).astype(float32)


def cnn(g):
    def normalised(x, *shape, **options):
        n, y = shape[0], g.conv(x, *shape, bias=False, **options)
        scale, variance = g.rng.uniform(0.6, 1.6, n), g.rng.uniform(0.3, 1.5, n)
        shift, mean = g.normal(2, n, std=0.3)
        return g.BatchNormalization(y, scale, shift, mean, variance, epsilon=1e-3)

    x = g.input("image", float32, "batch", 3, "height", "width")
    g.scope = "stem"
    x = g.Div(g.Sub(x, np.reshape([0.485, 0.456, 0.406], (3, 1, 1))), 0.225)
    x = g.HardSwish(normalised(x, 8, 3, 3, 3, stride=2))
    g.scope = "block"
    y = g.Clip(normalised(x, 16, 8, 1, 1), 0.0, 6.0)
    y = g.Clip(normalised(y, 16, 1, 3, 3, group=16), 0.0, 6.0)
    g.scope = "squeeze"
    gate = g.conv(g.Relu(g.conv(g.GlobalAveragePool(y), 6, 16, 1, 1)), 16, 6, 1, 1)
    y = g.Mul(y, g.HardSigmoid(gate, alpha=1 / 6, beta=0.5))
    g.scope = "project"
    x = g.Add(x, normalised(y, 8, 16, 1, 1))
    g.scope = "down"
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=0)
    x = g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    x = g.LeakyRelu(g.Conv(x, g.kernel(12, 8, 3, 3) / 3, g.normal(12, std=0.2)), alpha=0.1)
    x = g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=0)
    g.scope = "head"
    x = g.Flatten(g.GlobalAveragePool(x))
    x = g.Gemm(x, g.kernel(10, 12) / 2, g.normal(10, std=0.2), transB=1)
    model = g.model(probabilities=(g.Softmax(x, axis=1), float32, "batch", 10))
    sizes = (2, (32, 32)), (1, (48, 64)), (1, (75, 50))
    return model, [[images(g.rng, count, size, 3)] for count, size in sizes]


def detector(g):
    """One channel of each layer finds what is bright and smooth. So noise holds no object."""
    x = g.input("image", float32, 1, 3, 64, 64)
    first, second, third = g.kernel(8, 3, 3, 3), g.kernel(12, 8, 3, 3), g.kernel(16, 12, 3, 3)
    roughness = np.outer([1, -2, 1], [1, -2, 1]) / 10
    first[0], first[1], first[2] = 1 / 27, roughness, -roughness
    second[0], third[0] = 0, 0
    second[0, 0], second[0, 1:3], third[0, 0] = 1 / 9, -12 / 9, 1 / 9
    for index, weight in enumerate([first, second, third]):
        g.scope, bias = f"backbone{index}", g.normal(len(weight), std=0.1)
        bias[:3] = 0
        x = g.Conv(x, weight, bias, strides=[2, 2], pads=[1] * 4)
        x = g.Clip(x, 0.0, 6.0) if weight is third else g.Relu(x)

    g.scope = "head"
    weight, bias = g.normal(2, 8, 16, std=0.25), g.normal(2, 8, std=0.3)
    weight[:, 4] /= 4
    weight[:, 4, 0], bias[:, 4] = 24, -9  # the objectness, and its prior
    x = g.Conv(x, weight.reshape(16, 16, 1, 1), bias.ravel())
    x = g.Reshape(g.Transpose(g.Reshape(x, [1, 2, 8, 64]), perm=[0, 1, 3, 2]), [1, 128, 8])
    xy, wh, objectness, classes = g.Split(g.Sigmoid(x), [2, 2, 1, 3], axis=2, outputs=4)

    g.scope = "decode"
    grid = np.tile(np.indices((8, 8), float)[::-1].reshape(2, 64).T, (2, 1))
    anchors = np.repeat([[18.0, 24.0], [30.0, 22.0]], 64, axis=0)
    centre = g.Mul(g.Add(g.Sub(g.Mul(xy, 2.0), 0.5), grid), 8.0)
    half = g.Div(g.Mul(g.Pow(g.Mul(wh, 2.0), 2.0), anchors), 2.0)
    boxes = g.Concat(g.Sub(centre, half), g.Add(centre, half), axis=2)
    scores = g.Transpose(g.Mul(objectness, classes), perm=[0, 2, 1])
    g.scope = "nms"
    kept = g.NonMaxSuppression(boxes, scores, [12], [0.45], [0.25], center_point_box=0)

    g.scope = "gather"
    labels = g.Gather([1, 3, 17], g.Gather(kept, 1, axis=1))
    boxes = g.Gather(g.Squeeze(boxes, [0]), g.Gather(kept, 2, axis=1), axis=0)
    boxes = g.Div(g.Clip(boxes, 0.0, 64.0), 64.0)
    model = g.model(
        boxes=(boxes, float32, "found", 4),
        scores=(g.GatherND(scores, kept), float32, "found"),
        labels=(labels, int64, "found"),
    )
    return model, [[images(g.rng, 1, (64, 64), objects)] for objects in (1, 2, 4, 12)]


def transformer(g):
    width, padding_id = 16, 1

    def norm(x):
        scale, shift = g.rng.uniform(0.7, 1.3, width), g.normal(width, std=0.1)
        return g.LayerNormalization(x, scale, shift, axis=-1, epsilon=1e-5)

    def heads(x, scope, perm):
        g.scope = scope
        return g.Transpose(g.Reshape(g.dense(x, width, width), [0, 0, 2, 8]), perm=perm)

    ids = g.input("input_ids", int64, "batch", "length")
    mask = g.input("attention_mask", float32, "batch", "length")
    g.scope = "tokens"
    is_token = g.Unsqueeze(g.Not(g.Equal(ids, padding_id)), [2])
    x = g.Gather(g.normal(30_000, width, std=0.05), ids)
    x = g.Mul(x, g.Cast(is_token, to=TensorProto.FLOAT))
    g.scope = "positions"
    positions = g.Range(0, g.Gather(g.Shape(ids), 1), 1)
    x = norm(g.Add(x, g.Gather(g.normal(512, width, std=0.05), positions)))
    g.scope = "mask"
    penalty = g.Mul(g.Sub(1.0, g.Unsqueeze(mask, [1, 2])), -10_000.0)
    distance = g.Sub(g.Unsqueeze(positions, [1]), g.Unsqueeze(positions, [0]))
    causal = g.GreaterOrEqual(distance, 0)
    for layer, visible in ("global", causal), ("local", g.And(causal, g.Less(distance, 64))):
        query = heads(x, f"{layer}.query", [0, 2, 1, 3])
        key = heads(x, f"{layer}.key", [0, 2, 3, 1])
        value = heads(x, f"{layer}.value", [0, 2, 1, 3])
        g.scope = f"{layer}.attention"
        scores = g.Add(g.Div(g.MatMul(query, key), 8**0.5), penalty)
        y = g.MatMul(g.Softmax(g.Where(visible, scores, -1e9), axis=-1), value)
        y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, width])
        x = norm(g.Add(x, g.dense(y, width, width)))
        g.scope = f"{layer}.mlp"
        y = g.dense(x, width, 32)
        y = g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(y, 2**0.5)), 1.0)), 0.5)
        x = norm(g.Add(x, g.dense(y, 32, width)))
    g.scope = "pool"
    total = g.ReduceSum(g.Mul(x, g.Unsqueeze(mask, [2])), [1], keepdims=0)
    mean = g.Div(total, g.Max(g.ReduceSum(mask, [1], keepdims=1), 1e-9))
    model = g.model(
        hidden=(x, float32, "batch", "length", width),
        logits=(g.dense(g.Tanh(g.dense(mean, width, width)), width, 5), float32, "batch", 5),
    )

    def sentences(*lengths):
        is_word = np.arange(max(lengths)) < np.array(lengths)[:, None]
        words = np.exp(g.rng.uniform(np.log(4), np.log(30_000), is_word.shape))  # Zipf's law
        return [np.where(is_word, words.astype(int64), padding_id), is_word.astype(float32)]

    return model, [sentences(12), sentences(90, 31, 7), sentences(512, 300)]


def lstm(g):
    def weights(directions, gates, inputs):
        shapes = (gates * 12, inputs), (gates * 12, 12), (gates * 24,)
        return [g.normal(directions, *shape, std=0.3) for shape in shapes]

    frames = g.input("frames", float32, "batch", "time", 10)
    lengths = g.input("lengths", int32, "batch")
    state = [g.input(name, float32, 2, "batch", 12) for name in ("h0", "c0")]
    g.scope = "front"
    x = g.Transpose(g.dense(g.Relu(g.dense(frames, 10, 16)), 16, 12), perm=[1, 0, 2])
    g.scope = "encoder"
    x, h, c = g.LSTM(
        x, *weights(2, 4, 12), lengths, *state, direction="bidirectional", hidden_size=12, outputs=3
    )
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, 24])
    g.scope = "decoder"
    x = g.LSTM(x, *weights(1, 4, 24), lengths, direction="forward", hidden_size=12)
    x = g.GRU(g.Squeeze(x, [1]), *weights(1, 3, 12), lengths, hidden_size=12, linear_before_reset=1)
    x = g.Transpose(g.Squeeze(x, [1]), perm=[1, 0, 2])
    g.scope = "mask"
    steps = g.Range(0, g.Gather(g.Shape(frames), 1), 1)
    is_frame = g.Less(steps, g.Unsqueeze(g.Cast(lengths, to=TensorProto.INT64), [1]))
    is_frame = g.Unsqueeze(is_frame, [2])
    g.scope = "tags"
    tags = g.Mul(g.LogSoftmax(g.dense(x, 12, 6), axis=2), g.Cast(is_frame, to=TensorProto.FLOAT))
    g.scope = "intent"
    pooled = g.ReduceMax(g.Where(is_frame, x, -1e4), axes=[1], keepdims=0)
    model = g.model(
        tags=(tags, float32, "batch", "time", 6),
        intent=(g.Softmax(g.dense(pooled, 12, 5), axis=1), float32, "batch", 5),
        h=(h, float32, 2, "batch", 12),
        c=(c, float32, 2, "batch", 12),
    )

    def utterances(*lengths, state):
        is_frame = np.arange(max(lengths)) < np.array(lengths)[:, None]
        frames = g.normal(*is_frame.shape, 10) * is_frame[..., None]
        h0, c0 = g.normal(2, 2, len(lengths), 12, std=state).astype(float32)
        return [frames.astype(float32), np.array(lengths, int32), h0, c0]

    return model, [
        utterances(20, state=0),
        utterances(150, 64, 3, state=0),
        utterances(16, 9, state=0.4),
    ]


def branching(g):
    """Detects a voice, at 16 or 8 kHz."""
    audio = g.input("audio", float32, 1, "samples")
    rate, denoise = g.input("sample_rate", int64), g.input("denoise", bool)

    def filter_bank(size):
        y = g.Conv(x, g.kernel(8, 1, size), g.normal(8, std=0.2), strides=[size // 2])
        return g.conv(g.Relu(y), 8, 8, 3)

    def wideband():
        y = filter_bank(64)
        return g.branch(
            g.Greater(length, 16_000),
            long=lambda: g.conv(g.AveragePool(y, kernel_shape=[4], strides=[4]), 8, 8, 3),
            brief=lambda: g.LeakyRelu(y, alpha=0.2),
        )

    def refine(step, going, state):
        new = g.Tanh(g.Add(g.dense(state, 8, 8), summary))
        return g.Identity(going), g.Add(g.Mul(state, 0.6), g.Mul(new, 0.4))

    g.scope = "level"
    length, energy = g.Gather(g.Shape(audio), 1), g.ReduceMean(g.Mul(audio, audio), keepdims=0)
    x = g.branch(
        g.Less(energy, 1e-5),
        silent=lambda: g.Tanh(g.Mul(audio, 100.0)),
        loud=lambda: g.Div(audio, g.Sqrt(g.Add(energy, 1e-6))),
    )
    g.scope = "length"
    x = g.branch(
        g.Less(length, 512),
        short=lambda: g.Pad(x, [0, 0, 0, 512], mode="constant"),
        whole=lambda: g.Identity(x),
    )
    g.scope = "rate"
    x = g.Unsqueeze(x, [1])
    x = g.branch(g.Equal(rate, 16_000), wideband=wideband, narrowband=lambda: filter_bank(32))
    g.scope = "flag"
    x = g.branch(
        denoise,
        denoised=lambda: g.Mul(x, g.Sigmoid(g.conv(x, 8, 8, 3))),
        plain=lambda: g.Max(x, -1.0),
    )
    g.scope = "speaker"
    summary = g.ReduceMean(x, axes=[2], keepdims=0)
    ports = [port("step", int64, []), port("going", bool, []), port("state", float32, [1, 8])]
    body = g.subgraph("refine", refine, ports, [bool, float32])
    steps = g.Min(g.Add(g.Div(length, 4000), 1), 5)
    speaker = g.Loop(steps, True, g.normal(1, 8, std=0.3), body=body)
    g.scope = "voice"
    voice = g.Sigmoid(g.conv(g.Relu(g.conv(x, 6, 8, 1)), 1, 6, 1))
    model = g.model(voice=(voice, float32, 1, 1, "frames"), speaker=(speaker, float32, 1, 8))

    def clip(rate, samples, level, denoise):
        phase = 2 * np.pi * g.rng.uniform(100, 300) * np.arange(samples) / rate
        wave = sum(np.sin(k * phase) / k for k in range(1, 6)) + g.normal(samples, std=0.2)
        return [(level * wave[None]).astype(float32), np.array(rate, int64), np.array(denoise)]

    return model, [
        clip(16_000, 512, 0.3, False),
        clip(16_000, 16_000, 0.004, True),
        clip(16_000, 24_000, 0.2, False),
        clip(16_000, 1536, 0.003, False),
        clip(8000, 256, 0.3, True),
        clip(8000, 8000, 0.001, False),
    ]


def quantised(g):
    """Weights have 7 bits, so that no processor's integer kernels saturate."""

    def rounded(x, scale, zero_point=0):
        grid = g.constant(f"{g.scope}.scale", scale)
        zero = g.constant(f"{g.scope}.zero_point", np.uint8(zero_point))
        return g.DequantizeLinear(g.QuantizeLinear(x, grid, zero), grid, zero)

    def parameters(input_scale, *shape):
        rows = g.kernel(*shape).reshape(shape[0], -1)
        scales = np.abs(rows).max(axis=1) / 63
        levels = np.rint(rows / scales[:, None]).astype(np.int8).reshape(shape)
        bias = np.rint(g.normal(shape[0], std=0.2) / (scales * input_scale)).astype(int32)
        return (
            g.DequantizeLinear(levels, scales, np.zeros(shape[0], np.int8), axis=0),
            g.DequantizeLinear(bias, scales * input_scale, np.zeros(shape[0], int32), axis=0),
        )

    g.scope = "input"
    x = rounded(g.input("image", float32, "batch", 3, 32, 32), 1 / 255)
    g.scope = "stem"
    x = g.Conv(x, *parameters(1 / 255, 8, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    x = rounded(g.Relu(x), 0.01)
    g.scope = "block"
    y = rounded(g.Conv(x, *parameters(0.01, 8, 8, 3, 3), pads=[1] * 4), 0.025, 121)
    g.scope = "residual"
    x = rounded(g.Add(x, y), 0.03, 98)
    g.scope = "pool"
    x = rounded(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 0.03, 98)
    g.scope = "widen"
    x = rounded(g.Clip(g.Conv(x, *parameters(0.03, 16, 8, 1, 1)), 0.0, 6.0), 6 / 255)
    g.scope = "average"
    x = rounded(g.Flatten(rounded(g.GlobalAveragePool(x), 0.015)), 0.015)
    g.scope = "head"
    x = rounded(g.Gemm(x, *parameters(0.015, 10, 16), transB=1), 0.03, 131)
    model = g.model(probabilities=(g.Softmax(x, axis=1), float32, "batch", 10))
    return model, [[images(g.rng, count, (32, 32), 3)] for count in (1, 4)]


MODELS = {
    build.__name__: build for build in (cnn, detector, transformer, lstm, branching, quantised)
}
