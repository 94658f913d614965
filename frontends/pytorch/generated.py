"""Tell whether a model.py is like those that irconv writes: tensor arithmetic and nothing else.

Such a file names nothing that reaches files, processes or other code, so it needs no --trust.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Iterator

from torch import nn

_IMPORTS = {
    "import itertools",
    "import math",
    "import torch",
    "import torch.nn.functional as F",
    "from collections.abc import Callable",
    "from collections.abc import Sequence",
    "from collections.abc import Callable, Sequence",
    "from pathlib import Path",
    "from safetensors.torch import load_file",
    "from safetensors.torch import load_model",
    "from safetensors.torch import load_file, load_model",
    "from torch import nn",
    "from torch import Tensor, nn",
    "from typing import Any",
}
_STATEMENTS = {
    'load_model(model, Path(__file__).with_name("model.safetensors"))',
    'with torch.device("meta"):\n    model = Model()',
    'state = load_file(Path(__file__).with_name("model.safetensors"), backend="pread")',
    'CONSTANTS = load_file(Path(__file__).with_name("constants.safetensors"))',
    "model.load_state_dict(state, assign=True)",
}
_FILE_NAMES = {"Path", "load_file", "load_model"}
_HARMLESS = {"bool", "enumerate", "float", "int", "len", "list", "max", "min", "range", "str"}
_FORBIDDEN = (set(dir(builtins)) - _HARMLESS - {"tuple", "input", "_"}) | _FILE_NAMES
_SYNTAX = (
    *(ast.Module, ast.FunctionDef, ast.ClassDef, ast.arguments, ast.arg, ast.keyword, ast.Return),
    *(ast.Assign, ast.Expr, ast.If, ast.For, ast.Break, ast.Pass, ast.comprehension, ast.ListComp),
    ast.GeneratorExp,
    *(ast.Call, ast.Attribute, ast.Name, ast.Constant, ast.Subscript, ast.Slice, ast.Starred),
    *(ast.Lambda, ast.Tuple, ast.List, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
_MODULE_WORDS = """
    Module ModuleList Sequential Identity Linear Embedding GRU LSTM RNN ConvNd ConvTransposeNd
    BatchNormNd GroupNorm InstanceNormNd LayerNorm RMSNorm AlphaDropout Dropout DropoutNd
    CELU ELU GELU Hardsigmoid Hardswish LeakyReLU LogSoftmax Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid
    Softmax Softplus Softsign Tanh AdaptiveAvgPoolNd AvgPoolNd MaxPoolNd
    Flatten PixelShuffle Upsample
"""
_ATTRIBUTE_WORDS = """
    Buffer Parameter Tensor T training eps embedding new_ones randn_like
    add_module register_buffer register_parameter get_buffer get_parameter get_submodule
    adaptive_avg_poolNd avg_poolNd convNd conv_transposeNd max_poolNd
    bfloat16 bool float16 float32 float64 int8 int16 int32 int64 uint8 double half long to view
    weight bias weight_ih_l0 weight_hh_l0 running_mean running_var requires_grad_ eval
    device dtype ndim shape numel item tolist append count inf compiler is_exporting cond linalg
    finfo min
    abs acos acosh amax amin any arange argmax argmin argsort asin asinh atan atanh batch_norm
    broadcast_shapes cat ceil celu chunk clamp clone cos cosh cumprod cumsum det div einsum elu erf
    exp expand expm1 flatten flip floor fmod full full_like gather gelu grid_sample group_norm
    hardsigmoid hardswish index_put index_select instance_norm interpolate isinf isnan isneginf
    isposinf layer_norm leaky_relu linear local_response_norm log log1p log_softmax maximum mean
    minimum mish narrow nonzero ones ones_like pad permute pixel_shuffle pow prod rand randn
    reciprocal relu relu6 repeat reshape rms_norm round scaled_dot_product_attention scatter
    scatter_reduce select selu sigmoid sign silu sin sinh softmax softplus softsign sort split sqrt
    squeeze stack sum tan tanh tensor threshold transpose tril triu unbind unflatten unique
    unsqueeze vector_norm where zeros zeros_like
    detach fake_quantize_per_channel_affine fake_quantize_per_tensor_affine
