"""Hold the IR of a Keras model to what Keras itself computes."""

import numpy as np

import irconv
from irconv.frontends.keras.network import flatten
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close


def seeded(model, seed=0):
    """No weight keeps a value, such as 0 or 1, that could hide a fault."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            is_spread = "variance" in weight.name or "stddev" in weight.name
            low, high = (0.5, 1.5) if is_spread else (-0.5, 0.5)
            dtype = getattr(weight.dtype, "name", weight.dtype)
            weight.assign(rng.uniform(low, high, tuple(weight.shape)).astype(dtype))
    return model


def noise(*shape, seed=1):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def inputs_for(model):
    shapes = [
        [size or 2 + 5 * bool(axis) for axis, size in enumerate(x.shape)] for x in model.inputs
    ]
    return [noise(*shape, seed=index) for index, shape in enumerate(shapes)]


def assert_reads(model, source=None, inputs=None, tolerance=1e-4, **options):
    """`source` is a file that holds the model, or else the model itself. Returns the IR."""
    inputs = inputs_for(model) if inputs is None else inputs
    results = model(inputs if len(inputs) > 1 else inputs[0], training=False)
    graph = irconv.load(source or model, **options)
    assert_close(open_session(graph)(inputs), list(map(np.asarray, flatten(results))), tolerance)
    return graph


def saved(model, path):
    model.save(path)
    return path


def source_check(report):
    return next(check for check in report.checks if check.name == "IR against source")
