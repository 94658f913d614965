"""The .tflite file: hold it to what is promised of it, and run it."""

from __future__ import annotations

import functools
import importlib.util
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from irconv.errors import UnsupportedError
from irconv.graph.read import Array
from irconv.registry import Written
from irconv.runtime.sessions import Runner

from ..savedmodel.signature import import_tensorflow


def write_tflite(content: bytes, ports: Written, path: Path) -> None:
    """Converters shuffle the ports. Put them in order, for callers that go by position."""
    model = _parse(data := bytearray(content))
    codes = _listed(model.OperatorCodes, model.OperatorCodesLength())
    if custom := [code.CustomCode().decode() for code in codes if code.CustomCode()]:
        raise UnsupportedError(
            f"The model needs operators that TFLite has not built in: {', '.join(custom)}.\n"
            "Use --to savedmodel, or cut the network with --outputs."
        )
    graph, inputs, outputs = _signature(model)
    for order, tensors, names in (
        (graph.InputsAsNumpy(), inputs, ports.input_names),
        (graph.OutputsAsNumpy(), outputs, ports.output_names),
    ):
        if tensors.keys() != set(names) or np.size(order) != len(names):
            raise UnsupportedError(
                f"The converter made {', '.join(tensors)} of the ports {', '.join(names)}.\n"
                "Use --to savedmodel."
            )
        order[:] = [tensors[name] for name in names]
    path.write_bytes(data)


def open_tflite(path: Path) -> Runner:
    """With the default delegates, and one interpreter for all calls, as an application has it."""
    content = path.read_bytes()
    graph, by_input, by_output = _signature(_parse(content))
    inputs = _in_order(by_input, graph.InputsAsNumpy())
    outputs = _in_order(by_output, graph.OutputsAsNumpy())
    runner = functools.cache(lambda: _interpreter(content).get_signature_runner())

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            results = runner()(**dict(zip(inputs, arrays, strict=True)))
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(
                f"TFLite's interpreter cannot run this model: {' '.join(str(error).split())}\n"
                "Fixed sizes, given with --input-shape, often help. Or use --to savedmodel."
            ) from error
        return [results[name] for name in outputs]

    return run


def _interpreter(content: bytes) -> Any:
    """LiteRT is the successor of TensorFlow's own interpreter, which warns that it is."""
    if importlib.util.find_spec("ai_edge_litert"):
        module = importlib.import_module("ai_edge_litert.interpreter")
    else:
        module = import_tensorflow().lite
    with warnings.catch_warnings(action="ignore"):
        return module.Interpreter(model_content=content)


def _parse(data: bytes | bytearray) -> Any:
    import_tensorflow()
    from tensorflow.lite.python.schema_py_generated import Model

    return Model.GetRootAs(data)


def _signature(model: Any) -> tuple[Any, dict[str, int], dict[str, int]]:
    """The signature's graph, and the tensor that each of its inputs and outputs names."""
    if (count := model.SignatureDefsLength()) != 1:
        raise UnsupportedError(f"The converter wrote {count} signatures. Use --to savedmodel.")
    signature = model.SignatureDefs(0)
    inputs = _listed(signature.Inputs, signature.InputsLength())
    outputs = _listed(signature.Outputs, signature.OutputsLength())
    return (
        model.Subgraphs(signature.SubgraphIndex()),
        {port.Name().decode(): port.TensorIndex() for port in inputs},
        {port.Name().decode(): port.TensorIndex() for port in outputs},
    )


def _in_order(tensors: dict[str, int], order: Array) -> list[str]:
    names = {index: name for name, index in tensors.items()}
    return [names[index] for index in order]


def _listed(element: Callable[[int], Any], count: int) -> list[Any]:
    return [element(index) for index in range(count)]
