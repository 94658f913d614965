"""The signature `serving_default`: saving it, and calling it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files.names import utf8_path
from irconv.frontends.tensorflow.runtime import load, quiet
from irconv.graph.dims import dims
from irconv.graph.read import Array
from irconv.registry import Written
from irconv.runtime.sessions import Runner

from .ports import KEY, port_names


def import_tensorflow() -> Any:
    return load("tensorflow")


def save(root: Any, compute: Callable[..., Sequence[Any]], model: ir.Model, path: Path) -> Written:
    """Save the trackable `root`, which holds all that `compute` reads, with the model's ports.

    A signature is a mapping, without an order. `serve` keeps the ports' order, and `port_names`
    tells it.
    """
    tf, written = import_tensorflow(), port_names(model)
    specs = [_spec(*pair) for pair in zip(model.graph.inputs, written.input_names, strict=True)]
    root.serve = tf.function(lambda *x: list(compute(*x)), input_signature=specs, autograph=False)

    def by_name(**inputs: Any) -> dict[str, Any]:
        results = root.serve(*(inputs[name] for name in written.input_names))
        return dict(zip(written.output_names, results, strict=True))

    signature = tf.function(by_name, autograph=False).get_concrete_function(
        **{spec.name: spec for spec in specs}
    )
    names = [written.input_names, written.output_names]
    root.port_names = tf.function(lambda: names, input_signature=[], autograph=False)
    tf.saved_model.save(root, str(path), {KEY: signature})
    return written


def _spec(port: ir.Value, name: str) -> Any:
    if (sizes := dims(port)) is None:
        raise InputError(f"TensorFlow needs the rank of {port.name}. Give --input-shape.")
    assert port.dtype is not None
    shape = [size if isinstance(size, int) else None for size in sizes]
    return import_tensorflow().TensorSpec(shape, port.dtype.numpy(), name)


def open_saved_model(path: Path) -> Runner:
    tf = import_tensorflow()
    with quiet(), utf8_path(path) as folder:
        loaded = tf.saved_model.load(str(folder))
    inputs, outputs = ([x.numpy().decode() for x in names] for names in loaded.port_names())

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = loaded.signatures[KEY](**dict(zip(inputs, map(tf.constant, arrays), strict=True)))
        return [np.asarray(results[name].numpy()) for name in outputs]

    return run
