"""A model with many weights runs segment by segment, and computes what one session does."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from ml_dtypes import bfloat16

import irconv
from irconv.backends.onnx import OnnxBackend
from irconv.limits import LimitError
from irconv.runtime import partition, sessions
from irconv.runtime.partition import segment_count
from irconv.runtime.sessions import CannotRunError, open_default_session, open_session
from tests.support.graphs import assert_close, feeds, parse, random, reference

WIDTH = 96
LAYER_BYTES = 4 * WIDTH * WIDTH
STORED = {
    **{name: random(WIDTH, WIDTH, seed=n) / 6 for n, name in enumerate(["w1", "w2", "w3", "w4"])},
    "bias": (WIDTH,),
    "short": random(WIDTH, WIDTH).astype(bfloat16),
    "zero": np.int64(0),
    "twice": np.int64(2),
    "level": np.float32(0),
}
PORTS = f"(float[N,{WIDTH}] x) => (y)"
CHAIN = "a = MatMul(x, w1)  b = MatMul(a, w2)  y = MatMul(b, w3)"
BRANCH = """y = If(c) <
    then_branch = yes () => (float[?,?] p) { h = MatMul(a, w2)  p = MatMul(h, w3) },
    else_branch = no () => (float[?,?] q) { t = Transpose(w1)  g = MatMul(a, t)  q = Add(g, x) }
