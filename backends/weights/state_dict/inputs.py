"""Give the source's inputs to the parameters of a module that does not record its own."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from irconv.frontends.pytorch.inputs import Parameters, find_inputs, parameters_of
from irconv.frontends.pytorch.network import Input, Network
from irconv.options import Reading

_OPTIONAL = {
    "attention_mask": "mask|pad",
    "pixel_mask": "mask|pad",
    "token_type_ids": "type|seg",
}
"""The inputs that a Hugging Face model can do without, and what others call them."""


def borrowed_inputs(network: Network, source: Reading) -> list[Input]:
    names, declared = list(source.input_shapes), parameters_of(network.module)
    if all(name in declared.names for name in names):
        return find_inputs(network, source)
    if _OPTIONAL.keys().isdisjoint(names):
        places = {name: f"input_{index}" for index, name in enumerate(names)}
        return find_inputs(network, _renamed(source, places))
    places = _places(names, declared)
    originals = {place: name for name, place in places.items()}
    ports = find_inputs(network, _renamed(source, places))
    return [dataclasses.replace(port, name=originals[port.name]) for port in ports]


def _places(names: Sequence[str], declared: Parameters) -> dict[str, str]:
    """By name, then by a word in it, then by order. An optional mask may be of any kind."""
    places = {name: name for name in names if name in declared.names}

    def free(parameters: Sequence[str]) -> list[str]:
        return [each for each in parameters if each not in places.values()]

    for name in (name for name in names if name in _OPTIONAL and name not in places):
        candidates = free(declared.required if "mask" in name else declared.names)
        if alike := [x for x in candidates if re.search(_OPTIONAL[name], x)]:
            places[name] = alike[0]
    needed = [name for name in names if name not in _OPTIONAL and name not in places]
    places |= zip(needed, free(declared.names), strict=False)
    others = [name for name in names if name not in places]
    return places | dict(zip(others, free(declared.required), strict=False))


def _renamed(options: Reading, names: dict[str, str]) -> Reading:
    shapes, types = options.input_shapes, options.input_types
    return dataclasses.replace(
        options,
        input_shapes={names[name]: shapes[name] for name in shapes if name in names},
        input_types={names[name]: types[name] for name in types if name in names},
    )
