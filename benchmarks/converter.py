"""Networks of keras.applications, and the files that TensorFlow's converter makes of them."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


def application(name: str, folder: Path) -> tuple[Path, Path, dict[str, Path]]:
    """The Keras file, its calibration data, and the converter's files by their precision."""
    source, calibration = folder / f"{name}.keras", folder / "calibration.npy"
    files = {x: folder / f"{name}_{x}.tflite" for x in ("float32", "int8")}
    if not files["int8"].exists():
        folder.mkdir(parents=True, exist_ok=True)
        images = np.random.default_rng(0).uniform(-1, 1, (12, 224, 224, 3)).astype(np.float32)
        np.save(calibration, images)
        (model := _seeded(name, images)).save(source)
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        files["float32"].write_bytes(converter.convert())
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x[None]] for x in images)
        files["int8"].write_bytes(converter.convert())
    return source, calibration, files


def _seeded(name, images):
    """As after training, batch norm has seen data."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    return model
