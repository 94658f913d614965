"""Whether a change matters: onnxruntime runs the ordinary inputs, with its optimisations off."""

import functools
import zlib

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from .builder import Builder
from .models import MODELS

RULE = (
    "A fault counts if, on an ordinary input, an output has another shape or other integers,\n"
    "or max abs(mutant - original) is above 1e-3 of max abs(original), and all are finite."
)


def seeded(*words):
    """A stream for each purpose, so that choosing some trials changes none of them."""
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def session(proto, level="ORT_DISABLE_ALL", save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(save_to)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def differ(reference, candidate, tolerance=1e-3):
    """Each is a list of outputs for each ordinary input."""
    for outputs in zip(reference, candidate, strict=True):
        for a, b in zip(*outputs, strict=True):
            limit = tolerance * np.abs(a).max(initial=0) if a.dtype.kind == "f" else 0
            if a.shape != b.shape or not np.all(np.abs(a - b) <= limit):
                return True
    return False


class Original:
    """A model as it should be, with its ordinary inputs."""

    def __init__(self, name, seed):
        self.name, self.seed = name, seed
        self.proto, self.inputs = MODELS[name](Builder(seeded(name, seed)))
        self.model = ir.from_proto(onnx.shape_inference.infer_shapes(self.proto))
        names = [port.name for port in self.proto.graph.input]
        self.feeds = [dict(zip(names, arrays, strict=True)) for arrays in self.inputs]
        self.results = self.run(self.proto)

    def run(self, proto):
        run = session(proto).run
        return [run(None, feed) for feed in self.feeds]

    @functools.cached_property
    def rows_used(self):
        """For each Gather from a table, the rows that the ordinary inputs read."""
        rows = {}
        for node in self.model.graph:
            if node.op_type == "Gather" and node.inputs[0].is_initializer():
                model = self.model.clone()
                model.graph.outputs[:] = [model.graph.node(node.name).inputs[1]]
                found = self.run(ir.to_proto(model))
                rows[node.name] = np.unique(np.concatenate([x.ravel() for (x,) in found]))
        return rows
