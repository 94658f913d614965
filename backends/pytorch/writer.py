"""Write the IR as the source of an `nn.Module`, and collect its state dict."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, Reference, conditional, literal
from irconv.codegen.lines import wrap
from irconv.codegen.module import preamble
from irconv.codegen.names import BUILTINS, Namespace
from irconv.codegen.operands import Integer, Layer, Tensor
from irconv.codegen.statements import Statement, render, unpack
from irconv.codegen.tidy import tidy
from irconv.codegen.writer import Writer
from irconv.graph.dims import rank, static_dims
from irconv.graph.metadata import Role, layer_name, role
from irconv.graph.moves import MOVES
from irconv.graph.read import behind
from irconv.graph.tensors import lazy

from . import loader, operators  # noqa: F401  (it fills the table)
from .words import DATA_TYPES, Device, FloatType, fixed_dtype, helpers, nn, op, torch

_MODULE_MEMBERS = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_buffer register_module register_parameter set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
    register_backward_hook register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_state_dict_post_hook register_state_dict_pre_hook
"""
_GLOBALS = {"self", "torch", "nn", "F", "itertools", "Model", "Path", "load", *loader.NAMES}
_CONVERSIONS = {
    ir.DataType.FLOAT16: "half",
    ir.DataType.BFLOAT16: "bfloat16",
    ir.DataType.DOUBLE: "double",
}
_SPELLED_OUT = 8  # a constant of up to this many elements is worth reading

_IMPORTS = ["from pathlib import Path", "import torch", "from torch import nn"]

SELF = Name("self")


class TorchWriter(Writer):
    operators = op
    framework = "PyTorch"
    data_types = DATA_TYPES

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.state: dict[str, ir.TensorProtocol] = {}
        self._members = Namespace(_MODULE_MEMBERS.split())
        self._constructor: list[str] = []
        self._homes: dict[ir.Value, str] = {}
        self._ties: dict[ir.Value, list[str]] = {}
        self._layers: dict[object, Expr] = {}
        self._device, self._float_type = Reference(), Reference()
        self._ambient = {
            Device: self._reserve(self._device, "device"),
            FloatType: self._reserve(self._float_type, "dtype"),
        }

    def source(self) -> tuple[str, list[str]]:
        """The text of model.py, and the names of `forward`'s parameters."""
        parameters, results = self.write_main()
        results = [
            result.clone() if _may_view_weight(value) else result
            for result, value in zip(results, self.model.graph.outputs, strict=True)
        ]
        result = results[0] if len(results) == 1 else literal(tuple(results))
        self.emit(Statement([], result, keyword="return ", operators=0))
        self._settle_ambient(parameters)
        names = Namespace(_GLOBALS | BUILTINS | helpers.names())
        tidy(self.statements, parameters, names, depth=2, nesting=3)

        hints = [Expr(f"{parameter}: torch.Tensor") for parameter in parameters]
        returned = "torch.Tensor" if len(results) == 1 else "tuple[torch.Tensor, ...]"
        lines = [
            "class Model(nn.Module):",
            "    def __init__(self) -> None:",
            "        super().__init__()",
            *self._constructor,
            "",
            *wrap("def ", Name("forward")(SELF, *hints), 1, f" -> {returned}:"),
            *render(self.statements, 2),
        ]
        used = itertools.chain.from_iterable(s.expressions() for s in self.statements)
        needed, load = loader.write_load(self.state, self._ties)
        parts = [preamble(self.model, used, [*_IMPORTS, needed]), "\n".join(lines), load]
        return "\n\n\n".join(parts), [str(parameter) for parameter in parameters]

    def declare(self, layer: Layer, node: ir.Node) -> Expr:
        weights, constructor = layer._weights, layer._constructor
        key = (str(constructor), *((slot, weight.value) for slot, weight in weights.items()))
        if weights and key in self._layers:
            return self._layers[key]
        name = self._members.claim(layer_name(node), node.op_type.lower())
        dtype = next((weight.tensor.dtype for weight in weights.values()), None)
        if dtype in _CONVERSIONS:
            constructor = getattr(constructor, _CONVERSIONS[dtype])()
        else:
            dtype = ir.DataType.FLOAT
        self._add(f"self.{name} = ", constructor)
        for slot, weight in weights.items():
            path = f"{name}.{slot}"
            if weight.value in self._homes and not weight.is_rearranged:
                self._add(f"self.{path} = ", Name(f"self.{self._homes[weight.value]}"))
                self._ties.setdefault(weight.value, [self._homes[weight.value]]).append(path)
                continue
            self.state[path] = tensor = weight.tensor
            if tensor.dtype != dtype:  # a layer has one type, which the file must give
                self.state[path] = lazy(tensor.numpy, tensor.shape.numpy(), dtype)
            if slot.startswith("running_"):
                continue  # `.to()` replaces a buffer, which would break a tie
            if role(weight.value) != Role.PARAMETER:
                self._add("", Name(f"self.{path}").requires_grad_(False))
            elif not weight.is_rearranged:
                self._homes[weight.value] = path
        return self._layers.setdefault(key if weights else name, Name(f"self.{name}"))

    def stored(self, value: ir.Value) -> Expr:
        if value not in self._homes:
            tensor, name = value.const_value, self._members.claim(value.name or "", "weight")
            assert tensor is not None
            dtype = None if tensor.dtype == ir.DataType.FLOAT else fixed_dtype(tensor.dtype)
            initial = torch.zeros(*static_dims(value) or [()], dtype=dtype)
            if role(value) == Role.PARAMETER:
                self._add(f"self.{name} = ", nn.Parameter(initial))
            else:
                if 0 < tensor.size <= _SPELLED_OUT and tensor.dtype != ir.DataType.BFLOAT16:
                    is_implied = tensor.dtype in (ir.DataType.INT64, ir.DataType.BOOL)
                    initial = torch.tensor(tensor.numpy(), dtype=None if is_implied else dtype)
                self._add(f"self.{name} = ", nn.Buffer(initial))
            self.state[name], self._homes[value] = tensor, name
        return Name(f"self.{self._homes[value]}")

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

    def _add(self, prefix: str, expr: Expr) -> None:
        self._constructor += wrap(prefix, expr, 2)

    def _reserve(self, value: Reference, hint: str) -> Expr:
        """A variable at the top of `forward`, whose value is known once the rest is written."""
        variable = self.assign(0, hint, is_tensor=False)
        self.statements[-1].value = value
        return variable

    def _settle_ambient(self, parameters: Sequence[Expr]) -> None:
        """Take the device and the float type from an input, else from a weight."""
        anchors = [
            *(
                (value.dtype, x)
                for value, x in zip(self.model.graph.inputs, parameters, strict=True)
            ),
            *((tensor.dtype, Name(f"self.{path}")) for path, tensor in self.state.items()),
        ]
        floats = (x.dtype for dtype, x in anchors if dtype == ir.DataType.FLOAT)
        self._float_type._target = next(floats, torch.float32)
        self._device._target = anchors[0][1].device if anchors else literal("cpu")


def _may_view_weight(value: ir.Value) -> bool:
    """Whether a caller who changed this result in place might change the model."""
    return role(behind(value, *MOVES, "Expand", "Gather", "Dropout")) is not None
