"""Full-size models with seeded weights, built on the spot."""

import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from irconv.files.protobuf import header

RANDOM = np.random.default_rng(0)


def weights(*shape):
    """Scaled so that a layer keeps the size of its input."""
    fan_in = np.prod(shape[1:])
    return (RANDOM.random(shape, np.float32) - np.float32(0.5)) * np.float32((12 / fan_in) ** 0.5)


def caffe_vgg16(folder: Path) -> list[Path]:
    def field(number, payload):
        return header(number, len(payload)) + payload

    def blob(*shape):
        sizes = b"".join(header(1, size)[1:] for size in shape)  # each a varint
        return field(7, field(5, weights(*shape).tobytes()) + field(7, field(1, sizes)))

    def layer(name, kind, options="", *shape):
        nonlocal top
        lines.append(
            f'layer {{ name: "{name}" type: "{kind}" bottom: "{top}" top: "{name}" {options} }}'
        )
        top = name
        if shape:
            named = field(1, name.encode()) + field(2, kind.encode())
            file.write(field(100, named + blob(*shape) + blob(shape[0])))

    lines, top, width = ['input: "data" input_shape { dim: [1, 3, 224, 224] }'], "data", 3
    paths = [folder / "vgg16.prototxt", folder / "vgg16.caffemodel"]
    with paths[1].open("wb") as file:
        for stage, (filters, count) in enumerate(
            [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1
        ):
            for index in range(1, count + 1):
                options = f"convolution_param {{ num_output: {filters} kernel_size: 3 pad: 1 }}"
                layer(f"conv{stage}_{index}", "Convolution", options, filters, width, 3, 3)
                layer(f"relu{stage}_{index}", "ReLU")
                width = filters
            layer(f"pool{stage}", "Pooling", "pooling_param { kernel_size: 2 stride: 2 }")
        for number, (units, width) in enumerate([(4096, 25088), (4096, 4096), (1000, 4096)], 6):
            options = f"inner_product_param {{ num_output: {units} }}"
            layer(f"fc{number}", "InnerProduct", options, units, width)
            layer(*(("prob", "Softmax") if number == 8 else (f"relu{number}", "ReLU")))
    paths[0].write_text("\n".join(lines))
    return paths


class _Darknet:
    """Writes each section, and its weights, as it is added. Methods return the section's index."""

    def __init__(self, file):
        self.file, self.widths = file, []
        self.sections = ["[net]\nwidth=608\nheight=608\nchannels=3"]
        file.write(struct.pack("<iiiq", 0, 2, 5, 0))

    def add(self, kind, width=None, **options):
        self.sections.append("\n".join([f"[{kind}]", *(f"{k}={v}" for k, v in options.items())]))
        self.widths.append(width or self.widths[-1])
        return len(self.widths) - 1

    def conv(self, filters, size=1, stride=1, activation="leaky"):
        is_normed = activation != "linear"
        statistics = [np.ones, np.zeros, np.ones] * is_normed
        for fill in np.zeros, *statistics:
            self.file.write(fill(filters, np.float32))
        self.file.write(weights(filters, (self.widths or [3])[-1], size, size))
        options = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        options |= {"activation": activation, "batch_normalize": int(is_normed)}
        return self.add("convolutional", filters, **options)

    def route(self, *layers):
        width = sum(self.widths[layer] for layer in layers)
        return self.add("route", width, layers=",".join(map(str, layers)))

    def stage(self, filters, blocks):
        inner = filters if blocks == 1 else filters // 2
        start = self.conv(filters, 3, 2, "mish")
        side = self.conv(inner, activation="mish")
        self.route(start)
        self.conv(inner, activation="mish")
        for _ in range(blocks):
            self.conv(filters // 2, activation="mish")
            self.conv(inner, 3, activation="mish")
            self.add("shortcut", **{"from": -3})
        self.route(self.conv(inner, activation="mish"), side)
        return self.conv(filters, activation="mish")

    def mix(self, filters, count=5):
        return [self.conv(filters * (1 + i % 2), 1 + i % 2 * 2) for i in range(count)][-1]

    def head(self, filters, first):
        self.conv(2 * filters, 3)
        self.conv(255, activation="linear")
        mask = ",".join(str(first + index) for index in range(3))
        self.add("yolo", mask=mask, anchors=",".join(["32"] * 18), classes=80, num=9)


def darknet_yolov4(folder: Path) -> list[Path]:
    paths = [folder / "yolov4.cfg", folder / "yolov4.weights"]
    with paths[1].open("wb") as file:
        net = _Darknet(file)
        net.conv(32, 3, activation="mish")
        stages = [net.stage(64 << i, blocks) for i, blocks in enumerate([1, 2, 8, 8, 4])]
        pooled = [net.mix(512, 3)]
        for size in 5, 9, 13:
            if size > 5:
                net.route(pooled[0])
            pooled.append(net.add("maxpool", size=size, stride=1))
        net.route(*reversed(pooled))
        levels = [net.mix(512, 3)]
        for filters, lateral in (256, stages[3]), (128, stages[2]):
            net.conv(filters)
            grown = net.add("upsample", stride=2)
            net.route(lateral)
            net.route(net.conv(filters), grown)
            levels.append(net.mix(filters))
        net.head(128, 0)
        last = levels[2]
        for filters, earlier, first in (256, levels[1], 3), (512, levels[0], 6):
            net.route(last)
            net.route(net.conv(filters, 3, 2), earlier)
            last = net.mix(filters)
            net.head(filters, first)
    paths[0].write_text("\n\n".join(net.sections) + "\n")
    return paths


def _save(path, nodes, tensors, shape):
    ports = [helper.make_tensor_value_info(n, 1, shape) for n in ("t0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, path.stem, ports[:1], ports[1:], tensors)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return path


def huge_dense(folder: Path, width: int = 4096, layers: int = 48) -> Path:
    """3.2 GB, in tensors of 67 MB."""
    nodes, tensors = [], []
    with (folder / "huge.bin").open("wb") as file:
        for index in range(layers):
            tensor = onnx.TensorProto(name=f"fc{index}.weight", data_type=1, dims=[width, width])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in ("location", "huge.bin"), ("offset", str(file.tell())):
                tensor.external_data.add(key=key, value=value)
            file.write(weights(width, width))
            tensors.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"t{index}", tensor.name], [f"t{index + 1}"]))
    return _save(folder / "huge.onnx", nodes, tensors, ["batch", width])


def long_chain(folder: Path, length: int) -> Path:
    """Residual blocks of four nodes."""
    nodes, tensors = [], []
    for start in range(0, length, 4):
        x, a, b, c, y = (f"t{start + step}" for step in range(5))
        kernel, gain = f"conv{start}.weight", f"gain{start}"
        tensors += [numpy_helper.from_array(weights(4, 4, 1, 1), kernel)]
        tensors += [numpy_helper.from_array(weights(4, 1, 1) / 100, gain)]
        steps = (
            ("Conv", [x, kernel], a),
            ("Tanh", [a], b),
            ("Mul", [b, gain], c),
            ("Add", [c, x], y),
        )
        nodes += [helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps]
    return _save(folder / f"chain{length}.onnx", nodes, tensors, ["batch", 4, 4, 4])


def small_chains(folder: Path, count: int) -> list[Path]:
    return [long_chain(folder, 4 * blocks) for blocks in range(1, count + 1)]
