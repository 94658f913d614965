"""A PyTorch module as a model to fill."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from irconv.errors import InputError
from irconv.frontends.pytorch.export import export
from irconv.frontends.pytorch.inputs import find_inputs
from irconv.frontends.pytorch.network import Network, identity, to_array, to_tensor
from irconv.frontends.pytorch.reference import open_network
from irconv.frontends.pytorch.sources import build_network
from irconv.frontends.pytorch.unread import refuse_unread
from irconv.frontends.pytorch.weights import load_weights
from irconv.graph import refusals
from irconv.graph.read import Array
from irconv.graph.weights_alone import StateDict
from irconv.options import Reading
from irconv.options.values import Code
from irconv.registry import Imported
from irconv.weight_formats import GetGraph, Target, WeightFormat, Wrapper

from .inputs import borrowed_inputs


class Module(Target):
    formats = ("torch", "safetensors")

    def __init__(self, options: Reading) -> None:
        source = options.source
        if isinstance(source, Code):
            network = build_network(source)
        elif isinstance(source, torch.nn.Module):
            network = Network(source, f"{type(source).__name__} (PyTorch)", is_ours=False)
        else:
            raise InputError(f"Name the class or function that gives the model: {source}:Net.")
        if options.weights:
            load_weights(network, options.weights, trust=options.trust)
        network.eval()
        self._network, self._options, self.files = network, options, network.all_files()
        self._imported: Imported | None = None
        if any(x.is_meta or torch.nn.parameter.is_lazy(x) for x in self._network.state().values()):
            raise InputError(
                f"{network.description} has weights without values. Build it on the CPU, "
                "and call it once if it has lazy layers."
            )

    def graph(self, inputs: Reading | None = None) -> Imported:
        network = self._network
        ports = borrowed_inputs(network, inputs) if inputs else find_inputs(network, self._options)
        model, results = export(network, ports)
        refusals.raise_remaining(model)
        if not inputs:
            refuse_unread(network, ports, model, self._options)
        self.files = network.all_files()
        reference = functools.partial(open_network, network, ports, results)
        self._imported = Imported(model, self.files, reference=reference)
        return self._imported

    def variables(self) -> dict[str, ir.TensorProtocol]:
        state = self._network.state()
        return {key: ir.Tensor(to_array(state[key])) for key in self._firsts.values()}

    def key_of(self, initializer: ir.Value) -> str | None:
        return self._firsts.get(initializer.name or "")

    def save(
        self, filled: Mapping[str, Array], path: Path, to: WeightFormat, wrapper: Wrapper | None
    ) -> None:
        state = self._network.state()
        tensors = {
            key: filled[first] if first in filled else to_array(state[key])
            for key, first in self._firsts.items()
        }
        with self._network.borrowed() as module:
            own = getattr(module.state_dict(), "_metadata", {})
        saved = filled.metadata if isinstance(filled, StateDict) else {}
        metadata = {name: entry | saved.get(name, {}) for name, entry in own.items()}
        to.write(StateDict(tensors, metadata), path, None, wrapper)
        if to.name == "safetensors":
            advice = "safetensors cannot hold the versions of its modules. Write a .pth file."
            self._require_no_upgrade(tensors, path, advice)
        elif metadata != own:
            advice = "The source is of another version. Load it in PyTorch, and save it again."
            self._require_no_upgrade(tensors, path, advice)

    def _require_no_upgrade(self, tensors: Mapping[str, Array], path: Path, advice: str) -> None:
        """A module's load hooks may convert what they take for an older version's values."""
        written = {key: to_tensor(array) for key, array in tensors.items()}
        load_weights(self._network, path)
        for key, loaded in self._network.state().items():
            expected = to_array(written[key].to(loaded.dtype))
            if not np.array_equal(to_array(loaded), expected, equal_nan=True):
                raise InputError(
                    f"{self._network.description} changes {key} as it loads it.\n{advice}"
                )

    @contextmanager
    def loaded(self, path: Path, to: WeightFormat) -> Iterator[GetGraph]:
        load_weights(self._network, path)
        yield lambda: self._imported or self.graph()

    @functools.cached_property
    def _firsts(self) -> dict[str, str]:
        """For each key, the first that has the same tensor: tied weights are one variable."""
        seen: dict[object, str] = {}
        return {key: seen.setdefault(identity(x), key) for key, x in self._network.state().items()}