>"""


def around(before, after):
    """`before` reads `a`, ahead of the cuts. `after` reads `c`, behind them."""
    return f"a = MatMul(x, w1)  {before}  b = MatMul(a, w2)  c = MatMul(b, w3)  {after}"


def narrowed(kind):
    return around(f"n = Cast<to={int(kind)}>(a)", "s = Shape(c)  r = Reshape(n, s)") + (
        "f = Cast<to=1>(r)  y = Add(c, f)"
    )


GRAPHS = {
    "skip": around("r = Relu(a)", "s = Add(c, r)  t = Add(s, bias)  y = Add(t, x)"),
    "tied": around("", "t = Transpose(w1)  y = MatMul(c, t)"),
    "sizes": around("s = Shape(a)  n = Size(a)", "r = Reshape(c, s)  f = CastLike(n, r)")
    + "y = Div(r, f)",
    "sequence": around("s = SplitToSequence(a)", "y = SequenceInsert(s, c)"),
    "empty sequence": around(
        "s = SequenceConstruct(a)  e = SequenceErase(s)",
        "t = SequenceInsert(e, c)  y = SequenceAt(t, zero)",
    ),
    "bfloat16": narrowed(ir.DataType.BFLOAT16),
    "bfloat16 beside a sequence": "k = SequenceConstruct(x)  "
    + narrowed(ir.DataType.BFLOAT16).replace("y =", "z =")
    + " y = SequenceInsert(k, z)",
    "float8": narrowed(ir.DataType.FLOAT8E5M2),
    "strings": narrowed(ir.DataType.STRING),
    "bfloat16 weight": "f = Cast<to=1>(short)  " + CHAIN.replace("w2", "f"),
    "loop": around(
        "",
        """y = Loop(twice, , c) <body = step (int64 i, bool go, float[?,?] h)
            => (bool more, float[?,?] out) {
            more = Identity(go)  p = MatMul(h, w4)  q = MatMul(p, w1)  out = Add(q, a)
        }>""",
    ),
    **{
        name: f"a = MatMul(x, w1)  m = ReduceMax<keepdims=0>(a)  c = {test}(m, level)  {BRANCH}"
        for name, test in (("then", "Greater"), ("else", "Less"))
    },
    **{
        name: around(
            made,
            """has = OptionalHasElement(o)  positive = Greater(c, level)  both = And(positive, has)
            y = If(has) <
                then_branch = yes () => (float[?,?] p) { g = OptionalGetElement(o)  p = Add(g, c) },
                else_branch = no () => (float[?,?] q) { q = Neg(c) }
            >""",
        )
        for name, made in (
            ("optional", "o = Optional(a)"),
            ("no optional", "o = Optional<type = float[?,?]>()"),
        )
    },
}


@pytest.fixture(autouse=True)
def one_layer_at_a_time(monkeypatch):
    monkeypatch.setattr(partition, "WHOLE_BYTES", 2 * LAYER_BYTES)
    monkeypatch.setattr(partition, "SEGMENT_BYTES", LAYER_BYTES)


@pytest.fixture
def loaded(monkeypatch):
    """The bytes of weights that each session was given."""
    sizes, load = [], sessions._load

    def spy(model, *args, **kwargs):
        sizes.append(partition.weight_bytes(model))
        return load(model, *args, **kwargs)

    monkeypatch.setattr(sessions, "_load", spy)
    return sizes


def graph(body, ports=PORTS, **more):
    stored = {name: value for name, value in STORED.items() if name in body}
    return parse(f"{ports} {{ {body} }}", **stored | more)


def flat(results):
    return [x for result in results for x in (result if isinstance(result, list) else [result])]


def assert_same_in_segments(model):
    assert segment_count(ir.from_proto(model)) > 1
    for start in open_session, open_default_session:
        run = start(ir.from_proto(model))
        for inputs in feeds(model, N=3), feeds(model, N=1):
            assert_close(flat(run(inputs)), flat(reference(model, inputs)))


@pytest.mark.parametrize("name", GRAPHS)
def test_anything_may_cross_a_cut(name, loaded):
    assert_same_in_segments(graph(GRAPHS[name]))
    assert max(loaded) < (2.1 if name == "loop" else 1.1) * LAYER_BYTES


def test_outputs_may_be_inputs_weights_inner_tensors_and_repeated():
    body = f"{CHAIN}  t = Transpose(w4)"
    assert_same_in_segments(
        graph(body, PORTS.replace("(y)", f"(y, a, float[N,{WIDTH}] x, w2, t, a)"))
    )


def test_ports_may_be_of_a_type_that_numpy_lacks():
    body = f"x = Cast<to=1>(given)  {CHAIN}  z = Cast<to=16>(y)"
    model = ir.from_proto(graph(body, f"(bfloat16[N,{WIDTH}] given) => (z)"))
    x = random(2, WIDTH).astype(bfloat16)
    [z], [y] = open_session(model)([x]), reference(graph(CHAIN), [x.astype(np.float32)])
    assert z.dtype == bfloat16
    np.testing.assert_array_equal(z, y.astype(bfloat16))


def test_a_function_is_cut_too(loaded):
    model = graph("y = local.Net(x, w1, w2, w3)")
    text = f'<domain: "local", opset_import: ["": 21]> Net (x, w1, w2, w3) => (y) {{ {CHAIN} }}'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="local", version=1)
    assert_same_in_segments(model)
    assert max(loaded) == LAYER_BYTES


def test_weights_may_lie_in_nodes_and_branches_and_be_listed_as_inputs(loaded):
    model = graph(GRAPHS["then"])
    w1, w2, w3, level = model.graph.initializer
    model.graph.node[-1].attribute[0].g.initializer.append(w2)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w3"], value=w3))
    del model.graph.initializer[1:3]
    inputs = feeds(model)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w1", w1.data_type, w1.dims))
    assert_close(open_session(ir.from_proto(model))(inputs), reference(model, inputs))
    assert max(loaded) <= LAYER_BYTES + len(level.raw_data)


def test_a_tensor_past_the_budget_has_a_segment_of_its_own(monkeypatch):
    monkeypatch.setattr(partition, "SEGMENT_BYTES", LAYER_BYTES // 2)
    model = graph(GRAPHS["skip"])
    assert segment_count(ir.from_proto(model)) == 3
    assert_same_in_segments(model)


def test_large_vectors_are_divided_too(loaded):
    names = [f"v{index}" for index in range(4)]
    body = " ".join(f"t{index + 1} = Add(t{index}, {name})" for index, name in enumerate(names))
    vectors = dict.fromkeys(names, (WIDTH * WIDTH,))
    assert_same_in_segments(graph(body, "(float[N,1] t0) => (t4)", **vectors))
    assert max(loaded) == LAYER_BYTES


def test_a_small_model_runs_whole(loaded):
    model = ir.from_proto(graph("a = MatMul(x, w1)  y = MatMul(a, w2)"))
    open_session(model)([random(2, WIDTH)])
    assert (segment_count(model), loaded) == (1, [2 * LAYER_BYTES])


def test_a_lazy_weight_is_computed_only_while_its_segment_runs(loaded):
    model, computed = ir.from_proto(proto := graph(CHAIN)), []
    for name, value in model.graph.initializers.items():

        def compute(name=name):
            computed.append(len(loaded))
            return ir.Tensor(np.asfortranarray(STORED[name]))

        value.const_value = ir.LazyTensor(compute, ir.DataType.FLOAT, value.const_value.shape)
    run = open_session(model)
    assert not computed
    assert_close(run(feeds(proto)), reference(proto, feeds(proto)))
    assert computed == [2, 3, 4]


def test_integer_layers_are_fused_as_in_one_session(monkeypatch, tmp_path):
    """Two paths side by side, so that no place in the nodes' order is outside every group."""
    lines = ["q0 = QuantizeLinear(x, step, mid)  d0 = DequantizeLinear(q0, step, mid)"]
    stored = {"step": np.float32(1 / 50), "mid": np.uint8(128), "fine": np.float32(1 / 900)}
    for n in range(3):
        for line in (
            "k#@ = DequantizeLinear(levels#@, fine, mid)  m#@ = MatMul(d#, k#@)",
            "q#@ = QuantizeLinear(m#@, step, mid)  d#@ = DequantizeLinear(q#@, step, mid)",
        ):
            lines += [line.replace("#", str(n)).replace("@", side) for side in "ab"]
        lines += [
            f"s{n} = Add(d{n}a, d{n}b)  q{n + 1} = QuantizeLinear(s{n}, step, mid)",
            f"d{n + 1} = DequantizeLinear(q{n + 1}, step, mid)",
        ]
        for side in "ab":
            stored[f"levels{n}{side}"] = random(WIDTH, WIDTH, seed=len(stored), low=0, high=255)
            stored[f"levels{n}{side}"] = stored[f"levels{n}{side}"].astype(np.uint8)
    onnx.save(model := graph(" ".join(lines), PORTS.replace("y", "d3"), **stored), tmp_path / "q")
    monkeypatch.setattr(partition, "WHOLE_BYTES", 0)

    plan = partition.partition(partition.flattened(ir.from_proto(model)))
    assert len(plan) == 6
    assert {v.producer().op_type for s in plan.steps[1:] for v in s.inputs} == {"QuantizeLinear"}
    inputs = feeds(model, N=64)
    whole, pieces = map(open_default_session, (tmp_path / "q", ir.from_proto(model)))
    np.testing.assert_array_equal(pieces(inputs), whole(inputs))


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_random_numbers_are_drawn_once_in_a_run_and_anew_in_the_next(seed):
    noise = f"n = RandomNormal<shape=[{WIDTH}]{seed}>()  early = Add(a, n)"
    body = around(noise, "late = Add(c, n)  y = Sub(early, a)  z = Sub(late, c)")
    run = open_session(ir.from_proto(graph(body, PORTS.replace("(y)", "(y, z)"))))
    first, second = run([random(1, WIDTH)]), run([random(1, WIDTH)])
    assert_close(first[:1], first[1:])
    assert np.abs(first[0] - second[0]).max() > 1


