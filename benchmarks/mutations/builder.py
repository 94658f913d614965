"""Write ONNX graphs without irconv, whose judge they are."""

import functools
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17


class Builder:
    """`g.Relu(x)` adds a node. An operand that is no name becomes an initializer."""

    def __init__(self, rng):
        self.rng, self.scope = rng, "model"
        self._nodes, self._inputs, self._initializers, self._counts = [], [], [], Counter()

    def __getattr__(self, op_type):
        return functools.partial(self._node, op_type)

    def _node(self, op_type, *operands, outputs=1, **attributes):
        name = self._unique(f"{self.scope}.{op_type}")
        formal = [port.name for port in onnx.defs.get_schema(op_type, OPSET).inputs]
        inputs = [
            x if isinstance(x, str) else self.constant(f"{name}.{formal[: i + 1][-1]}", x)
            for i, x in enumerate(operands)
        ]
        results = [name, *(f"{name}.{index}" for index in range(1, outputs))]
        self._nodes.append(helper.make_node(op_type, inputs, results, name, **attributes))
        return name if outputs == 1 else results

    def _unique(self, name):
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"

    def constant(self, name, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._initializers.append(numpy_helper.from_array(array, name := self._unique(name)))
        return name

    def input(self, name, dtype, *shape):
        self._inputs.append(port(name, dtype, shape))
        return name

    def normal(self, *shape, std=1.0):
        return self.rng.normal(0, std, shape)

    def kernel(self, *shape):
        return self.normal(*shape, std=np.sqrt(2 / np.prod(shape[1:])))

    def conv(self, x, *shape, stride=1, group=1, bias=True):
        """`shape` is the weight's. The padding keeps the size."""
        operands = [self.kernel(*shape), self.normal(shape[0], std=0.2)][: 1 + bias]
        pads, strides = [size // 2 for size in shape[2:]] * 2, [stride] * len(shape[2:])
        return self.Conv(x, *operands, pads=pads, strides=strides, group=group)

    def dense(self, x, inputs, outputs):
        product = self.MatMul(x, self.normal(inputs, outputs, std=inputs**-0.5))
        return self.Add(product, self.normal(outputs, std=0.2))

    def subgraph(self, scope, body, inputs=(), dtypes=(np.float32,)):
        """`body` gets the names of `inputs`, and returns a result for each of `dtypes`."""
        outer = self.scope, self._nodes
        self.scope, self._nodes = scope, []
        results = body(*(value.name for value in inputs))
        results = [results] if isinstance(results, str) else results
        outputs = [port(*pair, None) for pair in zip(results, dtypes, strict=True)]
        graph = helper.make_graph(self._nodes, scope, inputs, outputs)
        self.scope, self._nodes = outer
        return graph

    def branch(self, condition, **sides):
        """An If. The two keywords name its branches, the one for true first."""
        then, otherwise = (self.subgraph(scope, body) for scope, body in sides.items())
        return self.If(condition, then_branch=then, else_branch=otherwise)

    def model(self, **outputs):
        """Each output is (tensor, dtype, *shape), and takes the keyword as its name."""
        names = {tensor: name for name, (tensor, *_) in outputs.items()}
        for node in self._nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        ports = [port(name, dtype, shape) for name, (_, dtype, *shape) in outputs.items()]
        graph = helper.make_graph(self._nodes, "model", self._inputs, ports, self._initializers)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        onnx.checker.check_model(model, full_check=True)
        return model


def port(name, dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
