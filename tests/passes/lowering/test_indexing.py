import numpy as np
import pytest

from tests.passes.lowering.support import check, check_sizes, floats, integers, levels, lowered
from tests.support.graphs import feeds, parse


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("DepthToSpace", {"blocksize": 2}),
        ("DepthToSpace", {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", {"blocksize": 2}),
        ("Flatten", {"axis": -2}),
        ("Hardmax", {"axis": 2}),
    ],
)
def test_images(op_type, options):
    check_sizes(op_type, (2, 8, 4, 6), **options)


@pytest.mark.parametrize("dynamic", [(), (0, 1)])
@pytest.mark.parametrize(
    ("op_type", "operands", "options"),
    [
        ("Size", [(3, 4)], {}),
        ("EyeLike", [(3, 4)], {"k": -1, "dtype": 7}),
        ("OneHot", [integers([0, -1], [7, 2]), np.array(4), floats(2, 5)], {"axis": 1}),
        ("Compress", [(3, 4), np.array([False, True, True])], {"axis": 1}),
        ("Compress", [(3, 4), np.array([False, True, True])], {"fed": (0, 1)}),
        ("ReverseSequence", [(4, 3, 2), integers(4, 1, 3)], {}),
        ("ReverseSequence", [(3, 4), integers(4, 1, 3)], {"batch_axis": 0, "time_axis": 1}),
        (
            "TensorScatter",
            [(2, 2, 4, 3), (2, 2, 2, 3), integers(3, 1)],
            {"mode": "circular", "opset": 24},
        ),
        (
            "Col2Im",
            [(2, 12, 12), integers(6, 5), integers(2, 3)],
            {"strides": [2, 1], "pads": [1, 0, 1, 0]},
        ),
        (
            "Col2Im",
            [(2, 12, 6), integers(8, 5), integers(2, 3)],
            {"strides": [3, 1], "dilations": [2, 1]},
        ),
    ],
)
def test_indexing(op_type, operands, options, dynamic):
    check(op_type, *operands, dynamic=dynamic, **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("shortest", [1, 2])
def test_tf_idf(mode, shortest):
    check(
        "TfIdfVectorizer",
        levels(2, 9).astype(np.int64) % 3,
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=5,
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 1, 3, 2],
        pool_int64s=[0, 1, 0, 1, 2, 2, 1, 0, 1],
        weights=[0.1, 0.2, 0.3, 0.4, 0.5],
    )


@pytest.mark.parametrize("size", ["5", "n"])
@pytest.mark.parametrize("split", ["(x)", "<keepdims = 0>(x)", "(x, two)", "(x, parts)"])
def test_a_piece_of_a_split(split, size):
    model = parse(
        f"""(float[{size}, 3] x) => (y, z) {{
            s = SplitToSequence{split}
            y = SequenceAt(s, one)
            z = SequenceAt(s, last)
        }}""",
        one=1,
        two=2,
        last=-1,
        parts=[1, 3, 1],
    )
    lowered(model, feeds(model, n=5))


@pytest.mark.parametrize("new_axis", [0, 1])
def test_a_sequence_that_is_built_and_joined(new_axis):
    model = parse(
        f"""(float[n, 3] a, float[n, 3] b, float[n, 3] c) => (y, count) {{
            pair = SequenceConstruct(a, b)
            three = SequenceInsert(pair, c, last)
            four = SequenceInsert(three, a)
            s = SequenceErase(four, first)
            y = ConcatFromSequence<axis = -1, new_axis = {new_axis}>(s)
            count = SequenceLength(s)
        }}""",
        first=0,
        last=-1,
    )
    lowered(model, feeds(model))


def test_optionals():
    model = parse(
        """(float[2] x) => (y, has) {
            o = Optional(x)
            y = OptionalGetElement(o)
            has = OptionalHasElement(o)
        }"""
    )
    lowered(model, feeds(model))
