"""Run onnx2tf. It pins its own onnx, numpy and TensorFlow, so it has an environment of its own."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from irconv import events
from irconv.errors import InputError, UnsupportedError
from irconv.files.names import temporary_folder
from irconv.frontends.tensorflow.runtime import quiet
from irconv.graph.build import Builder
from irconv.graph.dims import dims, rank
from irconv.graph.images import image_orders
from irconv.graph.read import all_values
from irconv.registry import Written
from irconv.runtime.onnx_writer import write_onnx

from .ports import KEY, port_names
from .signature import import_tensorflow, save

SETTING = "IRCONV_ONNX2TF"
REQUIREMENT = "onnx2tf[tensorflow]==2.6.9"
_PYTHON = "3.12"
_OURS_ALONE = ("PYTHONPATH", "PYTHONHOME", "KERAS_BACKEND", "TF_USE_LEGACY_KERAS")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COMPLAINT = re.compile(r"\s*(ERROR:|error:|[\w.]*(Error|Exception):)")


def find_command() -> list[str]:
    """The program that the setting names, else the one on PATH, else uvx to fetch it."""
    if named := os.environ.get(SETTING):
        place = Path(named).expanduser()
        for candidate in place, place / "bin/onnx2tf", place / "Scripts/onnx2tf":
            if program := shutil.which(candidate):
                return [str(Path(program).absolute())]
        raise InputError(f"{SETTING} is {named}, which is neither onnx2tf nor its environment.")
    if program := shutil.which("onnx2tf"):
        return [str(Path(program).absolute())]
    if program := shutil.which("uvx"):
        uvx = str(Path(program).absolute())
        return [uvx, "--python", _PYTHON, "--from", REQUIREMENT, "onnx2tf"]
    raise InputError(
        "--engine onnx2tf finds neither onnx2tf nor uvx on PATH.\n"
        f"Run `pip install uv`. Or install '{REQUIREMENT}' into a Python {_PYTHON} environment "
        f"of its own, and set {SETTING} to its folder."
    )


@contextmanager
def converted(model: ir.Model, *options: str) -> Iterator[Path]:
    """The folder of what onnx2tf makes of `model`, which must be a copy from `prepared`."""
    command = find_command()
    environment = {key: value for key, value in os.environ.items() if key not in _OURS_ALONE}
    folders = [str(Path(command[0]).resolve().parent), *os.get_exec_path()]
    environment["PATH"] = os.pathsep.join(folders)  # it calls onnxsim, which lies beside it
    names = [port.name or "" for port in model.graph.inputs]
    command += ["-i", "model.onnx", "-o", "out", "-v", "error", *options]
    command += ["--keep_shape_absolutely_input_names", *names] if names else []
    events.step("Running onnx2tf")
    with temporary_folder() as scratch:
        write_onnx(model, Path(scratch, "model.onnx"))
        try:
            result = subprocess.run(
                command,
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        except OSError as error:
            raise InputError(f"{command[0]} does not start: {error.strerror}.") from None
        if result.returncode or not Path(scratch, "out").is_dir():
            raise failure(_complaints(result.stdout.decode(errors="replace")))
        yield Path(scratch, "out")


def prepared(model: ir.Model) -> ir.Model:
    """A copy of standard operators, whose ports have their final names, which onnx2tf keeps."""
    written, model = port_names(model), model.clone()
    InlinePass()(model)
    graph, names = model.graph, [*written.input_names, *written.output_names]
    if shared := set(written.input_names).intersection(written.output_names):
        raise failure(f"{min(shared)} is the name of both an input and an output")
    b, outputs = Builder(model), list(graph.outputs)
    graph.outputs.clear()
    graph.outputs.extend(b.Identity(x) if outputs.count(x) > 1 else x for x in outputs)
    for value in [*all_values(graph), *graph.initializers.values()]:
        if value.name in names:
            value.name = f"{value.name}_inner"
    for port, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        port.name = name
    return model


def write_saved_model(model: ir.Model, path: Path) -> Written:
    """Save onnx2tf's model again, with the ports that the report promises.

    Its TensorFlow converter delivers an image channels-last whatever the graph says.
    """
    tf, copy = import_tensorflow(), prepared(model)
    orders = image_orders(copy)
    options = "--tflite_backend", "tf_converter", "--output_signaturedefs"
    with converted(copy, *options) as folder, quiet():
        if not tf.saved_model.contains_saved_model(str(folder)):
            raise failure("it ended without writing a SavedModel")
        root = tf.train.Checkpoint(onnx2tf=tf.saved_model.load(str(folder)))
        signature = root.onnx2tf.signatures[KEY]
        inputs = [port.name or "" for port in copy.graph.inputs]
        outputs = {f"output_{index}": port for index, port in enumerate(copy.graph.outputs)}
        if (found := signature.structured_outputs.keys()) != outputs.keys():
            raise failure(f"its model has the outputs {', '.join(found)}")

        def compute(*tensors: Any) -> Sequence[Any]:
            results = signature(**dict(zip(inputs, tensors, strict=True)))
            return [_arranged(results[key], port, orders) for key, port in outputs.items()]

        return save(root, compute, model, path)


def _arranged(tensor: Any, port: ir.Value, orders: dict[ir.Value, tuple[int, ...]]) -> Any:
    count = rank(port) or 0
    if orders.get(port) != tuple(range(count)):
        return tensor
    sizes = [size if isinstance(size, int) else None for size in dims(port) or ()]
    if not tensor.shape.is_compatible_with([sizes[0], *sizes[2:], sizes[1]]):
        return tensor
    return import_tensorflow().transpose(tensor, [0, count - 1, *range(1, count - 1)])


def failure(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"onnx2tf cannot convert this model: {reason}\nDrop --engine to use irconv's own."
    )


def _complaints(log: str) -> str:
    lines = [line.strip() for line in _COLOUR.sub("", log).splitlines() if line.strip()]
    telling = list(dict.fromkeys(filter(_COMPLAINT.match, lines)))
    return "\n".join(line[:300] for line in telling[:4] or lines[-4:])
