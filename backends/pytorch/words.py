"""The names and small phrases that PyTorch code is made of."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name, Reference
from irconv.codegen.module import Helpers
from irconv.codegen.names import BUILTINS
from irconv.codegen.operands import Refusal, Result, Tensor
from irconv.codegen.operators import Operators
from irconv.graph.metadata import Role

op = Operators[Result]()

torch = Name("torch", "import torch")
nn = Name("nn", "from torch import nn")
F = Name("F", "import torch.nn.functional as F")
helpers = Helpers(Path(__file__).with_name("helpers.py"))
SELF = Name("self")

_OWN = "self torch Tensor nn F itertools Model Path load load_file load_model CONSTANTS"
GLOBALS = frozenset({*_OWN.split(), *BUILTINS, *helpers.names()})
"""What no name in a generated file may shadow."""
_MEMBERS = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_buffer register_module register_parameter set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
    register_backward_hook register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_state_dict_post_hook register_state_dict_pre_hook
"""
MODULE_MEMBERS = frozenset(_MEMBERS.split())

_TYPE_NAMES = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8"
DATA_TYPES = frozenset(ir.DataType[name] for name in _TYPE_NAMES.split())


class Device(Reference):
    """The device that the model runs on."""


class FloatType(Reference):
    """float32, or what `.double()` or `.half()` has made of it."""


def fixed_dtype(dtype: ir.DataType) -> Expr:
    return getattr(torch, dtype.numpy().name)  # type: ignore[no-any-return]


def dtype_of(x: Tensor) -> Expr:
    """The type for a new tensor like `x`, which need not exist yet."""
    return FloatType() if x.data_type == ir.DataType.FLOAT else fixed_dtype(x.data_type)


def for_images(owner: Expr, name: str, x: Tensor) -> Expr:
    """`nn.Conv` gives `nn.Conv2d` for a 4-D input."""
    if not 3 <= x.rank <= 5:
        raise Refusal("only 1 to 3 spatial axes are supported")
    return getattr(owner, f"{name}{x.rank - 2}d")  # type: ignore[no-any-return]


def are_learned(*weights: Tensor | None) -> bool:
    return all(x is None or (x.is_holdable and x.role == Role.PARAMETER) for x in weights)
