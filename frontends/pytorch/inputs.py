"""A module does not say what it takes. Learn it from --input-shape, --sample, or its file."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import torch

from irconv.errors import InputError, NoShapesError, UnsupportedError
from irconv.files.arrays import is_numpy_file, read_arrays
from irconv.graph.dims import evaluate, names_in
from irconv.graph.read import Array
from irconv.graph.unread import suggestion
from irconv.limits import LimitError
from irconv.options import Reading

from .nesting import Place, nested_places
from .network import Input, Network, to_tensor
from .reference import run
from .sums import hinted_sizes, named_axes

_TYPES = "float32 float16 float64 bfloat16 int64 int32 int16 int8 uint8 bool"
_CONTAINER = re.compile(r"^(?!.*(Union|Tensor \|)).*\b(list|tuple|dict|sequence|mapping)\b", re.I)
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
    containers: Sequence[str] = ()
    """Those that are annotated as a list, tuple or dict."""


def find_inputs(network: Network, options: Reading) -> list[Input]:
    """Names that `forward` has go to those parameters; any others go by their order."""
    if network.recorded_inputs:
        return [_with_options(port, options) for port in network.recorded_inputs]
    declared = parameters_of(network.module)
    arrays = _sample(options, declared)
    given = [name for name in options.input_shapes if name not in options.inputs]
    names = list(dict.fromkeys([*arrays, *given]))
    read = functools.partial(_inputs, network, options, declared, names, arrays)
    if not (places := nested_places(names, declared.names)):
        return read({})
    owners = [place[0] for place in places.values()]
    is_declared = any(owner in declared.containers for owner in owners)
    is_crowded = len(names) > len(declared.names) and len(owners) > 1
    # Such names may also be those of plain tensors, and then only a run can tell.
    if _runs(network, lambda: read({})) and not (is_declared or "." in "".join(places)):
        return read({})
    return read(places if is_crowded or _runs(network, lambda: read(places)) else {})


def _runs(network: Network, read: Callable[[], list[Input]]) -> bool:
    with suppress(InputError):
        for tensors in examples(inputs := read()):
            with suppress(Exception):  # the user's code may raise anything
                return bool(run(network, inputs, tensors))
    return False


def _inputs(
    network: Network,
    options: Reading,
    declared: Parameters,
    names: Sequence[str],
    arrays: Mapping[str, Array],
    places: Mapping[str, Place],
) -> list[Input]:
    parameters, required, names = declared.names, declared.required, list(names)
    owners = {name: places.get(name, [name])[0] for name in names}
    is_named = any(owner in parameters for owner in owners.values())
    if is_named and not declared.takes_any:
        for name in (name for name in names if owners[name] not in parameters):
            raise InputError(
                f"{network.description} has no input {name}.{suggestion(name, parameters)}\n"
                f"Its forward takes {', '.join(parameters)}."
            )
    lacking = (
        [n for n in required if n not in owners.values()] if is_named else required[len(names) :]
    )
    if lacking or not names:
        flags = " ".join(f"--input-shape {name}=..." for name in lacking or parameters[:1] or ["x"])
        raise NoShapesError(
            f"{network.description} does not record the shapes of its inputs.\n"
            f"Give {flags} (such as batch,3,224,224 or 1,128:int64), or --sample FILE.npz."
        )
    if is_named:
        names.sort(key=lambda name: [*parameters, owners[name]].index(owners[name]))
    is_positional = not is_named or names == parameters[: len(names)]
    floats = (p.dtype for p in network.module.parameters() if p.is_floating_point())
    float_type = next(floats, torch.float32)
    ports = []
    for name in names:
        port = Input(name, float_type, (), None if is_positional else owners[name])
        if (array := arrays.get(name)) is not None:
            dtype = float_type if array.dtype.kind == "f" else to_tensor(array).dtype
            port = Input(name, dtype, array.shape, port.keyword, array.shape, array)
        port = dataclasses.replace(port, steps=places.get(name, ())[1:])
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
    # A matrix of ones has no inverse.
    yield [drawn(shape, port.dtype) for port, shape in zip(inputs, tried[0], strict=True)]


def drawn(shape: Sequence[int], dtype: torch.dtype, seed: int = 0) -> torch.Tensor:
    if not dtype.is_floating_point:
        return torch.ones(shape, dtype=dtype)
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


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
    if dtype.is_complex:
        raise UnsupportedError(
            f"The input {port.name} is complex, and ONNX computes with no such type.\n"
            "Have forward take its two parts, and join them with torch.complex."
        )
    shape = options.input_shapes.get(port.name, port.shape)
    return dataclasses.replace(port, dtype=dtype, shape=shape)


def parameters_of(module: torch.nn.Module) -> Parameters:
    if schema := getattr(module.forward, "schema", None):
        defaults = {a.name: a.has_default_value() for a in schema.arguments[1:]}
        containers = [a.name for a in schema.arguments if _CONTAINER.search(str(a.type))]
        required = [name for name in defaults if not defaults[name]]
        return Parameters(list(defaults), required, containers=containers)
    every = inspect.signature(module.forward).parameters.values()
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    return Parameters(
        [p.name for p in named],
        required,
        any(p.kind == p.VAR_KEYWORD for p in every),
        [p.name for p in named if _CONTAINER.search(str(p.annotation))],
    )


def _sample(options: Reading, declared: Parameters) -> Mapping[str, Array]:
    """The arrays of --sample, under the names of the inputs that they are for."""
    if options.sample is None or not is_numpy_file(options.sample):
        return {}
    parameters, required = declared.names, declared.required
    arrays, given = read_arrays(options.sample), list(options.input_shapes)
    known = *parameters, *given, *(() if given else nested_places(list(arrays), parameters))
    if named := {name: a for name, a in arrays.items() if name in known}:
        owners = {*named, *(place[0] for place in nested_places(list(named), parameters).values())}
        if given or not named.keys().isdisjoint(parameters) or {*required} <= owners:
            return named
    if given or all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        names = given or [*parameters, *list(arrays)[len(parameters) :]]
        return dict(zip(names, arrays.values(), strict=False))
    return arrays
