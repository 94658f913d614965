"""A caffemodel: as a network, as the weights of the prototxt that it names, or as weights alone."""

import contextlib
import struct

import numpy as np

from irconv.files.protobuf import WireError
from irconv.frontends.caffe.alone import read_alone
from tests.frontends.caffe import wire
from tests.frontends.caffe.record import FOLDER
from tests.fuzzing import caffe_nets
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import mutate_bytes

PROTOTXTS = {path.stem.encode(): path for path in sorted(FOLDER.glob("*.prototxt"))}
ALONE = wire.field(1, "alone")
ONES = np.ones((2, 2), np.float32)
BLOB_FORMS = [
    wire.legacy_dims(ONES) + (b"\x2d" + struct.pack("<f", 1)) * ONES.size,
    wire.field(7, wire.shape(ONES.shape)) + wire.field(8, ONES.astype("<f8").tobytes()),
    wire.blob(ONES) + wire.field(6, ONES.tobytes()),
]


def seeds():
    found = [ALONE + wire.layer("fc", blob, ONES[0]) for blob in BLOB_FORMS]
    for name, path in PROTOTXTS.items():
        if (weights := path.with_suffix(".caffemodel")).exists():
            data = weights.read_bytes()
            found += [wire.field(1, name) + data, ALONE + data]
            net = caffe_nets.from_wire(data)
        else:
            net = caffe_nets.from_text(path.read_bytes())
        found += map(caffe_nets.to_wire, caffe_nets.single_layers(net))
    return found


def mutate(data, rng):
    if rng.random() < 0.8:
        with contextlib.suppress(WireError):
            return caffe_nets.to_wire(caffe_nets.mutate(caffe_nets.from_wire(data), rng))
    return mutate_bytes(data, rng)


def run(data, folder):
    source = folder / "net.caffemodel"
    source.write_bytes(data)
    if data.startswith(ALONE):
        for value in read_alone(source).model.graph.initializers.values():
            assert value.const_value.numpy().shape == tuple(value.shape)
        return "valid weights"
    for name, path in PROTOTXTS.items():
        if data.startswith(wire.field(1, name)):
            (folder / path.name).write_bytes(path.read_bytes())
            return check_source(folder / path.name, weights=source)
    return check_source(source, from_="caffe", **caffe_nets.options_of(data))
