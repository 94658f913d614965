"""A table of operators, each a function whose signature is the ONNX schema.

    @op("LeakyRelu")
    def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Expr:
        return F.leaky_relu(x, alpha)

Inputs are positional and attributes keyword-only. An input or attribute that the signature lacks
makes the node unsupported, unless the attribute has its default: nothing is ignored. A function
returns one expression for each output, or one for a tuple of them all. It has no side effects, so
calling it also tells whether a node is supported. It may ask for `node`, `out` (its first output)
and `writer` among its keywords.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph import functions
from irconv.graph.standard_inference import find_schema

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


class Operators(Generic[Result]):
    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Result]] = {}

    def __call__(self, *op_types: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            assert not self.functions.keys() & op_types, f"{op_types} is in the table already"
            self.functions.update(dict.fromkeys(op_types, function))
            return function

        return register

    def find(self, node: ir.Node) -> Callable[..., Result]:
        is_known = node.domain in ("", functions.LAYERS) or functions.channels_last_rank(node)
        if not is_known or node.op_type not in self.functions:
            raise Refusal("the operator is not supported")
        return self.functions[node.op_type]

    def apply(
        self, node: ir.Node, inputs: Sequence[object], opset: int, extras: Mapping[str, Any]
    ) -> Result:
        function = self.find(node)
        signature = _signature(function)
        keywords = {name: extra for name, extra in extras.items() if name in signature.parameters}
        for name, attribute in node.attributes.items():
            if name in signature.parameters:
                keywords[name] = _plain(attribute)
            elif not _is_default(node, attribute, opset):
                raise Refusal(f"{name}={attribute.value} is not supported")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        try:
            signature.bind(*inputs, **keywords)
        except TypeError:
            raise Refusal(f"this form, with {len(inputs)} inputs, is not supported") from None
        return function(*inputs, **keywords)


_signature = functools.cache(inspect.signature)


def _plain(attribute: ir.Attr) -> Any:
    """Floats come with the fewest digits that mean the same float32."""
    match attribute.type:
        case ir.AttributeType.FLOAT:
            return float(str(np.float32(attribute.value)))
        case ir.AttributeType.FLOATS:
            return [float(str(np.float32(value))) for value in attribute.value]
        case ir.AttributeType.INTS | ir.AttributeType.STRINGS:
            return list(attribute.value)
        case ir.AttributeType.TENSOR:
            return attribute.value.numpy()
    return attribute.value


def _is_default(node: ir.Node, attribute: ir.Attr, opset: int) -> bool:
    formal = find_schema(node.op_type, opset).attributes.get(attribute.name)
    if formal is None or formal.default_value.type == onnx.AttributeProto.UNDEFINED:
        return False
    return bool(ir.serde.deserialize_attribute(formal.default_value).value == attribute.value)
