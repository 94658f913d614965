"""Each form computes in TFLite's default interpreter what it does in onnxruntime."""

import dataclasses

import numpy as np
import pytest

import irconv
from tests.backends.keras.cases import CASES
from tests.backends.tflite.support import names
from tests.passes.lowering.edge_cases import CASES as EDGE_CASES
from tests.support.artifacts import assert_converts, run
from tests.support.edge_values import FLOATS, pairs
from tests.support.graphs import assert_close, feeds, parse, random, reference

REFUSED = {
    "float64": "double",
    "results_of_unknown_size": "Unique",
    "shifts_past_the_width": "BitShift",
    "types_that_tensorflow_lacks_kernels_for": "uint64",
}
MODERATE = FLOATS[np.abs(FLOATS) < 100]
FINITE = {
    "one float": {"x": MODERATE},
    "two floats": dict(zip("xy", pairs(FLOATS), strict=True)),
    "activations": {"x": FLOATS[None]},
    "rounded activations": {"x": FLOATS[None, np.abs(FLOATS) < 1e27]},
}
"""XNNPACK's kernels do not pass NaN on, and have no sine or sigmoid of huge numbers."""


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    case = CASES[name]
    if name in REFUSED:
        with pytest.raises(irconv.UnsupportedError, match=REFUSED[name]):
            irconv.convert(case.model, "tflite", output=tmp_path / "out")
    else:
        tolerance = 1e-2 if "float16" in name else 1e-4
        assert_converts(case.model, "tflite", tmp_path, case.inputs(), tolerance)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_values(name, tmp_path):
    case = EDGE_CASES[name]
    calls = [call for call in case.calls if "Unique" not in call and "BitwiseAnd" not in call]
    case = dataclasses.replace(case, calls=calls, inputs=FINITE.get(name, case.inputs))
    report = irconv.convert(case.model, "tflite", output=tmp_path / "out", verify=False)
    case.assert_results(run(tmp_path / "out", report, case.feeds))


def assert_holds_for(model, folder, *samples):
    """One interpreter runs them all, as in an application."""
    irconv.convert(model, output=(path := folder / "net.tflite"), verify=False, layout="nchw")
    interpreter = irconv.registry.backends()["tflite"].open(path)
    for sample in samples:
        assert_close(interpreter(sample), reference(model, sample))
    return path


@pytest.mark.parametrize("fill", [np.finfo("f").min, 1e30, -1e9])
def test_the_sigmoid_of_masked_logits(fill, tmp_path):
    model = parse(
        """(float[N,32] x, bool[N,32] keeps) => (y) {
            masked = Where(keeps, x, fill)  logits = Add(masked, x)  y = Sigmoid(logits) }""",
        fill=np.float32(fill),
    )
    path = assert_holds_for(model, tmp_path, [random(2, 32), random(2, 32) > 0])
    assert ("MAXIMUM" in names(path)) == (abs(fill) > 1e27)


def test_int64_is_divided_exactly(tmp_path):
    model = parse("(int64[N] a, int64[N] b) => (y) { y = Div(a, b) }")
    values = np.int64([1, -1, 3, -7, 2**24 + 1, -(2**31), 2**40 + 12345, 2**62 + 1, 1 - 2**63])
    assert_holds_for(model, tmp_path, list(pairs(values)))


def test_ranges_may_be_empty_or_run_backwards(tmp_path):
    model = parse("(int64 a, int64 b, int64 step) => (y) { y = Range(a, b, step) }")
    bounds = (0, 5, 2), (5, 0, 1), (5, -3, -3), (2, 2, 1), (2**40, 2**40 + 3, 1), (0, 4, -1)
    assert_holds_for(model, tmp_path, *([np.array(n) for n in each] for each in bounds))


def test_suppression_of_empty_boxes_equal_scores_and_nothing(tmp_path):
    model = parse(
        """(float[N,M,4] boxes, float[N,2,M] scores) => (kept) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least) }""",
        most=[6],
        overlap=np.float32([0.5]),
        least=np.float32([0.1]),
    )
    boxes, scores = random(2, 30, 4).round(1), random(2, 2, 30).round(1)
    half = np.float32([[[0, 0, 1, 2], [0, 0, 1, 1], [-np.inf, 0, np.inf, 1], [3, 3, 3, 9]]])
    samples = [boxes, scores], [boxes, scores - 2], [half, np.ones((1, 2, 4), np.float32)]
    assert_holds_for(model, tmp_path, *samples, samples[0])


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_take_any_batch_and_keep_no_state(layer, tmp_path):
    rows = 3 * {"LSTM": 4, "GRU": 3, "RNN": 1}[layer]
    model = parse(
        f"""(float[T,N,4] x) => (y, last) {{
            y, last = {layer}<hidden_size=3, direction="bidirectional">(x, w, r, b) }}""",
        w=(2, rows, 4),
        r=(2, rows, 3),
        b=(2, 2 * rows),
    )
    samples = [[random(*sizes, 4)] for sizes in ((5, 2), (1, 1), (7, 3), (7, 3))]
    assert "WHILE" in names(assert_holds_for(model, tmp_path, *samples))


