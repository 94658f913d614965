"""A module does not say what it takes. Learn it from --input-shape, --sample, or its file."""

from __future__ import annotations

import dataclasses
import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import torch

from irconv.errors import InputError, NoShapesError
from irconv.files.arrays import is_numpy_file, read_arrays
from irconv.graph.dims import evaluate, names_in
from irconv.graph.read import Array
from irconv.graph.unread import suggestion
from irconv.limits import LimitError
from irconv.options import Reading

from .network import Input, Network, to_tensor
from .sums import hinted_sizes, named_axes

_TYPES = "float32 float16 float64 bfloat16 int64 int32 int16 int8 uint8 bool"
# Sizes to trace dynamic axes at: a first one, and the step to each further axis.
_PLANS = ((64, 32), (16, 8), (224, 32), (64, 0), (224, 0), (32, 0), (8, 0), (512, 0), (3, 0))
MAX_ELEMENTS = 1 << 24
"""Of inputs at sizes that irconv chooses."""
_MAX_TRACED_ELEMENTS = 1 << 28


@dataclasses.dataclass(frozen=True)
class Parameters:
    """Those of `forward`."""

    names: list[str]
    required: list[str]
    takes_any: bool = False
    """Whether it has `**kwargs`."""


def find_inputs(network: Network, options: Reading) -> list[Input]:
    """Names that `forward` has go to those parameters; any others go by their order."""
    if network.recorded_inputs:
        return [_with_options(port, options) for port in network.recorded_inputs]
    declared = parameters_of(network.module)
    parameters, required = declared.names, declared.required
    arrays = _sample(options, parameters)
    given = [name for name in options.input_shapes if name not in options.inputs]
    names = list(dict.fromkeys([*arrays, *given]))
    is_named = any(name in parameters for name in names)
    if is_named and not declared.takes_any:
        for name in (name for name in names if name not in parameters):
            raise InputError(
                f"{network.description} has no input {name}.{suggestion(name, parameters)}\n"
                f"Its forward takes {', '.join(parameters)}."
            )
    lacking = [n for n in required if n not in names] if is_named else required[len(names) :]
    if lacking or not names:
        flags = " ".join(f"--input-shape {name}=..." for name in lacking or parameters[:1] or ["x"])
        raise NoShapesError(
            f"{network.description} does not record the shapes of its inputs.\n"
            f"Give {flags} (such as batch,3,224,224 or 1,128:int64), or --sample FILE.npz."
        )
    if is_named:
        names.sort(key=lambda name: [*parameters, name].index(name))
    is_positional = not is_named or names == parameters[: len(names)]
    floats = (p.dtype for p in network.module.parameters() if p.is_floating_point())
    float_type = next(floats, torch.float32)
    ports = []
    for name in names:
        port = Input(name, float_type, (), None if is_positional else name)
        if (array := arrays.get(name)) is not None:
            dtype = float_type if array.dtype.kind == "f" else to_tensor(array).dtype
            port = Input(name, dtype, array.shape, port.keyword, array.shape, array)
        ports.append(_with_options(port, options))
    return ports


def examples(inputs: Sequence[Input]) -> Iterator[list[torch.Tensor]]:
    """Tensors to trace with, the likeliest to run first. A dynamic axis is never 0 or 1 long."""
    hinted = {word: size for word, size in hinted_sizes(inputs).items() if size > 1}
    tried: list[list[tuple[int, ...]]] = []
    for known, (first, step) in [(hinted, _PLANS[0]), *(({}, plan) for plan in _PLANS)]:
        sizes = dict(known)
        shapes = [tuple(_sizes(port, sizes, first, step)) for port in inputs]
        elements = sum(map(math.prod, shapes))
        if not tried and elements > _MAX_TRACED_ELEMENTS:
            excess = f"the inputs have {elements:,} elements, of {_MAX_TRACED_ELEMENTS:,} at most"
            raise LimitError.past("samples", excess)
        if shapes not in tried and (not tried or elements <= MAX_ELEMENTS):
            tried.append(shapes)
            yield [_example(port, shape) for port, shape in zip(inputs, shapes, strict=True)]


def _sizes(port: Input, chosen: dict[str, int], first: int, step: int) -> Iterator[int]:
    """Axes of one name get one size."""
    for axis, size in enumerate(named_axes(port)):
        for word in names_in(size):
            is_batch = axis == 0 and (len(port.shape) > 1 or word == "batch")
            others = sum(length > 2 for length in chosen.values())
            chosen.setdefault(word, 2 if is_batch else first + step * (others % 3))
        yield evaluate(size, chosen)


def _example(port: Input, shape: tuple[int, ...]) -> torch.Tensor:
    if port.example is not None and port.example.shape == shape:
        return to_tensor(port.example).to(port.dtype)
    return torch.ones(shape, dtype=port.dtype)


def _with_options(port: Input, options: Reading) -> Input:
    dtype = port.dtype
    if name := options.input_types.get(port.name):
        if name not in _TYPES.split():
            known = ", ".join(_TYPES.split())
            raise InputError(
                f"--input-shape gives {port.name} the type {name}. Use one of {known}."
            )
        dtype = getattr(torch, name)
    shape = options.input_shapes.get(port.name, port.shape)
    return dataclasses.replace(port, dtype=dtype, shape=shape)


def parameters_of(module: torch.nn.Module) -> Parameters:
    if schema := getattr(module.forward, "schema", None):
        defaults = {a.name: a.has_default_value() for a in schema.arguments[1:]}
        return Parameters(list(defaults), [name for name in defaults if not defaults[name]])
    every = inspect.signature(module.forward).parameters.values()
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    return Parameters(
        [p.name for p in named], required, any(p.kind == p.VAR_KEYWORD for p in every)
    )


def _sample(options: Reading, parameters: Sequence[str]) -> Mapping[str, Array]:
    """The arrays of --sample, under the names of the inputs that they are for."""
    if options.sample is None or not is_numpy_file(options.sample):
        return {}
    arrays, given = read_arrays(options.sample), list(options.input_shapes)
    if named := {name: a for name, a in arrays.items() if name in (*parameters, *given)}:
        return named
    if given or all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        names = given or [*parameters, *list(arrays)[len(parameters) :]]
        return dict(zip(names, arrays.values(), strict=False))
    return arrays
