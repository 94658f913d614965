"""Write recorded.npz, by running cases.py's networks in the real Darknets. irconv takes no part.

Build both for the CPU as libraries (AlexeyAB/darknet 59596d7, pjreddie/darknet 61c9d02), then:

    cc -DALEXEYAB -I ALEXEYAB/include tests/frontends/darknet/record.c ALEXEYAB/libdarknet.so \
        -lm -o alexeyab
    cc -I PJREDDIE/include tests/frontends/darknet/record.c PJREDDIE/libdarknet.so -lm -o pjreddie
    python -m tests.frontends.darknet.record ./alexeyab ./pjreddie
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.frontends.darknet import cases
from tests.support.edge_values import FLOATS

HEADS = ("yolo", "Gaussian_yolo", "region", "detection")
LONG_NAMES = {"conv": "convolutional", "lrn": "normalization"}


def record(name, program, folder):
    net, *sections = [line.split() for line in cases.ALL[name].strip().splitlines()]
    shape = [int(option.partition("=")[2]) for option in net[1:]]
    inputs = np.random.default_rng(0).random([2, *shape], np.float32)
    if name == "edge_values":
        inputs = np.stack([FLOATS, FLOATS * 0.45]).reshape(inputs.shape)
    layers = [(index, kind) for index, (kind, *_) in enumerate(sections) if kind != "cost"]
    outputs = {layer: [] for layer in [x for x in layers if x[1] in HEADS] or layers[-1:]}
    is_detector = name in cases.DETECTORS or name in cases.SUPPRESSIONS
    thresholds = [str(t) for t in cases.THRESHOLDS.values() if is_detector]
    cases.write(folder, cases.ALL[name], b"")
    detections = []
    for number, image in enumerate(inputs):
        image.tofile(folder / "input")
        subprocess.run([program, *thresholds], cwd=folder, check=True, capture_output=True)
        for (index, kind), results in outputs.items():
            is_channels_last = kind == "region" and name in cases.ALEXEYAB
            results.append(read_output(folder / str(index), is_channels_last, sections[index]))
        if thresholds:
            detections += read_detections(folder / "detections", number)
    return {
        "weights": np.fromfile(folder / "net.weights", np.uint8),
        "input": inputs,
        "detections": np.array(detections, np.float32),
    } | {f"{LONG_NAMES.get(kind, kind)}_{i}": np.stack(y) for (i, kind), y in outputs.items()}


def read_output(path, is_channels_last, section):
    numbers = np.fromfile(path, np.float32)
    height, width, values = int(numbers[0]), int(numbers[1]), numbers[2:]
    if not is_channels_last:
        return values.reshape(-1, height, width) if height else values
    # AlexeyAB's [region] also leaves the logistic of x and y to its decoder.
    anchors = int(dict(option.split("=") for option in section[1:])["num"])
    values = values.reshape(height, width, anchors, -1)
    values[..., :2] = 1 / (1 + np.exp(-values[..., :2]))
    return values.reshape(height, width, -1).transpose(2, 0, 1)


def read_detections(path, image):
    rows = sorted(np.fromfile(path, np.float32).reshape(-1, 6), key=lambda row: -row[1])
    return [
        (image, label, score, x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        for label, score, x, y, w, h in rows
    ]


def main(alexeyab, pjreddie):
    arrays = {}
    for name in cases.ALL:
        program = Path(pjreddie if name in cases.PJREDDIE else alexeyab).resolve()
        with tempfile.TemporaryDirectory() as folder:
            results = record(name, program, Path(folder))
        arrays |= {f"{name}/{key}": array for key, array in results.items()}
    np.savez_compressed(cases.RECORDED, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
