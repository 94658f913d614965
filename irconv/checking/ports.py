"""Which input or output of one model is which of another, and how their layouts differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from irconv.checking.subject import Subject, as_type
from irconv.codegen.names import identifier
from irconv.errors import InputError
from irconv.graph import metadata
from irconv.graph.build import Builder
from irconv.graph.dims import Dim, dims, rank, set_dims
from irconv.graph.functions import to_first, to_last
from irconv.graph.images import image_orders
from irconv.graph.read import Array, all_values
from irconv.runtime.sessions import Runner, open_session

Perm = tuple[int, ...]

SOURCE_NAME = "irconv.source_name"
"""On an input or output of a converted model: the name that its report gives it in the source."""
_OWN_NAME = "irconv.own_name"


def source_name(port: ir.Value) -> str:
    return port.metadata_props.get(SOURCE_NAME, port.name or "")


def own_name(value: ir.Value) -> str:
    """What a tensor was called before it got the reference's name."""
    return value.metadata_props.get(_OWN_NAME, value.name or "")


def match_ports(
    reference: Sequence[ir.Value], candidate: Sequence[ir.Value]
) -> dict[ir.Value, ir.Value]:
    """The one rule: by name, then by shape, then by order. Each port is paired at most once."""
    pairs = match_by_name(reference, candidate)
    taken = set(pairs.values())
    free = [port for port in candidate if port not in taken]
    tests: list[Callable[[ir.Value, ir.Value], bool]] = [
        lambda a, b: _kind(a.dtype) == _kind(b.dtype) and _may_fit(a, b),
        _may_fit,
        lambda a, b: rank(a) == rank(b),
        lambda a, b: True,
    ]
    for fits in tests:
        for port in (port for port in reference if port not in pairs):
            if (twin := next((other for other in free if fits(port, other)), None)) is not None:
                pairs[port] = twin
                free.remove(twin)
    return {port: pairs[port] for port in reference if port in pairs}


def match_by_name(
    reference: Sequence[ir.Value], candidate: Sequence[ir.Value]
) -> dict[ir.Value, ir.Value]:
    """By their names in the source, by their own, and by those as a back end spells them."""
    pairs: dict[ir.Value, ir.Value] = {}
    keys: list[Callable[[ir.Value], str | None]] = [
        source_name,
        lambda port: port.name,
        lambda port: identifier(source_name(port)).lower(),
    ]
    for key in keys:
        taken = set(pairs.values())
        free = {key(port): port for port in reversed(candidate) if port not in taken}
        for port in reference:
            if port not in pairs and key(port) in free:
                pairs[port] = free.pop(key(port))
    return pairs


def pair_ports(reference: Subject, candidate: Subject) -> tuple[Subject, Subject]:
    """The two as `compare` needs them.

    The reference keeps only those sizes free that the candidate leaves free too. The candidate gets
    the reference's names, order, layout and widths of number for its inputs and outputs.
    """
    model, labels = candidate.model.clone(), (reference.label, candidate.label)
    graph = model.graph
    inputs = _match_all("input", reference.model.graph.inputs, graph.inputs, labels)
    outputs = _match_all("output", reference.model.graph.outputs, graph.outputs, labels)
    axes = {v: order[1] for m in (reference.model, model) for v, order in image_orders(m).items()}
    perms = {port: _perm(port, twin, axes) for port, twin in (inputs | outputs).items()}
    sizes = {port: _permuted(dims(twin), _inverse(perms[port])) for port, twin in inputs.items()}
    for port, twin in inputs.items():
        if not sizes_fit(dims(port), sizes[port]):
            raise InputError(
                f"{labels[0]} takes {port.name} {port.shape}, and {labels[1]} takes "
                f"{twin.name} {twin.shape}: no input fits both."
            )

    load = None if candidate.is_graph else _reordered(candidate, graph, inputs, outputs)
    for port, twin in outputs.items():
        if twin.producer() and port.dtype != twin.dtype and _is_alike(port.dtype, twin.dtype):
            outputs[port] = Builder(model).Cast(twin, to=port.dtype)
            outputs[port].metadata_props[_OWN_NAME] = own_name(twin)
    rename(model, {twin: port.name or "" for port, twin in (inputs | outputs).items()})
    for port, twin in (inputs | outputs).items():
        metadata.set_perm(twin, _composed(metadata.perm(port), perms[port]))
    for ports, pairs in (graph.inputs, inputs), (graph.outputs, outputs):
        ports.clear()
        ports.extend(pairs.values())
    return narrowed(reference, list(sizes.values())), Subject(candidate.label, model, load)


def rename(model: ir.Model, names: Mapping[ir.Value, str]) -> None:
    """Give tensors these names, and take them from all others. Layers keep theirs."""
    for node in model.graph:
        metadata.set_layer_name(node, metadata.layer_name(node))
    taken = set(names.values())
    others = {v: f"{v.name}'" for v in all_values(model.graph) if v.name in taken}
    for value, name in (others | dict(names)).items():
        value.metadata_props.setdefault(_OWN_NAME, value.name or "")
        value.name = name


