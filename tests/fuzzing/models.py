"""What it takes for a source to end in a valid model."""

import onnx

import irconv
from irconv import passes
from irconv.runtime.onnx_writer import write_onnx
from irconv.runtime.sessions import open_session


def check_source(source, decode_boxes=False, **options):
    """Read a model and write it. ONNX's checker must pass it, and onnxruntime must load it."""
    model, path = irconv.load(source, **options), source.with_name("converted.onnx")
    if decode_boxes:
        passes.decode_boxes(model)
    write_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    open_session(path)
    return "valid models"
