"""Shape arithmetic as Python integers: `x.reshape(batch, length // 2, 64)`, with no tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import onnx_ir as ir

from irconv.codegen.expr import Expr, binary, negation
from irconv.codegen.names import identifier
from irconv.codegen.operands import Integer
from irconv.codegen.statements import Variable
from irconv.graph.contents import contents, is_short_integers
from irconv.graph.dims import Dim, dims, is_anonymous
from irconv.graph.read import attr, ints, operand, required

if TYPE_CHECKING:
    from irconv.codegen.writer import Writer

_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "And": "and", "Or": "or", "Equal": "=="}
_SYMBOLS |= {"Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Min": min,
    "Max": max,
}


class Integers:
    """Follows the short integer tensors that come from sizes, element by element."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._elements: dict[ir.Value, list[Integer]] = {}
        self._sizes: dict[Dim, Expr] = {}
        self._natural: set[Expr] = set()  # never negative, so that `//` rounds as ONNX does

    def of(self, value: ir.Value | None) -> list[Integer] | None:
        if value is None:
            return None
        if value.const_value is not None and value.dtype and not value.dtype.is_floating_point():
            return list(ints(value) or ()) if value.const_value.size <= 64 else None
        return self._elements.get(value)

    def bind(self, value: ir.Value, elements: list[Integer]) -> None:
        """Say that a value, such as a loop's counter, is held as Python integers."""
        self._elements[value] = elements

    def axis_size(self, value: ir.Value, axis: int) -> Integer:
        size = (dims(value) or ())[axis] if value.shape is not None else None
        if isinstance(size, int):
            return size
        known = self._sizes.get(size or "")
        return known or self._writer.size(self._writer.operand(value), axis)

    def measure(self, value: ir.Value) -> list[Integer]:
        """All sizes of a value, each in a variable that serves whatever has that size later."""
        for axis, size in enumerate(dims(value) or ()):
            if isinstance(size, str) and size not in self._sizes:
                words = size.replace("+", "_plus_")
                hint = "size" if is_anonymous(size) else identifier(words, "size").lower()
                self._sizes[size] = own = self._keep(self.axis_size(value, axis), hint, True)
                self._writer.let_float(own, functools.partial(self._read_off, size))
        return [self.axis_size(value, axis) for axis in range(len(dims(value) or ()))]

    def _read_off(self, size: Dim, x: Expr, value: ir.Value) -> Expr | None:
        sizes = dims(value) or ()
        return self._writer.size(x, sizes.index(size)) if size in sizes else None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What a branch or a loop's body measures is not known after it."""
        outer = dict(self._sizes)
        yield
        self._sizes = outer

    def follow(self, node: ir.Node) -> bool:
        """Take a node if it is integer arithmetic on sizes; it then needs no tensor."""
        output = node.outputs[0]
        if node.domain or len(node.outputs) > 1 or not is_short_integers(output):
            return False
        if (elements := self._compute(node)) is None:
            return False
        for index, known in enumerate(contents(output) or ()):
            if isinstance(known, int) and output.dtype != ir.DataType.BOOL:
                elements[index] = known
        self._elements[output] = elements
        return True

    def _compute(self, node: ir.Node) -> list[Integer] | None:
        if node.op_type in ("Shape", "Size"):
            if required(node).shape is None:
                return None
            sizes = self.measure(required(node))[attr(node, "start") : attr(node, "end")]
            return sizes if node.op_type == "Shape" else [self._product(sizes)]
        given = [value for value in node.inputs if value is not None]
        operands = [elements for value in given if (elements := self.of(value)) is not None]
        if len(operands) < len(given) or not any(value in self._elements for value in given):
            return None
        x = list(operands[0])
        match node.op_type:
            case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
                return x
            case "Cast":
                return None if ir.DataType.BOOL in (given[0].dtype, node.outputs[0].dtype) else x
            case "Concat":
                return [element for elements in operands for element in elements]
            case "Gather" if (indices := ints(operand(node, 1))) is not None:
                return [x[index] for index in indices]
            case "Slice" if all(ints(value) for value in given[1:]):
                start, end, _, step = ((ints(operand(node, i)) or [1])[0] for i in range(1, 5))
                return x[max(start, -len(x)) : end : step]
            case "ReduceProd" if not attr(node, "noop_with_empty_axes"):
                return [self._product(x)]
        count = len(contents(node.outputs[0]) or ())
        rows = [elements * count if len(elements) == 1 else elements for elements in operands]
        if not self._is_elementwise(node) or any(len(row) != count for row in rows):
            return None
        return [self._combine(node.op_type, *column) for column in zip(*rows, strict=True)]

    @staticmethod
    def _is_elementwise(node: ir.Node) -> bool:
        if node.op_type in ("Min", "Max", "Mod"):
            return len(node.inputs) == 2 and not attr(node, "fmod")
        return node.op_type in (*_SYMBOLS, "Div", "Neg", "Not", "Where")

    def _product(self, sizes: list[Integer]) -> Integer:
        total: Integer = 1
        for size in sizes:
            total = self._combine("Mul", total, size)
        return total

    def _combine(self, op_type: str, *args: Integer) -> Integer:
        a, b = args[0], args[-1]
        if op_type in _FOLDS and isinstance(a, int) and isinstance(b, int):
            return _FOLDS[op_type](a, b)
        if op_type == "Where" and isinstance(a, int):
            return args[1] if a else b
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(op_type)
        if neutral is not None and b == neutral:
            return a
        if op_type in ("Add", "Mul") and a == neutral:
            return b
        natural = [arg >= 0 if isinstance(arg, int) else arg in self._natural for arg in args]
        is_natural = all(natural) and op_type not in ("Sub", "Neg")
        if op_type == "Add" and isinstance(b, int) and b < 0:
            result: Integer = a - -b
        elif op_type in _SYMBOLS:
            result = binary(a, _SYMBOLS[op_type], b)
        elif op_type == "Mod" or (op_type == "Div" and is_natural):
            result, is_natural = binary(a, "%" if op_type == "Mod" else "//", b), natural[1]
        elif op_type in ("Neg", "Not"):
            result = -a if op_type == "Neg" else negation(a)
        else:
            result = self._writer.integer_call(op_type, *args)
            is_natural |= op_type == "Max" and any(natural)
        return result if isinstance(result, int) else self._keep(result, "size", is_natural)

    def _keep(self, value: Integer, hint: str, is_natural: bool) -> Variable:
        variable = self._writer.assign(value, hint, is_tensor=False)
        self._writer.let_float(variable)
        if is_natural:
            self._natural.add(variable)
        return variable
