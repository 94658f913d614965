"""The classes and functions that a file only names, and whose code is the user's."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from irconv.codegen.loading import import_generated
from irconv.errors import InputError

from .config import is_built_in, module_of, objects
from .files import Saved
from .network import release_of
from .table import TABLE

_SCRIPT = "model.py"
_UNEXPORTED = ("Functional", "Model", "Sequential", "TFOpLambda", "SlicingOpLambda")


def replaced_built_in(saved: Saved) -> str | None:
    """A name of Keras's in the file, under which this process has registered other code."""
    entries = list(_loaded_objects(saved))
    names = [name for entry in entries if (name := str(entry["class_name"])) in TABLE]
    names += [name for entry in entries for name in _activation_names(entry)]
    for keras in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
        for name in dict.fromkeys(names):
            found = keras.utils.get_registered_object(name)
            if found is not None and not is_built_in(getattr(found, "__module__", "__main__")):
                return name
    return None


@contextmanager
def registry_restored(keras: Any) -> Iterator[None]:
    """What one model's code registers must not serve the next model."""
    registered = keras.utils.get_custom_objects()
    before = dict(registered)
    try:
        yield
    finally:
        registered.clear()
        registered.update(before)


class CustomObjects:
    """Finds them before Keras loads the file: it might fall back on its own of the same name."""

    def __init__(self, saved: Saved, *, trust: bool) -> None:
        self._saved, self._trust = saved, trust
        self.modules: dict[Path, ModuleType] = {}
        """The user's files that have been run."""

    def find(self, keras: Any) -> dict[str, Any]:
        """For `custom_objects=`. Raises `InputError`, with a clause that says what is missing."""
        found, release = {}, release_of(self._saved.version)
        if self._saved.source_code and not is_built_in(module_of(self._saved.root, release)):
            self._require_trust(str(self._saved.source_code))
            self._run(self._saved.source_code)  # its class, and no registered namesake
        for entry in _loaded_objects(self._saved):
            module, key = module_of(entry, release), _registered_name(entry)
            if keras.utils.get_registered_object(key) is not None:
                continue
            if module is None and self._trust and _is_unknown_layer(keras, entry):
                with suppress(InputError):  # or it is one that Keras loads and does not export
                    found[key] = self._import(keras, "__main__", key, key)
            if is_built_in(module):
                continue
            name = (key if _is_function(entry) else str(entry["class_name"])).rpartition(">")[2]
            self._require_trust(f"{module}.{name}")
            if module != "builtins" and name != "__typespec__":  # which Keras resolves itself
                found[key] = self._import(keras, str(module), name, key)
        return found

    def _require_trust(self, code: str) -> None:
        if not self._trust:
            raise InputError(f"loading the file would run code ({code}); --trust allows that")

    def _import(self, keras: Any, module: str, name: str, key: str) -> Any:
        for source in self._sources(module):
            registered = keras.utils.get_registered_object(key)  # importing may have registered it
            candidate = registered or getattr(source, name, None)
            if callable(candidate) and not is_built_in(getattr(candidate, "__module__", module)):
                return candidate
        file = _SCRIPT if module == "__main__" else f"{module.replace('.', '/')}.py"
        raise InputError(
            f"the code of {name} is missing. Define it in {file} beside {self._saved.path.name}, "
            "or load the model in Python and give it to irconv.convert"
        )

    def _sources(self, module: str) -> Iterator[ModuleType]:
        """Where a class of this module may be defined. Each file is run only when it is needed."""
        folder = self._saved.path.parent
        yield from list(self.modules.values())
        if module == "__main__":
            yield sys.modules[module]
        elif (file := folder.joinpath(*module.split(".")).with_suffix(".py")).is_file():
            yield self._run(file)
        elif module in sys.modules or importlib.util.find_spec(module.partition(".")[0]):
            yield importlib.import_module(module)
        if (folder / _SCRIPT).is_file():
            yield self._run(folder / _SCRIPT)

    def _run(self, file: Path) -> ModuleType:
        if file not in self.modules:
            self.modules[file] = import_generated(file)
        return self.modules[file]


def _loaded_objects(saved: Saved) -> Iterator[dict[str, Any]]:
    return objects(saved.root | {"compile_config": None})


def _is_unknown_layer(keras: Any, entry: dict[str, Any]) -> bool:
    """In an `.h5` file only its name tells that a layer is not Keras's."""
    name, config = str(entry["class_name"]), entry.get("config")
    is_layer = isinstance(config, dict) and not {"trainable", "layers"}.isdisjoint(config)
    is_known = name in TABLE or name in _UNEXPORTED or hasattr(keras.layers, name)
    return is_layer and not is_known


def _is_function(entry: dict[str, Any]) -> bool:
    return bool(entry["class_name"] == "function")


def _registered_name(entry: dict[str, Any]) -> str:
    if _is_function(entry):
        return str(entry.get("config"))
    return str(entry.get("registered_name") or entry["class_name"])


def _activation_names(entry: dict[str, Any]) -> list[str]:
    config = entry["config"] if isinstance(entry.get("config"), dict) else {}
    given = (config.get(key) for key in ("activation", "recurrent_activation"))
    return [name for name in given if isinstance(name, str)]
