"""Small ONNX graphs written as text, and onnxruntime's answer for them."""

import numpy as np
import onnx
import onnxruntime

import irconv
from irconv.runtime.sessions import open_session


def random(*shape, seed=0, low=-1.0, high=1.0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def parse(text, opset=21, **weights):
    """A model from the text of its graph, without the name: `(float[2] x) => (float[2] y) {...}`.

    Each weight is an array, or a shape to fill with seeded values.
    """
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> net {text}')
    for seed, (name, weight) in enumerate(weights.items(), 1):
        array = random(*weight, seed=seed) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def feeds(model, **sizes):
    """Seeded inputs in -1..1, or 0 and 1 if integers. A dynamic axis is 2 unless given."""
    arrays = []
    for seed, port in enumerate(model.graph.input):
        kind = port.type.tensor_type
        shape = [dim.dim_value or sizes.get(dim.dim_param, 2) for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = random(*shape, seed=100 + seed)
        arrays.append(np.asarray(values if dtype.kind == "f" else values > 0).astype(dtype))
    return arrays


def reference(model, inputs):
    """What onnxruntime computes for a ModelProto that irconv has not touched."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_close(got, want, tolerance=1e-4):
    """Equal in number, shape and type; integers exactly, floats by irconv's measure of error."""
    assert len(got) == len(want)
    for mine, theirs in zip(got, want, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0)) or 1
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(mine, theirs)


def after(model, *passes, inputs=None):
    """The IR after these passes, having checked that it still computes what `model` does."""
    result = irconv.load(model)
    for apply in passes:
        apply(result)
    inputs = feeds(model) if inputs is None else inputs
    assert_close(open_session(result)(inputs), reference(model, inputs))
    return result


def op_types(model):
    return [node.op_type for node in model.graph.all_nodes()]
