"""Find the description that a weights file belongs to, by the names and else by the fit.

Two descriptions often take the same weights and differ in an activation, which no check would
notice. So a name counts only if all of it is accounted for.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from irconv import events
from irconv.commands import load
from irconv.errors import Error, InputError, NoShapesError
from irconv.options import Reading

_WORD = re.compile(r"[^\W_]+")
_ROLE = re.compile(r"deploy|test|train|val|trainval")
"""What a description's name may have beside its network's."""
_SNAPSHOT = re.compile(r"best|last|latest|final|ema|model|weights|caffemodel|(iter|epoch)?\d*")
"""What training adds to a network's name."""

Words = tuple[str, ...]


def descriptions_for(weights: Path, descriptions: Sequence[Path]) -> list[Path]:
    """One if there is no doubt; else all that it may belong to."""
    candidates = [path for path in descriptions if "solver" not in _words(path)]
    name = _words(weights)
    if same := [path for path in candidates if _words(path) == name]:
        return [path for path in same if path.stem == weights.stem] or same
    networks = {_network(path) for path in candidates}
    if named := [network for network in networks if _is_snapshot(name, network)]:
        longest = max(named, key=len)
        # net_2_best may be a snapshot of net, or of net-2-wide.
        if not any(_shared(name, network) > len(longest) for network in networks):
            candidates = [path for path in candidates if _network(path) == longest]
    best = [
        path
        for path in candidates
        if _rank(path) == max(_rank(p) for p in candidates if _network(p) == _network(path))
    ]
    if len(best) < 2:
        return best
    fitting = [path for path in best if fits(path, weights)]
    return fitting or ([] if fits(weights, None) else best)


def fits(source: Path, weights: Path | None) -> bool:
    """Whether the frontend takes these files together, and needs no other."""
    try:
        with events.on_warning(lambda message: None):
            files = load.read(Reading(source, weights)).files
    except Error as error:  # a layer that we lack, or a missing shape, says nothing against it
        return isinstance(error, NoShapesError) or not isinstance(error, InputError)
    return set(files) <= {source, weights}


def _words(path: Path) -> Words:
    return tuple(_WORD.findall(path.stem.lower()))


def _network(description: Path) -> Words:
    return tuple(word for word in _words(description) if not _ROLE.fullmatch(word))


def _rank(description: Path) -> tuple[bool, bool]:
    """Among the descriptions of one network, the one that is meant for use is the highest."""
    words = _words(description)
    return "deploy" in words, not any(word.startswith("train") for word in words)


def _is_snapshot(weights: Words, network: Words) -> bool:
    weights = tuple(word for word in weights if not _ROLE.fullmatch(word))
    start, rest = weights[: len(network)], weights[len(network) :]
    return start == network and all(map(_SNAPSHOT.fullmatch, rest))


def _shared(first: Words, second: Words) -> int:
    """How many words both begin with."""
    shortest = min(len(first), len(second))
    return next((index for index in range(shortest) if first[index] != second[index]), shortest)
