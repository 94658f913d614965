"""Tell whether a model.py is like those that irconv writes: tensor arithmetic and nothing else.

Such a file names nothing that reaches files, processes or other code, so it needs no --trust.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from typing import TypeGuard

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
    "from torch import nn",
    "from typing import Any",
}
_STATEMENTS = {
    "super().__init__()",
    'load_model(model, Path(__file__).with_name("model.safetensors"))',
    'with torch.device("meta"):\n    model = Model()',
    'state = load_file(Path(__file__).with_name("model.safetensors"), backend="pread")',
    "model.load_state_dict(state, assign=True)",
}
_FILE_NAMES = {"Path", "load_file", "load_model"}
_HARMLESS = {"bool", "enumerate", "float", "int", "len", "list", "max", "min", "range", "str"}
_FORBIDDEN = (set(dir(builtins)) - _HARMLESS - {"tuple", "input", "_"}) | _FILE_NAMES
_SYNTAX = (
    *(ast.Module, ast.FunctionDef, ast.ClassDef, ast.arguments, ast.arg, ast.keyword, ast.Return),
    *(ast.Assign, ast.Expr, ast.If, ast.For, ast.Break, ast.Pass, ast.comprehension, ast.ListComp),
    *(ast.Call, ast.Attribute, ast.Name, ast.Constant, ast.Subscript, ast.Slice, ast.Starred),
    *(ast.Lambda, ast.Tuple, ast.List, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
_ATTRIBUTE_WORDS = """
    Buffer Dropout Embedding GRU GroupNorm LSTM LayerNorm Linear Module PReLU Parameter RMSNorm RNN
    BatchNormNd ConvNd ConvTransposeNd InstanceNormNd Tensor T
    adaptive_avg_poolNd avg_poolNd convNd conv_transposeNd max_poolNd
    bfloat16 bool float16 float32 float64 int8 int16 int32 int64 uint8 double half long to view
    weight bias weight_ih_l0 weight_hh_l0 running_mean running_var requires_grad_ eval
    device dtype ndim shape numel item tolist append count inf compiler is_exporting cond linalg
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
_ATTRIBUTES = {word.replace("Nd", f"{n}d") for word in _ATTRIBUTE_WORDS.split() for n in (1, 2, 3)}


def first_stranger(source: bytes) -> str | None:
    """The first thing in the code that irconv does not write, or None if there is nothing."""
    try:
        tree = ast.parse(source)
        members = {node.attr for node in ast.walk(tree) if _is_on_self(node, ast.Store)}
        return next(_strangers(tree, members - set(dir(nn.Module))), None)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "what is no Python"


def _is_on_self(
    node: ast.AST, use: type[ast.expr_context] = ast.expr_context
) -> TypeGuard[ast.Attribute]:
    return (
        isinstance(node, ast.Attribute)
        and isinstance(node.ctx, use)
        and isinstance(node.value, ast.Name)
        and node.value.id == "self"
    )


def _strangers(node: ast.AST, members: set[str], *, is_method: bool = False) -> Iterator[str]:
    if _is_fixed_line(node):
        return
    if not isinstance(node, _SYNTAX) or not _is_allowed(node, members, is_method):
        yield f"`{ast.unparse(node).splitlines()[0][:60]}`"
    for child in ast.iter_child_nodes(node):
        yield from _strangers(child, members, is_method=isinstance(node, ast.ClassDef))


def _is_fixed_line(node: ast.AST) -> bool:
    if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr | ast.Assign | ast.With):
        return False
    text = ast.unparse(node).replace("'", '"')
    return text in _IMPORTS or text in _STATEMENTS


def _is_allowed(node: ast.AST, members: set[str], is_method: bool) -> bool:
    """`self` is only ever a module of the file's own class, whose members the file has set."""
    match node:
        case ast.Attribute(attr=name):
            is_member = _is_on_self(node) and name in members
            return not name.startswith("_") and (is_member or name in _ATTRIBUTES)
        case ast.Name(id=name, ctx=use):
            is_rebound = name == "self" and not isinstance(use, ast.Load)
            return not (name.startswith("__") or name in _FORBIDDEN or is_rebound)
        case ast.ClassDef():
            is_module = [*map(ast.unparse, node.bases)] == ["nn.Module"]
            has_only_methods = all(isinstance(line, ast.FunctionDef) for line in node.body)
            return is_module and has_only_methods and not (node.keywords or node.decorator_list)
        case ast.Lambda():
            return all(getattr(arg, "arg", "") != "self" for arg in ast.walk(node.args))
        case ast.FunctionDef(name=name):
            names = [arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)]
            first = [arg.arg for arg in node.args.args[:1] if not node.args.posonlyargs]
            if is_method:
                return (
                    name in ("__init__", "forward")
                    and first == ["self"]
                    and not node.decorator_list
                )
            return not (name.startswith("__") or "self" in (name, *names) or node.decorator_list)
    return True
