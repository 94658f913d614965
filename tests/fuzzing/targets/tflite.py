"""A .tflite file, changed in its tables or in its bytes."""

import contextlib
import struct

import numpy as np

from irconv.runtime.sessions import NoKernelError
from tests.frontends.tflite import cases, nets
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import INTEGERS, mutate_bytes


def seeds():
    """Each output of each case by itself, since one change spoils a large file as well."""
    found = [nets.packed(net.model) for net in (cases.quantised_net(), cases.streaming_net())]
    for net in map(cases.built, cases.CASES):
        operators = net.graph.operators
        for output in net.graph.outputs:
            wanted, kept = {output}, []
            for operator in reversed(operators):
                if wanted.intersection(operator.outputs):
                    wanted.update(operator.inputs)
                    kept.insert(0, operator)
            found.append(nets.packed(_only(net, kept, output)))
    return found


def _only(net, operators, output):
    """Copies of the tables, with the tensors that no operator has left out."""
    model = nets.table("Model", **vars(net.model))
    if len(model.subgraphs) > 1:
        return model
    used = sorted({n for x in operators for n in (*x.inputs, *x.outputs) if n >= 0})
    tensors = [nets.table("Tensor", **vars(net.graph.tensors[n])) for n in used]
    model.buffers = [model.buffers[0], *(model.buffers[x.buffer] for x in tensors)]
    for number, tensor in enumerate(tensors, 1):
        tensor.buffer = number
    model.operatorCodes = [model.operatorCodes[x.opcodeIndex] for x in operators]

    def moved(indices):
        return [n if n < 0 else used.index(n) for n in indices]

    operators = [nets.table("Operator", **vars(x)) for x in operators]
    for number, x in enumerate(operators):
        x.opcodeIndex, x.inputs, x.outputs = number, moved(x.inputs), moved(x.outputs)
    ports = {"inputs": moved(n for n in net.graph.inputs if n in used), "outputs": moved([output])}
    model.subgraphs = [nets.table("SubGraph", tensors=tensors, operators=operators, **ports)]
    return model


def _fields(table):
    """Each table with the name of one of its numbers or vectors."""
    for name, value in vars(table).items():
        if isinstance(value, int | float | np.ndarray):
            yield table, name
        for inner in value if isinstance(value, list) else [value]:
            yield from _fields(inner) if hasattr(inner, "Pack") else ()


def mutate(data, rng):
    if rng.random() < 0.8:
        with contextlib.suppress(struct.error, ValueError, TypeError, IndexError, OverflowError):
            model = nets.schema.ModelT.InitFromPackedBuf(data, 0)
            table, name = rng.choice(list(_fields(model)))
            new = rng.choice(rng.choice([range(-2, 9), range(-2, 9), range(160), INTEGERS]))
            if isinstance(old := getattr(table, name), np.ndarray):
                at = rng.randrange(len(old) + 1)
                own = np.array([new] * rng.choice([0, 1, 1, 1, 2])).astype(old.dtype)
                new = np.concatenate([old[:at], own, old[at + 1 :]])
            setattr(table, name, new)
            return nets.packed(model)
    return mutate_bytes(data, rng)


def run(data, folder):
    (source := folder / "m.tflite").write_bytes(data)
    with contextlib.suppress(NoKernelError):
        return check_source(source)
    return "valid models that onnxruntime has no kernel for"
