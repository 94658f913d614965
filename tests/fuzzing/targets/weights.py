"""A Darknet .weights file, after two bytes that choose the cfg and the options."""

import math
import struct

from tests.frontends.darknet import cases
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import INTEGERS, mutate_bytes

NAMES = list(cases.NETWORKS)
OPTIONS = [{}, {"outputs": "convolutional_0"}, {"dialect": "singleshotpose"}, {"from_": None}]
FLOATS = [struct.pack("<f", x) for x in (0, -1, -1e-6, 1e-45, 3e38, math.inf, -math.inf, math.nan)]


def seeds():
    files = [cases.recorded(name)["weights"].tobytes() for name in NAMES]
    return [bytes([index, 0]) + data for index, data in enumerate(files)]


def mutate(data, rng):
    choice, words = rng.random(), max(len(data) // 4, 1)
    if choice < 0.1:
        return data[:1] + rng.randbytes(1) + data[2:]
    if choice < 0.3:
        return mutate_bytes(data, rng)
    if choice < 0.5:  # the header
        start, new = rng.randrange(5), struct.pack("<I", rng.choice(INTEGERS) % 2**32)
    else:
        start = rng.randrange(words)
        new = rng.choice([*FLOATS, rng.randbytes(4)]) * min(rng.choice([1, 1, 30]), words - start)
    return data[: 2 + 4 * start] + new + data[2 + 4 * start + len(new) :]


def run(data, folder):
    network, choice = data[:2].ljust(2, b"\0")
    name = NAMES[network % len(NAMES)]
    source = cases.write(folder, cases.NETWORKS[name], data[2:])
    options = {"dialect": cases.dialect(name), "from_": "darknet"} | OPTIONS[choice % len(OPTIONS)]
    return check_source(source.with_suffix(".weights"), **options)
