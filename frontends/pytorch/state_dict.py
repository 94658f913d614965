"""A state dict or a safetensors file as weights alone. It needs no torch."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from irconv.errors import InputError
from irconv.graph.weights_alone import set_facts, weights_model
from irconv.options import Reading
from irconv.registry import Imported

from .checkpoint import NeedsTrustError, read_checkpoint
from .kinds import Kind, kind_of
from .pickles import read_pre_zip, read_zip

_PICKLES: dict[Kind | None, Callable[[Path], object]] = {
    Kind.PICKLE: read_zip,
    Kind.PRE_ZIP: read_pre_zip,
}


def read_state_dict(options: Reading) -> Imported | None:
    """None if the source is more than weights, or if only torch can tell."""
    path, kind = options.source, kind_of(options.source)
    if not isinstance(path, Path) or kind not in (*_PICKLES, Kind.TAR, Kind.SAFETENSORS):
        return None
    try:
        weights = read_checkpoint(path, trust=options.trust and kind == Kind.TAR)
    except NeedsTrustError:
        if options.trust:
            return None
        raise
    if options.weights:
        raise InputError(f"{path} holds weights too. Give the network first, as net.py:Net.")
    model = weights_model(weights, path, "PyTorch")
    if kind in _PICKLES and isinstance(saved := _PICKLES[kind](path), dict):
        set_facts(model, saved)
    advice = f"Or name its class as the source: irconv convert net.py:Net --weights {path.name}"
    return Imported(model, [path], advice=advice)
