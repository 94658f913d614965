"""Running graphs in onnxruntime, and writing them as ONNX files."""