def sizes_fit(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        x == y or isinstance(x, str) or isinstance(y, str)
        for x, y in zip(first, second, strict=True)
    )


def _match_all(
    kind: str, reference: Sequence[ir.Value], candidate: Sequence[ir.Value], labels: tuple[str, str]
) -> dict[ir.Value, ir.Value]:
    if len(reference) != len(candidate):
        first, second = (", ".join(v.name or "" for v in ports) for ports in (reference, candidate))
        raise InputError(f"{labels[0]} has the {kind}s {first}, and {labels[1]} has {second}.")
    return match_ports(reference, candidate)


def _reordered(
    candidate: Subject,
    graph: ir.Graph,
    inputs: Mapping[ir.Value, ir.Value],
    outputs: Mapping[ir.Value, ir.Value],
) -> Callable[[ir.Model], Runner]:
    """Loads the candidate itself, in the reference's order. Its graph gives the inner tensors."""
    place = {twin: index for index, twin in enumerate(inputs.values())}
    input_order = [place[twin] for twin in graph.inputs]
    place = {twin: index for index, twin in enumerate(graph.outputs)}
    output_order = [(place[twin], port.dtype) for port, twin in outputs.items()]

    def load(variant: ir.Model) -> Runner:
        if len(variant.graph.outputs) > len(outputs):
            return open_session(variant)
        runner = candidate.load(candidate.model)

        def run(arrays: Sequence[Array]) -> list[Array]:
            results = runner([arrays[index] for index in input_order])
            return [_widened(results[index], dtype) for index, dtype in output_order]

        return run

    return load


def _widened(result: Array, dtype: ir.DataType | None) -> Array:
    """The width of a number is each framework's own affair."""
    is_number = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "iuf"
    if dtype and is_number and _is_alike(dtype, ir.DataType.from_numpy(result.dtype)):
        return as_type(np.asarray(result), dtype.numpy())
    return result


def _is_alike(first: ir.DataType | None, second: ir.DataType | None) -> bool:
    return bool(first and second and _kind(first) and _kind(first) == _kind(second))


def _kind(dtype: ir.DataType | None) -> str:
    if dtype and dtype.is_floating_point():
        return "float"
    return "integer" if dtype and dtype.is_integer() else ""


def narrowed(subject: Subject, others: Sequence[Sequence[Dim] | None]) -> Subject:
    """With the sizes fixed that the other model fixes in its inputs."""
    model, fixed = subject.model.clone(), dict[Dim, Dim]()
    for port, other in zip(model.graph.inputs, others, strict=True):
        set_dims(port, own := other if dims(port) is None else dims(port))
        sizes = zip(own or (), other or (), strict=False)
        fixed |= {x: y for x, y in sizes if isinstance(x, str) and isinstance(y, int)}
    for port in model.graph.inputs:
        if (own := dims(port)) is not None:
            set_dims(port, [fixed.get(size, size) for size in own])
    return subject.described_by(model)


def _perm(port: ir.Value, twin: ir.Value, axes: Mapping[ir.Value, int]) -> Perm | None:
    """`twin == port.transpose(perm)`, by the best evidence that the sizes allow.

    The numbers have no say, or they could hide a fault.
    """
    if (count := rank(port) or rank(twin) or 0) < 3:
        return None
    guesses: list[Perm | None] = []
    if (first := axes.get(port)) and (second := axes.get(twin)):
        guesses += [None if first == second else to_last(count) if first == 1 else to_first(count)]
    if metadata.perm(port) or metadata.perm(twin):  # the reports of their conversions
        guesses += [_composed(_inverse(metadata.perm(port)), metadata.perm(twin))]
    guesses += _usual(count)
    return next((p for p in guesses if sizes_fit(_permuted(dims(port), p), dims(twin))), guesses[0])


def _may_fit(port: ir.Value, twin: ir.Value) -> bool:
    """In one layout or another."""
    return any(sizes_fit(_permuted(dims(port), p), dims(twin)) for p in _usual(rank(port) or 0))


def _usual(count: int) -> list[Perm | None]:
    return [None, to_last(count), to_first(count)] if count > 2 else [None]


def _composed(first: Perm | None, second: Perm | None) -> Perm | None:
    return tuple(first[axis] for axis in second) if first and second else first or second


def _inverse(perm: Perm | None) -> Perm | None:
    return perm and tuple(map(int, np.argsort(perm)))


def _permuted(sizes: Sequence[Dim] | None, perm: Perm | None) -> Sequence[Dim] | None:
    return [sizes[axis] for axis in perm] if sizes and perm and len(perm) == len(sizes) else sizes
