"""What `--into` names and gets filled: the user's model, or a file of weights alone."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping
from pathlib import Path

import onnx_ir as ir

from irconv import events, registry
from irconv.commands import load
from irconv.commands.transplant import entries
from irconv.commands.transplant.layers import Network, network_of
from irconv.commands.transplant.placement import mark, mark_initializers
from irconv.commands.transplant.sketch import Sketch
from irconv.commands.transplant.source import (
    in_either_layout,
    is_ordered,
    named_entries,
    read_alone,
)
from irconv.errors import InputError, NoShapesError, UnsupportedError
from irconv.graph.metadata import Role, role
from irconv.graph.weights_alone import is_weights_alone
from irconv.options import Reading
from irconv.options.values import Code, Hub
from irconv.registry import Imported
from irconv.weight_formats import Target, weight_formats


@dataclasses.dataclass
class Destination:
    network: Network
    variables: dict[str, ir.TensorProtocol]
    counts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For a mean that is stored as a sum, the key of what it is divided by."""
    buffers: Collection[str] = ()
    """The variables that a graph reads and training does not learn."""
    is_model: bool = False
    """Unlike a file of weights alone, a model can hold no tensor but its own."""

    def afresh(self) -> Destination:
        """With a graph that no plan has cut or filled."""
        assert self.network.as_read is not None
        return dataclasses.replace(self, network=network_of(self.network.as_read, is_source=False))


class Into:
    """The model or file that `--into` names."""

    def __init__(self, options: Reading) -> None:
        self._options = options
        name = registry.find_frontend(options).name
        known = weight_formats()
        if name not in known:
            raise InputError(
                f"--into {_name(options)} is in the {name} format, which irconv cannot fill.\n"
                f"It fills models and weights of {', '.join(known)}. For a model that Python can "
                "load, name a function that returns it, as net.py:load."
            )
        self.format = known[name]
        self.target: Target | None = self.format.open(options)
        self.graph: Network | None = None
        self._buffers: set[str] = set()
        self._alone: Imported | None = None
        self._failure: UnsupportedError | NoShapesError | None = None
        if self.target:
            self._trace(self.target, None)
        else:
            self._alone = _weights_alone(options)

    @property
    def files(self) -> list[Path]:
        return list(holder.files) if (holder := self.target or self._alone) else []

    def destination(self, source: Network | None, given: Reading) -> Destination:
        """A model that does not record its inputs takes the source's, or those `given` for it."""
        if self.target and isinstance(self._failure, NoShapesError):
            if source:
                in_either_layout(source, self._options, functools.partial(self._trace, self.target))
            elif given.input_shapes or given.sample:
                self._trace(self.target, given)
        if self.target is None:
            assert self._alone is not None
            return self._sketch(mark_initializers(self._alone.model), self._alone)
        variables = self.target.variables()
        if self.graph:
            return Destination(self.graph, variables, buffers=self._buffers, is_model=True)
        if self._failure and not variables:
            raise self._failure
        reason = " ".join(str(self._failure).splitlines()[:2])
        reason = reason.replace("--input-shape", "--into-shape")
        events.warn(f"The target has no graph, so only its weights are used. {reason}")
        for key, tensor in variables.items():
            mark(tensor, key)
        return self._sketch(variables, None)

    def _trace(self, target: Target, inputs: Reading | None) -> None:
        try:
            model = target.graph(inputs).model
        except (UnsupportedError, NoShapesError) as error:
            self._failure = error
            return
        names = [port.name or "" for port in model.graph.inputs]
        if unknown_names := [name for name in self._options.input_shapes if name not in names]:
            raise InputError(
                f"--into-shape names {unknown_names[0]}, and the inputs are {', '.join(names)}."
            )
        for value in model.graph.initializers.values():
            if value.const_value is not None and (key := target.key_of(value)):
                mark(value.const_value, key)
                self._buffers.update([key] if role(value) != Role.PARAMETER else ())
        self.graph = network_of(model, is_source=False)

    def _sketch(self, tensors: dict[str, ir.TensorProtocol], file: Imported | None) -> Destination:
        convention = self.format.convention
        sketch, counts = Sketch(convention), {}
        if file:
            found, others = named_entries(file.model, tensors, convention)
            sketch.network.is_ordered = is_ordered(file, convention)
        else:
            found, others = entries.named_entries(tensors, convention.words)
        if sketch.network.is_ordered:
            found = entries.joined(found, entries.is_scale_of)
        keys = {id(tensor): key for key, tensor in tensors.items()}
        for entry in found:
            if (count := entry.tensors.pop("count", None)) is not None:
                others.append(keys[id(count)])
                counts[keys[id(entry.tensors.get("mean", count))]] = others[-1]
            if entry.tensors:
                sketch.add(entry)
        sketch.network.others = others
        return Destination(sketch.network, tensors, counts, is_model=file is None)


def _weights_alone(options: Reading) -> Imported:
    if options.weights:
        raise InputError(f"{_name(options)} holds the weights itself. Leave out --into-weights.")
    if options.input_shapes:
        events.warn(f"--into-shape has no effect, since {_name(options)} holds weights alone.")
        options = dataclasses.replace(options, input_shapes={}, input_types={})
    imported = read_alone(options) or load.read(options)
    if not is_weights_alone(imported.model):
        raise InputError(
            f"irconv cannot write {_name(options)} back with other weights.\n"
            "Give --into the code that defines the model, as net.py:Net."
        )
    return imported


def _name(options: Reading) -> str:
    """A live model goes by its class: as text, it may be all of its weights."""
    source = options.source
    return str(source) if isinstance(source, Path | Code | Hub) else type(source).__name__
