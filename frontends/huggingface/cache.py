"""transformers' caches as named tensors, such as `0.key`, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor
from transformers import cache_utils

from irconv.errors import UnsupportedError

_STATES = "conv", "recurrent"
"""Of layers that keep a fixed amount: convolutions, linear attention and state spaces."""


def flatten(cache: Any, infix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(cache, cache_utils.EncoderDecoderCache):
        both = [*flatten(cache.self_attention_cache, "decoder.")]
        both += flatten(cache.cross_attention_cache, "encoder.")
        yield from sorted(both, key=lambda item: int(item[0].partition(".")[0]))
        return
    if not isinstance(cache, cache_utils.Cache):
        raise UnsupportedError("the model keeps its state in no cache of transformers' usual kinds")
    for index, layer in enumerate(cache.layers):
        for name, tensor in _tensors(layer):
            if tensor is not None and tensor.ndim > 1:
                yield f"{index}.{infix}{name}", tensor


def _tensors(layer: Any) -> Iterator[tuple[str, Tensor | None]]:
    yield "key", getattr(layer, "keys", None)
    yield "value", getattr(layer, "values", None)
    for kind in _STATES:
        for number, state in getattr(layer, f"{kind}_states", {}).items():
            yield _state_name(kind, number), state


def _state_name(kind: str, number: int) -> str:
    return f"{kind}_{number}" if number else kind


def restore(config: Any, past: Mapping[str, Tensor], *, has_encoder: bool) -> Any:
    """Cross-attention starts empty, and so computes its keys and values."""
    cache: Any = cache_utils.DynamicCache(config=None if has_encoder else config)
    if has_encoder:  # its config may count the encoder's layers
        count = len({name.partition(".")[0] for name in past})
        cache.layers += [cache.layer_class_to_replicate() for _ in range(count)]
    infix = "decoder." * has_encoder
    for index, layer in enumerate(cache.layers):
        # A window's layer drops old tokens. With all of them kept, the mask alone applies it.
        if type(layer) is cache_utils.DynamicSlidingWindowLayer:
            layer = cache.layers[index] = cache_utils.DynamicLayer()  # type: ignore[no-untyped-call]
        prefix = f"{index}.{infix}"
        _fill(layer, {k.removeprefix(prefix): x for k, x in past.items() if k.startswith(prefix)})
    return (
        cache_utils.EncoderDecoderCache(cache, cache_utils.DynamicCache()) if has_encoder else cache
    )


def _fill(layer: Any, tensors: Mapping[str, Tensor]) -> None:
    if "key" in tensors:
        layer.keys, layer.values, layer.is_initialized = tensors["key"], tensors["value"], True
        layer.dtype, layer.device = layer.keys.dtype, layer.keys.device
    for kind in _STATES:
        for number in (states := getattr(layer, f"{kind}_states", {})):
            if (state := tensors.get(_state_name(kind, number))) is None:
                continue
            states[number] = state.clone()  # it is updated in place
            getattr(layer, f"is_{kind}_states_initialized")[number] = True
            layer.has_previous_state[number] = True
            layer.dtype, layer.device = state.dtype, state.device
            if kind == "conv":
                layer.conv_kernel_size[number] = state.shape[-1]
