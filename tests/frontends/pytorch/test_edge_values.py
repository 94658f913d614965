"""Operators on zeros, signs, tiny and huge values, odd indices and masked rows, against PyTorch.

One model holds them all, since each export takes seconds.
"""

import functools
from math import inf

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irconv
from tests.support.artifacts import run
from tests.support.edge_values import FLOATS, INTEGERS, assert_each_close, pairs

# These cancel, or are approximated by onnxruntime, to within an absolute error.
ABSOLUTE = dict.fromkeys(["sigmoid", "elu", "gelu", "silu", "bce", "logaddexp2"], 1e-6)
ABSOLUTE |= dict.fromkeys(["logcumsumexp", "log_softmax", "layer_norm", "cosine"], 1e-6)


def elementwise(x, y, **_):
    unary = """log1p sigmoid tanh erf exp log sqrt rsqrt reciprocal sign round floor ceil logit
        atan asin abs"""
    activations = "relu relu6 elu gelu silu mish softplus logsigmoid hardswish hardsigmoid softsign"
    endless = (x * 1e30).masked_fill(y == 0, -inf)
    divisor = y.masked_fill(y.abs() < 1e-7, 0.1)  # PyTorch's fmod is NaN if x / y overflows
    return {
        **{name: getattr(torch, name)(x) for name in unary.split()},
        **{name: getattr(F, name)(x) for name in activations.split()},
        "atan2": torch.atan2(x, y),
        "pow": x**y,
        "remainder": x % divisor,
        "remainder_of_number": 3 % divisor,
        "fmod": x.fmod(divisor),
        "floor_divide": x // divisor,
        "div_floor": x.div(0.1, rounding_mode="floor"),
        "div_trunc": x.div(y, rounding_mode="trunc"),
        "softplus_threshold": F.softplus(x, 2.0, 5.0),
        "clamp_min": endless.clamp(min=0),
        "clamp_max": endless.clamp(max=1),
        "clamp_crossed": x.clamp(2, -1),
        "isinf_double": x.double().square().isinf(),
        "bce": F.binary_cross_entropy_with_logits(x, (y > 0).float(), reduction="none"),
        "bias_unread": torch.baddbmm(
            endless[None, :9], x[None, :1, None], y[None, None, :9], beta=0
        ),
    }


def integers(i, j, **_):
    return {
        "int_floor_divide": i // j,
        "int_floor_divide_of_number": 7 // j,
        "int_div_floor": i.div(j, rounding_mode="floor"),
        "int_div_trunc": i.div(j, rounding_mode="trunc"),
        "int_remainder": i % j,
        "int_fmod": i.fmod(j),
        "int_atan2": i.atan2(j),
        "float_minus_int": 1.0 - i,
        "int_clamp": i.clamp(min=-2),
    }


def reductions(rows, **_):
    masked = rows.masked_fill(rows <= 0, -inf)
    return {
        "softmax": masked.softmax(1),
        "log_softmax": rows.log_softmax(1),
        "logsumexp": masked.logsumexp(1),
        "amax": masked.amax(1),
        "argmax": masked.argmax(1),
        "argmin": rows.argmin(1),
        "sort": rows.sort(1)[1],
        "topk": masked.topk(3)[0],
        "cumsum": rows.cumsum(1),
        "cummax": masked.cummax(1)[0],
        "searchsorted": torch.searchsorted(rows.sort(1)[0], rows),
        "searchsorted_right": torch.searchsorted(rows[0].sort()[0], rows, right=True),
        "std": rows.std(1),
        "any": rows.any(1),
        "normalize": F.normalize(rows),
        "cosine": F.cosine_similarity(rows, rows.flip(1)),
        "distance": F.pairwise_distance(rows, rows.flip(1)),
        "layer_norm": F.layer_norm(rows, [6]),
        "max_pool": F.max_pool1d(rows[None], 3, 2, 1),
        "avg_pool": F.avg_pool1d(rows[None], 3, 2, 1, count_include_pad=False),
        "sum_pool": F.avg_pool2d(rows[None, :3], 2, padding=1, divisor_override=1),
        "diagonal": masked.diagonal(-1),
    }


