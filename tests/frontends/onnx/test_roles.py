"""Which stored tensors are learned, and what their layers are called."""

import numpy as np
import pytest

import irconv
from irconv.graph.metadata import layer_name, role
from tests.support.graphs import parse, random


def roles(body, **weights):
    model = irconv.load(parse(f"(float[2,4,4] x) => (float[?,?,?] y) {{ {body} }}", **weights))
    return {name: role(value).value for name, value in model.graph.initializers.items()}


def test_batch_norm_has_parameters_and_buffers():
    found = roles(
        "y = BatchNormalization(x, a, b, c, d)", a=(4,), b=(4,), c=(4,), d=random(4, low=1, high=2)
    )
    assert found == {"a": "parameter", "b": "parameter", "c": "buffer", "d": "buffer"}


@pytest.mark.parametrize(
    ("name", "weight", "expected"),
    [
        ("positions", random(4, 4), "parameter"),
        ("p", np.float32(0.5), "constant"),
        ("gamma", np.float32(0.5), "parameter"),
        ("anchors", random(4, 4), "constant"),
        ("p", np.triu(np.full((4, 4), -np.inf, np.float32), 1), "constant"),
    ],
)
def test_a_tensor_that_is_only_added(name, weight, expected):
    assert roles(f"y = Add(x, {name})", **{name: weight}) == {name: expected}


def test_resize_scales_are_constant():
    assert roles('y = Resize(x, "", s)', s=np.float32([1, 1, 2])) == {"s": "constant"}


def test_untrained_weights_that_the_exporter_merged_are_not_tied():
    body = "b = Identity(a)  h = Mul(x, a)  y = Mul(h, b)"
    assert roles(body, a=np.full(4, 0.1, np.float32)) == {"a": "parameter", "b": "parameter"}
    assert roles(body, a=(4,)) == {"a": "parameter"}


@pytest.mark.parametrize(
    ("node", "weight", "expected"),
    [
        ("Gemm_3", "head.fc.weight", "head.fc"),
        ("/encoder/layer.0/query/MatMul", "onnx::MatMul_7", "encoder.layer.0.query"),
        ("/features/features.2/MatMul", "onnx::MatMul_7", "features.2"),
        ("fc6", "w", "fc6"),
    ],
)
def test_layer_names(node, weight, expected):
    text = f'(float[2,4] x) => (float[2,4] y) {{ ["{node}"] y = MatMul(x, "{weight}") }}'
    assert layer_name(irconv.load(parse(text, **{weight: (4, 4)})).graph[0]) == expected
