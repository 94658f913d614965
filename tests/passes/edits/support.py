"""Hold an edit to onnxruntime on the untouched model, with none of irconv's own checks."""

import numpy as np
import onnx

import irconv
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close, feeds, reference


def edited(model, folder, prepare=lambda x: x, inputs=None, tolerance=1e-4, **options):
    """Convert with checks on. `prepare` does to each input what the edit is to build in."""
    report = irconv.convert(model, output=folder / "out.onnx", force=True, **options)
    assert all(check.made for check in report.checks)
    result = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(result, full_check=True)
    inputs = feeds(model) if inputs is None else inputs
    prepared = [np.ascontiguousarray(prepare(x), x.dtype) if x.ndim else x for x in inputs]
    assert_close(open_session(folder / "out.onnx")(inputs), reference(model, prepared), tolerance)
    return result, report


def operators(model):
    return [node.op_type for node in model.graph.node]


def weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def changed(before, after):
    """The names of the weights that differ, or are new."""
    old, new = weights(before), weights(after)
    return {name for name in new if name not in old or not np.array_equal(old[name], new[name])}


def statistics(channels, prefix=""):
    """Weights for `BatchNormalization(x, g, b, m, v)`."""
    names = [f"{prefix}{name}" for name in "gbm"]
    variance = np.linspace(0.5, 2, channels, dtype=np.float32)
    return dict.fromkeys(names, (channels,)) | {f"{prefix}v": variance}
