"""Operators of our own, as model-local ONNX functions, so that onnxruntime still runs the IR.

The `irconv` domain has the layers that the standard lacks. Each `irconv.channels_last_<n>d`
domain has standard operators whose first input and output are channels-last; their attributes
and other inputs are as the standard says.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

LAYERS = "irconv"
_CHANNELS_LAST = "irconv.channels_last_"


_MASKING = {
    "": ("", "m = Identity(s)"),
    "WithBias": (", bias", "m = Add(s, bias)"),
    "WithMask": (", visible", "low = Log(zero)  m = Where(visible, s, low)"),
}
_SHARING = {
    "": "k = Identity(keys)  v = Identity(values)",
    "Grouped": """all = Shape<start=1, end=2>(q)  own = Shape<start=1, end=2>(keys)
        group = Div(all, own)  count = Squeeze(all)
        start = Constant<value_int=0>()  step = Constant<value_int=1>()
        heads = Range(start, count, step)  shared = Div(heads, group)
        k = Gather<axis=1>(keys, shared)  v = Gather<axis=1>(values, shared)""",
}


def _attending(masking: str) -> str:
    """From q, k and v of (batch, heads, length, width). A query that sees no key gives zeros."""
    return f"""
        factor = Constant<value_float: float = @scale>()  zero = Constant<value_float=0.0>()
        t = Transpose<perm=[0, 1, 3, 2]>(k)  p = MatMul(q, t)  s = Mul(p, factor)  {masking}
        w = Softmax(m)  nan = IsNaN(w)  g = Where(nan, zero, w)  y = MatMul(g, v)"""


def _attention(sharing: str, operand: str, masking: str) -> str:
    return f"<scale> (q, keys, values{operand}) => (y) {{ {sharing} {_attending(masking)} }}"


def _multi_head(operand: str, masking: str) -> str:
    """On (batch, length, features), with the weights as Keras holds them."""
    projections = " ".join(
        f'{x}1 = Einsum<equation="ble,ehd->blhd">({x}0, w{x})  {x}2 = Add({x}1, b{x}) '
        f"{x} = Transpose<perm=[0, 2, 1, 3]>({x}2)"
        for x in "qkv"
    )
    return f"""<scale> (q0, k0, v0, wq, bq, wk, bk, wv, bv, wo, bo{operand}) => (z) {{
        {projections} {_attending(masking)}
        o = Einsum<equation="bhld,hde->ble">(y, wo)  z = Add(o, bo)
    }}"""


ATTENTIONS = {
    f"DotAttention{heads}{mask}": _attention(sharing, *masking)
    for heads, sharing in _SHARING.items()
    for mask, masking in _MASKING.items()
}
_PADDING = "low = Constant<value_float=-3.4028234e38>()  m = Where(visible, s, low)"
MULTI_HEADS = {
    "MultiHeadAttention": _multi_head(*_MASKING[""]),
    "MultiHeadAttentionWithMask": _multi_head(*_MASKING["WithMask"]),
    # A query that sees no key gives the mean of the values.
    "MultiHeadAttentionWithPadding": _multi_head(", visible", _PADDING),
}
_LAYER_BODIES = {
    # The weight is (out, in).
    "Linear": "(x, w) => (y) { t = Transpose(w)  y = MatMul(x, t) }",
    "LinearWithBias": "(x, w, b) => (y) { t = Transpose(w)  p = MatMul(x, t)  y = Add(p, b) }",
    "SiLU": "(x) => (y) { s = Sigmoid(x)  y = Mul(x, s) }",
    # These act only in training, as their nodes' marks say.
    "StopGradient": "(x) => (y) { y = Identity(x) }",
    "Noise": "(x) => (y) { y = Identity(x) }",
    # The standard has it from opset 23 on.
    "RMSNormalization": """<epsilon> (x, scale) => (y) {
        last = Constant<value_ints=[-1]>()  e = Constant<value_float: float = @epsilon>()
        square = Mul(x, x)  mean = ReduceMean(square, last)  sum = Add(mean, e)  root = Sqrt(sum)
        normed = Div(x, root)  y = Mul(normed, scale)
    }""",
    **ATTENTIONS,
    **MULTI_HEADS,
}


def is_linear(node: ir.Node | None) -> bool:
    return node is not None and node.domain == LAYERS and node.op_type.startswith("Linear")


def is_attention(node: ir.Node) -> bool:
    return node.domain == LAYERS and node.op_type in ATTENTIONS


def define_layer(model: ir.Model, name: str) -> None:
    if (LAYERS, name, "") not in model.functions:
        opsets = f'opset_import: ["": {model.opset_imports[""]}]'
        text = f'<domain: "{LAYERS}", {opsets}> {name} {_LAYER_BODIES[name]}'
        _add(model, ir.serde.deserialize_function(onnx.parser.parse_function(text)))


def attribute_type(formal: onnx.defs.OpSchema.Attribute) -> ir.AttributeType:
    return ir.AttributeType[str(formal.type).removeprefix("AttrType.")]


def to_last(rank: int) -> tuple[int, ...]:
    """The permutation from channels-first to channels-last."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def channels_last_rank(node: ir.Node) -> int | None:
    """The rank of a channels-last operator's image; None for any other node."""
    is_ours = node.domain.startswith(_CHANNELS_LAST)
    return int(node.domain.removeprefix(_CHANNELS_LAST).removesuffix("d")) + 2 if is_ours else None


def make_channels_last(model: ir.Model, node: ir.Node, rank: int) -> None:
    """Turn a standard node with one output into a call of its channels-last form."""
    node.domain = f"{_CHANNELS_LAST}{rank - 2}d"
    node.version = None
    if node.op_identifier() in model.functions:
        return
    opset = model.opset_imports[""]
    schema = onnx.defs.get_schema(node.op_type, opset)
    kinds = {name: attribute_type(a) for name, a in sorted(schema.attributes.items())}
    inputs = [ir.Value(name=formal.name) for formal in schema.inputs]
    first = _transpose(inputs[0], to_first(rank))
    references = [ir.RefAttr(name, name, kind) for name, kind in kinds.items()]
    inner = ir.Node("", node.op_type, [first.outputs[0], *inputs[1:]], references)
    last = _transpose(inner.outputs[0], to_last(rank))
    body = ir.Graph(inputs, last.outputs, nodes=[first, inner, last], opset_imports={"": opset})
    attributes = [ir.Attr(name, kind, None) for name, kind in kinds.items()]
    _add(model, ir.Function(node.domain, node.op_type, graph=body, attributes=attributes))


def _transpose(value: ir.Value, perm: Sequence[int]) -> ir.Node:
    return ir.node("Transpose", [value], {"perm": list(perm)})


def _add(model: ir.Model, function: ir.Function) -> None:
    model.functions[function.identifier()] = function
    model.opset_imports[function.domain] = 1
