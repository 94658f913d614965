"""A graph of TFLite's operators, as the writer builds it and the rewrites change it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.codegen.operands import Refusal
from irconv.graph.dims import Dim, broadcast
from irconv.graph.expr import BOOL, FLOAT, INT32, INT64
from irconv.graph.quantisation import Quantisation
from irconv.graph.read import Array

from .kernels import ANY_TYPE, KERNELS, Integer, wider_type

Shape = Sequence[Dim | None]
"""None is a size that only a run tells."""


def _arithmetic(name: str, neutral: int | None = None) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        return self if other == neutral else self.b.elementwise(name, self, other)

    return method


@dataclass(eq=False, repr=False)
class Tensor:
    b: Builder
    dtype: ir.DataType
    shape: Shape | None
    """None if even the rank is unknown."""
    stored: ir.TensorProtocol | None = None
    quantisation: Quantisation | None = None
    levels: Tensor | None = None
    """The quantised tensor that this one stands for. No operator computes this one, unless a
    reader turns out to need it."""
    maker: Operator | None = None
    value: ir.Value | None = None
    """Its counterpart in the IR."""
    name: str = ""

    __add__ = __radd__ = _arithmetic("ADD", 0)
    __mul__ = __rmul__ = _arithmetic("MUL", 1)
    __sub__ = _arithmetic("SUB", 0)

    def __rsub__(self, other: float) -> Tensor:
        return self.b.elementwise("SUB", other, self)

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Refusal("the rank of an input is unknown")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    def constant(self) -> Array:
        if self.stored is None:
            raise Refusal("an input that must be constant is computed at run time")
        return self.stored.numpy()

    def ints(self) -> list[int]:
        return [int(element) for element in self.constant().flat]

    def number(self) -> float | None:
        """The element of a stored tensor that has just one."""
        return float(self.constant().flat[0]) if self.stored and self.stored.size == 1 else None

    def cast(self, dtype: ir.DataType) -> Tensor:
        if dtype == self.dtype:
            return self
        if dtype not in KERNELS["CAST"].types:
            raise Refusal(f"TFLite has no cast to {dtype.name.lower()}")
        if self.stored is not None and not self.is_float:
            return self.b.constant(self.constant().astype(dtype.numpy()))
        if self.maker and self.maker.name == "CAST" and (self.dtype, dtype) == (INT64, INT32):
            return self.maker.operand(0).cast(dtype)
        return self.b.emit("CAST", self, shape=self.shape, dtype=dtype)


@dataclass(eq=False, repr=False)
class Operator:
    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    """Under the schema's names. One that names a subgraph holds the `Graph`."""
    layer: str
    is_dynamic: bool = False
    """Whether it may quantise its input at run time."""

    def operand(self, index: int) -> Tensor:
        tensor = self.inputs[index]
        assert tensor is not None
        return tensor

    @property
    def data(self) -> dict[int, Tensor]:
        """The inputs that it computes with, by their places."""
        places = range(len(self.inputs))[KERNELS[self.name].data]
        return {index: self.operand(index) for index in places}

    @property
    def subgraphs(self) -> list[Graph]:
        return [option for option in self.options.values() if isinstance(option, Graph)]

    def reads(self) -> Iterator[Tensor]:
        """Its inputs, and all that its subgraphs read."""
        yield from filter(None, self.inputs)
        for graph in self.subgraphs:
            yield from graph.reads()


@dataclass(eq=False, repr=False)
class Graph:
    """A subgraph reads outer tensors freely, until `finish` makes inputs of them."""

    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def reads(self) -> Iterator[Tensor]:
        for operator in self.operators:
            yield from operator.reads()
        yield from self.outputs

    def walk(self) -> Iterator[Graph]:
        """It, and the graphs within it."""
        yield self
        for operator in self.operators:
            for graph in operator.subgraphs:
                yield from graph.walk()


