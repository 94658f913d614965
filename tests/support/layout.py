"""Run the layout sweep as a channels-last back end would, and hold it to onnxruntime."""

import numpy as np

import irconv
from irconv import passes
from irconv.graph import metadata
from irconv.graph.families import NORMS, SPATIAL
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close, feeds, reference


def swept(model, layout="nhwc", channels_last=SPATIAL | NORMS):
    result = irconv.load(model)
    passes.recover_linear(result)
    passes.set_layout(result, layout, channels_last)
    return result


def assert_sweep_holds(model, *args, **sizes):
    result, inputs = swept(model, *args), feeds(model, **sizes)
    fed = [
        np.ascontiguousarray(x.transpose(metadata.perm(port) or range(x.ndim)))
        for x, port in zip(inputs, result.graph.inputs, strict=True)
    ]
    got = [
        y.transpose(np.argsort(metadata.perm(port) or range(y.ndim)))
        for y, port in zip(open_session(result)(fed), result.graph.outputs, strict=True)
    ]
    assert_close(got, reference(model, inputs))
    return result
