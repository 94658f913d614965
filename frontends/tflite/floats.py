"""Quantised operators as their scales define them: float kernels between (DE)QUANTIZE operators.

TFLite's integer kernels only approximate that, and each in its own way, so that they cannot tell a
small fault from their rounding.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .file import Operator
from .table import OPERATORS
from .tensors import Tensor


def is_quantised(operator: Operator) -> bool:
    """Whether it computes with integers that stand for real numbers."""
    inputs = any(x and x.quantisation for x in operator.inputs)
    outputs = operator.name != "QUANTIZE" and any(x.quantisation for x in operator.outputs)
    return operator.name in OPERATORS and (inputs or outputs)


class Floats:
    def __init__(self) -> None:
        self.unrounded: dict[Tensor, Tensor] = {}
        """For a quantised result, its floats."""
        self._weights: dict[Tensor, Tensor] = {}

    def operators(self, operator: Operator) -> Iterator[Operator]:
        """What computes the same results in floats."""
        inputs = list(operator.inputs)
        for index, x in enumerate(inputs):
            if x and x.quantisation and x.data is not None:
                inputs[index] = self._weight(x)
            elif x and x.quantisation:
                inputs[index] = real = _in_floats(x)
                yield from () if x.is_variable else [_built_in("DEQUANTIZE", x, real)]
        if operator.name == "QUANTIZE":
            yield dataclasses.replace(operator, inputs=inputs)
            return
        rounded = {x: _in_floats(x) for x in operator.outputs if x.quantisation}
        self.unrounded |= rounded
        table, code = copy.copy(operator.table), operator.code
        if hasattr(table.builtinOptions, "quantizedBiasType"):
            table.builtinOptions = copy.copy(table.builtinOptions)
            table.builtinOptions.quantizedBiasType = 0
        outputs = [rounded.get(x, x) for x in operator.outputs]
        yield Operator(operator.name, inputs, outputs, table, code)
        yield from (_built_in("QUANTIZE", real, x) for x, real in rounded.items())

    def _weight(self, tensor: Tensor) -> Tensor:
        if tensor not in self._weights:
            assert tensor.quantisation
            self._weights[tensor] = real = _in_floats(tensor)
            elements = tensor.quantisation.real(tensor.elements())
            real.data = np.ascontiguousarray(elements).reshape(-1).view(np.uint8)
        return self._weights[tensor]


def _in_floats(tensor: Tensor) -> Tensor:
    table = copy.copy(tensor.table)
    table.type, table.quantization, table.sparsity = schema.TensorType.FLOAT32, None, None
    return Tensor(tensor.name, tensor.shape, None, table)


def _built_in(name: str, source: Tensor, result: Tensor) -> Operator:
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
    return Operator(name, [source], [result], schema.OperatorT(), code)
