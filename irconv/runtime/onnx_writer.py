"""Write the IR as an ONNX file, streaming its weights."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from irconv.files.mapped import write_array
from irconv.files.protobuf import header
from irconv.graph.dims import dims, is_anonymous, is_static
from irconv.graph.read import all_values

MAX_FILE_BYTES = 2**31 - 1
_INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot if they lie outside
_NOTHING = np.zeros(0, np.float32)
_PAGE = 4096
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
# The IR versions that brought these.
_WEIGHTS_ARE_NO_INPUTS, _FUNCTIONS = 4, 10
_TYPE_VERSIONS = {
    **dict.fromkeys(["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"], 9),
    "UINT4": 10,
    "INT4": 10,
    "FLOAT4E2M1": 11,
    "FLOAT8E8M0": 12,
    "UINT2": 13,
    "INT2": 13,
    "FLOAT6E2M3": 14,
    "FLOAT6E3M2": 14,
}


def write_onnx(model: ir.Model, path: Path, most_inline: int = MAX_FILE_BYTES) -> None:
    """Write one file; past protobuf's limit of 2 GB, the weights go to `<name>.data` beside it."""
    proto, weights = _without_weights(model)
    size = sum(_record_size(*pair) for pair in weights)
    if size <= most_inline and proto.ByteSize() + size + 16 <= MAX_FILE_BYTES:
        _write_whole(proto, weights, path)
    else:
        _write_apart(proto, weights, path)


Weights = list[tuple[onnx.TensorProto, ir.TensorProtocol]]


def _without_weights(model: ir.Model) -> tuple[onnx.ModelProto, Weights]:
    model = model.clone()
    # Naming a value names its tensor, which other models share, and other threads may be writing.
    stored = {v: v.const_value for v in model.graph.initializers.values() if v.const_value}
    for value in stored:
        value.const_value = ir.Tensor(_NOTHING)
    _separate_scopes(model)
    NameFixPass()(model)
    for value in all_values(model.graph):
        if (sizes := dims(value)) and not is_static(sizes):
            value.shape = ir.Shape([None if is_anonymous(size) else size for size in sizes])
    proto, weights = ir.to_proto(model), Weights()
    proto.ir_version = oldest_ir_version(model)
    del proto.graph.initializer[:]
    for value in model.graph.initializers.values():
        if (tensor := stored.get(value)) is None:
            continue
        if tensor.dtype == ir.DataType.STRING or tensor.nbytes <= _INLINE_BYTES:
            ir.serde.serialize_tensor_into(small := proto.graph.initializer.add(), tensor)
            small.name = value.name or ""
        else:
            shape = tensor.shape.numpy()
            description = onnx.TensorProto(name=value.name, data_type=tensor.dtype, dims=shape)
            weights.append((description, tensor))
    return proto, weights


def oldest_ir_version(model: ir.Model) -> int:
    """Runtimes refuse a version that is newer than they are, whatever the file holds."""
    opset = onnx.helper.make_opsetid("", model.opset_imports.get("", 1))
    values = [*all_values(model.graph), *model.graph.initializers.values()]
    return max(
        _WEIGHTS_ARE_NO_INPUTS,
        onnx.helper.find_min_ir_version_for([opset], ignore_unknown=True),
        _FUNCTIONS if model.functions else 0,
        *(_TYPE_VERSIONS.get(value.dtype.name, 0) for value in values if value.dtype),
    )


def _separate_scopes(model: ir.Model) -> None:
    """onnxruntime reorders nodes, so a subgraph may not use even a later node's names."""
    taken: set[str | None] = set()
    for index, graph in enumerate(model.graphs()):
        values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
        for value in values:
            if value.name and value.name in taken:
                value.name = f"{value.name}_in_{index}"
        taken.update(value.name for value in values)


def _write_whole(proto: onnx.ModelProto, weights: Weights, path: Path) -> None:
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    with path.open("wb") as file:
        file.write(proto.SerializeToString())
        file.write(header(_GRAPH, len(graph) + sum(_record_size(*pair) for pair in weights)))
        file.write(graph)
        for description, tensor in weights:
            file.write(_record_start(description, tensor))
            _write_tensor(file, tensor)


def _write_apart(proto: onnx.ModelProto, weights: Weights, path: Path) -> None:
    data_path = path.with_name(f"{path.name}.data")
    with data_path.open("wb") as file:
        for description, tensor in weights:
            file.write(bytes(-file.tell() % _PAGE))  # aligned, so that runtimes can map it
            place = {"location": data_path.name, "offset": file.tell(), "length": tensor.nbytes}
            description.data_location = onnx.TensorProto.EXTERNAL
            for key, value in place.items():
                description.external_data.add(key=key, value=str(value))
            proto.graph.initializer.append(description)
            _write_tensor(file, tensor)
    path.write_bytes(proto.SerializeToString())


def _record_start(description: onnx.TensorProto, tensor: ir.TensorProtocol) -> bytes:
    start: bytes = description.SerializeToString() + header(_RAW_DATA, tensor.nbytes)
    return header(_INITIALIZER, len(start) + tensor.nbytes) + start


def _record_size(description: onnx.TensorProto, tensor: ir.TensorProtocol) -> int:
    return len(_record_start(description, tensor)) + tensor.nbytes


def _write_tensor(file: BinaryIO, tensor: ir.TensorProtocol) -> None:
    if tensor.dtype.bitwidth < 8:
        file.write(tensor.tobytes())
    else:
        write_array(file, tensor.numpy())
