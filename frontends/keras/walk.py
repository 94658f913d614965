"""Go through a model's layers in order. Translating it and tracing it in Keras both do that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

from irconv.errors import InputError

from .network import LayerSpec, Network, Result, flatten, map_nest


class Walk(ABC):
    """Enters nested models, and names each result after its layer: `stem.conv`, `lstm:1`."""

    def __init__(self) -> None:
        self._uses = Counter[str]()

    @abstractmethod
    def apply(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Compute a layer that is no model."""

    @abstractmethod
    def record(self, name: str, tensor: Any) -> Any:
        """Note a result's name, and return what later layers should read."""

    @abstractmethod
    def attach_mask(self, tensor: Any, mask: Any) -> None:
        """Give a model's input the mask that the model is called with."""

    def missing(self, first: Any) -> Any:
        """Stands for a further result of a layer that gave only `first`."""
        raise InputError("The model reads a result that its layer does not give.")

    def call(self, layer: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        results = (self.enter if layer.is_plain_model else self.apply)(layer, args, kwargs)
        repeats = self._uses[layer.name]
        self._uses[layer.name] += 1
        stem = f"{layer.name}#{repeats}" if repeats else layer.name
        names = (f"{stem}:{index}" if index else stem for index in range(len(flatten(results))))
        return map_nest(lambda tensor: self.record(next(names), tensor), results)

    def enter(self, model: LayerSpec, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        x = args[0] if args else kwargs.get("inputs")
        for tensor, mask in zip(flatten(x), flatten(kwargs.get("mask")), strict=False):
            if mask is not None:
                self.attach_mask(tensor, mask)
        passed_on = {"training": True} if kwargs.get("training") is True else {}
        if isinstance(model.inner, Network):
            return self.run(model.inner, x, passed_on)
        for layer in model.children:
            if layer.kind != "InputLayer":
                x = self.call(layer, [x], dict(passed_on))
        return x

    def run(self, network: Network, inputs: Any, passed_on: dict[str, Any]) -> Any:
        starts = flatten(network.inputs)
        if isinstance(inputs, dict) and not isinstance(network.inputs, dict):
            inputs = [inputs.get(start.call.layer.path[-1], []) for start in starts]
        if len(given := flatten(inputs)) != len(starts):
            names = ", ".join(start.call.layer.name for start in starts)
            raise InputError(f"A model with the inputs {names} is called with {len(given)}.")
        known = dict(zip(starts, given, strict=True))

        def resolve(item: Any) -> Any:
            if not isinstance(item, Result):
                return item
            if item in known:
                return known[item]
            if Result(item.call) not in known:
                raise InputError(f"The model reads {item.call.layer.name} before it has a result.")
            return self.missing(known[Result(item.call)])

        for call in network.calls():
            args, kwargs = map_nest(resolve, [call.args, call.kwargs])
            results = self.call(call.layer, args, kwargs | passed_on)
            known.update((Result(call, index), y) for index, y in enumerate(flatten(results)))
        outputs = map_nest(resolve, network.outputs)
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs
