"""Record weights, inputs and outputs for the prototxts in recorded/.

    python -m tests.frontends.caffe.record caffe     # under a Python that has Caffe 1.0
    python -m tests.frontends.caffe.record opencv    # fork_*.prototxt, under one that has OpenCV 4

Comments at the top of a prototxt steer this script and the test:

    # again: data=3,2,9,7     run once more at these sizes
    # free: data=N,2,H,W      the test converts with this --input-shape
    # blobs: conv 4,1,3,3 4   the weights to make up for OpenCV
"""

import re
import sys
from pathlib import Path

import numpy as np

from tests.frontends.caffe import wire
from tests.support.edge_values import FLOATS

FOLDER = Path(__file__).parent / "recorded"


def directives(path, name):
    return [line.split() for line in re.findall(rf"^# {name}: (.*)", path.read_text(), re.M)]


def sizes(text):
    return [int(size) for size in text.split(",")]


def sample(rng, name, shape):
    if name in ("cont", "selector"):
        return (np.arange(np.prod(shape)).reshape(shape) % 3 != 0).astype(float)
    if name in ("indices", "ties"):
        return rng.randint(0, 2, shape)
    if name == "edges":
        return FLOATS.reshape(shape)
    if name == "flat":  # each item has one value throughout, and none has a square that overflows
        return np.repeat([0, 1e-30, -1e-12, 2, -(2**20)], np.prod(shape[1:])).reshape(shape)
    if name == "rois":
        corners = np.sort(rng.uniform(-4, 40, (shape[0], 2, 2)), axis=1).reshape(-1, 4)
        return np.column_stack([rng.randint(0, 2, shape[0]), corners])
    return rng.uniform(0 if name == "scores" else -1, 1, shape)


class Caffe:
    def __init__(self, path, rng):
        import caffe

        self.net = caffe.Net(str(path), caffe.TEST)
        for layer in self.net.layers:
            low = 0.2 if layer.type == "BatchNorm" else -1
            for blob in layer.blobs:
                blob.data[...] = rng.uniform(low, 1, blob.data.shape)
        if self.net.params:
            self.net.save(str(path.with_suffix(".caffemodel")))
        self.path = path
        self.shapes = {name: self.net.blobs[name].data.shape for name in self.net.inputs}

    def run(self, inputs):
        import caffe

        net = caffe.Net(str(self.path), caffe.TEST)  # a new one, as recurrent layers keep state
        net.share_with(self.net)
        for name, array in inputs.items():
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data[...] = array
        return {name: array.copy() for name, array in net.forward().items()}


class OpenCV:
    def __init__(self, path, rng):
        layers = [
            wire.layer(name, *(rng.uniform(-1, 1, sizes(shape)) for shape in shapes))
            for name, *shapes in directives(path, "blobs")
        ]
        self.files = [str(path)]
        if layers:
            path.with_suffix(".caffemodel").write_bytes(b"".join(layers))
            self.files.append(str(path.with_suffix(".caffemodel")))
        found = re.findall(r'input: "(\w+)" input_shape { dim: \[(.*?)\]', path.read_text())
        self.shapes = {name: sizes(shape) for name, shape in found}

    def run(self, inputs):
        import cv2

        net = cv2.dnn.readNetFromCaffe(*self.files)
        for name, array in inputs.items():
            net.setInput(array, name)
        names = net.getUnconnectedOutLayersNames()
        results = net.forward(names)
        return {name: self.as_in_caffe(name, results[i]) for i, name in enumerate(names)}

    @staticmethod
    def as_in_caffe(name, array):
        """OpenCV pads its detections with zeros, and does not always order them by label."""
        if not name.startswith("detections"):
            return array
        rows = [row for row in array[0, 0] if row[2] > 0]
        return np.array([[sorted(rows, key=lambda row: (row[0], row[1], -row[2]))]])


def record(path, reference):
    rng = np.random.RandomState(0)
    net, arrays = reference(path, rng), {}
    for run, changes in enumerate([[], *directives(path, "again")]):
        shapes = dict(net.shapes)
        shapes.update((word.split("=")[0], sizes(word.split("=")[1])) for word in changes)
        inputs = {k: sample(rng, k, shapes[k]).astype(np.float32) for k in sorted(shapes)}
        arrays.update((f"{run} in {name}", array) for name, array in inputs.items())
        arrays.update((f"{run} out {name}", array) for name, array in net.run(inputs).items())
    np.savez_compressed(str(path.with_suffix(".npz")), **arrays)


if __name__ == "__main__":
    chosen = {"caffe": Caffe, "opencv": OpenCV}[sys.argv[1]]
    for prototxt in sorted(FOLDER.glob("*.prototxt")):
        if prototxt.name.startswith("fork_") == (chosen is OpenCV):
            record(prototxt, chosen)
