"""Give each model's code its own imports, as a new process would.

Many projects have a `blocks.py` or a `models` package, and Python keeps one module for each name.
So the user's modules are in `sys.modules` only while their own model is built or run.
"""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import pkgutil
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_COMPILED = tuple(EXTENSION_SUFFIXES)
_SHARED = {
    "__main__",
    "irconv",
    "numpy",
    "onnx_ir",
    "onnxscript",
    "torch",
    *sys.stdlib_module_names,
}


class Imports(MetaPathFinder):
    """The user's modules for one model. They are looked for in `folders`, then the current one."""

    def __init__(self, *folders: Path) -> None:
        importlib.invalidate_caches()
        self._folders = [str(folder.resolve()) for folder in (*folders, Path())]
        self._path = [*self._folders, *sys.path]
        self._modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        own = [folder for folder in self._folders if not is_library(folder)]
        self._shadowed = {module.name for module in pkgutil.iter_modules(own)} - _SHARED

    @property
    def files(self) -> list[Path]:
        return [
            file for module in self._modules.values() if (file := Path(_file(module))).is_file()
        ]

    @contextmanager
    def active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        path, writes_no_cache = sys.path, sys.dont_write_bytecode
        self._hidden = _take_modules(also=self._shadowed)
        sys.modules.update(self._modules)
        sys.path, sys.dont_write_bytecode = list(self._path), True
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._modules = _take_modules()
            sys.modules.update(self._hidden)
            path += [entry for entry in sys.path if entry not in self._path and is_library(entry)]
            self._path, sys.path, sys.dont_write_bytecode = sys.path, path, writes_no_cache

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = None
        if path is None and name in self._shadowed | _SHARED and _is_asked_by_library():
            # torch imports much as it goes, and means none of the user's profile.py or onnx.py.
            spec = PathFinder.find_spec(name, list(filter(is_library, sys.path)))
        others = (finder for finder in sys.meta_path if not isinstance(finder, Imports))
        found = (finder.find_spec(name, path, target) for finder in others)
        spec = spec or next(filter(None, found), None)
        if name in self._hidden and (spec is None or (spec.origin and is_library(spec.origin))):
            return ModuleSpec(name, _Existing(self._hidden[name]))
        if spec and type(spec.loader) is SourceFileLoader and not is_library(spec.loader.path):
            spec.loader = _SourceLoader(name, spec.loader.path)
        return spec


def _take_modules(also: Set[str] = frozenset()) -> dict[str, ModuleType]:
    """Remove from `sys.modules` the user's modules and packages, and `also` these."""
    modules = dict(sys.modules)
    names = {name for name in modules if "." not in name and _is_users(modules[name])}
    names = (names - _SHARED) | also
    members = [name for name in modules if name.partition(".")[0] in names]
    # A compiled module can be loaded only once in a process.
    compiled = [name for name in members if _file(modules[name]).endswith(_COMPILED)]
    names -= {name.partition(".")[0] for name in compiled}
    return {name: sys.modules.pop(name) for name in members if name.partition(".")[0] in names}


class _SourceLoader(SourceFileLoader):
    """Reads no .pyc file, which counts as fresh after an edit of equal size in the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Existing(Loader):
    """Gives a module that must not, or cannot, be imported again."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module


@functools.cache
def is_library(path: str) -> bool:
    """Whether a file or folder is Python's, an installed package's or irconv's."""
    resolved = Path(path).resolve()
    return not _library_folders().isdisjoint([resolved, *resolved.parents])


@functools.cache
def _library_folders() -> set[Path]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [p for p in sys.path if Path(p).name in ("site-packages", "dist-packages")]
    # `pip install --target` puts packages into a folder that may hold the user's code too.
    for package in importlib.metadata.distributions(path=[p for p in sys.path if p not in folders]):
        installed = (line.partition(",")[0] for line in (package.read_text("RECORD") or "").split())
        tops = {file.partition("/")[0] for file in installed} - {".."}
        folders += [str(package.locate_file(top)) for top in tops]
    for name in "torch", "irconv", "irconv.frontends", "irconv.backends":
        folders += importlib.import_module(name).__path__
    return {Path(folder).resolve() for folder in folders}


def _file(module: object) -> str:
    """Not by `getattr`, to which a lazy module answers by importing."""
    return inspect.getattr_static(module, "__file__", None) or ""


def _is_users(module: object) -> bool:
    places = [_file(module)] if _file(module) else inspect.getattr_static(module, "__path__", ())
    return bool(places) and not any(map(is_library, places))


def _is_asked_by_library() -> bool:
    """Whether a library needs the import under way for itself, and not for the user or a pickle."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if not module.startswith(("importlib", "_frozen_importlib")):
            is_for_user = code.co_name == "find_class" or module.startswith("irconv.")
            return is_library(code.co_filename) and not is_for_user
    return False
