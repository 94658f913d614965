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