"""
_MODULES, _OTHERS = (
    {word.replace("Nd", f"{n}d") for word in words.split() for n in (1, 2, 3)}
    for words in (_MODULE_WORDS, _ATTRIBUTE_WORDS)
)
_ATTRIBUTES = _MODULES | _OTHERS
_CONVERSIONS = "half", "bfloat16", "double"
_BASES = ["nn.Module"], ["nn.Sequential"]


def first_unknown_code(source: bytes) -> str | None:
    """The first thing in the code that irconv does not write, or None if there is nothing."""
    try:
        tree = ast.parse(source)
        return next(_File(tree).unknown_code(tree), None)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "what is no Python"


class _File:
    """A member may have any name, `load` too, so that is allowed only on what must be a module.

    `self` is one, and so is a member to which the file assigns nothing but new modules.
    """

    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        self._classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
        built = {
            target
            for node in nodes
            if isinstance(node, ast.Assign) and self._is_new_module(node.value)
            for target in node.targets
        }
        stores = [x for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)]
        self._members = {x.attr for x in stores if not x.attr.startswith("__")} - _machinery()
        self._modules = self._members - {x.attr for x in stores if x not in built}

    def unknown_code(self, node: ast.AST, *, is_method: bool = False) -> Iterator[str]:
        if _is_fixed_line(node):
            return
        if not isinstance(node, _SYNTAX) or not self._is_allowed(node, is_method):
            yield f"`{ast.unparse(node).splitlines()[0][:60]}`"
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.Call) and child is node.func and _is_super_init(child)):
                yield from self.unknown_code(child, is_method=isinstance(node, ast.ClassDef))

    def _is_new_module(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return name in self._classes
            case ast.Call(func=ast.Attribute(value=ast.Name(id="nn"), attr=name)):
                return name in _MODULES
            case ast.Call(func=ast.Attribute(value=inner, attr=name)):
                return name in _CONVERSIONS and self._is_new_module(inner)
        return False

    def _is_module(self, node: ast.expr) -> bool:
        """torch lets a list hold nothing but modules, and `get_submodule` give nothing else."""
        match node:
            case ast.Name(id=name):
                return name == "self"
            case ast.Attribute(value=owner, attr=name):
                return name in self._modules and self._is_module(owner)
            case (
                ast.Subscript(value=owner)
                | ast.Call(func=ast.Attribute(value=owner, attr="get_submodule"))
            ):
                return self._is_module(owner)
        return False

    def _is_allowed(self, node: ast.AST, is_method: bool) -> bool:
        """No name that the reasoning above relies on may be bound to anything else."""
        fixed = {"self", "nn", *self._classes}
        match node:
            case ast.Attribute(value=owner, attr=name, ctx=use):
                if name in self._members and self._is_module(owner):
                    return True
                return name in _ATTRIBUTES and isinstance(use, ast.Load)
            case ast.Name(id=name, ctx=use):
                is_rebound = name in fixed and not isinstance(use, ast.Load)
                return not (name.startswith("__") or name in _FORBIDDEN or is_rebound)
            case ast.ClassDef(name=name):
                is_module = [*map(ast.unparse, node.bases)] in _BASES and name not in ("self", "nn")
                has_only_methods = all(isinstance(line, ast.FunctionDef) for line in node.body)
                return is_module and has_only_methods and not (node.keywords or node.decorator_list)
            case ast.Lambda():
                return fixed.isdisjoint(_parameters(node))
            case ast.FunctionDef(name=name) if is_method:
                first = [arg.arg for arg in node.args.args[:1] if not node.args.posonlyargs]
                is_plain = first == ["self"] and fixed & {*_parameters(node)} == {"self"}
                return name in ("__init__", "forward") and is_plain and not node.decorator_list
            case ast.FunctionDef(name=name):
                is_plain = fixed.isdisjoint([name, *_parameters(node)]) and name != "super"
                return is_plain and not (name.startswith("__") or node.decorator_list)
        return True


@functools.cache
def _machinery() -> set[str]:
    """What torch's modules have of their own: methods, and the tables behind them."""
    kinds = (getattr(nn, name) for name in _MODULES)
    private = {name for kind in kinds for name in dir(kind) if name.startswith("_")}
    return {*dir(nn.Module()), *private}


def _parameters(node: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)]


def _is_super_init(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and ast.unparse(node) == "super().__init__"


def _is_fixed_line(node: ast.AST) -> bool:
    if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr | ast.Assign | ast.With):
        return False
    text = ast.unparse(node).replace("'", '"')
    return text in _IMPORTS or text in _STATEMENTS
