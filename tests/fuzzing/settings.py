"""What the targets for TOML files share: changes that keep a file TOML, and a quicker registry."""

import copy
import datetime
import functools
import re
import tomllib
from importlib.metadata import entry_points
from unittest import mock

import tomli_w

from tests.fuzzing.mutation import INTEGERS, mutate_text

_NUMBERS = [*INTEGERS, -1, -(2**63), 2**64, 0.5, -0.5, 1e-45, 1e39, float("nan"), float("inf")]
_TEXTS = ["", " ", "\0", "a\0b", "\n", "é", "😀" * 100, "x" * 300, "9" * 4000, "y" * 40_000]
_OTHERS = [True, False, [], {}, [[]], [{}], datetime.date(2020, 1, 1), datetime.time(1)]
# What tomli_w cannot write stands in the table as a word, and is put in afterwards.
_UNWRITABLE = {
    "@lists": "[" * 400 + "1" + "]" * 400,
    "@deeper_lists": "[" * 5000 + "]" * 5000,
    "@axes": "[" * 70 + "1" + "]" * 70,
    "@tables": "{a=" * 200 + "1" + "}" * 200,
    "@dots": "{" + "a." * 3000 + "a=1}",
    "@digits": "9" * 5000,
    "@hexadecimal": "0x" + "f" * 5000,
}

quick_registry = mock.patch("irconv.registry.entry_points", functools.cache(entry_points))
"""Listing the installed packages would take most of an input's time."""


class Mutator:
    """Takes keys and values from the seeds, and texts also from `pieces`."""

    def __init__(self, seeds, pieces):
        self._seeds, self._pieces = seeds, pieces
        self._tables = [tomllib.loads(seed.decode()) for seed in seeds]
        self._known = [place for table in self._tables for place in _places(table)]

    def __call__(self, data, rng):
        if rng.random() < 0.3:  # a corpus fills with spoilt files, which one change seldom mends
            data = rng.choice(self._seeds)
        if rng.random() < 0.05:
            return mutate_text(data, rng, rng.choice(self._seeds).splitlines())
        try:
            table = tomllib.loads(data.decode())
            self._change(table, rng)
            text = tomli_w.dumps(table)
        except (ValueError, RecursionError, IndexError):  # no TOML, or nothing in it to change
            return rng.choice(self._seeds)
        return re.sub(r'"(@\w+)"', lambda x: _UNWRITABLE.get(x[1], x[0]), text).encode()

    def _change(self, table, rng):
        holder, key, kind = rng.choice(list(_places(table)))
        choice = rng.random()
        if choice < 0.35:
            holder[key] = self._similar(holder[key], rng)
        elif choice < 0.7:  # an entry that some seed has in such a place
            kin = [place for place in self._known if place[2] == kind] or self._known
            donor, name, _ = rng.choice(kin)
            if isinstance(holder, list):
                holder.insert(key, copy.deepcopy(donor[name]))
            else:
                holder[str(name)] = copy.deepcopy(donor[name])
        elif choice < 0.8:
            del holder[key]
        elif choice < 0.88 and isinstance(holder, dict):
            holder[self._similar(key, rng)] = holder.pop(key)
        else:
            donor, name, _ = rng.choice(self._known)
            pool = rng.choice([_NUMBERS, _TEXTS, _OTHERS, [*_UNWRITABLE], [donor[name]]])
            holder[key] = copy.deepcopy(rng.choice(pool))

    def _similar(self, value, rng):
        """Another value of the same type."""
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return rng.choice(rng.choice([range(9), _NUMBERS]))
        if isinstance(value, list):
            return rng.choice([rng.sample(value, len(value)), value * 2, value[1:], [value]])
        if isinstance(value, str):
            piece = rng.choice(rng.choice([self._pieces] * 5 + [_TEXTS]))
            cut = rng.randrange(len(value) + 1)
            return rng.choice([piece, piece, value + piece, value[:cut] + piece + value[cut:]])
        return {}


def _places(holder, kind=()):
    """Each value's table or list, its key there, and the keys that lead to that."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key, kind
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key], (*kind, key if isinstance(key, str) else 0))
