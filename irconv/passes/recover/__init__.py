"""Find the layers that an exporter or a format has taken apart."""

from __future__ import annotations

import onnx_ir as ir

from irconv.graph.edit import remove_unused, rewrite
from irconv.passes.fold import fold_constants

from . import activations, attention, dense, masks, norms, recurrent, splits


def recover_layers(model: ir.Model) -> None:
    """Replace the arithmetic of a layer by its standard operator.

    Before: BatchNormalization(ones, zeros) -> Mul(gamma) -> Add(beta)
    After:  BatchNormalization(gamma, beta)

    Likewise LayerNormalization, GroupNormalization, Gelu, HardSwish, Mish, and a convolution's
    bias. Weights keep their values and their roles.
    """
    while rewrite(model, splits.piece):
        fold_constants(model)  # the shapes that are known now may tell the next split's lengths
    rules = (
        activations.activation,
        norms.layer_norm,
        norms.group_norm,
        norms.scale_and_shift,
        dense.convolution_bias,
        recurrent.zero_state,
        masks.joined_axes,
        masks.whole_lookup,
        masks.always_true,
        masks.late_expansion,
        masks.idle_choice,
        masks.idle_mask,
        masks.idle_guard,
    )
    changed = [rewrite(model, rule) for rule in rules]
    if masks.share_positions(model) or any(changed):
        fold_constants(model)


def recover_linear(model: ir.Model) -> None:
    """Recover the layers that frameworks have and the standard lacks, as model-local functions.

    Before: x -> MatMul(W) -> Add(b)        x -> Mul(Sigmoid(x))
    After:  x -> LinearWithBias(W', b)      x -> SiLU
    """
    changed = [rewrite(model, rule) for rule in (dense.linear, activations.silu)]
    if any(changed):
        fold_constants(model)


def recover_rms_norm(model: ir.Model) -> None:
    """Recover RMS norm as a model-local function, since the IR's opset is older than the operator.

    Before: x -> Pow(2) -> ReduceMean -> Add(epsilon) -> Sqrt -> Reciprocal -> Mul(x) -> Mul(scale)
    After:  x -> RMSNormalization<epsilon>(scale)
    """
    rewrite(model, norms.rms_norm)


def recover_attention(model: ir.Model) -> None:
    """Recover attention over (batch, heads, length, width) in float32, as a model-local function.

    Before: MatMul(q, Transpose(k)) -> Mul(scale) -> Add(mask) -> Softmax -> MatMul(v)
    After:  DotAttentionWithBias<scale>(q, k, v, mask)

    Keys and values that are repeated for groups of queries are taken before that.
    It is left apart if its weights have another reader.
    """
    rewrite(model, attention.attention)
    remove_unused(model)
