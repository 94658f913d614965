"""What stateful layers keep between calls. In the IR it is an input and an output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from .live import find_layer
from .network import LayerSpec, flatten


@dataclass
class State:
    layer: LayerSpec
    side: str
    """`forward` or `backward` in a Bidirectional, else empty."""
    index: int
    latest: ir.Value

    @property
    def name(self) -> str:
        return ".".join(filter(None, [self.layer.name, self.side, "hc"[self.index]]))

    @property
    def input_name(self) -> str:
        return f"past.{self.name}"

    @property
    def output_name(self) -> str:
        return f"present.{self.name}"

    @property
    def dtype(self) -> Any:
        assert self.latest.dtype is not None
        return self.latest.dtype.numpy()

    def variable(self, model: Any) -> Any:
        """Where a live model holds it."""
        live = self.layer.live or find_layer(model, self.layer.path)
        holder = getattr(live, f"{self.side}_layer") if self.side else live
        return flatten(holder.states)[self.index]


@contextmanager
def restored(variables: Sequence[Any]) -> Iterator[None]:
    """A check must not move the caller's model on in its sequence."""
    before = [variable.numpy().copy() for variable in variables]
    try:
        yield
    finally:
        for variable, elements in zip(variables, before, strict=True):
            variable.assign(elements)
