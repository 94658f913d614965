"""TensorFlow's graphs, by way of tf2onnx."""
