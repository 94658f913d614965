"""A state dict or a safetensors file as weights alone. It needs no torch."""

from __future__ import annotations

from pathlib import Path

from irconv.errors import InputError
from irconv.graph.weights_alone import set_facts, set_versions, weights_model
from irconv.options import Reading
from irconv.registry import Imported

from .checkpoint import NeedsTrustError, read_as_data, state_dict_in, unpickle
from .kinds import Kind, kind_of
from .shards import files_of

_CHECKPOINTS = (Kind.PICKLE, Kind.PRE_ZIP, Kind.TAR, Kind.SAFETENSORS, Kind.SHARDS)


def read_state_dict(options: Reading) -> Imported | None:
    """None if the source is more than weights, or if only torch can tell."""
    path, kind = options.source, kind_of(options.source)
    if not isinstance(path, Path) or kind not in _CHECKPOINTS:
        return None
    try:
        saved = unpickle(path) if options.trust and kind == Kind.TAR else read_as_data(path)
        weights = state_dict_in(saved, path, key=options.weights_key)
    except NeedsTrustError:
        if options.trust:
            return None
        raise
    if options.weights:
        raise InputError(f"{path} holds weights too. Give the network first, as net.py:Net.")
    model = weights_model(weights, path, "PyTorch")
    set_versions(model, weights)
    if kind in (Kind.PICKLE, Kind.PRE_ZIP) and isinstance(saved, dict):
        set_facts(model, saved)
    advice = f"Or name its class as the source: irconv convert net.py:Net --weights {path.name}"
    return Imported(model, files_of(path), advice=advice)
