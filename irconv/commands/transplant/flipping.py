"""Whether the source's filters are a true convolution's, which other frameworks need flipped.

Theano's are by default, and Lasagne's cuDNN layers' are not. Their files look the same.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from irconv.commands.transplant.layers import Network, WeightLayer
from irconv.commands.transplant.recipe import Edit, Recipe
from irconv.errors import InputError
from irconv.wording import some_of

_BARE_ARRAYS = "theano"
"""The format of pickles and numpy files, which any framework may have written."""


def undecided_layers(
    source_format: str, network: Network, used: Mapping[WeightLayer, Sequence[str]], recipe: Recipe
) -> list[str]:
    """The layers for which a flip matters, if neither the file nor the recipe tells of one.

    `used` has the keys of each layer that has a place in the target.
    """
    if source_format != _BARE_ARRAYS or network.is_channels_last:  # as Theano's filters never are
        return []
    filters = [layer for layer in used if layer.is_major and len(layer.shape) > 2]
    stated = [edit for edit in recipe.edit if edit.flip is not None]
    if any(edit.applies(x.name, len(x.shape)) for edit in stated for x in filters):
        return []
    return [x.name for x in filters if not _are_pytorch_keys(used[x]) and not _is_symmetric(x)]


def undecided_error(layers: Sequence[str]) -> InputError:
    return InputError(
        f"The source does not say whether the filters of {some_of(layers)} must be flipped.\n"
        "Say it in a recipe, under [[edit]]: `flip = true` for a true convolution, as Theano's and "
        "Lasagne's are by default; `flip = false` for flip_filters=False and other frameworks."
    )


def with_flip(recipe: Recipe) -> Recipe:
    return dataclasses.replace(recipe, edit=[*recipe.edit, Edit(flip=True)])


def _are_pytorch_keys(keys: Sequence[str]) -> bool:
    return any(key.endswith(".weight") for key in keys)


def _is_symmetric(layer: WeightLayer) -> bool:
    tensor = layer.operands["weight"].const_value
    assert tensor is not None
    weight = tensor.numpy()
    return np.array_equal(weight, np.flip(weight, tuple(range(2, weight.ndim))))