def indexing(rows, places, heads, **_):
    table, updates, repeated = rows[1:6].clone(), rows[2:7], places % 5
    spread = repeated[:, None].expand(5, 6)
    return {
        "index": table[places],
        "index_pairs": table[places[:, None], places],
        "index_inner": heads[:, places % -2, places[:, None] % -4],
        "index_apart": heads[:, places % -2, :, places],
        "gather": table.gather(0, spread),
        "one_hot": F.one_hot(repeated, 5),
        "index_add": table.index_add(0, repeated, updates),
        "index_put": table.index_put((places,), updates, accumulate=True),
        "index_put_mask": table.index_put((table > 0,), torch.tensor(1.0), accumulate=True),
        "scatter_add": table.scatter_add(0, spread, updates),
        "scatter_prod": table.scatter_reduce(0, spread, updates, "prod"),
        "narrow": table.narrow(0, -2, 2),
        "roll": table.roll(-7, 0),
    }


def attention(heads, visible, layer, **_):
    attend = functools.partial(F.scaled_dot_product_attention, heads, heads.flip(2), heads + 1)
    bias = heads[0, 0, :, :1].masked_fill(~visible, -inf)
    steps, padding = heads[:, 0], ~visible[:2]
    self_attend = functools.partial(layer, steps, steps.flip(1), steps + 1)
    return {
        "attention_bool": attend(visible),
        "attention_float": attend(bias),
        "attention_lowest": attend(bias.clamp(min=torch.finfo().min)),
        "attention_constant": attend(torch.ones(4, 4, dtype=torch.bool).tril(-1)),
        "attention_causal": attend(is_causal=True, scale=0.3),
        "attention_layer": self_attend(attn_mask=~visible, need_weights=False)[0],
        "attention_padding": self_attend(key_padding_mask=padding, need_weights=False)[0],
        "attention_weights": self_attend(key_padding_mask=padding)[1],
    }


def without_torchscript(x, y, rows, places, heads, visible, **_):
    """TorchScript's exporter refuses these."""
    masked, spread = rows.masked_fill(rows <= 0, -inf), (places % 5)[:, None].expand(5, 6)
    return {
        "expm1": x.expm1(),
        "erfc": x.erfc(),
        "erfcx": torch.special.erfcx(x),
        "signbit": x.signbit(),
        "logaddexp": x.logaddexp(y),
        "logaddexp2": x.logaddexp2(y),
        "angle": torch.complex(x, y).angle(),
        "logcumsumexp": masked.logcumsumexp(1),
        "trace": masked[5:].trace(),
        "scatter_mean": rows.scatter_reduce(0, spread, rows, "mean", include_self=False),
        "scatter_max": rows.scatter_reduce(0, spread, masked, "amax", include_self=False),
        "attention_groups": F.scaled_dot_product_attention(
            heads.repeat(1, 2, 1, 1), heads, heads, visible, enable_gqa=True
        ),
        "attention_3d": F.scaled_dot_product_attention(*[heads[0]] * 3, visible),
    }


def only_torchscript(i, rows, places, **_):
    """The newer exporter writes these with types or loops that only the ONNX target has."""
    offsets = torch.tensor([0, 0, 2, 5])
    bags = {mode: F.embedding_bag(places % 5, rows, offsets, mode=mode) for mode in ("mean", "max")}
    return {"shift": i >> 1, "bag_mean": bags["mean"], "bag_max": bags["max"]}


def edge_inputs():
    x, y = pairs(FLOATS)
    i, j = pairs(INTEGERS)
    rows = [
        [0, 0, 0, 0, 0, 0],
        [1, 1, -2, 1, -2, 1],
        [-1, -2, -3, -1, -5, -6],
        [1e-12, -1e-12, 3e-12, 0, 2e-12, 0],
        [1e-7, 2e-7, 0, 0, -1e-7, 0],
        [-200, -90, 1, 90, 200, 20],
        [1e12, -1e12, 1e11, 0, 3e12, 2e12],
    ]
    return {
        "x": x,
        "y": y,
        "i": i[j != 0],
        "j": j[j != 0],
        "rows": np.array(rows, np.float32),
        "places": np.array([-1, 0, 4, -5, 0]),
        "heads": np.random.default_rng(0).normal(size=(2, 2, 4, 6)).astype(np.float32),
        "visible": np.tri(4, k=-1, dtype=bool),
    }


class Operators(nn.Module):
    def __init__(self, *groups):
        super().__init__()
        torch.manual_seed(0)
        self.groups, self.layer = groups, nn.MultiheadAttention(6, 2, batch_first=True)

    def forward(self, *tensors):
        given = dict(zip(edge_inputs(), tensors, strict=True), layer=self.layer)
        return {name: y for group in self.groups for name, y in group(**given).items()}


SHARED = elementwise, integers, reductions, indexing, attention


