"""What changes the source's weights on their way: the recipe's edits, and the ordinary passes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from irconv import passes
from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.commands.transplant.parts.stated import repeated
from irconv.commands.transplant.patterns import matches
from irconv.commands.transplant.recipe import Edit
from irconv.errors import InputError, UnsupportedError
from irconv.graph.dims import static_dims
from irconv.graph.read import attr, is_stored
from irconv.graph.tensors import derived
from irconv.passes.channels import layer as channels
from irconv.passes.channels.images import COLOUR, ImageAxes

Note = tuple[WeightLayer, str]


def apply_edits(source: Network, edits: Sequence[Edit]) -> Iterator[Note]:
    for edit in edits:
        done: set[ir.Value] = set()  # a weight that layers share is edited once
        for layer in source.layers:
            if not edit.applies(layer.name, len(layer.shape)):
                continue
            if edit.output_order:
                yield layer, "outputs reordered"
            if edit.transpose and layer.is_major:
                yield layer, f"transposed by {list(edit.transpose)}"
            if edit.flip and layer.is_major and (count := len(layer.shape)) > 2:
                if (weight := layer.operands["weight"]) not in done:
                    flip = functools.partial(np.flip, axis=tuple(range(2, count)))
                    weight.const_value = derived(flip, weight)
                yield layer, "filters flipped"
            if edit.reorder_rows:
                _reorder_rows(layer, edit.reorder_rows, done)
                yield layer, f"rows reordered by {list(edit.reorder_rows)}"
            done.update(
                value for part in (layer, layer.norm) if part for value in part.weights.values()
            )


def refuse_transposes(source: Network, edits: Sequence[Edit]) -> None:
    """A graph has undone its weights' layout already. Another transpose would be left out."""
    for edit in (edit for edit in edits if edit.transpose):
        for layer in source.layers:
            if edit.applies(layer.name, len(layer.shape)) and not layer.is_stored_transposed:
                raise InputError(
                    "The recipe transposes, but the source's graph gives its weights' layout.\n"
                    "Remove that edit, or set `weights_alone = true`."
                )


def _reorder_rows(layer: WeightLayer, order: Sequence[int], done: set[ir.Value]) -> None:
    """A row is an output: its weights, its bias and its norm move together."""
    for part in filter(None, (layer, layer.norm)):
        for role, value in part.weights.items():
            axis = int(role == "weight" and layer.kind == "ConvTranspose")
            picks = repeated(order, (static_dims(value) or (1,))[axis], layer)
            if value not in done:
                take = functools.partial(np.take, indices=picks, axis=axis)
                value.const_value = derived(take, value)


def adopt_operator(sketched: WeightLayer, known: WeightLayer) -> None:
    """A shape does not tell a convolution from a transposed one, nor its groups: a graph does."""
    if sketched.kind in ("Conv", "ConvTranspose") and known.kind in ("Conv", "ConvTranspose"):
        sketched.node.op_type = known.kind
        sketched.node.attributes["group"] = ir.AttrInt64("group", attr(known.node, "group", 1))


def epsilon_to_fold(norm: WeightLayer) -> float:
    """That of a norm whose statistics are to become a part of other weights."""
    epsilon: float = attr(norm.node, "epsilon", 1e-5)
    if norm.is_sketch and norm.epsilon is None:
        default = f" Unless the model's code sets another, it is {epsilon:.3g}." if epsilon else ""
        raise InputError(
            f"Folding the batch norm in {norm.name} needs its epsilon, which the source does not "
            f"hold.\nGive `epsilon` in a recipe.{default}"
        )
    return epsilon


def fuse_norms(source: Network, layers: Iterable[WeightLayer]) -> list[Note]:
    """Fold the norm of each of these layers into it."""
    norms = {layer: layer.norm for layer in layers if layer.norm}
    for layer, norm in norms.items():
        seen = channels.MixingLayer.of(layer.node)
        if seen and seen.outputs != np.prod(norm.shape) and norm.is_sketch:
            raise InputError(f"The norm of {layer} has {np.prod(norm.shape)} channels.")
        epsilon_to_fold(norm)
    passes.fuse_batch_norm(source.model, [layer.node for layer in norms])
    notes = []
    for layer, norm in norms.items():
        if norm.node.graph is not None:
            raise UnsupportedError(
                f"{norm.name} cannot be folded into {layer.name}: it gives NaN or infinity.\n"
                "Is a variance negative, or are the roles in the wrong order?"
            )
        layer.norm = None
        notes.append((layer, f"{'its norm' if norm.name == layer.name else norm.name} folded in"))
    return notes


def image_inputs(source: Network, patterns: Sequence[str]) -> ImageAxes:
    """The inputs of the sketched layers that the recipe says read the image."""
    images = {}
    for layer in source.layers:
        if matches(patterns, layer.name):
            if not layer.is_major or (layer.inputs[0].shape or (0, 0))[1] not in COLOUR:
                raise InputError(f"`image_layers` has {layer}, which reads no colour image.")
            images[layer.inputs[0].name or ""] = 1
    if not images:
        raise InputError(
            "--swap-rb needs to know which layers read the image, and there is no graph to tell.\n"
            "Name them in a recipe, as `image_layers`."
        )
    return images


def swap_channels(model: ir.Model, images: ImageAxes | None = None) -> list[ir.Value]:
    """Swap red and blue in the weights alone, and return those that changed."""

    def wiring() -> list[list[object]]:
        return [
            [x if not x or _is_weight(x) else (x, x.const_value) for x in n.inputs]
            for n in model.graph
        ]

    before = wiring()
    tensors = {value: value.const_value for value in model.graph.initializers.values()}
    passes.swap_rb(model, images)
    if wiring() != before:
        raise UnsupportedError(
            "--swap-rb would have to change this network, and a transplant changes only weights.\n"
            "Leave it out, and reverse the channels of the input."
        )
    return [value for value, tensor in tensors.items() if value.const_value is not tensor]


def _is_weight(value: ir.Value) -> bool:
    return is_stored(value) and value.dtype is not None and value.dtype.is_floating_point()
