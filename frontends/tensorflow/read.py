"""From one of TensorFlow's formats to the IR, with TensorFlow itself as the reference."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import SOURCE
from irconv.graph.read import Array, is_op
from irconv.options import Reading
from irconv.registry import Imported
from irconv.runtime.sessions import CannotRunError, Runner

from ..onnx.inputs import set_input_shapes
from . import runtime
from .bridge import translate
from .forms import BY_SUFFIX, Form, form_of
from .graph import GraphDef, imported
from .load import Loaded, load_checkpoint, load_graph, load_saved_model

_LOADERS = {
    Form.GRAPH: load_graph,
    Form.CHECKPOINT: load_checkpoint,
    Form.SAVED_MODEL: load_saved_model,
}
_UNMOVED = {"BiasAdd": "Add", "MatMul": "MatMul", "Relu": "Relu", "Relu6": "Clip"}
"""Operators whose result keeps its name and its layout in tf2onnx, and what they become."""


def read(path: Path, options: Reading) -> Imported:
    form = form_of(path) or BY_SUFFIX.get(path.suffix.lower(), Form.GRAPH)
    with runtime.reporting(f"TensorFlow cannot load {path}"):
        loaded = _LOADERS[form](path, options)
    model = translate(loaded.frozen)
    set_input_shapes(model, options.input_shapes)
    infer_shapes(model)
    model.graph.name, model.metadata_props[SOURCE] = path.stem, f"{path.name} (TensorFlow)"
    names = [value.name or "" for value in model.graph.outputs]
    outputs = dict(zip(names, loaded.frozen.outputs, strict=True))
    traceable = [*outputs, *_inner_tensors(model, loaded.frozen.graph)]
    reference = functools.partial(_open, loaded, outputs)
    return Imported(model, loaded.files, {"form": form.value}, reference, traceable=traceable)


def _inner_tensors(model: ir.Model, graph: GraphDef) -> list[str]:
    became = {f"{node.name}:0": _UNMOVED.get(node.op, "") for node in graph.node}
    results = ((node, node.outputs[0].name or "") for node in model.graph)
    return [name for node, name in results if is_op(node, became.get(name, ""))]


def _open(loaded: Loaded, outputs: dict[str, str], like: ir.Model) -> Runner:
    """`outputs` maps the IR's names to the source's."""
    tf, frozen = runtime.load("tensorflow"), loaded.frozen
    given = [value.name or "" for value in like.graph.inputs]
    wanted = [outputs.get(value.name or "", value.name or "") for value in like.graph.outputs]
    if loaded.signature and set(wanted) <= frozen.outputs.keys():
        specs = loaded.signature.structured_input_signature[1]

        def call(arrays: Sequence[Array]) -> list[Array]:
            feeds = dict(zip(given, arrays, strict=True))
            with runtime.reporting("TensorFlow fails", CannotRunError):
                results = loaded.signature(
                    **{k: tf.constant(feeds[s.name]) for k, s in specs.items()}
                )
            return [np.asarray(results[name]) for name in wanted]

        if len(specs) == len(given):
            return call

    with runtime.reporting("TensorFlow cannot load the graph", CannotRunError):
        session = tf.compat.v1.Session(graph=imported(frozen.graph))

    def run(arrays: Sequence[Array]) -> list[Array]:
        feeds = {frozen.inputs[name]: array for name, array in zip(given, arrays, strict=True)}
        with runtime.reporting("TensorFlow fails", CannotRunError):
            results = session.run([frozen.outputs.get(name, name) for name in wanted], feeds)
        return list(map(np.asarray, results))

    return run
