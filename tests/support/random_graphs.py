"""Seeded random graphs that mix image operators with everything that moves axes.

Sizes come from a small set, so that C, H and W are often equal and a mixed-up axis still fits.
"""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.graphs import reference

SIZES = [1, 3, 4, 4, 4, 6]
BATCH = 5  # no other axis has this size, so it shows where the batch went


class RandomGraph:
    def __init__(self, seed):
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        count = self.random.choice([3, 4, 4, 4, 5])
        equal = [self.random.choice([3, 4])] * (count - 1)
        shape = [BATCH, *(equal if seed % 2 else self.random.choices(SIZES[1:], k=count - 1))]
        declared = ["N" if seed % 3 else BATCH, *shape[1:]]
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)
        self.shapes = {"x": shape}
        self.last = "x"

    def build(self, steps=9):
        moves = [self.convolve] * 3 + [self.pool, self.broadcast, self.join, self.normalise]
        moves += [
            self.transpose,
            self.reshape,
            self.reduce,
            self.along_axis,
            self.dense,
            self.resize,
        ]
        self.convolve(self.last, self.shapes[self.last])
        while len(self.nodes) < steps:
            name = self.last if self.random.random() < 0.85 else self.random.choice([*self.shapes])
            self.random.choice(moves)(name, self.shapes[name])
        read = {name for node in self.nodes for name in node.input}
        extra = self.random.choice([*self.shapes][1:])
        return self.model([name for name in self.shapes if name not in read or name == extra])

    def model(self, outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", [self.input], ports, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def add(self, op_type, *inputs, **attributes):
        self.last = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [self.last], **attributes))
        (result,) = reference(self.model([self.last]), [np.zeros(self.shapes["x"], np.float32)])
        self.shapes[self.last] = list(result.shape)

    def stored(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, low=-1.0):
        return self.stored(self.values.uniform(low, 1, shape).astype(np.float32))

    def ints(self, values):
        return self.stored(np.array(values, np.int64))

    def axis(self, shape):
        return self.random.randrange(1, len(shape)) - self.random.choice([0, len(shape)])

    def window(self, shape):
        kernel = [self.random.randint(1, min(size, 3)) for size in shape[2:]]
        pads = [self.random.randrange(size) for size in kernel * 2]
        return {
            "kernel_shape": kernel,
            "pads": pads,
            "strides": self.random.choices([1, 1, 2], k=len(kernel)),
        }

    def convolve(self, x, shape):
        if 3 <= len(shape) <= 5:
            window, group = self.window(shape), self.random.choice([1, 1, shape[1]])
            filters = self.random.choice(SIZES) if group == 1 else group
            if self.random.random() < 0.2 and math.prod(shape) < 2000:
                weight = self.weight(shape[1], filters // group, *window["kernel_shape"])
                self.add("ConvTranspose", x, weight, group=group, strides=window["strides"])
            else:
                weight = self.weight(filters, shape[1] // group, *window["kernel_shape"])
                self.add("Conv", x, weight, self.weight(filters), group=group, **window)

    def pool(self, x, shape):
        if 3 <= len(shape) <= 5:
            options = self.window(shape) | {"ceil_mode": self.random.randrange(2)}
            kind = self.random.choice(["MaxPool", "AveragePool", "GlobalAveragePool"])
            if kind == "AveragePool":
                options["count_include_pad"] = self.random.randrange(2)
            self.add(kind, x, **({} if kind.startswith("Global") else options))

    def resize(self, x, shape):
        if len(shape) == 4 and math.prod(shape) < 2000:
            scales = self.stored(np.float32([1, 1, *self.random.choices([1, 1.5, 2], k=2)]))
            self.add("Resize", x, "", scales, mode=self.random.choice(["nearest", "linear"]))

    def normalise(self, x, shape):
        weights = [self.weight(shape[1], low=low) for low in (-1, -1, -1, 0.5)]
        self.add("BatchNormalization", x, *weights)

    def broadcast(self, x, shape):
        sizes = [
            self.random.choice([1, size]) for size in shape[self.random.randrange(1, len(shape)) :]
        ]
        self.add(self.random.choice(["Add", "Mul", "Sub", "PRelu"]), x, self.weight(*sizes))

    def join(self, x, shape):
        def fits(other):
            return len(other) == len(shape) and all(
                a in (1, b) for a, b in zip(other, shape, strict=True)
            )

        other = self.random.choice([name for name, sizes in self.shapes.items() if fits(sizes)])
        if self.shapes[other] == shape and self.random.random() < 0.5:
            self.add("Concat", x, other, axis=self.axis(shape))
        else:
            self.add(self.random.choice(["Add", "Max"]), other, x)

    def transpose(self, x, shape):
        self.add(
            "Transpose", x, perm=[0, *self.random.sample(range(1, len(shape)), len(shape) - 1)]
        )

    def reshape(self, x, shape):
        at, sizes = self.random.randrange(1, len(shape)), list(shape)
        if self.random.random() < 0.5:
            sizes[at : at + 2] = [math.prod(sizes[at : at + 2])]
        elif len(shape) < 5:
            part = self.random.choice([n for n in (1, 2, 3) if sizes[at] % n == 0])
            sizes[at : at + 1] = [part, sizes[at] // part]
        self.add("Reshape", x, self.ints([self.random.choice([0, -1]), *sizes[1:]]))

    def reduce(self, x, shape):
        kind, keep = self.random.choice(["ReduceMean", "ReduceMax"]), self.random.randrange(2)
        self.add(kind, x, self.ints([self.axis(shape)]), keepdims=keep or len(shape) == 2)

    def along_axis(self, x, shape):
        axis = self.axis(shape)
        match self.random.randrange(5):
            case 0:
                self.add("Softmax", x, axis=axis)
            case 1:
                self.add("Slice", x, *map(self.ints, ([-1], [-99], [axis], [-2])))
            case 2:
                self.add(
                    "Pad",
                    x,
                    self.ints([1, 2]),
                    "",
                    self.ints([axis]),
                    mode=self.random.choice(["constant", "edge"]),
                )
            case 3:
                self.add("Gather", x, self.ints([-1, 0, 0]), axis=axis)
            case 4 if len(shape) < 5:
                self.add("Unsqueeze", x, self.ints([axis]))

    def dense(self, x, shape):
        if self.random.random() < 0.5:
            self.add("Flatten", x)
            x, shape = self.last, self.shapes[self.last]
        self.add("MatMul", x, self.weight(shape[-1], self.random.choice(SIZES)))
