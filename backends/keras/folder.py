"""Write model.py, let Keras build and save what it describes, and load that again."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv import events
from irconv.codegen.formatting import formatted
from irconv.codegen.loading import import_generated
from irconv.files import hdf5
from irconv.files.archives import Archive
from irconv.files.mapped import release
from irconv.graph.read import Array
from irconv.registry import Written
from irconv.runtime.sessions import Runner

from .functional import FunctionalWriter
from .session import import_keras, isolated
from .subclass import SubclassWriter
from .writer import ARCHIVE, CONSTANTS_FILE, Program

SOURCE = "model.py"
_WEIGHTS = "model.weights.h5"


class _NotFunctionalError(Exception):
    """Symbolic tensors have fewer sizes than the IR, and some operations refuse them for it."""


def write_folder(model: ir.Model, path: Path) -> Written:
    path.mkdir()
    if program := FunctionalWriter(model).write():
        try:
            return _write(program, path)
        except _NotFunctionalError as error:
            events.warn(f"Keras cannot build the Functional form, so it is a subclass: {error}")
    return _write(SubclassWriter(model).write(), path)


def _write(program: Program, path: Path) -> Written:
    (path / SOURCE).write_text(formatted(program.source), encoding="utf-8")
    (path / CONSTANTS_FILE).unlink(missing_ok=True)  # of a Functional form that failed
    if program.constants:
        np.savez(path / CONSTANTS_FILE, allow_pickle=False, **program.constants)
    output_names = isolated(lambda: _save(program, path))
    return Written(program.input_names, output_names, program.is_subclass, program.places)


def _save(program: Program, path: Path) -> Sequence[str]:
    try:
        network = import_generated(path / SOURCE).build()
    except (TypeError, ValueError) as error:
        if program.is_subclass:
            raise
        raise _NotFunctionalError(str(error).strip().partition("\n")[0]) from error
    layers = {layer.name: layer for layer in network.layers}
    for name, tensors in program.weights.items():
        holder = getattr(network, name) if program.is_subclass else layers[name]
        for variable, tensor in zip(getattr(holder, "weights", [holder]), tensors, strict=True):
            variable.assign(elements := tensor.numpy())
            release(elements)
    network.save(path / ARCHIVE)
    return program.output_names or network.output_names


def open_folder(path: Path) -> Runner:
    keras = import_keras()

    def load() -> Any:
        if _needs_source(path / ARCHIVE):
            import_generated(path / SOURCE)
        return keras.models.load_model(path / ARCHIVE, safe_mode=True)

    network = isolated(load)

    def run(inputs: Sequence[Array]) -> list[Array]:
        tensors = [keras.ops.convert_to_tensor(array) for array in inputs]
        results = network(tensors[0] if len(tensors) == 1 else tensors, training=False)
        return [keras.ops.convert_to_numpy(result) for result in keras.tree.flatten(results)]

    return lambda inputs: isolated(lambda: run(inputs))


def read_variables(path: Path) -> dict[str, ir.TensorProtocol]:
    with Archive(path / ARCHIVE) as archive:
        data = archive.content(archive.getinfo(_WEIGHTS))
    found = hdf5.read_datasets(path / ARCHIVE, data=data)
    return {name: ir.Tensor(x) for name, x in found.items() if isinstance(x, np.ndarray)}


def _needs_source(archive: Path) -> bool:
    with zipfile.ZipFile(archive) as members:
        return bool(json.loads(members.read("config.json"))["class_name"] != "Functional")
