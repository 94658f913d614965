"""Write graphs as one writes numpy: `(op.arange(n) + 0.5) / scale`.

Arithmetic on constants is done at once, and any other adds nodes. So one piece of code gives a
precomputed table where sizes are fixed, and shape arithmetic where they are not.

`op = Ops(b)` builds with any `Builder`, and `op(value)` makes an `Expr` of a value. Each of the two
builders takes the other's results as operands.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from irconv.errors import UnsupportedError
from irconv.graph.build import Builder, Operand, Tensor, ValueWrapper
from irconv.graph.contents import contents
from irconv.graph.dims import Dims, dims
from irconv.graph.eager import EAGER, evaluate
from irconv.graph.metadata import Role, role
from irconv.graph.read import Array, array
from irconv.limits import MAX_UNROLLED, LimitError

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64
FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
END = 2**63 - 1
"""As the end of a Slice, it reaches past any axis."""

Port = tuple[str, Dims | None, ir.DataType]


class ExprError(UnsupportedError):
    """An expression needs what its operand lacks, or tells only at run time, such as a rank."""


def _operator(
    op_type: str, neutral: int | None = None, *, swap: bool = False
) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        if np.isscalar(other) and other == neutral:
            return self
        return self.op.emit(op_type, *((other, self) if swap else (self, other)))[0]

    return method


class Expr(ValueWrapper):
    """A tensor: a value of the graph, or an array that becomes one only if a node reads it.

    `//` rounds towards zero, as ONNX does. `==` compares identity, so `size == 0` asks whether a
    size is *known* to be zero. `x + 0` and `x * 1` are `x` itself, so -0.0 + 0 stays negative.
    A plain value may stand on the right of an operator, but not on its left.
    """

    def __init__(self, op: Ops, source: ir.Value | Array) -> None:
        self.op, self._source = op, source

    __add__, __radd__ = _operator("Add", 0), _operator("Add", 0)
    __sub__, __rsub__ = _operator("Sub", 0), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul", 1), _operator("Mul", 1)
    __truediv__, __rtruediv__ = _operator("Div", 1), _operator("Div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("Div", 1), _operator("Div", swap=True)
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", swap=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __pow__, __matmul__ = _operator("Pow", 1), _operator("MatMul")

    def __neg__(self) -> Expr:
        return self.op.Neg(self)

    def __bool__(self) -> bool:
        raise TypeError("the truth of a tensor is known only at run time")

    @functools.cached_property
    def value(self) -> ir.Value:
        source = self._source
        return source if isinstance(source, ir.Value) else self.op.builder.constant(source)

    @property
    def is_constant(self) -> bool:
        """A learned weight is not: training changes it."""
        return not isinstance(self._source, ir.Value) or role(self._source) == Role.CONSTANT

    @property
    def known(self) -> Array | None:
        if isinstance(self._source, ir.Value):
            return array(self._source) if self.is_constant else None
        return self._source

    @property
    def dtype(self) -> ir.DataType:
        if not isinstance(self._source, ir.Value):
            return ir.DataType.from_numpy(self._source.dtype)
        if self._source.dtype is None:
            raise ExprError("the type of its input is unknown")
        return self._source.dtype

    @property
    def dims(self) -> Dims:
        sizes = dims(self._source) if isinstance(self._source, ir.Value) else self._source.shape
        if sizes is None:
            raise ExprError("the rank of its input is unknown")
        return sizes

    @property
    def rank(self) -> int:
        return len(self.dims)

    @functools.cached_property
    def shape(self) -> tuple[Size, ...]:
        """The nodes that measure dynamic axes are removed again if nothing reads them."""
        whole = functools.cache(lambda: self.op.Shape(self))
        return tuple(
            size if isinstance(size, int) else whole().take(axis)
            for axis, size in enumerate(self.dims)
        )

    def fixed_size(self, axis: int) -> int:
        if isinstance(size := self.dims[axis], int):
            return size
        raise ExprError(f"axis {axis} of its input has no fixed size; see --input-shape")

    def ints(self) -> list[int]:
        if (elements := self.known) is None:
            raise ExprError("it needs a constant, and its input is computed")
        return [int(element) for element in elements.flat]

    def sizes(self) -> list[Size]:
        """The elements of an integer scalar or vector, as numbers where they are known."""
        if self.known is not None:
            return [*self.ints()]
        if self.rank == 0:
            return [self.cast(INT64)]
        elements = contents(self.value) or [None] * self.fixed_size(0)
        wide = self.cast(INT64)
        return [n if isinstance(n, int) else wide.take(index) for index, n in enumerate(elements)]

    def cast(self, dtype: ir.DataType) -> Expr:
        own = self._source.dtype if isinstance(self._source, ir.Value) else self.dtype
        return self if dtype == own else self.op.Cast(self, to=dtype)

    def widened(self) -> Expr:
        """In float32 if the type is a shorter float, in which runtimes do no arithmetic."""
        return self.cast(FLOAT) if self.dtype.is_floating_point() and self.dtype != DOUBLE else self

    def reshape(self, *sizes: Size) -> Expr:
        may_be_zero = -1 not in sizes and any(isinstance(n, Expr) or n == 0 for n in sizes)
        return self.op.Reshape(self, self.op.vector(sizes), allowzero=1 if may_be_zero else None)

    def transpose(self, *perm: int) -> Expr:
        return self if list(perm) == sorted(perm) else self.op.Transpose(self, perm=perm)

    def move_axis(self, source: int, target: int) -> Expr:
        if missing := [axis for axis in (target, source) if not -self.rank <= axis < self.rank]:
            raise ExprError(f"its input has no axis {missing[0]}")
        perm = list(range(self.rank))
        perm.insert(target % self.rank, perm.pop(source))
        return self.transpose(*perm)

    def unsqueeze(self, *axes: int) -> Expr:
        return self.op.Unsqueeze(self, axes) if axes else self

    def squeeze(self, *axes: int) -> Expr:
        return self.op.Squeeze(self, axes) if axes else self

    def along(self, axis: int, rank: int) -> Expr:
        """Broadcast so that the first axis meets `axis` of a tensor of this rank."""
        return self.unsqueeze(*range(self.rank, rank - axis % rank))

    def take(self, indices: Size | Sequence[Size], axis: int = 0) -> Expr:
        return self.op.Gather(self, indices, axis=axis)

    def slice(self, axis: int, start: Size = 0, end: Size | None = None, step: int = 1) -> Expr:
        if start == 0 and end is None and step == 1:
            return self
        end = (END if step > 0 else -END) if end is None else end
        return self.op.Slice(self, [start], [end], [axis], None if step == 1 else [step])

    def flip(self, *axes: int) -> Expr:
        backwards = [-1] * len(axes)
        return self.op.Slice(self, backwards, [-END] * len(axes), axes, backwards)

    def split(self, count: int, axis: int) -> list[Expr]:
        if count == 1:
            return [self]
        return self.op.emit("Split", self, outputs=count, axis=axis, num_outputs=count)

    def sum(self, *axes: int, keepdims: bool = False) -> Expr:
        return self.op.ReduceSum(self, axes, keepdims=int(keepdims))

    def mean(self, *axes: int, keepdims: bool = False) -> Expr:
        return self.op.ReduceMean(self, axes, keepdims=int(keepdims))


Size = int | Expr
"""A number where it is fixed, else an int64 scalar of the graph."""


def unrolled(count: int) -> range:
    """The steps of a rule that writes nodes for each. A file may declare any number."""
    if count > MAX_UNROLLED:
        raise LimitError.past("unrolling", f"it would take {count:,} steps, over {MAX_UNROLLED:,}")
    return range(count)


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda a, b: a + b, terms)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def larger(a: Size, b: Size) -> Size:
    if isinstance(a, Expr):
        return a.op.Max(a, b)
    return b.op.Max(b, a) if isinstance(b, Expr) else max(a, b)


class Ops:
    """Builds expressions with a builder: `op.Conv(x, w, strides=[2, 2])`."""

    def __init__(self, builder: Builder, *, folds: bool = True) -> None:
        """Without `folds`, arithmetic on constants adds nodes like any other."""
        self.builder, self._folds = builder, folds

    def __call__(self, x: Tensor) -> Expr:
        if isinstance(x, Expr) and x.op is self:
            return x
        return Expr(self, x if isinstance(x, ir.Value) else x.value)

    def subgraph(self, build: Callable[..., Sequence[Expr]], *inputs: Port) -> ir.Graph:
        """The body of a Loop or Scan. `build` may read outer tensors, but not measure them."""
        outer, body = self.builder, ir.Graph([], [], nodes=[], name="body")
        self.builder = b = Builder(outer.model, body)
        try:
            with b.layer(outer.current_layer):
                formals = [Expr(self, b.input(name, sizes, dtype)) for name, sizes, dtype in inputs]
                for index, result in enumerate(build(*formals)):
                    b.output(result, f"result_{index}")
        finally:
            self.builder = outer
        return body

    def __getattr__(self, op_type: str) -> Callable[..., Expr]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.emit(op_type, *operands, **attributes)[0]

    def emit(self, op_type: str, *operands: Any, outputs: int = 1, **attributes: Any) -> list[Expr]:
        """A list among the operands is one of sizes; a number takes its neighbours' type."""
        operands = tuple(Expr(self, x) if isinstance(x, ir.Value) else x for x in operands)
        data = operands[1:] if op_type == "Where" else () if op_type == "Gather" else operands
        like = next((operand for operand in data if isinstance(operand, Expr)), None)
        inputs = [self._operand(operand, like) for operand in operands]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        if (
            self._folds
            and op_type in EAGER
            and all(x is not None and x.is_constant for x in inputs)
        ):
            arrays = [x.known for x in inputs if x is not None]
            if (result := evaluate(op_type, arrays, attributes)) is not None:
                return [Expr(self, result)]
        node = self.builder.node(op_type, *inputs, outputs=outputs, **attributes)
        return [Expr(self, value) for value in node.outputs]

    def const(self, data: Any, dtype: ir.DataType) -> Expr:
        """A number, array or size as a tensor of this type."""
        if isinstance(data, Expr):
            return data.cast(dtype)
        if isinstance(data, float) and dtype.is_integer() and not data.is_integer():
            raise ExprError(f"how an integer operator would round {data} is not specified")
        with np.errstate(over="ignore"):
            return Expr(self, np.asarray(data).astype(dtype.numpy()))

    def vector(self, sizes: Iterable[Size]) -> Expr:
        parts = []
        for is_fixed, run in itertools.groupby(sizes, lambda size: not isinstance(size, Expr)):
            if is_fixed:
                parts.append(self.const(list(run), INT64))
            else:
                parts += [self.const(size, INT64).unsqueeze(0) for size in run]
        return self.concat(parts, 0) if parts else self.const([], INT64)

    def concat(self, parts: Sequence[Expr], axis: int) -> Expr:
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=axis)

    def stack(self, parts: Sequence[Expr], axis: int) -> Expr:
        return self.concat([part.unsqueeze(axis) for part in parts], axis)

    def arange(self, count: Size, dtype: ir.DataType = INT64) -> Expr:
        return self.Range(0, self.const(count, INT64), 1).cast(dtype)

    def full(self, sizes: Iterable[Size] | Expr, fill: float, dtype: ir.DataType) -> Expr:
        shape = sizes if isinstance(sizes, Expr) else self.vector(sizes)
        return self.ConstantOfShape(shape, value=np.full(1, fill, dtype.numpy()))

    def _operand(self, given: Any, like: Expr | None) -> Expr | None:
        if given is None or isinstance(given, Expr):
            return given
        if isinstance(given, list | tuple | range):
            return self.vector(given)
        return self.const(given, INT64 if like is None else like.dtype)
