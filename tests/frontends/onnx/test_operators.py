"""Each operator of onnxruntime and of ai.onnx.ml is held to onnxruntime's own kernel."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import irconv
from irconv.graph.metadata import Role, role
from irconv.runtime.sessions import open_session
from tests.support.graphs import assert_close, random, reference

MS, ML = "com.microsoft.", "ai.onnx.ml."
f32, i8, u8, i32 = np.float32, np.int8, np.uint8, np.int32


class Fed:
    """An operand that is an input of the model, whose first axes are dynamic. Others are stored."""

    def __init__(self, *given, free=1):
        self.array = np.asarray(given[0]) if isinstance(given[0], np.ndarray) else random(*given)
        self.free = free


def levels(*shape, dtype=u8, low=None, high=None):
    info = np.iinfo(dtype)
    bounds = info.min if low is None else low, info.max + 1 if high is None else high
    return np.random.default_rng(shape).integers(*bounds, shape).astype(dtype)


def half(*shape):
    return random(*shape).astype(np.float16)


def one_node(name, *operands, outputs="y", version=21, **attributes):
    """A model and its inputs. An operand is Fed, None, an array or a shape. `_` skips an output."""
    domain, _, op_type = name.rpartition(".")
    names = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    results = [letter.strip("_") for letter in outputs]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph, inputs = helper.make_graph([node], "net", [], []), []
    for seed, (port, x) in enumerate(zip(names, operands, strict=True)):
        if isinstance(x, Fed):
            shape = [f"{port}_{i}" if i < x.free else n for i, n in enumerate(x.array.shape)]
            kind = helper.np_dtype_to_tensor_dtype(x.array.dtype)
            graph.input.append(helper.make_tensor_value_info(port, kind, shape))
            inputs.append(x.array)
        elif x is not None:
            array = random(*x, seed=seed + 1) if isinstance(x, tuple) else np.asarray(x)
            graph.initializer.append(onnx.numpy_helper.from_array(array, port))
    graph.output.extend(onnx.ValueInfoProto(name=result) for result in results if result)
    versions = {domain: 3 if domain == ML[:-1] else 1, "": version}
    opsets = [helper.make_opsetid(*item) for item in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def case(name, *operands, **attributes):
    return pytest.param(name, operands, attributes, id=name.rpartition(".")[2])


def translated(model, inputs):
    result = irconv.load(model)
    assert not any(node.domain for node in result.graph.all_nodes())
    assert all(port.shape is not None for port in result.graph.outputs)
    return open_session(result)(inputs)


IMAGE, TOKENS = Fed(2, 3, 6, 5), Fed(2, 5, 8, free=2)
IDS, SEGMENTS = (Fed(levels(2, 5, dtype=i32, low=0, high=n), free=2) for n in (7, 2))
PADDED = Fed(np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], i32), free=2)

FUSED = [
    *(
        case(MS + "FusedConv", IMAGE, (4, 3, 3, 3), (4,), pads=[1, 0, 1, 0], **activation)
        for activation in [
            {"activation": "Relu"},
            {"activation": "LeakyRelu", "activation_params": [0.3]},
            {"activation": "Clip", "activation_params": [-0.5, 1.0]},
            {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
        ]
    ),
    case(MS + "FusedConv", IMAGE, (3, 3, 1, 1), None, Fed(2, 3, 6, 5), activation="Tanh"),
    case(MS + "FusedGemm", Fed(2, 4), (3, 4), (3,), transB=1, beta=2.0, activation="Sigmoid"),
    case(MS + "FusedGemm", Fed(2, 4), (4, 3), activation="LeakyRelu", activation_alpha=0.2),
    case(MS + "FusedMatMul", Fed(2, 4, 3), (2, 5, 4), transA=1, transB=1, alpha=0.5),
    case(MS + "FusedMatMul", Fed(4, 2, 3, 5), (2, 3, 4, 6), transA=1, transBatchA=1),
    case(MS + "FusedMatMul", Fed(2, 3, 4), (4, 2, 5), transBatchB=1),
    case(MS + "TransposeMatMul", Fed(2, 4), (3, 4), transB=1),
    case(MS + "Gelu", TOKENS),
    case(MS + "BiasGelu", TOKENS, (8,)),
    case(MS + "FastGelu", TOKENS, (8,)),
    case(MS + "QuickGelu", TOKENS),
    case("LayerNormalization", TOKENS, (8,), (8,), epsilon=0.1, version=12),
    case("SimplifiedLayerNormalization", TOKENS, (8,), epsilon=0.1, version=14),
    case("SimplifiedLayerNormalization", Fed(2, 5, 8), (5, 8), axis=1),
    case(MS + "SkipLayerNormalization", TOKENS, (5, 8), (8,), (8,), (8,), outputs="y__s"),
    case(MS + "SkipSimplifiedLayerNormalization", TOKENS, (1, 5, 8), (8,), (8,), outputs="y__s"),
    case(
        MS + "EmbedLayerNormalization",
        *(IDS, SEGMENTS, (7, 8), (9, 8), (2, 8), (8,), (8,), PADDED),
        outputs="yms",
    ),
    case(
        MS + "EmbedLayerNormalization",
        *(IDS, None, (7, 8), (9, 8), None, (8,), (8,), None, SEGMENTS),
        outputs="ym",
    ),
    case(MS + "Trilu", TOKENS, np.int64(1), upper=0),
    case(MS + "GatherND", TOKENS, np.array([[1, 3], [0, 4]], i32)),
    case(MS + "GridSample", IMAGE, (2, 4, 4, 2), mode="bicubic", padding_mode="border"),
    case(MS + "Range", Fed(np.array(2, i32)), i32(7)),
    case(MS + "ExpandDims", TOKENS, i32(-2)),
    case(MS + "CDist", Fed(2, 4), (3, 4), metric="euclidean"),
    case("Affine", IMAGE, alpha=2.0, beta=0.5, version=8),
    case("Scale", IMAGE, scale=2.0, version=8),
    case("ImageScaler", IMAGE, scale=2.0, bias=[1.0, 2.0, 3.0], version=8),
    case("ScaledTanh", IMAGE, alpha=2.0, beta=0.5, version=8),
    case("ParametricSoftplus", IMAGE, alpha=2.0, beta=0.5, version=8),
    case("ThresholdedRelu", IMAGE, alpha=0.3, version=8),
    case("Crop", IMAGE, border=[1, 2, 0, 1], version=8),
    case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 2], version=8),
    case("DynamicSlice", IMAGE, [1], [4], [2], version=9),
    case("STFT", Fed(1, 20), np.int64(3), (4,)),
]

QKV, HEADS = (TOKENS, (8, 24), (24,)), {"num_heads": 2}
CACHE = Fed(2, 2, 3, 4, free=3), Fed(random(2, 2, 3, 4, seed=1), free=3)
TURNS = (16, 2), (16, 2)


def grouped(length, ends, past, *more, packed=False, **attributes):
    """Four heads of 16 features share two, for rows that end at these lengths."""
    rows = len(ends)
    q, k, v = (random(rows, length, n, seed=i) for i, n in enumerate([64, 32, 32]))
    given = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    cache = [Fed(random(rows, 2, past, 16, seed=i), free=3) for i in (1, 2)]
    sizes = Fed(np.array(ends, i32) - 1), Fed(np.array(max(ends), i32))
    operands = *(None if x is None else Fed(x, free=2) for x in given), *cache, *sizes, *more
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv", **attributes}
    return case(MS + "GroupQueryAttention", *operands, **options)


ATTENTION = [
    case(MS + "Attention", *QKV, **HEADS, scale=0.3, unidirectional=1),
    case(MS + "Attention", *QKV, PADDED, None, (1, 2, 5, 5), **HEADS, mask_filter_value=-2.0),
    case(MS + "Attention", *QKV, Fed(np.array([3, 5], i32)), **HEADS),
    case(MS + "Attention", *QKV, Fed(np.array([4, 5, 1, 2], i32)), **HEADS, unidirectional=1),
    case(
        MS + "Attention",
        *QKV,
        Fed(levels(2, 5, 5, dtype=i32, low=0, high=2) | np.eye(5, dtype=i32)),
        **HEADS,
    ),
    case(MS + "Attention", TOKENS, (8, 20), (20,), **HEADS, qkv_hidden_sizes=[4, 4, 12]),
    case(MS + "Attention", *QKV, None, Fed(2, 2, 2, 3, 4), **HEADS, unidirectional=1, outputs="yp"),
    case(MS + "MultiHeadAttention", Fed(2, 3, 8), TOKENS, Fed(2, 5, 6), (22,), PADDED, **HEADS),
    case(MS + "MultiHeadAttention", TOKENS, *CACHE, (24,), None, (2, 1, 5, 3), **HEADS),
    case(
        MS + "MultiHeadAttention",
        *(TOKENS, TOKENS, TOKENS, (24,), None, None, *CACHE),
        **HEADS,
        unidirectional=1,
        outputs="ykv",
    ),
    case(MS + "RotaryEmbedding", TOKENS, Fed(IDS.array.astype(np.int64), free=2), *TURNS),
    case(MS + "RotaryEmbedding", CACHE[0], [4], *TURNS, interleaved=1),
    case(MS + "RotaryEmbedding", TOKENS, [2], *TURNS, num_heads=1, rotary_embedding_dim=4),
    grouped(4, [4, 4], 0),
    grouped(4, [4, 2], 0, (16, 8), (16, 8), do_rotary=1),
    grouped(1, [6, 4], 5, (16, 8), (16, 8), do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(3, [7], 4, softcap=0.5, scale=0.7, local_window_size=2),
    grouped(1, [4, 3], 8, smooth_softmax=1),
    grouped(2, [5], 3, (16, 8), (16, 8), np.array([[9, 2]]), (1, 4, 2, 5), (4,), do_rotary=1),
]

GRID, OTHER, RESULT = (f32(0.021), u8(120)), (f32(0.013), u8(90)), (f32(0.037), u8(110))
BYTES, SIGNED = Fed(levels(2, 3, 6, 5)), Fed(levels(2, 3, 6, 5, dtype=i8))
ROWS, STEPS = Fed(levels(2, 5, 8), free=2), random(24, low=0.005, high=0.02)
WEIGHT = levels(8, 24, dtype=i8, low=-64, high=64)  # small enough to saturate on no processor

QUANTISED = [
    case(MS + "QLinearAdd", BYTES, *GRID, levels(5), *OTHER, *RESULT),
    case(
        MS + "QLinearMul",
        SIGNED,
        f32(0.02),
        i8(0),
        levels(5, dtype=i8),
        f32(0.01),
        i8(3),
        f32(0.0313),
        i8(-5),
    ),
    case(MS + "QLinearLeakyRelu", BYTES, *GRID, *RESULT, alpha=0.2),
    case(MS + "QLinearSigmoid", BYTES, *GRID, f32(1 / 256), u8(0)),
    case(MS + "QLinearSoftmax", BYTES, *GRID, f32(1 / 256), u8(0), axis=1, opset=13),
    case(MS + "QLinearSoftmax", BYTES, *GRID, f32(1 / 256), u8(0), axis=2, opset=11),
    case(MS + "QLinearAveragePool", BYTES, *GRID, *RESULT, kernel_shape=[3, 3], pads=[1] * 4),
    case(MS + "QLinearGlobalAveragePool", BYTES, *GRID, *OTHER, channels_last=1),
    case(MS + "QLinearConcat", *RESULT, BYTES, *GRID, BYTES, *OTHER, axis=1),
    case(MS + "QLinearWhere", random(5) > 0, BYTES, *GRID, levels(5), *OTHER, *RESULT),
    case(
        MS + "QLinearConv",
        BYTES,
        *GRID,
        levels(4, 5, 2, 2),
        *OTHER,
        f32(0.2),
        u8(99),
        channels_last=1,
    ),
    case(MS + "NhwcMaxPool", BYTES, kernel_shape=[2, 2]),
    case(MS + "QuantizeLinear", IMAGE, f32(1e-4), np.uint16(30000)),
    case(MS + "DequantizeLinear", SIGNED, STEPS[:3], levels(3, dtype=i8), axis=1),
    case(
        MS + "QGemm",
        Fed(levels(3, 8)),
        *GRID,
        WEIGHT.T,
        STEPS,
        np.zeros(24, i8),
        levels(24, dtype=i32, low=-999, high=999),
        *RESULT,
        transB=1,
        alpha=0.5,
    ),
    case(MS + "QGemm", Fed(levels(3, 8)), *GRID, WEIGHT, f32(0.01), i8(2)),
    case(MS + "MatMulIntegerToFloat", ROWS, WEIGHT, GRID[0], STEPS, GRID[1], None, (24,)),
    case(MS + "DynamicQuantizeMatMul", TOKENS, WEIGHT, f32(0.01), i8(3), (24,)),
    case(MS + "QAttention", ROWS, WEIGHT, (24,), GRID[0], STEPS, PADDED, GRID[1], **HEADS),
    case(
        MS + "QEmbedLayerNormalization",
        *(IDS, SEGMENTS, levels(7, 8), levels(9, 8), levels(2, 8), levels(8), levels(8), PADDED),
        *STEPS[:5],
        *levels(5),
        outputs="ym",
    ),
    case(
        MS + "DynamicQuantizeLSTM",
        *(
            Fed(6, 1, 8),
            levels(2, 8, 12),
            levels(2, 3, 12),
            (2, 24),
            None,
            Fed(2, 1, 3),
            None,
            None,
        ),
        *(
            STEPS[:2] / 4,
            levels(2, low=99, high=140),
            STEPS.reshape(2, 12),
            np.full((2, 12), 128, u8),
        ),
        hidden_size=3,
        direction="bidirectional",
        outputs="yhc",
    ),
]


def n_bits(bits, zeros=None, *more):
    """Forty rows are two and a half blocks."""
    operands = Fed(2, 3, 40), levels(5, 3, 2 * bits), (15,), zeros, *more
    return case(MS + "MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16)


NIBBLES = levels(7, 32, dtype=i8, low=-8, high=8).astype(ml_dtypes.int4)
BLOCKS = [
    *(n_bits(bits) for bits in (2, 4, 8)),
    n_bits(4, levels(10), None, (5,)),
    n_bits(8, levels(5, 3)),
    n_bits(4, random(15, low=5, high=9)),
    case(MS + "GatherBlockQuantized", NIBBLES, IDS, (7, 2), NIBBLES[:, :2], block_size=16),
    case(MS + "GatherBlockQuantized", NIBBLES, IDS, (7, 2), block_size=16),
    case(MS + "GatherBlockQuantized", levels(7, 24), IDS, (7, 3), block_size=16),
    case(MS + "GatherBlockQuantized", levels(7, 24), IDS, (7, 3), levels(7, 2), block_size=16),
    case(MS + "GatherBlockQuantized", levels(7, 32), IDS, (7, 2), block_size=16, bits=8),
    *(
        case(MS + "MatMulBnb4", TOKENS, levels(40), (5,), K=8, N=10, block_size=16, quant_type=n)
        for n in (0, 1)
    ),
]

TABLE = Fed(np.array([[0.5, -2, 1], [0, 0, 0], [-1, -3, -2], [2, 0.25, 1]], f32))
COUNTS, WORDS = (
    Fed(levels(4, 2, dtype=np.int64, low=0, high=5)),
    Fed(np.array(["a", "c", "b"], object)),
)


def linear(count):
    return {"coefficients": random(3 * count).tolist(), "intercepts": random(count).tolist()}


LEARNED = [
    case(ML + "Scaler", TABLE, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]),
    case(ML + "Scaler", COUNTS, offset=[0.5], scale=[3.0]),
    *(case(ML + "Normalizer", TABLE, norm=norm) for norm in ("MAX", "L1", "L2")),
    case(ML + "Binarizer", TABLE, threshold=0.5),
    case(
        ML + "Imputer",
        Fed(np.array([[np.nan, 1], [2, np.nan]], f32)),
        imputed_value_floats=[5.0, 6.0],
        replaced_value_float=np.nan,
    ),
    case(
        ML + "Imputer",
        COUNTS,
        imputed_value_int64s=[9],
        replaced_value_int64=int(COUNTS.array[0, 0]),
    ),
    case(ML + "ArrayFeatureExtractor", TABLE, [2, 0]),
    case(ML + "ArrayFeatureExtractor", np.arange(5, 10, dtype=i32), COUNTS),
    case(ML + "FeatureVectorizer", TABLE, TABLE, inputdimensions=[2, 4]),
    case(ML + "OneHotEncoder", COUNTS, cats_int64s=[4, 0, 2]),
    case(ML + "OneHotEncoder", WORDS, cats_strings=["b", "a"]),
    case(ML + "LabelEncoder", COUNTS, keys_int64s=[4, 0, 2], values_floats=[0.5, 2.0, 3.0]),
    case(ML + "LabelEncoder", WORDS, keys_strings=["b", "a"], values_int64s=[7, 8]),
    *(
        case(ML + "LinearRegressor", TABLE, **linear(count), targets=count, post_transform=name)
        for count, name in [(1, "NONE"), (1, "LOGISTIC"), (2, "SOFTMAX")]
    ),
    *(
        case(
            ML + "LinearClassifier",
            TABLE,
            **linear(count),
            **labels,
            post_transform=name,
            outputs="ls",
        )
        for count, name, labels in [
            (3, "SOFTMAX", {"classlabels_ints": [7, 3, 5]}),
            (2, "LOGISTIC", {"classlabels_strings": ["no", "yes"]}),
            (1, "NONE", {"classlabels_ints": [7, 3]}),
            (1, "LOGISTIC", {"classlabels_ints": [7, 3]}),
        ]
    ),
]


@pytest.mark.parametrize(
    ("name", "operands", "attributes"), [*FUSED, *ATTENTION, *QUANTISED, *BLOCKS, *LEARNED]
)
def test_it_computes_what_the_kernel_does(name, operands, attributes):
    model, inputs = one_node(name, *operands, **attributes)
    assert_close(translated(model, inputs), reference(model, inputs), tolerance=1e-5)


@pytest.mark.parametrize(
    ("name", "operands", "attributes"),
    [
        case("SimplifiedLayerNormalization", Fed(half(2, 8) * 400), half(8)),
        case(MS + "SkipLayerNormalization", Fed(half(2, 5, 8)), half(5, 8), half(8), half(8)),
        case(
            MS + "MatMulNBits",
            Fed(half(2, 32)),
            levels(5, 2, 8),
            half(10),
            K=32,
            N=5,
            block_size=16,
        ),
        case(
            MS + "Attention",
            Fed(half(2, 5, 8)),
            half(8, 24),
            half(24),
            PADDED,
            **HEADS,
            unidirectional=1,
        ),
    ],
)
def test_in_float16(name, operands, attributes):
    model, inputs = one_node(name, *operands, **attributes)
    assert_close(translated(model, inputs), reference(model, inputs), tolerance=1e-2)


def converted(model, tmp_path):
    report = irconv.convert(model, output=tmp_path / "out.onnx")
    assert all(check.made for check in report.checks)
    onnx.checker.check_model(written := onnx.load(tmp_path / "out.onnx"), full_check=True)
    return written, report


def test_four_bit_weights_stay_so_and_the_input_is_not_rounded(tmp_path):
    operands = MS + "MatMulNBits", Fed(2, 64), levels(8, 2, 16), (16,)
    sizes = {"K": 64, "N": 8, "block_size": 32}
    written, _ = converted(one_node(*operands, **sizes, accuracy_level=4)[0], tmp_path)
    stored = {tuple(tensor.dims): tensor.data_type for tensor in written.graph.initializer}
    assert stored[64, 8] == onnx.TensorProto.UINT4
    exact, inputs = one_node(*operands, **sizes)
    assert_close(reference(written, inputs), reference(exact, inputs))


def test_a_source_with_int8_weights_is_checked_in_uint8(tmp_path):
    model, inputs = one_node(MS + "DynamicQuantizeMatMul", TOKENS, WEIGHT, STEPS)
    assert_close(reference(converted(model, tmp_path)[0], inputs), reference(model, inputs))


def test_a_zip_map_becomes_a_tensor(tmp_path):
    labels = {"classlabels_strings": ["cat", "dog", "fox"]}
    classifier = ML + "LinearClassifier", TABLE
    model, inputs = one_node(*classifier, **linear(3), **labels, outputs="ls")
    model.graph.node.append(helper.make_node("ZipMap", ["s"], ["p"], domain=ML[:-1], **labels))
    model.graph.output[1].name = "p"
    written, report = converted(model, tmp_path)
    assert "cat, dog, fox" in report.warnings[0]
    label, dicts = reference(model, inputs)
    assert_close(reference(written, inputs), [label, f32([list(row.values()) for row in dicts])])


def test_fused_weights_are_parameters():
    model, _ = one_node(MS + "Attention", *QKV, **HEADS)
    stored = irconv.load(model).graph.initializers
    assert [role(stored[name]) for name in ("x1", "x2")] == [Role.PARAMETER] * 2


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "words"),
    [
        (MS + "Attention", QKV, {**HEADS, "do_rotary": 1}, "do_rotary=1 is not supported"),
        (MS + "Gelu", [TOKENS], {"mode": 1}, "unexpected keyword argument 'mode'"),
        (MS + "SkipLayerNormalization", [TOKENS, TOKENS, (8,)], {"outputs": "ym"}, "output 2"),
        (MS + "Attention", QKV, {"num_heads": 0}, "not well-formed"),
        (MS + "MatMulNBits", [TOKENS, levels(3), (4,)], {"K": 8, "N": 4, "block_size": 16}, "fit"),
        (MS + "Inverse", [TOKENS], {}, "com.microsoft.Inverse is no standard ONNX operator"),
    ],
)
def test_what_a_rule_would_ignore_is_refused(name, operands, attributes, words):
    with pytest.raises(irconv.UnsupportedError, match=words):
        irconv.load(one_node(name, *operands, **attributes)[0])
