"""An ONNX file must load, and compute the same, in the session that its user opens."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import irconv
from irconv.backends import onnx as backend
from tests.backends.deployment.support import saved
from tests.support.graphs import assert_close, feeds, parse, random, reference

IMAGE = "(float[N,16,8,8] x) => (y)"
LEVELS = np.random.default_rng(0).integers(-127, 128, (16, 16, 3, 3), np.int8)
STORED = {
    "s": np.float32(1 / 120),
    "z": np.int8(3),
    "coarse": np.float32(1 / 37),
    "levels": LEVELS,
    "matrix": LEVELS.reshape(-1, 8)[:8],
    "steps": random(16, low=0.001, high=0.002),
    "kernel": (16, 16, 3, 3),
    "vector": (8,),
    "sizes": np.int64([4, 5]),
    "scales": np.float32([1, 1, 2, 3]),
    "margins": np.int64([1, 2, 3, 1]),
    "axes": np.int64([2, 3]),
}
POOLS = [
    "ceil_mode=1",
    "ceil_mode=1, count_include_pad=1",
    "ceil_mode=1, count_include_pad=1, pads=[1,1,1,1]",
    "dilations=[1,1]",
    "dilations=[2,2]",
]


def graph(body, ports=IMAGE):
    stored = {name: value for name, value in STORED.items() if name in body}
    return onnx.shape_inference.infer_shapes(parse(f"{ports} {{ {body} }}", **stored))


def quantised(body):
    """`body` computes `r` from `d`, and both are rounded to int8."""
    return graph(
        f"""q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  {body}
        p = QuantizeLinear(r, coarse, z)  y = DequantizeLinear(p, coarse, z)"""
    )


def as_user(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def converted(model, folder, inputs, **options):
    irconv.convert(model, output=folder / "out.onnx", **options)
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return as_user(folder / "out.onnx", inputs)


@pytest.mark.parametrize(
    "call",
    [
        'Resize<mode="linear", axes=[2,3]>(t, "", "", sizes)',
        'Resize<axes=[0,1,3,2]>(t, "", scales)',
        'Resize<mode="cubic", axes=[-2,-1]>(t, "", "", sizes)',
        'Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(t, "", "", sizes)',
        'Pad(t, margins, "", axes)',
    ],
)
def test_between_transposes(call, tmp_path):
    model = graph(f"t = Transpose<perm=[0,3,1,2]>(x)  r = {call}  y = Transpose<perm=[0,2,3,1]>(r)")
    x = feeds(model)
    assert_close(converted(model, tmp_path, x), reference(model, x))


@pytest.mark.parametrize("opset", [None, 11])
def test_a_transposed_matrix_times_a_vector(opset, tmp_path):
    model = graph("t = Transpose<perm=[0,1,3,2]>(x)  y = MatMul(t, vector)")
    [x] = feeds(model)
    want = x.swapaxes(2, 3) @ onnx.numpy_helper.to_array(model.graph.initializer[-1])
    assert_close(converted(model, tmp_path, [x], opset=opset), [want])


@pytest.mark.parametrize(
    "body",
    [
        *(f"r = AveragePool<kernel_shape=[3,3], strides=[2,2], {more}>(d)" for more in POOLS),
        "w = DequantizeLinear<axis=0>(levels, steps)  r = Conv(d, w)",
        "w = DequantizeLinear<axis=1>(levels, steps)  r = Conv(d, w)",
        """w = DequantizeLinear<axis=0>(levels, steps)  t = Transpose<perm=[0,1,3,2]>(d)
        c = Conv(t, w)  r = Transpose<perm=[0,2,3,1]>(c)""",
        "w = DequantizeLinear(matrix, s)  r = MatMul(d, w)",
        "r = Conv(d, kernel)",
        "r = Identity(d)",
        "r = Add(d, d)",
    ],
)
def test_a_quantised_source(body, tmp_path):
    model = quantised(body)
    x = feeds(model)
    [got], [want] = converted(model, tmp_path, x), reference(model, x)
    levels = np.abs(got - want) / STORED["coarse"]
    assert levels.max() < 1.01 and np.mean(levels > 0.01) < 0.02  # ties may round either way


def test_int8_ports_keep_their_type(tmp_path):
    model = graph(
        """d = DequantizeLinear(x, s)  t = Transpose<perm=[0,3,1,2]>(d)  r = Relu(t)
        y = QuantizeLinear<output_dtype=3>(r, s)""",
        "(int8[1,4,4,16] x) => (y)",
    )
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 4, 4, 16)
    assert_close(converted(model, tmp_path, [x]), [x.transpose(0, 3, 1, 2).clip(0)])


def test_integer_products_do_not_saturate(tmp_path):
    model = parse(
        "(uint8[2,64] x) => (int32[2,8] y) { y = MatMulInteger(x, w) }",
        w=np.full((64, 8), 127, np.int8),
    )
    [y] = converted(model, tmp_path, [np.full((2, 64), 255, np.uint8)])
    assert (y == 64 * 127 * 255).all()


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
def test_quantised_weights_do_not_quantise_the_activations(dtype, tmp_path):
    levels, steps = (LEVELS.reshape(-1, 36) // 16).astype(dtype), random(2, 36, low=0.1)
    model = parse(
        """(float[3,64] x) => (float[3,36] y) {
        w = DequantizeLinear<axis=0, block_size=32>(levels, steps)  y = MatMul(x, w) }""",
        levels=levels,
        steps=steps,
    )
    [x] = feeds(model)
    want = x @ (levels.astype(np.float32) * steps.repeat(32, 0))
    assert_close(converted(model, tmp_path, [x]), [want])


def pooling(more):
    return graph(
        f"""c = Conv<pads=[1,1,1,1]>(x, kernel)
        p = AveragePool<kernel_shape=[3,3], strides=[2,2], {more}>(c)
        y = Conv<pads=[1,1,1,1]>(p, kernel)"""
    )


def noise(got, want):
    return np.sqrt(np.mean(np.square(got - want))) / want.std()


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize(
    ("more", "layout"), [*((more, None) for more in POOLS[1:]), (POOLS[0], "nhwc")]
)
def test_the_user_gets_the_reported_error(precision, more, layout, tmp_path):
    model, x = pooling(more), random(16, 16, 8, 8)
    path, data = tmp_path / "out.onnx", saved(tmp_path / "data.npz", x=x)
    report = irconv.convert(model, output=path, precision=precision, calibrate=data, layout=layout)
    perm, x = (0, 2, 3, 1) if layout else (0, 1, 2, 3), x[1::5]  # those held out
    [got], [want] = as_user(path, [x.transpose(perm).copy()]), reference(model, [x])
    error = noise(got, want.transpose(perm))
    assert error < {"int8": 0.05, "fp16": 0.002}[precision]
    assert precision == "fp16" or error == pytest.approx(report.checks[-1].error, rel=0.05)


def test_int8_runs_in_integer_kernels_that_cannot_saturate(tmp_path):
    data = saved(tmp_path / "data.npz", x=random(16, 16, 8, 8))
    path, options = tmp_path / "out.onnx", onnxruntime.SessionOptions()
    irconv.convert(pooling("dilations=[1,1]"), output=path, precision="int8", calibrate=data)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    optimised = onnx.load(tmp_path / "optimised.onnx").graph
    layers = [node.op_type for node in optimised.node if "uantizeLinear" not in node.op_type]
    assert layers == ["QLinearConv", "QLinearAveragePool", "QLinearConv"]
    assert onnx.TensorProto.INT8 not in {tensor.data_type for tensor in optimised.initializer}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
def test_int8_on_avx2_without_vnni(tmp_path):
    """valgrind shows its program such a processor."""
    model, x = pooling("ceil_mode=1"), random(16, 16, 8, 8)
    data = saved(tmp_path / "data.npz", x=x)
    irconv.convert(model, output=tmp_path / "out.onnx", precision="int8", calibrate=data)
    program = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("out.onnx")
numpy.save("y.npy", session.run(None, dict(numpy.load("data.npz")))[0])
"""
    words = ["valgrind", "-q", "--tool=none", sys.executable, "-c", program]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert noise(np.load(tmp_path / "y.npy"), reference(model, [x])[0]) < 0.05


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("t = Transpose<perm=[0,1,3,2]>(d)  r = MatMul(t, vector)", irconv.MismatchError),
        (
            f"r = AveragePool<kernel_shape=[3,3], strides=[2,2], {POOLS[1]}>(d)",
            irconv.MismatchError,
        ),
        (f"r = AveragePool<kernel_shape=[3,3], {POOLS[3]}>(d)", irconv.UnsupportedError),
    ],
)
def test_a_fault_without_a_workaround_is_caught(body, error, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "with_workarounds", lambda model: model)
    model = graph(f"d = Neg(x)  {body}  y = Neg(r)") if "vector" in body else quantised(body)
    with pytest.raises(error):
        irconv.convert(model, output=tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("opset", "dtype", "version"),
    [(None, np.int8, 10), (13, np.int8, 7), (23, np.int8, 11), (None, ml_dtypes.int2, 13)],
)
def test_the_ir_version_is_the_oldest_that_suits(opset, dtype, version, tmp_path):
    model = parse(
        "(float[4] x) => (float[4] y) { w = DequantizeLinear(levels, s)  y = Mul(x, w) }",
        25 if dtype is ml_dtypes.int2 else 21,
        levels=np.ones(4, dtype),
        s=np.float32(2),
    )
    model.ir_version = 14
    x = random(4)
    assert_close(converted(model, tmp_path, [x], opset=opset), [2 * x])
    assert onnx.load(tmp_path / "out.onnx").ir_version == version


