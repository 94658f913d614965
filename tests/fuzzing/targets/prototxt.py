"""A prototxt. Its weights are made to fit it, so that a changed layer is still translated."""

import contextlib
import math
from unittest import mock

import numpy as np

import irconv
from irconv.commands import load
from irconv.frontends.caffe.blobs import Blob
from irconv.frontends.caffe.weights import Weights
from irconv.options import Reading
from tests.frontends.caffe import wire
from tests.frontends.caffe.record import FOLDER
from tests.fuzzing import caffe_nets
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import mutate_text

MAX_WEIGHTS = 100_000
SYNTAX = [
    b"{",
    b"}",
    b"<",
    b">",
    b"[",
    b"]",
    b"[a.b]: 1",
    b"a: [1, {}]",
    rb"""a: '\x41\101' "\n";""",
]
OTHERS = [
    b"""layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TEST }
          data_param { batch_size: 2 } transform_param { crop_size: 4 mean_value: 1 } }
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { name: "w" }
          convolution_param { num_output: 1 kernel_size: 1 bias_term: false }
          blobs { shape { dim: [1, 1, 1, 1] } data: 2 } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["conv", "label"] top: "loss" }""",
    b"""layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 2, 4, 4] } } }
        layer { name: "pool" type: "Pooling" bottom: "data" top: ["pool", "mask"]
          pooling_param { kernel_size: 2 stride: 2 } }
        layer { name: "up" type: "Upsample" bottom: ["pool", "mask"] top: "conv" }""",
]


def seeds():
    texts = [path.read_bytes() for path in sorted(FOLDER.glob("*.prototxt"))]
    nets = [net for text in texts for net in caffe_nets.single_layers(caffe_nets.from_text(text))]
    return [*OTHERS, *map(caffe_nets.to_text, nets)]


def mutate(data, rng):
    if rng.random() < 0.85:
        with contextlib.suppress(irconv.Error):
            return caffe_nets.to_text(caffe_nets.mutate(caffe_nets.from_text(data), rng))
    return mutate_text(data, rng, SYNTAX)


def run(data, folder):
    source, options = folder / "net.prototxt", caffe_nets.options_of(data)
    source.write_bytes(data)
    try:
        return check_source(source, from_="caffe", **options)
    except irconv.InputError as error:
        if "it needs weights" not in str(error):
            raise
    layers = [wire.layer(name, *blobs) for name, blobs in fitting_weights(source).items()]
    (folder / "net.caffemodel").write_bytes(b"".join(layers))
    return check_source(source, from_="caffe", **options)


def fitting_weights(source):
    """Each layer's blobs, in the shapes that it asks for."""
    asked = {}

    def blob(self, layer, index, shape):
        if len(shape) > 32 or not all(0 < n <= MAX_WEIGHTS for n in [*shape, math.prod(shape)]):
            raise irconv.InputError("no such weights are made")
        ones = asked.setdefault(layer.name, {})[index] = np.ones(shape, np.float32)
        return Blob(ones.shape, ones.ravel(), ones.size)

    with mock.patch.object(Weights, "blob", blob):
        load.read_with_refusals(Reading(source, format="caffe"))
    return {name: [blobs[index] for index in sorted(blobs)] for name, blobs in asked.items()}
