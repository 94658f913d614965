"""The passes that fit a graph to TFLite."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.read import all_values, is_op, subgraphs
from irconv.passes import fold_constants, fuse_batch_norm
from irconv.passes.fold.freeze import freeze_weights
from irconv.passes.lowering import lower
from irconv.runtime.bfloat16 import widen

from .writer import Writer


def widen_short_floats(model: ir.Model) -> None:
    """TFLite's kernels compute in float32. Each result is rounded, as it is in the source.

    Before: float16 x -> Tanh -> y
    After:  float16 x -> Cast(float32) -> Tanh -> Cast(float16) -> y
    """
    for short in ir.TensorType(ir.DataType.FLOAT16), ir.TensorType(ir.DataType.BFLOAT16):
        if any(value.type == short for value in all_values(model.graph)):
            for node in list(model.graph.all_nodes()):
                if not is_op(node, "Cast", "BitCast", "Shape") and not subgraphs(node):
                    widen(node, short)
            fold_constants(model)


def fuse_layers(model: ir.Model) -> None:
    """The file is for inference alone, so batch norm is fused without being asked for."""
    fuse_batch_norm(model, only=list(model.graph.all_nodes()))


def lower_for_tflite(model: ir.Model) -> None:
    lower(model, Writer(model).accepts)
    freeze_weights(model)  # lowering leaves arithmetic on weights, too
