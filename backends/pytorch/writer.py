"""Write the IR as the source of an `nn.Module`, and collect its state dict."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, Reference, conditional, literal, walk
from irconv.codegen.formatting import formatted
from irconv.codegen.module import preamble
from irconv.codegen.operands import Integer, Layer, Tensor
from irconv.codegen.outline import Member
from irconv.codegen.statements import Statement, Variable, unpack
from irconv.codegen.tidy import drop_dead
from irconv.codegen.writer import Writer
from irconv.graph.dims import rank
from irconv.graph.metadata import role
from irconv.graph.modules import Scope, classes, to_scope
from irconv.graph.moves import MOVES
from irconv.graph.read import upstream_of

from . import loader, operators  # noqa: F401  (it fills the table)
from .classes import write_classes
from .lists import as_module
from .members import Members
from .words import DATA_TYPES, Device, FloatType, fixed_dtype, op, torch

_IMPORTS = ["from pathlib import Path", "from torch import Tensor", "from torch import nn"]


class TorchWriter(Writer):
    operators = op
    framework = "PyTorch"
    data_types = DATA_TYPES

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self._is_writing = False
        self._device, self._float_type = Reference(), Reference()
        self._ambient = {
            Device: self._reserve(self._device, "device"),
            FloatType: self._reserve(self._float_type, "dtype"),
        }

    @functools.cached_property
    def members(self) -> Members:
        return Members(self.model)

    def source(self) -> tuple[str, list[str]]:
        """The text of model.py, and the names of `forward`'s parameters."""
        self._is_writing, members = True, self.members
        parameters, results = self.write_main()
        results = [
            result.clone() if _may_view_weight(value) else result
            for result, value in zip(results, self.model.graph.outputs, strict=True)
        ]
        self.emit_return(results)
        drop_dead(self.statements)
        members.finish(expr for each in self.statements for expr in each.expressions())
        self._make_items_of_functions()
        self._settle_ambient(parameters)
        known = (classes(self.model) or {}).items()
        kinds = {members.path_of(path): name for path, name in known}
        code = write_classes(self.statements, parameters, members, kinds)
        files = loader.write_load(members)
        head = preamble(self.model, code.expressions, [*_IMPORTS, *files.imports])
        return formatted(
            "\n".join([head, files.opening, code.source, files.load])
        ), code.input_names

    def scope_of(self, node: ir.Node) -> Scope:
        return self.members.path_of(super().scope_of(node))

    def declare(self, layer: Layer, node: ir.Node) -> Expr:
        member = self.members.layer(layer, node)
        self.places[node] = ".".join(member._path)
        return member

    def stored(self, value: ir.Value) -> Expr:
        return self.members.tensor(value, self._scope)

    def settle(self, reference: Reference, node: ir.Node | None) -> Expr:
        return self._ambient.get(type(reference)) or super().settle(reference, node)

    def size(self, x: Expr, axis: int) -> Expr:
        return x.shape[axis]

    def to_tensor(self, elements: Sequence[Integer], like: ir.Value) -> Expr:
        is_implied = like.dtype is None or (like.dtype == ir.DataType.INT64 and elements)
        dtype = None if is_implied else fixed_dtype(like.dtype or ir.DataType.INT64)
        data = list(elements) if rank(like) else elements[0]
        return torch.tensor(data, dtype=dtype, device=Device())

    def to_integers(self, x: Tensor, count: int) -> list[Integer]:
        if count < 2:
            return [x.item()] * count
        return list(unpack(x.tolist(), *["size"] * count, is_tensor=False))

    def integer_call(self, op_type: str, *args: Integer) -> Expr:
        if op_type == "Where":
            return conditional(*args)
        if op_type == "Div":
            return Name("int")(literal(args[0]) / args[1])
        return Name(op_type.lower())(*args)

    def _translate(self, node: ir.Node) -> Expr | Sequence[Expr | None]:
        """Where a layer would rename the source's weights, its function serves."""
        result = super()._translate(node)
        first = result if isinstance(result, Expr) else result[0]
        layers = [x for x in walk(first or Expr()) if isinstance(x, Layer) and not x._target]
        if not self._is_writing or all(self.members.fits(layer, node) for layer in layers):
            return result
        self.loose = set(node.inputs)
        try:
            return super()._translate(node)
        finally:
            self.loose = set()

    def _make_items_of_functions(self) -> None:
        """In a list, `F.relu(x)` is `nn.ReLU()`."""
        by_scope: dict[Scope, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            by_scope[statement.scope] += [statement] * (not statement.is_floating)
        for path, own in by_scope.items():
            if len(own) == 1 and self.members.is_empty_item(path) and (found := as_module(own[0])):
                own[0].value = self.members.add_item(path, found[0])(found[1])

    def _reserve(self, value: Reference, name: str) -> Variable:
        """The device or the float type. Where no tensor is at hand to tell it, `value` does."""

        def read_off(x: Expr, tensor: ir.Value) -> Expr | None:
            return (
                getattr(x, name) if name == "device" or tensor.dtype == ir.DataType.FLOAT else None
            )

        variable = Variable(name, is_tensor=False, annotation=f"torch.{name}")
        self.statements.append(Statement([variable], value))
        self.let_float(variable, read_off)
        return variable

    def _settle_ambient(self, parameters: Sequence[Expr]) -> None:
        """Take the device and the float type from an input, else from a weight."""
        inputs = zip(self.model.graph.inputs, parameters, strict=True)
        state = self.members.state.items()
        anchors = [
            *((value.dtype, x) for value, x in inputs),
            *((tensor.dtype, Member(to_scope(key), "Tensor")) for key, tensor in state),
        ]
        floats = (x.dtype for dtype, x in anchors if dtype == ir.DataType.FLOAT)
        self._float_type._target = next(floats, torch.float32)
        self._device._target = anchors[0][1].device if anchors else literal("cpu")


def _may_view_weight(value: ir.Value) -> bool:
    """Whether a caller who changed this result in place might change the model."""
    return role(upstream_of(value, *MOVES, "Expand", "Gather", "Dropout")) is not None