class Builder:
    """Adds operators to `graph`. What a kernel would not take raises `Refusal`."""

    def __init__(self) -> None:
        self.graph, self.layer = Graph(), ""
        self.made: dict[object, Tensor] = {}
        """Constants and measurements, so that each is made once."""

    def tensor(self, dtype: ir.DataType | None, shape: Shape | None) -> Tensor:
        if dtype is None or dtype not in ANY_TYPE:
            raise Refusal(f"TFLite has no {dtype.name.lower() if dtype else 'such'} tensors")
        return Tensor(self, dtype, None if shape is None else tuple(shape))

    def store(self, elements: ir.TensorProtocol, name: str = "") -> Tensor:
        tensor = self.tensor(elements.dtype, elements.shape.numpy())
        tensor.stored, tensor.name = elements, name
        return tensor

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> Tensor:
        """Python's integers become int32, as TFLite's sizes are."""
        is_typed = dtype is None and isinstance(data, np.ndarray | np.generic)
        array = np.asarray(data, None if is_typed else (dtype or INT32).numpy())
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.made:
            self.made[key] = self.store(ir.Tensor(array))
        return self.made[key]

    @contextmanager
    def within(self, graph: Graph) -> Iterator[Graph]:
        outer, self.graph = self.graph, graph
        try:
            yield graph
        finally:
            self.graph = outer

    def add(
        self, name: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **options: Any
    ) -> None:
        """An operator as it is given."""
        operator = Operator(name, list(inputs), list(outputs), options, self.layer)
        for tensor in outputs:
            tensor.maker = operator
        self.graph.operators.append(operator)

    def emit(
        self, name: str, *inputs: Any, shape: Shape | None, dtype: Any = None, **options: Any
    ) -> Tensor:
        """An operator with one result, by default of the type of its data."""
        return self.emit_many(name, inputs, [(dtype, shape)], **options)[0]

    def emit_many(
        self,
        name: str,
        inputs: Sequence[Any],
        results: Sequence[tuple[ir.DataType | None, Shape | None]],
        **options: Any,
    ) -> list[Tensor]:
        """Numbers become constants. A type that the kernel lacks is computed in a wider one."""
        kernel = KERNELS[name]
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        data = [x for x in operands[kernel.data] if x is not None]
        shapes = [*(x.shape for x in data), *(shape for _, shape in results)]
        if max(len(shape or ()) for shape in shapes) > kernel.rank:
            raise Refusal(f"TFLite's {name} takes at most {kernel.rank} axes")
        own = data[0].dtype
        convert: Callable[[Tensor, ir.DataType], Tensor] = Tensor.cast
        if (wide := wider_type(own, kernel)) is None:
            if kernel.integer != Integer.SELECTS or own.bitwidth != 64 or "REDUCE" in name:
                raise Refusal(f"TFLite has no {name} for {own.name.lower()}")
            wide, convert = INT64, _reinterpreted
        operands[kernel.data] = [convert(x, wide) for x in data]
        outputs = [self.tensor(dtype or wide, shape) for dtype, shape in results]
        self.add(name, operands, outputs, **options)
        return [
            y if kind else convert(y, own) for y, (kind, _) in zip(outputs, results, strict=True)
        ]

    def elementwise(self, name: str, *operands: Tensor | float, **options: Any) -> Tensor:
        """The operands broadcast, and a number takes the type of the last tensor."""
        like = [x for x in operands if isinstance(x, Tensor)][-1].dtype
        tensors = [x if isinstance(x, Tensor) else self.constant(x, like) for x in operands]
        shapes = [x.shape for x in tensors if x.shape is not None]
        shape = broadcast(*shapes) if len(shapes) == len(tensors) else None
        is_test = any(word in name for word in ("EQUAL", "LESS", "GREATER"))
        return self.emit(name, *tensors, shape=shape, dtype=BOOL if is_test else None, **options)

    def zeros(self, count: int) -> Tensor:
        return self.constant(np.zeros(count), FLOAT)


def _reinterpreted(x: Tensor, dtype: ir.DataType) -> Tensor:
    return x if x.dtype == dtype else x.b.emit("BITCAST", x, shape=x.shape, dtype=dtype)
