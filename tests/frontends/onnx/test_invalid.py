"""Nodes that break the standard in ways that its own inference lets through."""

import pytest

import irconv
from tests.support.graphs import parse

GRAMS = 'mode = "TF", min_gram_length = 1, max_gram_length = 2, ngram_indexes = [0]'


@pytest.mark.parametrize(
    ("port", "node", "cause"),
    [
        ("float[1,4,2,2]", "LRN<size = 0>(x)", "size is 0, and must be at least 1"),
        ("float[1,4,2,2]", "LpPool<kernel_shape = [1, 1], p = 0>(x)", "p is 0"),
        ("float[1,1,2,2]", "Conv<group = 0>(x, x)", "group is 0"),
        ("float[1,1,2,2]", "InstanceNormalization(x, x, x)", "4 axes, and must have one"),
        ("float[1,4]", "Resize(x, , x)", "2 axes, and must have one"),
        ("float[2,2]", "Hardmax<axis = 2>(x)", "no such axis"),
        ("int64[2,2]", "GatherElements<axis = -3>(x, x)", "no such axis"),
        ("float[1,8,30000]", "DFT(x)", "a real and an imaginary part"),
        (f"float[{2**32},{2**32}]", "Neg(x)", "as many elements"),
        (
            "int64[4]",
            f"TfIdfVectorizer<{GRAMS}, max_skip_count = 0, ngram_counts = [0, 0], "
            "pool_int64s = [1, 2, 3]>(x)",
            "do not divide the pool",
        ),
    ],
)
def test_the_error_names_the_cause(port, node, cause):
    with pytest.raises(irconv.InputError, match=cause):
        irconv.load(parse(f"({port} x) => (y) {{ y = {node} }}"))


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("RNN<hidden_size = 2>(x, w, r)", {"w": (1, 2, 4), "r": (1, 2, 2)}),
        ("LayerNormalization(x, w)", {"w": (4,)}),
    ],
)
def test_an_input_shape_that_the_weights_do_not_fit(node, weights):
    model = parse(f"(float[3,1,C] x) => (y) {{ y = {node} }}", **weights)
    irconv.load(model, input_shape={"x": (3, 1, 4)})
    with pytest.raises(irconv.InputError, match="for 4 features"):
        irconv.load(model, input_shape={"x": (3, 1, 5)})


def test_filters_of_another_rank():
    model = parse("(float[1,1,4,4] x) => (y) { y = Conv<kernel_shape = [1, 1]>(x, w) }", w=(1,) * 5)
    with pytest.raises(irconv.InputError, match="weights have 5 axes"):
        irconv.load(model)


def test_a_source_that_does_not_run_is_no_bug_of_the_back_end(tmp_path):
    model = parse("(float[2,5] x) => (y) { y = PRelu(x, slope) }", slope=(4,))
    with pytest.raises(irconv.InputError, match="no inputs on which the source runs"):
        irconv.convert(model, to="keras", output=tmp_path / "out")
