"""Add nodes to a model: at its end for a frontend, before a node for a pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from irconv.errors import Error
from irconv.graph import functions, refusals
from irconv.graph.dims import Dim, set_dims
from irconv.graph.inference import infer
from irconv.graph.metadata import SOURCE, Role, layer_name, set_layer_name, set_role
from irconv.graph.modules import scope, set_scope
from irconv.graph.read import Array
from irconv.graph.standard_inference import find_schema
from irconv.graph.training import set_training, training
from irconv.limits import check_nodes

OPSET = 21  # at 22, onnxruntime has no RoiAlign, MaxRoiPool or GlobalLpPool
IR_VERSION = 10


class ValueWrapper:
    """What a builder takes in place of a value: an `Expr`."""

    @property
    def value(self) -> ir.Value:
        raise NotImplementedError


Tensor = ir.Value | ValueWrapper
Operand = Tensor | Array | float | Sequence[float] | None


def unwrap(item: Any) -> Any:
    """The value of an `Expr`; anything else as it is."""
    return item.value if isinstance(item, ValueWrapper) else item


def new_model(name: str, source: str) -> ir.Model:
    """An empty model. `source` says where it comes from, such as `deploy.prototxt (Caffe)`."""
    graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": OPSET})
    return ir.Model(
        graph, ir_version=IR_VERSION, producer_name="irconv", metadata_props={SOURCE: source}
    )


class Builder:
    """Adds nodes, with their types and shapes inferred: `b.Conv(x, w, strides=[2, 2])`.

    A number, list or array given as an operand becomes a constant. A number or list takes the
    type of the operands that it must match, else int64 or float32. An attribute of None is left
    off. Nodes belong to the layer of the node that they stand before, or to that of `layer()`.
    """

    def __init__(self, model: ir.Model, before: ir.Node | ir.Graph | None = None) -> None:
        """`before` may also be a subgraph, to add to its end."""
        self.model = model
        self._anchor = before if isinstance(before, ir.Node) else None
        graph = before.graph if isinstance(before, ir.Node) else before
        self.graph = model.graph if graph is None else graph
        self._layer = layer_name(self._anchor) if self._anchor else ""

    @property
    def current_layer(self) -> str:
        return self._layer

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        outer, self._layer = self._layer, name
        try:
            yield
        finally:
            self._layer = outer

    def input(
        self, name: str, shape: Sequence[Dim | None] | None, dtype: ir.DataType = ir.DataType.FLOAT
    ) -> ir.Value:
        value = ir.Value(name=name, type=ir.TensorType(dtype))
        set_dims(value, shape)
        self.graph.inputs.append(value)
        return value

    def output(self, value: Tensor, name: str) -> ir.Value:
        value = value if isinstance(value, ir.Value) else value.value
        if value.producer() is None or value.is_graph_output() or value.graph is not self.graph:
            value = self.Identity(value)
        value.name = name
        self.graph.outputs.append(value)
        return value

    def stored(self, name: str, data: ir.TensorProtocol | Array, role: Role | None) -> ir.Value:
        """Add an initializer, under `name` or, if that is taken, under a numbered form of it."""
        tensor = ir.Tensor(data) if isinstance(data, np.ndarray) else data
        shape, dtype = ir.Shape(tensor.shape.numpy()), ir.TensorType(tensor.dtype)
        value = ir.Value(name=self.free_name(name), shape=shape, type=dtype, const_value=tensor)
        if role:
            set_role(value, role)
        self.model.graph.initializers.add(value)
        return value

    def free_name(self, name: str) -> str:
        """`name`, or a numbered form of it, that no initializer has."""
        graph, unique = self.model.graph, name
        while unique in graph.initializers:
            repeats = graph.meta.setdefault("repeated_names", Counter())
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        return unique

    def parameter(self, name: str, data: ir.TensorProtocol | Array) -> ir.Value:
        return self.stored(f"{self._layer}.{name}", data, Role.PARAMETER)

    def buffer(self, name: str, data: ir.TensorProtocol | Array) -> ir.Value:
        return self.stored(f"{self._layer}.{name}", data, Role.BUFFER)

    def constant(
        self, data: Any, dtype: ir.DataType | None = None, name: str = "const"
    ) -> ir.Value:
        elements = np.asarray(data, dtype.numpy() if dtype else None)
        if not dtype and not isinstance(data, np.ndarray | np.generic) and elements.dtype == float:
            elements = elements.astype(np.float32 if elements.size else np.int64)
        return self.stored(f"{self._layer}.{name}", elements, Role.CONSTANT)

    def node(
        self,
        op_type: str,
        *operands: Operand,
        outputs: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> ir.Node:
        """Add a node of any domain and with any number of outputs."""
        while operands and operands[-1] is None:
            operands = operands[:-1]
        if domain == functions.LAYERS:
            functions.define_layer(self.model, op_type)
        schema = None if domain else find_schema(op_type, self.model.opset_imports[""])
        given = [unwrap(operand) for operand in operands]
        inputs = [self._operand(given, index, schema) for index in range(len(given))]
        attrs = [_attribute(*item, schema) for item in attributes.items() if item[1] is not None]
        node = ir.Node(
            domain, op_type, inputs, attrs, num_outputs=outputs, name=self._layer or None
        )
        if self._layer:
            set_layer_name(node, self._layer)
        if self._anchor:
            set_scope(node, scope(self._anchor))
            self.graph.insert_before(self._anchor, node)
        else:
            self.graph.append(node)
        check_nodes(len(self.graph))
        infer(node, self.model)
        return node

    def like(self, node: ir.Node, *operands: Operand) -> ir.Node:
        """A node with the operator and attributes of another, on other operands."""
        attributes: dict[str, Any] = dict(node.attributes)
        count = len(node.outputs)
        new = self.node(node.op_type, *operands, outputs=count, domain=node.domain, **attributes)
        set_training(new, training(node))
        return new

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        """A standard operator with one output."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.node(op_type, *operands, **attributes).outputs[
            0
        ]

    def refuse(
        self, error: Error | None, inputs: Sequence[Tensor] = (), outputs: int = 1
    ) -> Sequence[ir.Value]:
        """Stand in for a layer that cannot be translated; `error` is raised unless it is cut off.

        The outputs have no shape. A layer that lacks only that is refused with no error of its own.
        """
        node = self.node("Refused", *inputs, outputs=outputs, domain=refusals.DOMAIN)
        refusals.attach(node, error)
        return node.outputs

    def _operand(
        self, operands: Sequence[Operand], index: int, schema: onnx.defs.OpSchema | None
    ) -> ir.Value | None:
        given = operands[index]
        if given is None or isinstance(given, ir.Value):
            return given
        if schema is None or isinstance(given, np.ndarray | np.generic):
            return self.constant(given)
        formal = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(operands))]
        for other, parameter in zip(operands, formal, strict=True):
            if isinstance(other, ir.Value) and parameter.type_str == formal[index].type_str:
                return self.constant(given, other.dtype)
        is_float = formal[index].type_str == "tensor(float)"
        return self.constant(given, ir.DataType.FLOAT if is_float else None)


def _attribute(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> ir.Attr:
    """The schema tells the type, so that `alpha=1` is a float and `pads=[]` a list of integers."""
    if isinstance(value, ir.Attr):
        return value
    if isinstance(value, np.ndarray):
        value = ir.Tensor(value)
    kind = functions.attribute_type(schema.attributes[name]) if schema else None
    return ir.convenience.convert_attribute(name, value, kind)