def test_a_loop_that_stops_by_itself_and_a_branch_within_it(tmp_path):
    model = parse(
        """(float[N] x, float limit) => (y, steps) {
            y, steps = Loop(, yes, x) <body = f (int64 i, bool on, float[N] v) => (more, w, row) {
                total = ReduceSum<keepdims=0>(v)  small = Less(total, two)
                w = If(small) <then_branch = a () => (t) { t = Add(v, x) },
                               else_branch = b () => (e) { e = Mul(v, two) }>
                more = Less(total, limit)  row = Neg(w)
            }>
        }""",
        yes=np.array(True),
        two=np.float32(2),
    )
    samples = ([random(n, low=0.1), np.array(x, np.float32)] for n, x in ((3, 20), (1, 0), (5, 9)))
    assert {"WHILE", "IF"} <= set(names(assert_holds_for(model, tmp_path, *samples)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", ["N,2,3,4", "N,2,5,4"]),
        ("...ij,...jk", ["N,1,2,3", "1,4,3,2"]),
        ("ab,bc,cd->da", ["N,3", "3,4", "4,2"]),
        ("iij,k->ki", ["3,3,N", "2"]),
        ("abcdij,abcdjk->abcdik", ["N,2,1,2,2,3", "N,2,3,2,3,2"]),
    ],
)
def test_einsum(equation, shapes, tmp_path):
    ports = ", ".join(f"float[{shape}] x{index}" for index, shape in enumerate(shapes))
    operands = ", ".join(f"x{index}" for index in range(len(shapes)))
    model = parse(f'({ports}) => (y) {{ y = Einsum<equation="{equation}">({operands}) }}')
    assert_holds_for(model, tmp_path, feeds(model, N=3), feeds(model, N=1))


def test_functions_that_tflite_lacks_are_exact_at_every_scale(tmp_path):
    inside = np.float32([1e-6, 1e-3, 0.1, 0.249, 0.251, 0.5, 0.9, 0.999])
    wide = np.concatenate([inside, np.float32([0, 1, 1.001, 3, 20, 80])])
    ports = {
        "inside": (np.concatenate([inside, -inside]), "Asin Acos Atanh Tan"),
        "wide": (np.concatenate([wide, -wide]), "Erf Atan Sinh Cosh Asinh"),
        "above": (np.float32([1.5, 7, 100, 1e30]), "Acosh Softplus Mish Selu Softsign"),
    }
    calls = [(name, op) for name, (_, ops) in ports.items() for op in ops.split()]
    inputs = ", ".join(f"float[{len(x)}] {name}" for name, (x, _) in ports.items())
    outputs = ", ".join(f"float[?] y{op}" for _, op in calls)
    body = " ".join(f"y{op} = {op}({name})" for name, op in calls)
    model, arrays = parse(f"({inputs}) => ({outputs}) {{ {body} }}"), [x for x, _ in ports.values()]
    report = irconv.convert(model, "tflite", output=tmp_path / "out", verify=False)
    results = run(tmp_path / "out", report, arrays), reference(model, arrays)
    for (_, op), got, want in zip(calls, *results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=op)


def test_upsampling_is_one_operator(tmp_path):
    model = parse(
        """(float[N,2,H,5] x) => (float[N,2,?,15] y) {
            y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , by)
        }""",
        by=np.float32([1, 1, 2, 3]),
    )
    assert_converts(model, "tflite", tmp_path)
    assert "RESIZE_NEAREST_NEIGHBOR" in names(tmp_path / "tflite")


def test_volumes_in_groups_and_pools_and_six_axes(tmp_path):
    model = parse(
        """(float[N,4,5,6,7] x) => (y, a, m) {
            c = Conv<group=2, pads=[1,1,0,1,0,0], dilations=[2,1,1]>(x, w, b)
            u = Unsqueeze(c, two)  y = Pad(u, six)
            m = MaxPool<kernel_shape=[3,2,2], strides=[2,2,2], pads=[1,0,0,1,0,0], ceil_mode=1>(x)
            a = AveragePool<kernel_shape=[2,3,2], strides=[1,2,2], pads=[0,1,0,0,1,0]>(x)
        }""",
        w=(6, 2, 2, 3, 1),
        b=(6,),
        two=[2],
        six=[0, 1, 1, 0, 2, 1] * 2,
    )
    assert_converts(model, "tflite", tmp_path)


def test_all_that_is_refused_comes_in_one_message_and_inspect_knows(tmp_path):
    model = parse(
        """(float[2,3,3] x, double[2] d) => (y, z) { [first] y = Det(x)  [second] z = Mul(d, d) }"""
    )
    with pytest.raises(irconv.UnsupportedError, match=r"(?s)first: Det.*second: Mul.*double"):
        irconv.convert(model, output=tmp_path / "net.tflite")
    assert not list(tmp_path.iterdir())
    targets = irconv.inspect(model).targets
    assert "first: Det" in targets["tflite"] and targets["keras"] is None
