"""Find the models in a folder, and say what is passed over."""

from __future__ import annotations

import functools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from irconv import events, registry
from irconv.commands.batch import pairing, summary
from irconv.commands.batch.formats import frontend_of
from irconv.commands.batch.jobs import Model
from irconv.errors import Error, InputError
from irconv.files.diagnose import unreadable
from irconv.files.ownership import is_output_folder
from irconv.files.scratch import PREFIX
from irconv.registry import Frontend
from irconv.wording import some_of

_UNREMARKABLE = (".npy", ".npz", ".py")
"""Samples and scripts, which lie beside most models."""
_LISTED = 20


@dataclass(frozen=True)
class _Found:
    source: Path
    weights: Path | None = None
    failure: str = ""


def find_models(folder: Path, output: Path | None) -> list[Model]:
    """Each is named by its path in the folder; a source's suffix stays only to tell two apart."""
    if output and _real(folder) == _real(output):
        raise InputError(f"-o names {folder} itself. Choose another folder, or one inside it.")
    root = folder.absolute()
    search = _Search(root, output)
    found, notes = search.models(), search.notes()
    if not found:
        headline = f"{folder} holds no model that irconv reads. See `irconv formats`."
        raise InputError("\n".join([headline, *notes]))
    for note in notes:
        events.warn(note)
    paths = [(each.weights or each.source).relative_to(root) for each in found]
    stems = Counter(path.with_suffix("") for path in paths)
    return [
        Model(
            (path if stems[path.with_suffix("")] > 1 else path.with_suffix("")).as_posix(),
            {"source": str(each.source)} | ({"weights": str(each.weights)} if each.weights else {}),
            failure=each.failure,
        )
        for path, each in zip(paths, found, strict=True)
    ]


def _real(path: Path) -> Path:
    """As `resolve`, which raises for a loop of links."""
    return Path(os.path.realpath(path))


class _Search:
    def __init__(self, root: Path, output: Path | None) -> None:
        self._root = root
        self._output = output and _real(output)
        if self._output and _real(root).is_relative_to(self._output):
            self._output = None
        self._frontends = list(registry.frontends().values())
        self._searched: dict[Path, Path] = {}
        self._links: deque[Path] = deque()
        self._files: dict[tuple[Path, Frontend], list[Path]] = defaultdict(list)
        self._unreadable: list[_Found] = []
        self._passed_over: dict[str, list[Path]] = defaultdict(list)
        self._companions = functools.cache(_companions)

    def models(self) -> list[_Found]:
        try:
            self._search(self._root)
        except OSError as error:
            raise unreadable(self._root, error) from None
        while self._links:  # last, so that a folder that is found twice goes by its own name
            self._visit(self._links.popleft(), follow=True)
        found = [x for (_, f), paths in self._files.items() for x in self._paired(f, paths)]
        return sorted([*found, *self._unreadable], key=lambda x: x.weights or x.source)

    def notes(self) -> list[str]:
        return [
            f"{some_of(map(str, paths), _LISTED)} {'were' if paths[1:] else 'was'} "
            f"passed over: {reason}."
            for reason, paths in self._passed_over.items()
        ]

    def _search(self, folder: Path) -> None:
        self._searched[_real(folder)] = folder
        for path in sorted(folder.iterdir()):
            self._visit(path)

    def _visit(self, path: Path, *, follow: bool = False) -> None:
        if path.name.startswith(PREFIX) or _real(path) == self._output:
            return
        try:
            if path.name.startswith("."):
                if path.is_dir() or frontend_of(path, self._frontends):
                    self._passed_over["hidden"].append(path)
            elif path.is_dir() and path.is_symlink() and not follow:
                self._links.append(path)
            elif path.is_dir() and (reason := self._reason_to_pass_over(path)):
                self._passed_over[reason].append(path)
            else:
                self._enter(path)
        except (OSError, InputError) as error:
            cause = unreadable(path, error) if isinstance(error, OSError) else error
            if path.name.startswith("."):
                self._passed_over["hidden"].append(path)
            else:
                self._unreadable.append(_Found(path, failure=str(cause)))

    def _reason_to_pass_over(self, folder: Path) -> str | None:
        real = _real(folder)
        if real in self._searched:
            return f"the same folder as {self._searched[real]}"
        if _real(self._root).is_relative_to(real):
            return "a link to a folder above the one that is searched"
        is_in_output = self._output and real.is_relative_to(self._output)
        if is_in_output or is_output_folder(folder) or (folder / summary.FILE_NAME).exists():
            return "written by irconv"
        return None

    def _enter(self, path: Path) -> None:
        frontend = frontend_of(path, self._frontends)
        if frontend and frontend.is_model(path):
            self._files[path.parent, frontend].append(path)
        elif path.is_dir():
            self._search(path)
        elif not path.exists():
            self._passed_over["a link that leads nowhere"].append(path)
        elif not os.access(path, os.R_OK):
            self._passed_over["not readable"].append(path)
        elif frontend and path.suffix.lower() not in _UNREMARKABLE:
            self._passed_over["no whole model"].append(path)

    def _paired(self, frontend: Frontend, paths: Sequence[Path]) -> Iterator[_Found]:
        """Each weights file is a model. A description is one by itself only if there are none."""
        weights = [path for path in paths if _is_weights(frontend, path)]
        descriptions = [path for path in paths if path not in weights]
        unused, is_paired = dict.fromkeys(descriptions), False
        for path in weights:
            if self._is_companion(path):
                continue
            candidates = pairing.descriptions_for(path, descriptions)
            if path.suffix.lower() not in frontend.suffixes and not _is_usable(path, candidates):
                self._passed_over[f"like {frontend.name} weights, but of no model here"] += [path]
                continue
            is_paired = True
            for candidate in candidates:
                unused.pop(candidate, None)
            if len(candidates) > 1:
                yield _Found(path, failure=_in_doubt(path, candidates))
            else:  # with none, its frontend reads it alone, or says what is missing
                yield _Found(candidates[0], path) if candidates else _Found(path)
        if not is_paired:
            yield from map(_Found, unused)
        elif unused:
            self._passed_over["no weights file goes with it"] += unused

    def _is_companion(self, path: Path) -> bool:
        """External data is raw numbers under any name, and so may look like another format."""
        return any(
            _real(path) in self._companions(frontend, model)
            for (folder, frontend), models in self._files.items()
            if path.is_relative_to(folder)
            for model in models
        )


def _companions(frontend: Frontend, model: Path) -> set[Path]:
    with suppress(Error), events.on_warning(lambda message: None):
        return set(map(_real, frontend.companions(model)))
    return set()


def _is_weights(frontend: Frontend, path: Path) -> bool:
    with suppress(InputError):  # its job will say why it cannot be read
        return frontend.is_weights(path)
    return False


def _is_usable(weights: Path, descriptions: Sequence[Path]) -> bool:
    return any(pairing.fits(path, weights) for path in descriptions) or pairing.fits(weights, None)


def _in_doubt(weights: Path, candidates: Sequence[Path]) -> str:
    return (
        f"{weights} may belong to any of {', '.join(path.name for path in candidates)}.\n"
        "Name it after the right one, or give its `source` and `weights` in a manifest."
    )
