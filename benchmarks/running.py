"""Time a generated model beside the hand-written one, in one process, a call of each in turn."""

import runpy
import statistics
import time
from pathlib import Path

from outputs import arranged_sample

SECONDS = 6
_BURST = 10
"""Runs in a row: the threads of the other session spin for a while after its last one."""
APPLICATIONS = {"resnet50_v1": "ResNet50", "mobilenetv2": "MobileNetV2", "convnext": "ConvNeXtTiny"}


def in_pytorch(source: Path, converted: Path) -> tuple[float, float]:
    import torch
    import zoo

    inputs = [torch.from_numpy(x) for x in arranged_sample(source, converted).values()]
    generated = runpy.run_path(str(converted / "model.py"))["load"]()
    written = zoo.module(source.stem)
    with torch.no_grad():
        return _medians(lambda: generated(*inputs), lambda: written(*inputs))


def in_keras(source: Path, converted: Path) -> tuple[float, float]:
    import keras

    inputs = [x.copy() for x in arranged_sample(source, converted).values()]
    inputs = inputs if len(inputs) > 1 else inputs[0]
    generated = runpy.run_path(str(converted / "model.py"))["load"]()
    if name := APPLICATIONS.get(source.stem):
        written = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    else:
        written = _minilm(keras)
    return _medians(
        lambda: generated.predict_on_batch(inputs), lambda: written.predict_on_batch(inputs)
    )


def in_tflite(*files: Path) -> tuple[float, ...]:
    """In the default interpreter, on one image."""
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    image = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    models = [Interpreter(str(file)) for file in files]
    for model in models:
        model.allocate_tensors()
        model.set_tensor(model.get_input_details()[0]["index"], image)
    return _medians(*(model.invoke for model in models))


def in_onnxruntime(*files: Path) -> tuple[float, ...]:
    """In default sessions: 128 tokens, or for a decoder one token after 127."""
    import numpy as np
    import onnxruntime

    def call(file):
        session = onnxruntime.InferenceSession(file)
        ports = {port.name: port.shape for port in session.get_inputs()}
        feeds = {
            name: np.zeros((1, shape[1], 127, shape[3]), np.float32)
            for name, shape in ports.items()
            if name.startswith("past")
        }
        positions = np.arange(127 if feeds else 0, 128)[None]
        feeds |= {"input_ids": positions + 1000, "position_ids": positions}
        feeds["attention_mask"] = np.ones((1, 128), np.int64)
        feeds = {name: feeds[name] for name in ports}
        return lambda: [session.run(None, feeds) for _ in range(_BURST)]

    return tuple(seconds / _BURST for seconds in _medians(*map(call, files)))


def _minilm(keras, width=384, heads=12):
    """keras.applications has no text model, so this is BERT in Keras's own layers."""
    layers, ops = keras.layers, keras.ops
    ids, mask, types = (keras.Input((None,), dtype="int64") for _ in range(3))
    x = layers.Embedding(30522, width)(ids) + layers.Embedding(2, width)(types)
    x += layers.Embedding(512, width)(ops.cumsum(ops.ones_like(ids), axis=1) - 1)
    x = layers.LayerNormalization()(x)
    visible = ops.expand_dims(ops.cast(mask, "bool"), 1)
    for _ in range(6):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x, attention_mask=visible)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model([ids, mask, types], x)


def _medians(*calls):
    times = [[] for _ in calls]
    for call in calls * 3:
        call()
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            started = time.perf_counter()
            call()
            own.append(time.perf_counter() - started)
    return tuple(map(statistics.median, times))
