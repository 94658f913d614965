"""Complex tensors as pairs of real ones, since ONNX computes with no complex type.

This works on the exporter's program once that changes nothing in place. Each call that touches a
complex number is pointed at a rule, and the program is traced again.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.onnx._internal.exporter import _fx_passes
from torch.utils._pytree import tree_any, tree_map, tree_map_only

from irconv.errors import UnsupportedError

aten = torch.ops.aten


@dataclass(frozen=True)
class _Pair:
    real: Any
    imag: Any


@contextmanager
def complex_as_pairs() -> Iterator[None]:
    decompose = _fx_passes.decompose_with_registry

    def in_pairs(program: torch.export.ExportedProgram, registry: Any) -> Any:
        program = decompose(program, registry)
        return decompose(program, registry) if _apply_rules(program.graph_module) else program

    with mock.patch.object(_fx_passes, "decompose_with_registry", in_pairs):
        yield


def _apply_rules(module: torch.fx.GraphModule) -> bool:
    """Return whether there was anything to apply them to."""
    calls = [
        node
        for node in module.graph.nodes
        if node.op == "call_function"
        and node.target is not operator.getitem
        and not isinstance(node.target, torch._ops.HigherOrderOperator)
        and tree_any(_is_complex, [n.meta.get("val") for n in (node, *node.all_input_nodes)])
    ]
    for node in calls:
        node.target = _by_rule(node.target)
    if calls:
        module.recompile()
    return bool(calls)


def _is_complex(x: object) -> bool:
    return isinstance(x, _Pair | complex) or (isinstance(x, Tensor) and x.is_complex())


def _by_rule(op: Any) -> Callable[..., Any]:
    name = op.overloadpacket.__name__
    if name not in _RULES and name not in _LINEAR:
        raise UnsupportedError(f"irconv has no translation of {name} for complex numbers")

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, _split, (args, kwargs))  # the weights
        rule: Callable[..., Any] = _RULES.get(name, _each_part)
        return rule(op, *args, **kwargs)

    return call


def _split(x: Tensor) -> Any:
    return _Pair(*_last_axis(torch.view_as_real(x))) if x.is_complex() else x


def _last_axis(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[..., 0], x[..., 1]


def _stacked(z: _Pair) -> Tensor:
    return torch.stack([z.real, z.imag], -1)


def _pair(x: Any) -> _Pair:
    if _is_complex(x):
        return _Pair(x.real, x.imag)
    return _Pair(x, torch.zeros_like(x) if isinstance(x, Tensor) else 0)


def _each_part(op: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator that moves, picks or adds up elements treats the two parts alike."""
    given = dict(zip((formal.name for formal in op._schema.arguments), args, strict=False)) | kwargs
    op = aten.reshape.default if op in (aten.view.default, aten._unsafe_view.default) else op
    dtype = given.get("dtype")

    def on(part: str) -> Any:
        own = {
            name: tree_map(lambda x: getattr(_pair(x), part), value) if name in _DATA else value
            for name, value in given.items()
        } | ({"dtype": dtype.to_real()} if dtype else {})
        return op(*itertools.islice(own.values(), len(args)), **{key: own[key] for key in kwargs})

    if dtype and not dtype.is_complex:
        if dtype == torch.bool:
            raise UnsupportedError("complex numbers are cast to bool")
        return on("real")
    return tree_map(_Pair, on("real"), on("imag"))


def _expanded(function: Callable[..., Any], *factors: Any) -> Any:
    """A function that is linear in each factor, multiplied out."""
    choices = [[(x.real, 0), (x.imag, 1)] if _is_complex(x) else [(x, 0)] for x in factors]
    sums: dict[int, Any] = {}
    for choice in itertools.product(*choices):
        parts, powers = zip(*choice, strict=True)
        term, (is_negative, part) = function(*parts), divmod(sum(powers) % 4, 2)
        if part in sums:
            term = sums[part] - term if is_negative else sums[part] + term
        sums[part] = term
    return _Pair(sums[0], sums[1]) if 1 in sums else sums[0]


def _multiply(x: Any, y: Any) -> Any:
    return _expanded(operator.mul, x, y)


def _add(x: Any, y: Any, alpha: Any = 1) -> _Pair:
    x, y = _pair(x), _pair(y if alpha == 1 else _multiply(y, alpha))
    return _Pair(x.real + y.real, x.imag + y.imag)


def _scaled(z: _Pair) -> tuple[_Pair, Tensor]:
    """Divided by its larger part, so that its squares neither overflow nor vanish."""
    scale = torch.maximum(z.real.abs(), z.imag.abs())
    scale = scale.where((scale > 0) & (scale < torch.inf), 1)
    return _Pair(z.real / scale, z.imag / scale), scale


def _abs(z: _Pair) -> Tensor:
    unit, scale = _scaled(z)
    return torch.sqrt(unit.real * unit.real + unit.imag * unit.imag) * scale


def _angle(z: _Pair) -> Tensor:
    return torch.atan2(z.imag, z.real)


def _divide(x: Any, y: Any) -> Any:
    if not _is_complex(y):
        return _Pair(x.real / y, x.imag / y)
    if not isinstance(y, _Pair):
        return _multiply(x, 1 / y)
    unit, scale = _scaled(y)
    norm = (unit.real * unit.real + unit.imag * unit.imag) * scale
    return _divide(_multiply(x, _Pair(unit.real, -unit.imag)), norm)


def _polar(length: Any, angle: Tensor) -> _Pair:
    return _Pair(length * angle.cos(), length * angle.sin())


def _exp(z: _Pair) -> _Pair:
    return _polar(z.real.exp(), z.imag)


