"""What ONNX cannot say, kept in `metadata_props`: layers, weight roles and permutations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

if TYPE_CHECKING:
    from irconv.graph.read import Array

LAYER = "irconv.layer"
ROLE = "irconv.role"
PERM = "irconv.perm"
TYPICAL = "irconv.typical"
WATCHED = "irconv.watched"
KEEPS_TINY = "irconv.keeps_tiny"
"""On a Sigmoid that gives an output: its source computes even the tiniest results to all digits."""
IS_DYNAMIC = "irconv.dynamic"
"""On a layer with int8 weights: the target may quantise its input at run time."""
NATURAL_INDICES = "irconv.natural_indices"
"""On a Gather: its source takes no index that counts from the end."""
SOURCE = "irconv.source"
"""On the model: where it came from, in words, such as `deploy.prototxt (Caffe)`."""
OUTPUT_RANKS = "irconv.output_ranks"
"""In the graph's `meta`: the ranks to declare for outputs whose shape cannot be inferred."""
SAMPLES = "irconv.samples"
"""In the graph's `meta`: inputs, by name, of the kind that the model is made for."""
SIDE_FILES = "irconv.side_files"
"""In the graph's `meta`: the source's config, tokenizer and processor files."""
EPSILON = "irconv.epsilon"
"""In the `meta` of a batch norm's tensors, in a file of weights alone that tells its epsilon."""


class Role(StrEnum):
    PARAMETER = "parameter"
    """Learned by gradient descent."""
    BUFFER = "buffer"
    """State that training updates in another way: batch norm's statistics."""
    CONSTANT = "constant"
    """Part of the computation: a shape, a mask, an epsilon."""


def role(value: ir.Value | None) -> Role | None:
    """The role of a stored tensor; None for a value that is computed."""
    if value is None or value.const_value is None:
        return None
    return Role(value.metadata_props.get(ROLE, Role.CONSTANT))


def set_role(value: ir.Value, new: Role) -> None:
    value.metadata_props[ROLE] = new.value


def is_filler(value: ir.Value | None, number: float) -> bool:
    """Whether an optional input is left off, or is a constant that holds only this number."""
    if value is None or value.const_value is None:
        return value is None
    return role(value) == Role.CONSTANT and bool((value.const_value.numpy() == number).all())


def layer_name(node: ir.Node) -> str:
    """The source layer that a node belongs to. Several nodes may make up one layer."""
    return node.metadata_props.get(LAYER) or node.name or node.outputs[0].name or node.op_type


def set_layer_name(node: ir.Node, name: str) -> None:
    node.metadata_props[LAYER] = name


def perm(value: ir.Value) -> tuple[int, ...] | None:
    """How the layout sweep permuted a value: `now == before.transpose(perm)`."""
    text = value.metadata_props.get(PERM)
    return tuple(map(int, text.split(","))) if text else None


def set_perm(value: ir.Value, new: Sequence[int] | None) -> None:
    if new is None or list(new) == sorted(new):
        value.metadata_props.pop(PERM, None)
    else:
        value.metadata_props[PERM] = ",".join(map(str, new))


def output_ranks(model: ir.Model) -> dict[str, int]:
    return dict(model.graph.meta.get(OUTPUT_RANKS, {}))


def set_output_ranks(model: ir.Model, ranks: Mapping[str, int]) -> None:
    model.graph.meta[OUTPUT_RANKS] = dict(ranks)


def samples(model: ir.Model) -> Sequence[Mapping[str, Array]]:
    return list(model.graph.meta.get(SAMPLES, ()))


def set_samples(model: ir.Model, new: Sequence[Mapping[str, Array]]) -> None:
    model.graph.meta[SAMPLES] = new


def side_files(model: ir.Model) -> Sequence[Path]:
    return list(model.graph.meta.get(SIDE_FILES, ()))


def set_side_files(model: ir.Model, files: Sequence[Path]) -> None:
    model.graph.meta[SIDE_FILES] = files


def typical(port: ir.Value) -> list[float] | None:
    """For an input that random numbers would make no sense in, the elements to check it with."""
    try:
        return [float(word) for word in port.metadata_props.get(TYPICAL, "").split(",")]
    except ValueError:
        return None


def set_typical(port: ir.Value, elements: Sequence[float]) -> None:
    port.metadata_props[TYPICAL] = ",".join(map(str, elements))


def is_watched(value: ir.Value) -> bool:
    """Whether checks compare this inner tensor too, since the outputs show only a part of it."""
    return WATCHED in value.metadata_props


def watch(*values: ir.Value) -> None:
    for value in values:
        value.metadata_props[WATCHED] = "true"
