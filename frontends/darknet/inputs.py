"""The shapes that enter the network: the cfg's own, or those of `--input-shape`.

Sections are translated at fixed sizes, at which they can be checked as Darknet checks them. A
free height or width takes the cfg's until then, and is freed at the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from irconv.errors import InputError
from irconv.graph.build import Builder
from irconv.graph.dims import dims, is_static, set_dims
from irconv.graph.inference import infer_shapes
from irconv.options import Reading
from irconv.options.values import Shape

from .cfg import Section
from .layer import INPUT, DarknetLayer, sizes
from .weights import MAX_ELEMENTS

_TRIAL_SIZE = 128  # for a free axis whose size nothing tells


class Inputs:
    def __init__(self, b: Builder, net: Section, options: Reading) -> None:
        self._b, self._options = b, options
        self._wanted: dict[ir.Value, Shape] = {}
        self.is_free = not all(is_static(shape[1:]) for shape in options.input_shapes.values())
        self.image = b.input(INPUT, None)
        declared = _declared(net, is_needed=INPUT not in options.input_shapes)
        self._enter(self.image, INPUT, declared)

    def restart_at(self, layer: DarknetLayer) -> None:
        """Go on from the given shape, where `--inputs` is to cut the network."""
        if layer.name in self._options.inputs and layer.name in self._options.input_shapes:
            known = () if layer.result.shape is None else sizes(layer.result)
            (layer.result,) = self._b.refuse(None, [layer.result])
            layer.result.type = self.image.type
            self._enter(layer.result, layer.name, known)

    def free_sizes(self, layers: Sequence[DarknetLayer]) -> None:
        """Free the axes that were given as words, and fail the layers that need them fixed."""
        if not self.is_free:
            return
        for value, shape in self._wanted.items():
            set_dims(value, shape)
        infer_shapes(self._b.model)
        for layer in layers:
            if not all(is_static((dims(value) or ())[1:]) for value in layer.sized):
                layer.error = layer.error or layer.options.error(
                    "It works at only one height and width.\n"
                    "Give numbers in --input-shape, or cut the network before it with --outputs."
                )

    def _enter(self, value: ir.Value, name: str, known: Sequence[int]) -> None:
        shape = self._options.input_shapes.get(name, ("batch", *known))
        if len(shape) - 1 not in ([len(known)] if known else [1, 3]):
            form = "N,C" if len(known) == 1 else "N,C,H,W"
            raise InputError(f"--input-shape for {name} has {len(shape)} axes. Give {form}.")
        if isinstance(shape[1], str) or (known and known[0] and shape[1] != known[0]):
            wanted = known[0] if known and known[0] else "a number"
            raise InputError(f"--input-shape gives {name} {shape[1]} channels. It needs {wanted}.")
        pairs = zip(shape[1:], known or [0, 0, 0], strict=False)
        trial = [size if isinstance(size, int) else own or _TRIAL_SIZE for size, own in pairs]
        if math.prod(trial) >= MAX_ELEMENTS:
            raise InputError(f"The shape of {name}, {trial}, is too large for Darknet.")
        set_dims(value, [shape[0], *trial])
        self._wanted[value] = shape


def _declared(net: Section, *, is_needed: bool) -> list[int]:
    """(C, H, W), with 0 for what the cfg leaves out; or (C,) for a network that reads vectors."""
    keys = ("channels", "height", "width")
    shape = [net.integer(key, 0, least=0) for key in keys]
    if not any(shape) and (inputs := net.integer("inputs", 0, least=0)):
        return [inputs]
    if is_needed and not all(shape):
        raise net.error(
            f"It gives no {keys[shape.index(0)]}.\n"
            f"Add that option, in lower case, or give --input-shape {INPUT}=1,C,H,W."
        )
    return shape
