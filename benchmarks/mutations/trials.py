"""Put faults and twins before irconv, which gets the models and never their ordinary inputs."""

import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import irconv
from irconv import registry

from . import faults, twins
from .oracle import differ, seeded

WAYS = "verify", "verify renamed", "to onnx", "to torch"
TWIN = "twins"
TARGETS = "onnx", "torch", "keras"
_RENAMED_SHARE, _TORCH_SHARE = 1 / 3, 1 / 5


@dataclass(frozen=True)
class Trial:
    model: str
    name: str
    way: str
    exit_code: int
    """That of the command: 0 for a pass, 1 for a mismatch, 2 for a refusal, 3 for a crash."""
    message: str

    @property
    def is_right(self):
        return self.exit_code == (0 if self.way == TWIN else 1)


def _outcome(command, *arguments, **options):
    try:
        with warnings.catch_warnings(action="ignore"):
            command(*arguments, **options)
    except Exception as error:
        code = error.exit_code if isinstance(error, irconv.Error) else 3
        return code, f"{type(error).__name__}: {error}"
    return 0, ""


@contextmanager
def erring(target, fault):
    """The back end plants the fault in each graph that it writes, if the node is there."""
    backend = type(registry.backends()[target])
    write = backend.write

    def write_with_fault(self, model, path):
        return write(self, fault.planted(model), path)

    with mock.patch.object(backend, "write", write_with_fault):
        yield


class Bench:
    """The trials of one model whose names `is_wanted` takes. `keep` is a folder for their files."""

    def __init__(self, original, folder, is_wanted, keep=None):
        self._original, self._folder, self._is_wanted, self._keep = (
            original,
            folder,
            is_wanted,
            keep,
        )
        self._source, self._honest = folder / "original.onnx", {}
        onnx.save(original.proto, self._source)

    def faults(self, count):
        original = self._original
        for fault in faults.choose(original, count):
            if not self._is_wanted(fault.name):
                continue
            rng, mutant, way = seeded(fault.name, original.seed), fault.mutant(original), "verify"
            targets = TARGETS[: 2 if rng.random() < _TORCH_SHARE else 1]
            if rng.random() < _RENAMED_SHARE:
                mutant, way = twins.renamed(mutant, rng), "verify renamed"
            yield Trial(original.name, fault.name, way, *self._verify(fault.name, mutant))
            for target in targets:
                if self._shows_in_artifact(fault, target):
                    with erring(target, fault), self._output(target) as path:
                        outcome = _outcome(irconv.convert, self._source, target, output=path)
                    yield Trial(original.name, fault.name, f"to {target}", *outcome)

    def twins(self):
        original = self._original
        for spell in twins.TWINS:
            name = f"{original.name}/twin/{spell.__name__}"
            rng = seeded(name, original.seed)
            if self._is_wanted(name) and (twin := spell(original.proto, rng)):
                if differ(original.results, original.run(twin), 2e-5):
                    raise AssertionError(f"{name} computes something else than its original.")
                yield Trial(original.name, name, TWIN, *self._verify(name, twin))
        for target in TARGETS:
            if self._is_wanted(name := f"{original.name}/twin/to_{target}"):
                with self._output(target) as path:
                    outcome = _outcome(irconv.convert, self._source, target, output=path)
                    yield Trial(original.name, f"{name}/convert", TWIN, *outcome)
                    if path.exists():
                        outcome = _outcome(irconv.verify, self._source, path, trust=True)
                        yield Trial(original.name, f"{name}/verify", TWIN, *outcome)

    def _verify(self, name, proto):
        if self._keep:
            (folder := self._keep / name.replace("/", "_")).mkdir(parents=True, exist_ok=True)
            onnx.save(self._original.proto, folder / "original.onnx")
            onnx.save(proto, folder / "candidate.onnx")
            for index, feed in enumerate(self._original.feeds):
                np.savez(folder / f"ordinary{index}.npz", **feed)
        with self._output("onnx") as path:
            onnx.save(proto, path)
            return _outcome(irconv.verify, self._source, path)

    @contextmanager
    def _output(self, target):
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder, "candidate.onnx" if target == "onnx" else "candidate")

    def _shows_in_artifact(self, fault, target):
        """irconv's passes may have replaced the node, and a back end may not take the mutant."""
        if target not in self._honest:
            self._honest[target] = self._unchecked_results(target)
        try:
            with erring(target, fault):
                results = self._unchecked_results(target)
        except Exception:  # each framework has errors of its own
            return False
        return differ(self._honest[target], results)

    def _unchecked_results(self, target):
        with self._output(target) as path, warnings.catch_warnings(action="ignore"):
            irconv.convert(self._source, target, output=path, verify=False)
            run = registry.backends()[target].open(path)
            return [run(arrays) for arrays in self._original.inputs]
