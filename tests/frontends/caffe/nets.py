"""Small networks for the tests of files, ports and errors."""

import numpy as np
import pytest

import irconv
from irconv import events
from irconv.runtime.sessions import open_session
from tests.frontends.caffe import wire
from tests.support.graphs import random

INPUT = 'input: "data" input_shape { dim: [2, 3, 4, 4] }\n'
CONV = """layer {
  name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 2 kernel_size: 1 }
}
"""
NET = INPUT + CONV
WEIGHT, BIAS, IMAGES = random(2, 3, 1, 1), random(2), random(2, 3, 4, 4)
WEIGHTS = wire.layer("conv", WEIGHT, BIAS)
CONVOLVED = np.einsum("nchw,oc->nohw", IMAGES, WEIGHT[:, :, 0, 0]) + BIAS[:, None, None]


def layer(name, kind, bottoms, more="", tops=None):
    ports = [f'bottom: "{bottom}"' for bottom in bottoms.split()]
    ports += [f'top: "{top}"' for top in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {more} }}\n'


def write(folder, text=NET, weights=WEIGHTS):
    """The path of the prototxt. The weights lie beside it."""
    if weights is not None:
        (folder / "net.caffemodel").write_bytes(weights)
    path = folder / "net.prototxt"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def load(path, **options):
    """The model, and the warnings about it as one text."""
    warnings = []
    with events.on_warning(warnings.append):
        return irconv.load(path, **options), "\n".join(warnings)


def run(path, *inputs, **options):
    return open_session(load(path, **options)[0])(inputs or [IMAGES])


def refusal(path, error=irconv.InputError, **options):
    with pytest.raises(error) as caught:
        load(path, **options)
    return str(caught.value)


def ports(values):
    return {value.name: [getattr(size, "value", size) for size in value.shape] for value in values}
