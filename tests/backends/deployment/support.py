"""Small networks, and data for them."""

from pathlib import Path

import numpy as np

from tests.support.graphs import parse

DIGITS = Path(__file__).parents[3] / "models" / "digits"


def convnet(shape="N,3,8,8"):
    """An image to a feature map and three scores."""
    return parse(
        f"""(float[{shape}] image) => (float[N,3] scores, float[N,16,?,?] features) {{
            a = Conv<pads=[1,1,1,1]>(image, w1, b1)
            n = BatchNormalization(a, scale, shift, mean, variance)
            r = Relu(n)
            c = Conv<pads=[1,1,1,1]>(r, w2)
            features = Add(c, r)
            pooled = GlobalMaxPool(features)
            flat = Flatten(pooled)
            scores = Gemm(flat, w3)
        }}""",
        w1=(16, 3, 3, 3),
        b1=(16,),
        scale=(16,),
        shift=(16,),
        mean=(16,),
        variance=np.linspace(0.5, 2, 16, dtype=np.float32),
        w2=(16, 16, 3, 3),
        w3=(16, 3),
    )


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path
