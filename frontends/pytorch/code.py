"""Run the code that the user names: `net.py:Net(10)` or `package.module:build`."""

from __future__ import annotations

import ast
import functools
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from irconv.errors import InputError
from irconv.options.values import Code

from .imports import Imports, is_library
from .opened import noting_reads
from .quiet import reason


class Factory:
    """Calls what a `Code` names, with its arguments. What is not to be called is given as it is."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._args, self._kwargs = _arguments(code)
        root, self._module_name = _home(code.module)
        beside = [code.module.parent] if isinstance(code.module, Path) else []
        self.environment = Environment(*beside, root)
        with self._running("does not import"):
            module = self._import()
        self.file = code.module if isinstance(code.module, Path) else _users_file(module)
        try:
            self.target: Any = functools.reduce(getattr, code.name.split("."), module)
        except AttributeError:
            own = [
                name
                for name, value in vars(module).items()
                if callable(value) and getattr(value, "__module__", "") == module.__name__
            ]
            advice = f"\nIt defines {', '.join(own)}." if own else ""
            raise InputError(f"{code.module} has no {code.name}.{advice}") from None

    @property
    def makes_own_tensors(self) -> bool:
        """A function may give out a module that it keeps, and a file that is read may be mapped."""
        return isinstance(self.target, type) and not self.environment.reads

    def __call__(self) -> object:
        is_module = hasattr(self.target, "forward") and not isinstance(self.target, type)
        if is_module or not callable(self.target):
            return self.target
        with self._running("fails"):
            return self.target(*self._args, **self._kwargs)

    def _import(self) -> ModuleType:
        file = self.code.module
        if isinstance(file, str):
            return importlib.import_module(file)
        # Under a name of its own: the file may be called code.py, or my-net.py.
        package, _, stem = self._module_name.rpartition(".")
        module = ModuleType(f"_irconv_{stem}")
        module.__file__, module.__package__ = str(file.resolve()), package
        sys.modules[module.__name__] = module  # dataclasses and TorchScript look it up
        exec(compile(file.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
        return module

    @contextmanager
    def _running(self, failure: str) -> Iterator[None]:
        try:
            with self.environment.active():
                yield
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            advice = ""
            if isinstance(error, TypeError) and "argument" in str(error):
                advice = f"\nArguments go in brackets: '{self.code.module}:{self.code.name}(a=1)'."
            raise InputError(
                f"{self.code} {failure}{place(error)}: {reason(error)}{advice}"
            ) from None


class Environment:
    """What the user's code runs in: it has its own imports, and the files it reads are noted."""

    def __init__(self, *folders: Path) -> None:
        self._imports = Imports(*folders)
        self.reads: list[Path] = []

    @property
    def files(self) -> list[Path]:
        return [*self._imports.files, *filter(Path.is_file, self.reads)]

    @contextmanager
    def active(self) -> Iterator[None]:
        with noting_reads(self.reads), self._imports.active():
            yield


def place(error: BaseException) -> str:
    """The last line of the user's code that an error passed through, as ` at net.py:12`."""
    packages = sys.modules["torch"], sys.modules["irconv"], sys.modules.get("onnxscript")
    others = [Path(package.__file__).parent for package in packages if package and package.__file__]
    others += [Path(__file__).parent]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_standard = file.parent == Path(traceback.__file__).parent
        if file.is_file() and not is_standard and not any(map(file.is_relative_to, others)):
            return f" at {file.name}:{frame.lineno}"
    return ""


def _users_file(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and not is_library(file) else None


def _home(module: Path | str) -> tuple[Path, str]:
    """The folder that a module is imported from, and its full name there."""
    if isinstance(module, str):
        return Path(), module
    if not module.is_file():
        raise InputError(f"{module} does not exist.")
    folder, name = module.resolve().parent, module.stem
    while (folder / "__init__.py").is_file():
        folder, name = folder.parent, f"{folder.name}.{name}"
    return folder, name


def _arguments(code: Code) -> tuple[list[object], dict[str, object]]:
    try:
        call = ast.parse(f"f{code.arguments or '()'}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            named = {word.arg or "": ast.literal_eval(word.value) for word in call.keywords}
            return [ast.literal_eval(value) for value in call.args], named
    except (SyntaxError, ValueError):
        pass
    raise InputError(
        f"The arguments of {code} are not plain values.\n"
        "Write numbers, quoted strings, lists and dicts as in Python; for more, write a function."
    )
