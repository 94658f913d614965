"""The tensors of an .onnx file: each must hold what it declares, and lie in the model's folder."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.mapped import map_file
from irconv.files.stored import checked_shape, companion
from irconv.limits import check_expansion

from .expansion import subgraphs

_EXTERNAL_KEYS = {"location", "offset", "length", "checksum", "basepath"}


def tensors_in(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    """Those of its subgraphs too."""
    attributes = [attribute for node in holder.node for attribute in node.attribute]
    if isinstance(holder, onnx.GraphProto):
        yield from holder.initializer
    else:
        attributes += holder.attribute_proto
    for attribute in attributes:
        if attribute.type == attribute.TENSOR and not attribute.ref_attr_name:
            yield attribute.t
        for graph in subgraphs(attribute):
            yield from tensors_in(graph)


def check_filled(tensor: onnx.TensorProto) -> None:
    """A tensor must hold as many elements as it declares. External ones are counted when mapped."""
    dtype, needed = ir.DataType(tensor.data_type), math.prod(checked_shape([*tensor.dims]))
    if tensor.data_location == tensor.EXTERNAL:
        # A damaged `offset` would else be passed over, and other bytes read.
        place = {entry.key: entry.value for entry in tensor.external_data}
        numbers = (place.get(key, "0") for key in ("offset", "length"))
        if not place.keys() <= _EXTERNAL_KEYS or not all(map(str.isdecimal, numbers)):
            raise ValueError(f"it does not say where the data of {tensor.name!r} lies")
        if int(place.get("length", 0)) not in (0, size := -(-needed * dtype.bitwidth // 8)):
            raise ValueError(f"{tensor.name!r} needs {size} bytes, and is given {place['length']}")
        return
    if dtype == ir.DataType.STRING:
        found = len(tensor.string_data)
    elif tensor.HasField("raw_data"):
        found, needed = len(tensor.raw_data), -(-needed * dtype.bitwidth // 8)
    else:
        found = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        if dtype.bitwidth in (2, 4):  # packed into bytes
            needed = -(-needed * dtype.bitwidth // 8)
        elif dtype.numpy().kind == "c":
            needed *= 2
    if found != needed:
        raise ValueError(f"the data of {tensor.name!r} does not fill its shape {[*tensor.dims]}")


def view(tensor: ir.TensorProtocol, data: memoryview, path: Path) -> ir.TensorProtocol:
    dtype, shape = tensor.dtype, checked_shape(tensor.shape.numpy())
    if len(data) != tensor.nbytes:
        raise InputError(
            f"{path} has {len(data):,} bytes for {tensor.name}, which needs {tensor.nbytes:,}.\n"
            "Is the download complete?"
        )
    if dtype.bitwidth < 8:
        return ir.PackedTensor(np.frombuffer(data, np.uint8), dtype, shape=shape, name=tensor.name)
    return ir.Tensor(np.frombuffer(data, dtype.numpy()).reshape(shape), dtype, name=tensor.name)


class ExternalData:
    """The files beside a model that hold its weights."""

    def __init__(self, model_path: Path, model_bytes: int) -> None:
        self._model_path = model_path
        self._named: dict[str, tuple[Path, memoryview]] = {}
        self._tensor_bytes = 0
        self.files: list[Path] = []
        self._places = {model_path.resolve()}
        self.file_bytes = model_bytes

    def map_into(self, model: ir.Model) -> None:
        for graph in model.graphs():
            for value in graph.initializers.values():
                if isinstance(value.const_value, ir.ExternalTensor):
                    value.const_value = self.mapped(value.const_value)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if isinstance(attribute.value, ir.ExternalTensor):
                        node.attributes[name] = ir.AttrTensor(name, self.mapped(attribute.value))

    def embed(self, proto: onnx.TensorProto) -> None:
        """For a tensor in a function. Left as it is, it would be sought in the current folder."""
        if proto.data_location == proto.EXTERNAL:
            tensor = ir.serde.deserialize_tensor(proto)
            assert isinstance(tensor, ir.ExternalTensor)
            proto.raw_data = self.mapped(tensor).tobytes()
            proto.ClearField("data_location")
            proto.ClearField("external_data")

    def mapped(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        path, data = self._file(str(tensor.location))
        start = tensor.offset or 0
        mapped = view(tensor, data[start : start + tensor.nbytes], path)
        self._tensor_bytes += tensor.nbytes  # any number of tensors may name the same bytes
        check_expansion(self._tensor_bytes, self.file_bytes)
        return mapped

    def _file(self, location: str) -> tuple[Path, memoryview]:
        if location not in self._named:
            require_model_file(path := companion(self._model_path, location))
            self._named[location] = path, map_file(path)
            if path.resolve() not in self._places:
                self._places.add(path.resolve())
                self.files.append(path)
                self.file_bytes += path.stat().st_size
        return self._named[location]


def make_dense(graph: onnx.GraphProto, file_bytes: int) -> None:
    dense_bytes = 0
    for sparse in graph.sparse_initializer:
        for part in sparse.values, sparse.indices:
            if part.data_location == part.EXTERNAL:
                raise ValueError("a sparse tensor keeps its numbers in another file")
            check_filled(part)
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        shape = checked_shape([*sparse.dims])
        dense_bytes += math.prod(shape) * values.itemsize
        check_expansion(dense_bytes, file_bytes)
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
        graph.initializer.append(
            onnx.numpy_helper.from_array(dense.reshape(shape), sparse.values.name)
        )
    del graph.sparse_initializer[:]
