"""Look into a .tflite file."""

from irconv.frontends.tflite.file import read_file


def operators(path):
    return [operator for graph in read_file(path).subgraphs for operator in graph.operators]


def names(path):
    return [operator.name for operator in operators(path)]


def types(path):
    return {tensor.type_name for graph in read_file(path).subgraphs for tensor in graph.tensors}


def kernels(path, name):
    """For each such operator, the types of its inputs."""
    return [[x.type_name for x in each.inputs] for each in operators(path) if each.name == name]