@pytest.mark.parametrize(
    ("route", "targets"),
    [
        ("live", ["onnx", "torch"]),
        ("torchscript", ["onnx", "torch"]),
        pytest.param("pt2", ["onnx", "torch"], marks=pytest.mark.slow),
        pytest.param("live", ["keras"], marks=pytest.mark.slow),
    ],
)
def test_edge_values(tmp_path, route, targets):
    arrays = list(edge_inputs().values())
    tensors = tuple(map(torch.from_numpy, arrays))
    extra = only_torchscript if route == "torchscript" else without_torchscript
    source = module = Operators(*SHARED, extra).eval()
    expected = {name: y.detach().numpy() for name, y in module(*tensors).items()}
    if route == "torchscript":
        source = tmp_path / "model.pt"
        torch.jit.trace(module, tensors, check_trace=False, strict=False).save(source)
    elif route == "pt2":
        torch.export.save(torch.export.export(module, tensors), source := tmp_path / "model.pt2")
    np.savez(tmp_path / "inputs.npz", *arrays)
    model = irconv.load(source, sample=tmp_path / "inputs.npz")
    wrong = []
    for target in targets:
        report = irconv.convert(model, target, output=tmp_path / target, verify=False)
        for name, actual in zip(expected, run(tmp_path / target, report, arrays), strict=True):
            atol = 1e-6 if name.startswith("attention") else ABSOLUTE.get(name, 1e-35)
            try:
                assert_each_close(actual, expected[name], atol)
            except AssertionError as error:
                wrong.append(f"{name} in {target}: {error}")
    assert not wrong, "\n".join(wrong)


class Sizes(nn.Module):
    def forward(self, x):
        return x[: -(-x.shape[0] // 4)], x[: x.shape[0] // 4]


@pytest.mark.parametrize("prepare", [torch.jit.script, pytest.param(None, marks=pytest.mark.slow)])
def test_a_negative_size_is_divided_downwards(tmp_path, prepare):
    source = prepare(Sizes()) if prepare else Sizes()
    report = irconv.convert(source, "torch", output=tmp_path / "net", input_shape="x=length")
    for length in 8, 9, 11:
        results = run(tmp_path / "net", report, [np.ones(length, np.float32)])
        assert [*map(len, results)] == [*map(len, Sizes()(torch.ones(length)))]


class KeptAxes(nn.Module):
    def forward(self, x):
        return [
            x.argmax(keepdim=True),
            x.argmin(keepdim=True),
            x.mean(None, keepdim=True),
            x.mean(1, keepdim=True),
            x.std(None, keepdim=True),
            x.var(None, keepdim=True),
            torch.linalg.norm(x, keepdim=True),
            torch.linalg.vector_norm(x, keepdim=True),
            torch.linalg.vector_norm(x, inf, keepdim=True),
            torch.linalg.vector_norm(x, 1, [0], keepdim=True),
        ]


class Narrowed(nn.Module):
    def forward(self, x):
        return [x.narrow(1, -1, 1).squeeze(1), x.narrow(2, x.shape[2] - 1, 1).squeeze(2)]


class DividedSizes(nn.Module):
    def forward(self, x):
        batch, channels, length = x.shape
        return [
            x.view(batch, channels // 2, int(length / 3), -1),
            F.avg_pool1d(x, length // 2),
            F.max_pool1d(x, int(length * 0.5)),
            x.chunk(channels // 2, 1)[1] * (length / 4),
        ]


@pytest.mark.parametrize(
    ("module", "prepare", "batch"),
    [
        (KeptAxes, torch.jit.script, "batch"),
        (KeptAxes, None, "batch"),
        (Narrowed, torch.jit.script, "batch"),
        (DividedSizes, torch.jit.script, 3),
    ],
)
def test_shapes_of_results(tmp_path, module, prepare, batch):
    source, path = prepare(module()) if prepare else module(), tmp_path / "net.onnx"
    report = irconv.convert(source, output=path, input_shape=f"x={batch},4,6", verify=False)
    x = np.random.default_rng(0).normal(size=(3, 4, 6)).astype(np.float32)
    for actual, y in zip(run(path, report, [x]), module()(torch.from_numpy(x)), strict=True):
        np.testing.assert_allclose(actual, y.numpy(), 1e-5, 1e-6, strict=True)


class Untranslatable(nn.Module):
    def forward(self, x):
        return torch.lgamma(x)


def test_a_failed_export_prints_no_graph(capfd):
    with pytest.raises(irconv.UnsupportedError, match="lgamma"):
        irconv.load(torch.jit.script(Untranslatable()), input_shape="x=2")
    assert capfd.readouterr().out == ""
