"""What torch's exporters lack, against PyTorch: traced at one size, and run at others.

A module holds many operators, since each export takes seconds.
"""

from math import inf

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

import irconv
from irconv.frontends.pytorch.network import Network, to_array
from irconv.frontends.pytorch.weights import load_weights
from tests.support.artifacts import run

slow = pytest.mark.slow
ALL = ["onnx", "torch", "keras"]
TARGETS = [["onnx"], pytest.param(["torch", "keras"], marks=slow)]


class Calls(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *tensors):
        return self.function(self, *tensors)


def drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_like_pytorch(module, shapes, samples, targets, folder, *, traced=False, tolerance=2e-5):
    """Infinities must agree, and other numbers relative to the largest of their tensor."""
    source = module.eval()
    if traced:
        source = folder / "model.pt"
        torch.jit.trace(module, samples[0], check_trace=False, strict=False).save(source)
        arguments = torch.jit.load(source).forward.schema.arguments
        names = [argument.name for argument in arguments[1:]]
        shapes = [f"{name}={s.partition('=')[2]}" for name, s in zip(names, shapes, strict=True)]
    np.savez(folder / "sample.npz", *(x.numpy() for x in samples[0]))
    model, wrong = irconv.load(source, input_shape=shapes, sample=folder / "sample.npz"), []
    for target in targets:
        report = irconv.convert(model, target, output=folder / target, verify=False)
        for sample in samples:
            results = run(folder / target, report, [x.numpy() for x in sample])
            for (name, y), actual in zip(module(*sample).items(), results, strict=True):
                expected = to_array(torch.view_as_real(y.resolve_conj()) if y.is_complex() else y)
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                try:
                    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, strict=True)
                except AssertionError as error:
                    wrong.append(f"{name} in {target} at {[*sample[0].shape]}: {error}")
    assert not wrong, "\n".join(wrong)


def pools(_, x):
    line, volume = x[:, :, 0], x[:, None]
    ties, hidden = x.round(), x.masked_fill(x > 1.5, inf)
    values, places = F.adaptive_max_pool2d(ties, (4, 3), return_indices=True)
    return {
        "average_1d": F.adaptive_avg_pool1d(line, 5),
        "average_2d": F.adaptive_avg_pool2d(x, (3, 7)),
        "average_infinite": F.adaptive_avg_pool2d(hidden, 4),
        "average_even": F.adaptive_avg_pool2d(x, (5, 1)),
        "average_unbatched": F.adaptive_avg_pool2d(x[0], (2, 4)),
        "average_3d": F.adaptive_avg_pool3d(volume, (2, 3, 5)),
        "max_1d": F.adaptive_max_pool1d(line, 20),
        "max_2d": values,
        "max_places": places,
        "max_even": F.adaptive_max_pool2d(x, (5, 1)),
        "max_global": F.adaptive_max_pool2d(x, 1),
        "max_3d": F.adaptive_max_pool3d(volume, (2, 3, 5)),
        "divisor_ceil": F.avg_pool2d(x, 3, (2, 3), 1, ceil_mode=True, divisor_override=2),
    }


@pytest.mark.parametrize(
    ("sizes", "traced", "targets"),
    [
        pytest.param("h,w", False, ["onnx", "torch"], marks=slow),
        ("10,13", True, ["onnx"]),
        pytest.param("10,13", False, ["onnx", "torch", "keras"], marks=slow),
        pytest.param("h,w", True, ["onnx", "keras"], marks=slow),
    ],
)
def test_pools(tmp_path, sizes, traced, targets):
    others = [(1, 3, 2, 3), (3, 3, 12, 28)] if sizes == "h,w" else [(1, 3, 10, 13)]
    samples = [(drawn(*shape),) for shape in [(2, 3, 10, 13), *others]]
    assert_like_pytorch(Calls(pools), [f"x=n,3,{sizes}"], samples, targets, tmp_path, traced=traced)


def resizing(_, x):
    ways = {
        "factor": {"scale_factor": 0.4},
        "size": {"size": (5, 23)},
        "same_height": {"size": (12, 7)},
        "one_pixel": {"size": (1, 4)},
        "aligned": {"size": (5, 23), "align_corners": True},
        "aligned_pixel": {"size": (1, 4), "align_corners": True},
        "larger": {"scale_factor": 1.7},
    }
    return {
        f"{mode}_{name}_{antialias}": F.interpolate(x, mode=mode, antialias=antialias, **way)
        for mode in ("bilinear", "bicubic")
        for antialias in (True, False)
        for name, way in ways.items()
    }


