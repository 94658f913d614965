"""Find the models in a folder, and pair descriptions with their weights."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from irconv import events, registry, report
from irconv.batching import summary
from irconv.batching.jobs import Model
from irconv.errors import InputError
from irconv.registry import Frontend

Found = tuple[Path, Path | None]
"""A source and its weights."""


def find_models(folder: Path, output: Path | None) -> list[Model]:
    """Each is named by its path in the folder; a source's suffix stays only to tell two apart."""
    if output and folder.resolve() == output.resolve():
        raise InputError(f"-o names {folder} itself. Choose another folder, or one inside it.")
    root = folder.absolute()
    found = list(_search(root, output and output.resolve(), list(registry.frontends().values())))
    if not found:
        raise InputError(f"{folder} holds no model that irconv reads. See `irconv formats`.")
    paths = [(weights or source).relative_to(root) for source, weights in found]
    stems = Counter(path.with_suffix("") for path in paths)
    return [
        Model(
            (path if stems[path.with_suffix("")] > 1 else path.with_suffix("")).as_posix(),
            {"source": str(source)} | ({"weights": str(weights)} if weights else {}),
        )
        for path, (source, weights) in zip(paths, found, strict=True)
    ]


def _search(folder: Path, output: Path | None, frontends: Sequence[Frontend]) -> Iterator[Found]:
    by_format: dict[Frontend, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        is_result = any((path / name).exists() for name in (summary.FILE_NAME, report.FILE_NAME))
        if path.name.startswith(".") or path.resolve() == output or is_result:
            continue
        if frontend := _owner(path, frontends):
            by_format.setdefault(frontend, []).append(path)
        elif path.is_dir() and not path.is_symlink():
            yield from _search(path, output, frontends)
    for frontend, paths in by_format.items():
        weights = [path for path in paths if frontend.is_weights(path)]
        yield from _pair([path for path in paths if path not in weights], weights)


def _owner(path: Path, frontends: Sequence[Frontend]) -> Frontend | None:
    """A damaged model is known by its suffix, so that it fails and is not passed over."""
    if not (path.is_file() or path.is_dir()):
        return None
    with suppress(InputError):
        if owner := next((each for each in frontends if each.recognises(path)), None):
            return owner if owner.is_model(path) else None
    suffix = path.suffix.lower() if path.is_file() else None
    return next((f for f in frontends if suffix in f.suffixes and f.is_model(path)), None)


def _pair(descriptions: Sequence[Path], weights: Sequence[Path]) -> Iterator[Found]:
    """Each weights file is a model. A description is one by itself only where there are none."""
    if not weights:
        yield from ((path, None) for path in descriptions)
        return
    unused = dict.fromkeys(descriptions)
    for path in weights:
        if description := _description_of(path, descriptions):
            unused.pop(description, None)
            yield description, path
        else:
            yield path, None  # its frontend reads it alone, or says what is missing
    for path in unused:
        events.warn(f"{path} was passed over: no weights file goes with it.")


def _description_of(weights: Path, descriptions: Sequence[Path]) -> Path | None:
    """The one whose name agrees for longest; between equals, the one that is meant for use."""

    def fit(path: Path) -> tuple[bool, int, bool]:
        stems = [path.stem.lower(), weights.stem.lower()]
        letters = zip(*(stem.replace("_", "-") for stem in stems), strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], letters)))
        return stems[0] == stems[1], shared if shared > 2 else 0, "deploy" in stems[0]

    ranked = sorted((p for p in descriptions if "solver" not in p.stem.lower()), key=fit)
    is_clear = len(ranked) == 1 or (ranked and fit(ranked[-1]) > fit(ranked[-2]))
    return ranked[-1] if is_clear else None