@pytest.mark.parametrize(("reduction", "depth"), [("add", 1), ("mul", 2), ("max", 3), ("min", 2)])
def test_scatters_with_a_reduction(reduction, depth, tmp_path):
    sizes = (3, 4, 2)
    model = parse(
        f"""(float[3,4,2] x, int64[N,2,{depth}] i, float{["N", 2, *sizes[depth:]]} u) => (y) {{
            y = ScatterND<reduction="{reduction}">(x, i, u)
        }}""".replace("'", "")
    )
    irconv.convert(model, output=tmp_path / "out.onnx")
    for count in 0, 1, 9:
        indices = np.random.default_rng(0).integers(-2, 2, (count, 2, depth))
        x, updates = random(*sizes), random(count, 2, *sizes[depth:])
        expected = x.copy()
        combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[reduction].at(expected, tuple(np.moveaxis(indices, -1, 0)), updates)
        assert_close(as_user(tmp_path / "out.onnx", [x, indices, updates]), [expected])


def test_no_update_of_a_repeated_index_is_lost(tmp_path):
    """Not in the file, nor in the runs of the source and the IR that it is checked against."""
    text = """(float[2,2] x, int64[N,2] i, float[N] u) => (float[2,2] y) {
        y = ScatterND<reduction="add">(x, i, u)
    }"""
    onnx.save(parse(text), source := tmp_path / "source.onnx")
    count = 1_000_000
    inputs = [np.zeros((2, 2), "f"), np.zeros((count, 2), np.int64), np.ones(count, "f")]
    np.savez(tmp_path / "inputs.npz", *inputs)
    np.savez(tmp_path / "outputs.npz", y=np.float32([[count, 0], [0, 0]]))
    recorded = {"sample": tmp_path / "inputs.npz", "expect": tmp_path / "outputs.npz"}
    irconv.convert(source, output=tmp_path / "out.onnx", **recorded)
    assert as_user(tmp_path / "out.onnx", inputs)[0][0, 0] == count


