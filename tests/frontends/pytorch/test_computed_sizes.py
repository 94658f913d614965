"""Sizes that come from irconv's own translations, whose shapes are known only later."""

import numpy as np
import onnxruntime
import torch

import irconv


class Patches(torch.nn.Module):
    def forward(self, x):
        size = x.shape[2] // 4, x.shape[3] // 4
        return torch.nn.functional.interpolate(x, size=size, mode="bicubic")


def test_a_resize_to_a_quotient(tmp_path):
    irconv.convert(Patches(), output=(path := tmp_path / "net.onnx"), input_shape="x=n,2,h,w")
    x = torch.rand(3, 2, 21, 14, generator=torch.Generator().manual_seed(0))
    [got] = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(got, Patches()(x), atol=1e-5)


def test_a_rounded_size(tmp_path):
    class Head(torch.nn.Module):
        def forward(self, x):
            return x * round(x.shape[1] / 4)

    irconv.convert(Head(), output=(path := tmp_path / "net.onnx"), input_shape="x=n,length")
    session = onnxruntime.InferenceSession(path)
    factors = [session.run(None, {"x": np.ones((1, n), "f")})[0][0, 0] for n in (9, 10, 11, 14)]
    assert factors == [2, 2, 3, 4]