@pytest.mark.parametrize(
    ("sizes", "traced", "targets"),
    [
        pytest.param("12,16", False, ["onnx"], marks=slow),
        pytest.param("h,w", False, ["onnx", "torch"], marks=slow),
        pytest.param("12,16", True, ["onnx", "torch", "keras"], marks=slow),
    ],
)
def test_smooth_resizing(tmp_path, sizes, traced, targets):
    samples = [(drawn(2, 2, 12, 16),), (drawn(1, 2, *((31, 9) if "h" in sizes else (12, 16))),)]
    assert_like_pytorch(
        Calls(resizing), [f"x=n,2,{sizes}"], samples, targets, tmp_path, traced=traced
    )


def put(x, index, values):
    if torch.jit.is_tracing():  # TorchScript's exporter refuses most assignments through masks
        indices = [
            None if isinstance(i, slice) else i
            for i in (index if isinstance(index, tuple) else [index])
        ]
        return torch.ops.aten.index_put(x, indices, torch.as_tensor(values))
    x = x.clone()
    x[index] = values
    return x


def lookups(self, x, ids):
    rows, every = x[:, 0, 0] > 0, slice(None)
    best, columns, offsets = x[:, :, 0].argmax(1), x[0, 0] > 0, torch.tensor([0, 0, 3])
    bags = {
        f"bag_{mode}_{padding}_{given.ndim}": F.embedding_bag(
            given, self.table, starts, mode=mode, padding_idx=padding
        )
        for mode, padding in [("sum", -5), ("mean", 0), ("max", 0), ("mean", None)]
        for given, starts in [(ids, None), (ids.flatten(), offsets)]
    }
    return bags | {
        "bag_weighted": F.embedding_bag(ids, self.table, mode="sum", per_sample_weights=x[:, 0]),
        "mask_and_index": x[rows, best[rows]],
        "mask_and_number": x[rows, -1],
        "mask_inner": x[:, x[0] > 0],
        "mask_last": x[..., columns],
        "mask_apart": x[rows, :, best[rows]],
        "index_int32": x[:, best.int(), best.int()],
        "put_number": put(x, rows, -inf),
        "put_inner": put(x, (every, x[0] > 0), 2.0),
        "put_rows": put(x, rows, x[rows] * 2),
        "put_last": put(x, (every, every, columns), x[..., columns] + 1),
        "put_mask_and_index": put(x, (rows, best[rows]), x[0, 0]),
        "put_apart": put(x, (rows, every, best[rows]), x[0, :, 0]),
        "masked_scatter": x.masked_scatter(rows[:, None, None], x.flip(0).exp()),
        "masked_scatter_exact": x.masked_scatter(x > 0, -x[x > 0]),
        "masked_select": x.masked_select(columns),
        "scatter_min": x[:, 0].scatter_reduce(1, ids % 4, x[:, 1], "amin", include_self=False),
    }


@pytest.mark.parametrize(
    ("traced", "targets"),
    [
        pytest.param(False, ["onnx", "torch", "keras"], marks=slow),
        (True, ["onnx"]),
    ],
)
def test_masks_and_bags(tmp_path, traced, targets):
    ids = torch.tensor([[1, 0, 4, 4], [0, 0, 0, 0], [3, 2, 1, 0], [0, 2, 0, 0], [4, 4, 4, 4]])
    samples = [(drawn(5, 3, 4), ids), (-drawn(2, 3, 4).abs(), ids[:2]), (drawn(3, 3, 4), ids[2:])]
    module = Calls(lookups, table=nn.Parameter(drawn(5, 2) - 1))
    shapes = ["x=n,3,4", "ids=n,4:int64"]
    assert_like_pytorch(module, shapes, samples, targets, tmp_path, traced=traced)


def matrices(_, x):
    return {
        "inverse": torch.linalg.inv(x),
        "of_one": (x[:, :1, :1] + 9).inverse(),
        "unbatched": torch.linalg.inv_ex(x[0])[0],
        "solve": torch.linalg.solve(x, x.flip(1)[..., :2]),
        "solve_vector": torch.linalg.solve(x, x[:, 0]),
        "solve_shared": torch.linalg.solve(x[0], x[:, :2], left=False),
    }


