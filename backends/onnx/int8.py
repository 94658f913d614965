"""Quantise with onnxruntime's own tool, to QuantizeLinear and DequantizeLinear around layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass
from onnxruntime import quantization

from irconv.errors import UnsupportedError
from irconv.files.names import temporary_folder
from irconv.graph.images import image_orders
from irconv.graph.inference import infer_shapes
from irconv.graph.metadata import Role, role
from irconv.graph.read import Array, attr, is_op, is_stored, reads, required
from irconv.runtime.onnx_writer import write_onnx

_PER_CHANNEL_OPSET = 13
_BETWEEN_LAYERS = (
    *("Add", "Mul", "Concat", "Split", "Resize", "LeakyRelu", "Sigmoid"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
)


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, model: ir.Model, feeds: Sequence[Sequence[Array]]) -> None:
        names = [port.name or "" for port in model.graph.inputs]
        self._feeds = (dict(zip(names, arrays, strict=True)) for arrays in feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


@contextmanager
def quantised(model: ir.Model, feeds: Sequence[Sequence[Array]]) -> Iterator[ir.Model]:
    """Weights get a scale for each channel, and activations the range that they have on `feeds`."""
    for node in model.graph:
        node.name = node.name or node.op_type
    NameFixPass()(model)
    if not (nodes := _worth_quantising(model)):
        raise UnsupportedError(
            "The model has no convolution, dense layer or embedding in float32, outside a loop or "
            "a branch, for int8 to apply to. Drop --precision."
        )
    # Constants are folded and shapes inferred. Without this mark, the tool logs advice to do so.
    model.metadata_props["onnx.quant.pre_process"] = "onnxruntime.quant"
    with temporary_folder() as scratch:
        source, result = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        write_onnx(model, source)
        try:
            quantization.quantize_static(
                source,
                result,
                _Reader(model, feeds),
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                per_channel=model.opset_imports[""] >= _PER_CHANNEL_OPSET,
                use_external_data_format=source.with_suffix(".onnx.data").exists(),
            )
        except Exception as error:  # its errors have no common base
            raise UnsupportedError(
                f"onnxruntime's quantiser fails on this model: {error}\nTry --precision fp16."
            ) from error
        loaded = ir.load(result)
        loaded.graph.sort()  # the quantiser may put a Loop before what its body reads
        infer_shapes(loaded)
        yield loaded  # large weights lie in the scratch folder


def _worth_quantising(model: ir.Model) -> list[ir.Node]:
    """The layers with weights, their activations, and the operators on images between two layers.

    By default the tool also takes masks, sizes, softmax and a detector's boxes, and ruins them.
    """
    nodes, images = list(model.graph), image_orders(model)
    layers = set(filter(_is_layer, nodes))
    after: set[ir.Value] = set()
    for node in nodes:
        if node in layers or (not is_op(node, "Shape") and after.intersection(reads(node))):
            after.update(node.outputs)
    before: set[ir.Value] = set()
    for node in reversed(nodes):
        if node in layers or (not is_op(node, "Shape") and before.intersection(node.outputs)):
            before.update(reads(node))
    between = {v for v in after.intersection(before, images) if v.dtype == ir.DataType.FLOAT}
    chosen = layers.copy()
    for node in nodes:
        is_activation = is_op(node, "Relu", "Clip") and required(node).producer() in chosen
        if is_activation or (is_op(node, *_BETWEEN_LAYERS) and node.outputs[0] in between):
            chosen.add(node)
    return [node for node in nodes if node in chosen]


def _is_layer(node: ir.Node) -> bool:
    if node.outputs[0].dtype != ir.DataType.FLOAT:
        return False
    if is_op(node, "Gather"):
        return role(node.inputs[0]) == Role.PARAMETER
    if is_op(node, "ConvTranspose") and attr(node, "group", 1) > 1:
        return False  # its weight has no axis of output channels to scale along
    return is_op(node, "Conv", "ConvTranspose", "Gemm", "MatMul") and is_stored(node.inputs[1])
