"""Seeded damage to a Keras model's config."""

import copy
import json
import zipfile

JUNK = [None, True, 0, -1, 1, 2, 7, -9, 2**31 - 1, 10**30, 0.5, 1e300, float("nan"), "", "same"]
JUNK += [[], [0], [1, 1], [2, 3, 4], [[1, 2], [3]], [None], ["x"], [2**31 - 1] * 2, {}, {"a": 1}]
JUNK += [{"class_name": "__numpy__", "config": {"value": [1, 2], "dtype": "int64"}}]
_NEVER_READ = ("_initializer", "_regularizer", "_constraint", "build_config", "compile_config")


def places(nest):
    """Each list or dict within a config, with each of its keys."""
    for key in list(nest) if isinstance(nest, dict) else range(len(nest)):
        if not str(key).endswith(_NEVER_READ):
            yield nest, key
            if isinstance(nest[key], dict | list):
                yield from places(nest[key])


def mutate(config, rng):
    """Drop an item, or put junk or another item in its place. Return what was done."""
    found = list(places(config))
    (nest, key), (other, other_key) = rng.choice(found), rng.choice(found)
    before, way = repr(nest[key]), rng.random()
    if way < 0.1:
        del nest[key]
        return f"{key}: {before:.80} is dropped"
    nest[key] = copy.deepcopy(other[other_key] if way < 0.25 else rng.choice(JUNK))
    return f"{key}: {before:.80} becomes {nest[key]!r:.80}"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, contents, config=None, method=zipfile.ZIP_STORED):
    changed = {} if config is None else {"config.json": json.dumps(config)}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in (contents | changed).items():
            archive.writestr(name, data)
    return path