def _log(z: _Pair) -> _Pair:
    return _Pair(_abs(z).log(), _angle(z))


def _power(z: Any, exponent: Any) -> Any:
    if not isinstance(z, _Pair):
        z = _pair(z)
        z = _Pair(*(part + torch.zeros_like(_pair(exponent).real) for part in (z.real, z.imag)))
    if exponent in (1, 2, 3) if isinstance(exponent, int | float) else False:
        return functools.reduce(_multiply, [z] * int(exponent))
    if _is_complex(exponent):
        return _exp(_multiply(_log(z), exponent))
    return _polar(_abs(z) ** exponent, _angle(z) * exponent)


def _sign(z: _Pair) -> Any:
    length = _abs(z)
    return _divide(z, length.where(length > 0, 1))


def _equal(x: Any, y: Any) -> Any:
    x, y = _pair(x), _pair(y)
    return (x.real == y.real) & (x.imag == y.imag)


def _product(op: Any, x: Any, y: Any) -> Any:
    return _expanded(op, x, y)


def _layer(op: Any, x: Any, weight: Any, bias: Any = None, *settings: Any) -> Any:
    """A dense or convolutional one."""
    y = _expanded(lambda *factors: op(*factors, None, *settings), x, weight)
    if bias is None:
        return y
    spatial = [None] * (weight.real.ndim - 2)
    return _add(y, _Pair(bias.real[:, *spatial], bias.imag[:, *spatial]))


def _einsum(op: Any, equation: str, operands: Sequence[Any], **_: Any) -> Any:
    return _expanded(lambda *parts: op(equation, parts), *operands)


def _ones(op: Any, *args: Any, **kwargs: Any) -> Any:
    z = _each_part(op, *args, **kwargs)
    return _pair(z.real) if isinstance(z, _Pair) else z


def _transform(op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """The exporter has the Fourier transforms, with the parts along a last axis."""
    x = torch.view_as_complex(_stacked(x)) if isinstance(x, _Pair) else x
    return _split(op(x, *args, **kwargs))


def _stft(op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip((a.name for a in op._schema.arguments[1:]), args, strict=False)) | kwargs
    if _is_complex(given.get("window")):
        raise UnsupportedError("stft has a complex window")
    if not isinstance(x, _Pair):
        return _split(op(x, **given))
    given |= {"onesided": False, "return_complex": True}
    real, imag = (_split(op(part, **given)) for part in (x.real, x.imag))
    return _Pair(real.real - imag.imag, real.imag + imag.real)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _op, *args, **kwargs: function(*args, **kwargs)


_DATA = {"self", "input", "tensors", "other", "src", "source", "values", "value", "fill_value", "s"}
_DATA |= {"weight", "grad_in"}
"""The names of the arguments that hold elements, as against indices and sizes."""
_LINEAR = """
    _to_copy _unsafe_view alias cat clone constant_pad_nd copy cumsum detach diagonal embedding
    empty empty_like empty_strided expand expand_as fill flatten flip full full_like gather index
    index_put index_select lift_fresh_copy masked_fill mean narrow neg new_empty new_full new_zeros
    pad permute reflection_pad1d reflection_pad2d repeat replication_pad1d replication_pad2d
    reshape roll scalar_tensor scatter_add select select_scatter slice slice_scatter split
    split_with_sizes squeeze stack sum t tile transpose tril triu unbind unflatten unfold
    unfold_backward unsqueeze view view_as where zeros zeros_like chunk mT type_as
""".split()  # noqa: SIM905
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "complex": lambda real, imag: _Pair(*aten.broadcast_tensors([real, imag])),
    "view_as_complex": lambda x: _Pair(*_last_axis(x)),
    "view_as_real": _stacked,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "polar": _polar,
    "abs": _abs,
    "angle": _angle,
    **dict.fromkeys(["conj", "_conj", "_conj_physical"], lambda z: _Pair(z.real, -z.imag)),
    **dict.fromkeys(["resolve_conj", "resolve_neg", "contiguous"], lambda z, **_: z),
    "mH": lambda z: _Pair(z.real.mT, -z.imag.mT),
    "add": _add,
    "sub": lambda x, y, alpha=1: _add(x, y, -alpha),
    "mul": _multiply,
    **dict.fromkeys(["div", "true_divide"], _divide),
    "reciprocal": lambda z: _divide(1, z),
    "exp": _exp,
    "log": _log,
    "pow": _power,
    "sqrt": lambda z: _power(z, 0.5),
    "sgn": _sign,
    "sin": lambda z: _Pair(z.real.sin() * z.imag.cosh(), z.real.cos() * z.imag.sinh()),
    "cos": lambda z: _Pair(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh()),
    "eq": _equal,
    "ne": lambda x, y: ~_equal(x, y),
    "addmm": lambda bias, x, y, beta=1, alpha=1: _add(
        _multiply(bias, beta), _expanded(torch.mm, x, y), alpha
    ),
    "linalg_vector_norm": lambda z, *args, **kwargs: aten.linalg_vector_norm(
        _abs(z), *args, **kwargs
    ),
    "sym_size": lambda z, axis: z.real.shape[axis],
    "sym_numel": lambda z: z.real.numel(),
    "_assert_tensor_metadata": lambda *_, **__: None,
}
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _plain(function) for name, function in _FUNCTIONS.items()},
    **dict.fromkeys(["mm", "bmm", "matmul", "mv", "dot"], _product),
    **dict.fromkeys(["linear", "conv1d", "conv2d", "conv3d", "convolution"], _layer),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _ones),
    **dict.fromkeys(["_fft_r2c", "_fft_c2c", "_fft_c2r"], _transform),
    "einsum": _einsum,
    "stft": _stft,
}