@slow
def test_inverses(tmp_path):
    exchange = torch.eye(3).roll(1, 0)[None]  # each pivot is 0 at first
    samples = [(drawn(2, 3, 3),), (exchange,), (exchange * 1e-20 + 1e-27,)]
    assert_like_pytorch(Calls(matrices), ["x=n,3,3"], samples, ALL, tmp_path)


def complex_numbers(self, x):
    z = torch.view_as_complex(x)
    w = torch.complex(x[..., 1] + 3, x[..., 0].flip(1))
    filled = torch.zeros(x.shape[0], 8, dtype=torch.cfloat)
    filled[:, 1:4] = z[:, :3] * self.weight[0]
    return {
        "arithmetic": (z * w - 2j) / w + x[..., 0] * (1 + 2j) - z.conj(),
        "abs": z.abs(),
        "abs_huge": (z * 1e30).abs(),
        "abs_tiny": (z * 1e-30).abs(),
        "divide_tiny": z * 1e-25 / (w * 1e-25),
        "angle": z.angle(),
        "conj_imag": z.conj().imag,
        "exp": torch.exp(1j * x[..., 0]) + z.exp() + w.log() + w.sqrt() + z.sin() + z.cos(),
        "power": z**2 + z**0.3 + w**z + z.sgn(),
        "polar": torch.polar(x[..., 0].abs(), x[..., 1]),
        "filled": filled,
        "moved": torch.cat([z, x[..., 0]], 1).roll(1, 1).unflatten(1, (2, 6)).mT.sum(1),
        "picked": torch.where(z.real > 0, z, 1j)[:, [0, -1]],
        "padded": F.pad(z, (1, 2), value=1.0) + torch.ones_like(z[:, :1]),
        "matmul": z @ self.weight,
        "einsum": torch.einsum("bi,io,bi->bo", z, self.weight, w),
        "linear": self.linear(z),
        "conv": self.conv(z[:, None]),
        "fft": torch.fft.ifft(torch.fft.fftshift(torch.fft.fft(z, 8, norm="ortho"), 1)),
        "fft2": torch.fft.irfft2(torch.fft.rfft2(x) * (2 + 1j), s=(6, 2)),
        "odd": torch.fft.irfft(z, 7),
    }


@slow
def test_complex_numbers(tmp_path):
    module = Calls(
        complex_numbers,
        weight=nn.Parameter(torch.view_as_complex(drawn(6, 3, 2))),
        linear=nn.Linear(6, 2, dtype=torch.cfloat),
        conv=nn.Conv1d(1, 2, 3, dtype=torch.cfloat),
    )
    axes = torch.tensor([[[0.0, 0], [-1, 0], [0, -2], [1, 0], [0, 1], [-1, -1]]])
    samples = [(drawn(3, 6, 2),), (axes,)]
    assert_like_pytorch(module, ["x=n,6,2"], samples, ["onnx", "torch", "keras"], tmp_path)


def spectra(self, x):
    ways = {
        "plain": {"n_fft": 16, "hop_length": 4, "window": self.window},
        "odd": {"n_fft": 21, "hop_length": 5, "win_length": 16, "window": self.window},
        "speech": {"n_fft": 400, "hop_length": 160, "normalized": True, "center": False},
        "two_sided": {"n_fft": 16, "hop_length": 3, "window": self.window, "onesided": False},
    }
    results = {}
    for name, way in list(ways.items())[: self.count]:
        results[name] = z = torch.stft(x, **way, return_complex=True)
        z = z * z.abs().sigmoid()
        results[f"{name}_back"] = torch.istft(z, **way)
        results[f"{name}_to_length"] = torch.istft(z, **way, length=x.shape[1])
    return results


@pytest.mark.parametrize(
    ("count", "targets"), [(1, ["onnx"]), pytest.param(4, ["onnx", "torch", "keras"], marks=slow)]
)
def test_stft_and_back(tmp_path, count, targets):
    module = Calls(spectra, window=torch.hann_window(16), count=count)
    samples = [(drawn(2, 900),), (drawn(1, 400),), (drawn(3, 723),)]
    assert_like_pytorch(module, ["x=n,length"], samples, targets, tmp_path)