@pytest.mark.parametrize("precision", [None, "fp16", "int8"])
def test_axes_of_one_name_share_no_buffer(precision, tmp_path):
    text = """(float[batch,length,8] a, float[batch,length,8] b) => (float[batch,length,8] y) {
        p = MatMul(a, w)  q = Sin(p)  t = ReduceMean(q)
        r = Add(b, t)  s = MatMul(r, w)  y = Sin(s)
    }"""
    onnx.save(parse(text, w=(w := random(8, 8))), source := tmp_path / "source.onnx")
    a, b = random(2, 3, 8), random(2, 50, 8)
    np.savez(data := tmp_path / "inputs.npz", a=a, b=b)
    options = {"precision": precision, "calibrate": data if precision == "int8" else None}
    report = irconv.convert(source, output=tmp_path / "out.onnx", sample=data, **options)
    assert all(check.made for check in report.checks)
    for first, second in (a, b), (b, a):
        expected = np.sin((second + np.sin(first @ w).mean()) @ w)
        results = as_user(tmp_path / "out.onnx", [first, second])
        np.testing.assert_allclose(results[0], expected, atol=0.2 if precision else 1e-5)
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    lengths = [port.shape[1] for port in (*session.get_inputs(), *session.get_outputs())]
    assert lengths == ["length", *["length#2" if precision == "int8" else "length"] * 2]


def test_the_optimisers_own_tensors_share_no_buffer(tmp_path):
    text = """(float[N,free,free,16] a, float[N,free,free,16] b) => (y) {
        t = Transpose<perm=[0,3,1,2]>(a)  c = Conv(t, w)  r = Relu(c)  e = Conv(r, w)
        g = GlobalAveragePool(e)  u = Transpose<perm=[0,3,1,2]>(b)  v = Add(u, g)  y = Conv(v, w)
    }"""
    a, b, w = random(1, 4, 5, 16), random(1, 9, 7, 16), random(16, 16, 1, 1) / 4
    np.savez(data := tmp_path / "inputs.npz", a=a, b=b)
    [y] = converted(
        parse(text, w=w), tmp_path, [a, b], precision="int8", calibrate=data, sample=data
    )
    matrix = w[:, :, 0, 0].T
    expected = (b + (np.maximum(a @ matrix, 0) @ matrix).mean((1, 2))) @ matrix
    np.testing.assert_allclose(y, expected.transpose(0, 3, 1, 2), atol=0.05)


def test_the_written_graph_is_read_back_as_it_is_and_opens_as_the_file_does(tmp_path):
    source = quantised("r = Conv(d, kernel)")
    irconv.convert(source, output=(path := tmp_path / "written.onnx"), verify=False)
    target, inputs = backend.OnnxBackend(), [random(2, 16, 8, 8)]
    read = target.read_graph(path)
    assert [n.op_type for n in read.graph] == [n.op_type for n in onnx.load(path).graph.node]
    np.testing.assert_array_equal(target.open_graph(read)(inputs), target.open(path)(inputs))
