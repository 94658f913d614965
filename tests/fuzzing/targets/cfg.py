"""A Darknet cfg. Its weights are made to fit it, and its comments choose the options."""

import functools
import re
import struct

import numpy as np

import irconv
from irconv.frontends.darknet.layers import TRANSLATORS
from tests.frontends.darknet import cases
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import mutate_text, number

MAX_WEIGHT_BYTES = 1 << 20
HEADER = struct.pack("<4i", 0, 1, 0, 0)
OPTIONS = {
    b"#pjreddie": {"dialect": "pjreddie"},
    b"#singleshotpose": {"dialect": "singleshotpose"},
    b"#free": {"input_shape": "input=n,3,h,w"},
    b"#cut": {"outputs": "convolutional_0"},
    b"#start": {"inputs": "convolutional_0", "input_shape": "convolutional_0=n,4,h,w"},
    b"#boxes": {"decode_boxes": True},
}
RARE_KEYS = b"""inputs background extra flatten reverse alpha beta scale classfix coords side
    dontload dropblock num_keypoints share_index groups group_id padding weights_type""".split()


@functools.cache
def seeds():
    found = []
    for name, network in cases.NETWORKS.items():
        net, *layers = network.strip().splitlines()
        comments = f"#{cases.dialect(name)}\n" + "#boxes\n" * (name in cases.DETECTORS)
        parts = [layers, *([layer] for layer in layers)]
        found += [(comments + cases.cfg_text("\n".join([net, *part]))).encode() for part in parts]
    return found


@functools.cache
def sections_by_heading():
    found = {f"[{kind}]".encode(): [] for kind in [*TRANSLATORS, "lstm"]}
    for section in re.findall(rb"^\[[^[]*", b"".join(seeds()), re.MULTILINE):
        heading, *lines = section.split()
        found.setdefault(heading, []).extend(line for line in lines if b"=" in line)
    return found


def mutate(data, rng):
    known, choice = sections_by_heading(), rng.random()
    headings = list(re.finditer(rb"^\[\w+\]", data, re.MULTILINE))
    if choice < 0.05:
        return rng.choice(list(OPTIONS)) + b"\n" + data
    if choice < 0.2 or not headings:
        heading = rng.choice(list(known))
        lines = rng.sample(known[heading], min(len(known[heading]), rng.randrange(4)))
        return b"\n".join([data, heading, *lines])
    heading = rng.choice(headings)
    lines = known.get(heading[0]) or [b"layers=-1"]
    if choice < 0.6:  # an option right after the heading overrides a later one
        key = rng.choice([rng.choice(lines).partition(b"=")[0], rng.choice(RARE_KEYS)])
        line = rng.choice([rng.choice(lines), key + b"=" + number(rng).encode()])
        return data[: heading.end()] + b"\n" + line + data[heading.end() :]
    return mutate_text(data, rng, lines, [name.strip(b"[]") for name in known])


def run(data, folder):
    source, weights = folder / "net.cfg", folder / "net.weights"
    source.write_bytes(data)
    weights.write_bytes(HEADER)
    (folder / "words.tree").write_text(cases.TREE)
    options = {"from_": "darknet", "weights": weights}
    for comment, chosen in OPTIONS.items():
        options |= chosen if comment in data else {}
    try:
        return check_source(source, **options)
    except irconv.InputError as error:
        needed = re.search(r"the cfg needs (?:at least )?([\d,]+) bytes", str(error))
        if not needed or (size := int(needed[1].replace(",", ""))) > MAX_WEIGHT_BYTES:
            raise
    weights.write_bytes(HEADER + np.full((size - len(HEADER)) // 4, 0.5, "<f4").tobytes())
    return check_source(source, **options)
