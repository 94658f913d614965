"""What it takes to write a graph for an older opset."""