def test_a_late_layer_that_cannot_load_fails_at_once():
    with pytest.raises(CannotRunError, match="Unheard"):
        open_default_session(ir.from_proto(graph(around("", "y = Unheard(c)"))))


def test_the_time_limit_holds(monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SECONDS", 0.05)
    endless = GRAPHS["loop"].replace("twice", "ever")
    run = open_session(ir.from_proto(graph(endless, ever=np.int64(2**62))))
    with pytest.raises(LimitError, match="time for one run"):
        run([random(1, WIDTH)])


@pytest.mark.parametrize("is_external", [False, True])
def test_no_session_of_a_conversion_holds_all_weights(is_external, tmp_path, loaded):
    source, output = tmp_path / "source.onnx", tmp_path / "output.onnx"
    onnx.save(graph(GRAPHS["tied"]), source, save_as_external_data=is_external)
    irconv.convert(source, output=output)
    irconv.verify(source, output)
    assert max(loaded) == LAYER_BYTES


def test_the_segments_are_those_of_the_written_file(tmp_path, monkeypatch, loaded):
    write = OnnxBackend.write

    def write_wrongly(self, model, path):
        model = model.clone()
        model.graph.initializers["w3"].const_value = ir.Tensor(STORED["w4"])
        return write(self, model, path)

    monkeypatch.setattr(OnnxBackend, "write", write_wrongly)
    with pytest.raises(irconv.MismatchError, match="w3"):
        irconv.convert(graph(CHAIN), output=tmp_path / "output.onnx")
    assert max(loaded) < 1.1 * LAYER_BYTES


def test_verify_runs_b_in_a_default_session_also_with_external_data(tmp_path, monkeypatch):
    optimised, start = [], sessions._Session.__init__

    def spy(self, *args, is_optimised=False, **kwargs):
        optimised.append(is_optimised)
        start(self, *args, is_optimised=is_optimised, **kwargs)

    monkeypatch.setattr(sessions._Session, "__init__", spy)
    onnx.save(graph(CHAIN), tmp_path / "a.onnx")
    onnx.save(graph(CHAIN), tmp_path / "b.onnx", save_as_external_data=True)
    irconv.verify(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert any(optimised)
