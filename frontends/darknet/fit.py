"""Whether the weights belong to the cfg. The file does not say, and Darknet runs any."""

from __future__ import annotations

from collections.abc import Iterable

from irconv import events
from irconv.errors import InputError

from .layer import DarknetLayer, Network
from .layers import HEADS

_CHECK_ORIGIN = "Make sure that it was trained with the layers that are kept."
_CHECK_DIALECT = "Headers differ by those 4 bytes between dialects. Is --dialect right?"


def check_weights(network: Network, *, is_cut: bool) -> None:
    """Give an error to each layer whose weights are missing, or may be another layer's.

    The other layers stay usable, so that `--outputs` can take a backbone from a shorter file.
    """
    weights, layers = network.weights, network.layers
    weighted = [layer for layer in layers if layer.weights_end]
    uncounted = [layer for layer in layers if not layer.is_counted]
    is_exact = weights.offset == weights.size
    # A file of just the right length shows that the uncounted layers store nothing.
    if uncounted and not is_exact:
        _fail(weighted, _lost(network, uncounted[0]), after=uncounted[0].index)
        weighted = [layer for layer in weighted if layer.index < uncounted[0].index]

    ends = {layer.weights_end for layer in weighted}
    if is_cut and weights.size not in ends and ends & {weights.size - 4, weights.size + 4}:
        _fail(weighted, _shifted(network))
    if garbled := [layer for layer in weighted if layer.has_sound_variances is False]:
        sound = [layer.index for layer in layers[: garbled[0].index] if layer.has_sound_variances]
        _fail(weighted, _foreign(network, garbled[0]), after=max(sound, default=-1))
    if unreached := [layer for layer in weighted if layer.weights_end > weights.size]:
        is_between_layers = any(layer.weights_end == weights.size for layer in weighted)
        ending = f"ends {'before' if is_between_layers else 'inside'} {unreached[0].name}"
        _fail(unreached, _truncated(network, ending))
        if is_cut and not is_between_layers:
            events.warn(f"{weights.path.name} {ending}. {_CHECK_ORIGIN}")
    elif not is_exact and not uncounted:
        heads = [layer for layer in layers if layer.kind in HEADS]
        _fail(heads if is_cut else heads or layers[-1:], _surplus(network))
        if is_cut:
            events.warn(f"{weights.path.name} is too long: {_lengths(network)}. {_CHECK_ORIGIN}")


def _fail(layers: Iterable[DarknetLayer], error: InputError, after: int = -1) -> None:
    for layer in layers:
        if layer.index > after:
            layer.error = layer.error or error


def _lengths(network: Network) -> str:
    weights = network.weights
    bound = "" if all(layer.is_counted for layer in network.layers) else "at least "
    return f"the cfg needs {bound}{weights.offset:,} bytes, the file has {weights.size:,}"


def _header_advice(network: Network) -> str | None:
    if abs(network.weights.size - network.weights.offset) != 4:
        return None
    return _CHECK_DIALECT


def _shifted(network: Network) -> InputError:
    name = network.weights.path.name
    return InputError(f"{name} ends 4 bytes from the end of a layer.\n{_CHECK_DIALECT}")


def _truncated(network: Network, ending: str) -> InputError:
    advice = _header_advice(network) or (
        "Is the download complete, and for this cfg? "
        "If these are a backbone's weights, cut the network with --outputs."
    )
    return InputError(f"{network.weights.path.name} {ending}: {_lengths(network)}.\n{advice}")


def _surplus(network: Network) -> InputError:
    advice = _header_advice(network) or (
        "Are these the weights of another network, or for another number of classes? "
        "To take only a backbone from them, cut the network with --outputs."
    )
    return InputError(f"{network.weights.path.name} is too long: {_lengths(network)}.\n{advice}")


def _foreign(network: Network, garbled: DarknetLayer) -> InputError:
    weights = network.weights
    lengths = "" if weights.offset == weights.size else f", and {_lengths(network)}"
    advice = _header_advice(network) or (
        "Are these the weights of another network, or for another number of classes? "
        "If not, the file is damaged or its training diverged."
    )
    return InputError(
        f"{weights.path.name} does not fit the cfg: "
        f"the variances of {garbled.name} are negative or NaN{lengths}.\n{advice}"
    )


def _lost(network: Network, uncounted: DarknetLayer) -> InputError:
    return InputError(
        f"Where the weights after {uncounted.name} start in {network.weights.path.name} is "
        "unknown, for irconv cannot count that layer's.\nCut the network before it with --outputs."
    )