def packed(self, x, lengths):
    sequence = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    y, (hidden, memory) = self.lstm(sequence)
    whole, _ = rnn.pad_packed_sequence(y, True, total_length=x.shape[1])
    z, last = self.gru(y._replace(data=y.data.tanh()), memory[:1])
    longest, counts = rnn.pad_packed_sequence(z, padding_value=-1.0)
    return {
        "whole": whole,
        "hidden": hidden,
        "longest": longest,
        "counts": counts,
        "last": last,
        "mean": y.data.mean(0),
    }


@slow
def test_packed_sequences(tmp_path):
    module = Calls(packed, lstm=nn.LSTM(4, 3, 2, bidirectional=True), gru=nn.GRU(6, 3))
    lengths = [(7, [3, 7, 1]), (5, [2, 4, 2, 1]), (1, [1])]
    samples = [(drawn(len(each), steps, 4), torch.tensor(each)) for steps, each in lengths]
    assert_like_pytorch(module, ["x=n,steps,4", "lengths=n:int64"], samples, ALL, tmp_path)


def layers(self, x):
    mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
    return {
        "causal": self.encoder(x, mask),
        "other_mask": self.encoder(x, mask.T),
        "normed": self.normed(x.mT),
        "older_norm": self.older(x),
        "recurrent": self.gru(x)[1],
    }


@slow
def test_masked_encoder_and_weight_norm(tmp_path):
    module = Calls(
        layers,
        encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1),
        normed=nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(4, 2, 3), dim=None),
        older=nn.utils.weight_norm(nn.Linear(4, 2)),
        gru=nn.GRU(4, 2, batch_first=True),
    )
    samples = [(drawn(2, 5, 4),), (drawn(1, 1, 4),), (drawn(3, 8, 4),)]
    assert_like_pytorch(module, ["x=n,steps,4"], samples, ["onnx", "torch"], tmp_path)


def quantisers(self, x):
    scales, zeros = torch.tensor([0.5, 0.01, 0.03]), torch.tensor([0, 3, -2], dtype=torch.int32)
    return {
        "bytes": torch.fake_quantize_per_tensor_affine(x, 0.5, 128, 0, 255),
        "four_bits": torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[1], -8, 7),
        "wide": torch.fake_quantize_per_tensor_affine(x, 1 / 64, 0, -1000, 1000),
        "channels": torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -127, 127),
        "module": self.fake(x),
        "dynamic": self.dynamic(x),
        "by_channel": self.by_channel(x),
        "half": self.halved(x),
    }


def quantised_layers():
    q = torch.ao.quantization

    def linear(config, **options):
        return q.quantize_dynamic(nn.Sequential(nn.Linear(3, 4, **options)), {nn.Linear: config})

    return Calls(
        quantisers,
        fake=q.default_per_channel_weight_fake_quant(ch_axis=1).apply(q.disable_observer),
        dynamic=linear(q.default_dynamic_qconfig),
        by_channel=linear(q.per_channel_dynamic_qconfig, bias=False),
        halved=linear(q.float16_dynamic_qconfig),
    )


def calibrated():
    module = quantised_layers()
    module.fake.enable_observer()
    module.fake(drawn(9, 3))
    module.fake.disable_observer()
    return module


@pytest.mark.parametrize("targets", TARGETS)
def test_quantisation(tmp_path, targets):
    ties = torch.tensor([[0.25, 0.75, -0.25], [1.25, 300, -300.5]])
    samples = [(x,) for x in (drawn(5, 3), ties, ties * 0, drawn(2, 3) * 1e-4, drawn(1, 3).abs())]
    assert_like_pytorch(calibrated(), ["x=n,3"], samples, targets, tmp_path)


def test_quantised_weights_load_without_trust(tmp_path):
    saved, x = calibrated(), drawn(5, 3)
    torch.save(saved.state_dict(), tmp_path / "weights.pt")
    load_weights(network := Network(quantised_layers(), "net"), tmp_path / "weights.pt")
    with network.borrowed() as module:
        torch.testing.assert_close(module(x), saved(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda q: q.default_fake_quant(), "still observes"),
        (lambda q: q.quantize_dynamic(nn.Sequential(nn.GRU(3, 3))), "is a quantised GRU"),
    ],
)
def test_quantised_layers_that_are_refused(make, message):
    with pytest.raises(irconv.UnsupportedError, match=message):
        irconv.load(make(torch.ao.quantization), input_shape="x=2,2,3")
