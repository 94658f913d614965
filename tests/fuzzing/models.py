"""What it takes for a source to end in a valid model."""

import onnx
import onnxruntime

import irconv
from irconv.files.onnx_writer import write_onnx


def check_source(source, **options):
    """Read, write and check a model, and have onnxruntime load it."""
    path = source.with_name("converted.onnx")
    write_onnx(irconv.load(source, **options), path)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    onnxruntime.InferenceSession(path, settings)
    return "valid models"
