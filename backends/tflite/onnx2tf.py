"""A .tflite file from onnx2tf's direct writer, held to what is promised of ours."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from irconv.registry import Written

from ..savedmodel.onnx2tf import converted, failure, prepared
from ..savedmodel.ports import port_names


def write_by_onnx2tf(model: ir.Model, path: Path) -> Written:
    with converted(prepared(model), "-tb", "flatbuffer_direct") as folder:
        if not (result := folder / "model_float32.tflite").exists():
            raise failure("it ended without writing a .tflite file")
        data = bytearray(result.read_bytes())
    _put_in_order(data, ports := port_names(model))
    path.write_bytes(data)
    return ports


def _put_in_order(data: bytearray, ports: Written) -> None:
    """For callers that go by position. The tables' arrays are views of `data`."""
    model = schema.ModelT.InitFromPackedBuf(data)
    if custom := [code.customCode.decode() for code in model.operatorCodes if code.customCode]:
        raise failure(f"it needs operators that TFLite has not built in: {', '.join(custom)}")
    if [signature.subgraphIndex for signature in model.signatureDefs or ()] != [0]:
        raise failure("its file does not have one signature")
    signature, graph = model.signatureDefs[0], model.subgraphs[0]
    for order, keyed, names in (
        (graph.inputs, signature.inputs, ports.input_names),
        (graph.outputs, signature.outputs, ports.output_names),
    ):
        tensors = {port.name.decode(): port.tensorIndex for port in keyed}
        if tensors.keys() != set(names) or np.size(order) != len(names):
            raise failure(f"it made {', '.join(tensors)} of {', '.join(names)}")
        order[:] = [tensors[name] for name in names]
