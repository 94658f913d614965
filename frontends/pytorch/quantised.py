"""Fake and dynamic quantisation, as QuantizeLinear and DequantizeLinear around float operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.ao.nn.quantized import dynamic
from torch.ao.quantization import FakeQuantize, FusedMovingAvgObsFakeQuantize
from torch.nn import functional

from irconv.errors import UnsupportedError

aten = torch.ops.aten

_FAKE_FORWARDS = FakeQuantize.forward, FusedMovingAvgObsFakeQuantize.forward
_SMALLEST_SCALE = 6.1e-5
"""Of an activation that PyTorch quantises as it runs."""


def _node(op_type: str, dtype: torch.dtype, *operands: Tensor, axis: int | None = None) -> Tensor:
    attributes: dict[str, Any] = {} if axis is None else {"axis": axis}
    return torch.onnx.ops.symbolic(
        op_type, operands, attributes, dtype=dtype, shape=operands[0].shape
    )


def _rounded(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None = None) -> Tensor:
    levels = _node("QuantizeLinear", zero.dtype, x, scale, zero, axis=axis)
    return _node("DequantizeLinear", x.dtype, levels, scale, zero, axis=axis)


def _fake_quantise(
    input: Tensor, scale: Any, zero_point: Any, axis: int | None, quant_min: int, quant_max: int
) -> Tensor:
    x, shape = input.float(), [] if axis is None else [-1]
    scale, zero = (torch.as_tensor(factor).reshape(shape) for factor in (scale, zero_point))
    spread = [] if axis is None else [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    step, offset = scale.float().reshape(spread), zero.float().reshape(spread)
    dtype = torch.uint8 if quant_min >= 0 else torch.int8
    full = torch.iinfo(dtype)
    if zero.is_floating_point():
        levels = (x * (1 / step) + offset).round()
    elif quant_min < full.min or quant_max > full.max:
        levels = (x * (1 / step)).round() + offset
    else:
        if (quant_min, quant_max) != (full.min, full.max):
            x = x.maximum((quant_min - offset) * step).minimum((quant_max - offset) * step)
        return _rounded(x, scale.float(), zero.to(dtype), axis).to(input.dtype)
    y: Tensor = (levels.clamp(quant_min, quant_max) - offset) * step
    return y.to(input.dtype)


def _fake_quantise_whole(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    return _fake_quantise(input, scale, zero_point, None, quant_min, quant_max)


FAKE_QUANTISERS: dict[object, Callable[..., Any]] = {
    torch.fake_quantize_per_tensor_affine: _fake_quantise_whole,
    aten.fake_quantize_per_tensor_affine.default: _fake_quantise_whole,
    aten.fake_quantize_per_tensor_affine.tensor_qparams: _fake_quantise_whole,
    torch.fake_quantize_per_channel_affine: _fake_quantise,
    aten.fake_quantize_per_channel_affine.default: _fake_quantise,
}


def unpack_quantised(module: nn.Module) -> None:
    """Give the quantised layers of a borrowed module plain tensors, and code that can be traced."""
    unpacked = {
        part: _DynamicLinear(part) for part in module.modules() if isinstance(part, dynamic.Linear)
    }
    for part in list(module.modules()):
        for key, child in part._modules.items():
            if child in unpacked:
                part._modules[key] = unpacked[child]
    for path, part in module.named_modules():
        name = path or type(part).__name__
        if isinstance(part, FakeQuantize) and type(part).forward in _FAKE_FORWARDS:
            _fix_switches(part, name)
        elif _has_integer_kernel(part):
            raise UnsupportedError(
                f"{name} is a quantised {type(part).__name__}. Of PyTorch's quantised layers, "
                "irconv reads the dynamic Linear and FakeQuantize.\n"
                "Convert the float model, and quantise it with --precision."
            )


def _has_integer_kernel(part: nn.Module) -> bool:
    """A LinearPackedParams only holds weights, and a FloatFunctional computes in floats."""
    home, name = type(part).__module__, type(part).__name__
    is_quantised = home.startswith("torch.ao.nn.") and ".quantized." in home
    return (
        is_quantised
        and ".reference." not in home
        and not name.endswith(("Params", "FloatFunctional"))
    )


def taken_apart(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A quantised tensor's integers, scale and zero point."""
    if x.qscheme() == torch.per_tensor_affine:
        scale = torch.tensor(x.q_scale(), dtype=torch.float64)
        return x.int_repr(), scale, torch.tensor(x.q_zero_point())
    return x.int_repr(), x.q_per_channel_scales(), x.q_per_channel_zero_points()


def put_together(integers: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    if scale.ndim:
        return torch._make_per_channel_quantized_tensor(integers, scale, zero, 0)
    return torch._make_per_tensor_quantized_tensor(integers, float(scale), int(zero))


def _fix_switches(part: Any, name: str) -> None:
    """The module keeps them in tensors, and branches on those."""
    if part.observer_enabled[0]:
        raise UnsupportedError(
            f"{name} still observes, so each input changes its scale, and a graph has no state.\n"
            "Call module.apply(torch.ao.quantization.disable_observer) first."
        )
    if not part.fake_quant_enabled[0]:
        part.forward = lambda x: x
        return
    observer, axis = part.activation_post_process, part.ch_axis if part.is_per_channel else None
    part._non_persistent_buffers_set.add("scale")  # a constant, as in any quantised graph
    part.forward = lambda x: _fake_quantise(
        x, part.scale, part.zero_point, axis, observer.quant_min, observer.quant_max
    )


class _DynamicLinear(nn.Module):
    weight_quantized: Tensor
    weight_scale: Tensor
    weight_zero_point: Tensor

    def __init__(self, packed: Any) -> None:
        super().__init__()
        weight, bias = packed._weight_bias()
        self.weight = None if weight.is_quantized else nn.Parameter(weight)  # stored in float16
        self.bias = None if bias is None else nn.Parameter(bias.detach())
        if weight.is_quantized:
            integers, scale, zero = taken_apart(weight)
            self.register_buffer("weight_quantized", integers)
            self.register_buffer("weight_scale", scale.float(), persistent=False)
            self.register_buffer("weight_zero_point", zero.to(torch.int8))
        self._has_relu = "ReLU" in type(packed).__name__
        is_reduced = self._has_relu or (packed.version or 0) >= 4
        self._highest = 127 if is_reduced and torch.backends.quantized.engine != "qnnpack" else 255

    def forward(self, x: Tensor) -> Tensor:
        if (weight := cast("Tensor | None", self.weight)) is None:
            operands = self.weight_quantized, self.weight_scale, self.weight_zero_point
            axis = 0 if self.weight_scale.ndim else None
            weight = _node("DequantizeLinear", x.dtype, *operands, axis=axis)
            x = _quantised_now(x, self._highest)
        y = functional.linear(x, weight, self.bias)
        return y.relu() if self._has_relu else y


def _quantised_now(x: Tensor, highest: int) -> Tensor:
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    scale = (high - low) / highest
    zero = (-low / scale.where(scale > 0, 1)).round()
    return _rounded(x, scale.clamp(min=_SMALLEST_SCALE), zero.to(torch.uint8))
