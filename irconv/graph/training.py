"""What a model does only in training. It is noted on nodes, and changes none of their results.

A frontend marks an Identity where gradients stop or noise is added. `passes.keep_training` makes
operators of those; without it they are folded away.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import onnx_ir as ir

from irconv.graph.metadata import Role, role

_TRAINING, _LOST, _FROZEN = "irconv.training", "irconv.lost_in_training", "irconv.frozen"

_IS_KEPT = "irconv.keeps_training"

NoiseKind = Literal["dropout", "alpha_dropout", "gaussian_dropout", "gaussian_noise"]


@dataclass(frozen=True)
class Training:
    stops_gradient: bool = False
    noise: NoiseKind | None = None
    rate: float = 0.0
    """Of the noise, of which it may be the deviation, or of a recurrent layer's input dropout."""
    shared_axes: tuple[int, ...] = ()
    """Those along which the noise is the same."""
    recurrent_rate: float = 0.0
    has_fixed_statistics: bool = False
    batches: int | None = None
    """For a batch norm that averages all batches alike: how many it has seen."""
    padding_index: int | None = None
    """The row of an embedding that gets no gradient."""

    def to_json(self) -> str:
        """For an operator that carries the marks through a framework's exporter."""
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> Training:
        fields = json.loads(text)
        return cls(**fields | {"shared_axes": tuple(fields["shared_axes"])})


def training(node: ir.Node) -> Training:
    found: Training = node.meta.get(_TRAINING, Training())
    return found


def set_training(node: ir.Node, new: Training) -> None:
    node.meta[_TRAINING] = new


def marked(value: ir.Value, **facts: Any) -> ir.Value:
    """The value, with these fields of `Training` set on the node that computes it."""
    node = value.producer()
    assert node is not None
    set_training(node, Training(**facts))
    return value


def keep_marks(model: ir.Model) -> None:
    model.graph.meta[_IS_KEPT] = True


def kept_training(model: ir.Model, node: ir.Node) -> Training:
    """Nothing, unless the target trains."""
    return training(node) if model.graph.meta.get(_IS_KEPT) else Training()


def is_frozen(value: ir.Value) -> bool:
    """Whether training leaves this parameter as it is."""
    return _FROZEN in value.metadata_props and role(value) == Role.PARAMETER


def freeze(value: ir.Value, when: bool = True) -> ir.Value:
    if when:
        value.metadata_props[_FROZEN] = "true"
    return value


def lost_in_training(model: ir.Model) -> Sequence[str]:
    """What the source does in training and the graph does not, each as a phrase."""
    return tuple(model.graph.meta.get(_LOST, ()))


def note_lost(model: ir.Model, *phrases: str) -> None:
    model.graph.meta[_LOST] = (*lost_in_training(model), *phrases)
