"""tf2onnx."""
