"""Building and reading the IR: plain ONNX, as an `onnx_ir.Model`."""
