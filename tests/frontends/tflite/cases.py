"""Each operator in a small net. A case takes the `Net`, and returns its outputs."""

import itertools
import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.frontends.tflite.nets import (
    RANDOM,
    RELU,
    RELU6,
    SAME,
    TANH,
    VALID,
    Net,
    levels,
    noise,
    scales,
    table,
)

CASES = {}
BOOL, INT32, INT64, FLOAT = "bool", "int32", "int64", "float32"


def case(build):
    CASES[build.__name__] = build
    return build


def built(name):
    net = Net()
    return net.giving(CASES[name](net))


def image(net, free=()):
    return net.input(noise(1, 7, 6, 4), free)


@case
def unary(net):
    x, positive = net.input(noise(2, 9, scale=3)), net.input(abs(noise(5)) + 0.1)
    names = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1"
    names += " RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE L2_NORMALIZATION"
    return [
        *(net.add(name, x, kind="L2Norm" * name.startswith("L2")) for name in names.split()),
        *(net.add(name, positive) for name in ("LOG", "SQRT", "RSQRT")),
        *(net.add("GELU", x, kind="Gelu", approximate=flag) for flag in (False, True)),
        net.add("LEAKY_RELU", x, kind="LeakyRelu", alpha=0.3),
        net.add("PRELU", x, noise(9)),
        net.add("SOFTMAX", x, kind="Softmax", beta=2.0),
        net.add("BUCKETIZE", x, out=INT32, kind="Bucketize", boundaries=[-1.0, 0.0, 2.0]),
        net.add("FAKE_QUANT", x, kind="FakeQuant", min=-1.3, max=2.1, numBits=5),
        *(net.add("CAST", x, out=dtype) for dtype in (INT32, BOOL)),
    ]


@case
def binary(net):
    x, y = net.input(noise(3, 4)), net.input(noise(4))
    i, j = net.input(np.int32([-7, 7, -8, 5])), net.input(np.int32([2, -2, 3, 1]))
    tests = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
    flags = [net.add(name, x, y, out=BOOL) for name in tests.split()]
    names = "MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD"
    fused = {"fusedActivationFunction": RELU6}
    return [
        *flags,
        *(net.add(name, x, y) for name in names.split()),
        *(net.add(n, x, y, kind=n.title(), **fused) for n in ("ADD", "SUB", "MUL", "DIV")),
        *(net.add(n, i, j, out=INT32, kind=n.title()) for n in ("ADD", "SUB", "MUL", "DIV")),
        *(net.add(n, i, j, out=INT32) for n in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
        net.add("RIGHT_SHIFT", i, [1, 2, 0, 1], out=INT32),
        net.add("POW", x, 2.0),
        net.add("ATAN2", x, noise(3, 4)),
        net.add("ADD_N", x, x, noise(3, 4)),
        *(net.add(name, *flags[2:5:2], out=BOOL) for name in ("LOGICAL_AND", "LOGICAL_OR")),
        net.add("LOGICAL_NOT", flags[2], out=BOOL),
        net.add("SELECT_V2", flags[2], x, y),
        net.add("SELECT", np.array([True, False, True]), x, noise(3, 4)),
    ]


def convolutions(net, x):
    for padding, stride, dilation in (SAME, 2, 1), (SAME, 1, 2), (SAME, 4, 1), (VALID, 2, 1):
        window = {"padding": padding, "strideH": stride, "strideW": 1, "dilationHFactor": dilation}
        for weight in noise(6, 3, 2, 4), noise(6, 2, 3, 2):
            yield net.add("CONV_2D", x, weight, noise(6), kind="Conv2D", **window)
        window |= {"depthMultiplier": 2, "fusedActivationFunction": RELU, "kind": "DepthwiseConv2D"}
        yield net.add("DEPTHWISE_CONV_2D", x, noise(1, 3, 2, 8), noise(8), **window)
    pools = "MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"
    for name, padding in itertools.product(pools, (SAME, VALID)):
        window = {"strideH": 2, "strideW": 1, "filterHeight": 3, "filterWidth": 2}
        yield net.add(name, x, kind="Pool2D", padding=padding, **window)


@case
def windows(net):
    x, volume = image(net), net.input(noise(1, 4, 5, 3, 2))
    window = {"kind": "Conv3D", "strideD": 2, "strideH": 1, "strideW": 1}
    norm = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.6}
    return [
        *convolutions(net, x),
        net.add("CONV_3D", volume, noise(2, 3, 2, 2, 3), noise(3), **window),
        net.add("CONV_3D_TRANSPOSE", [1, 8, 5, 3, 3], noise(3, 3, 2, 3, 2), volume, **window),
        net.add("LOCAL_RESPONSE_NORMALIZATION", x, kind="LocalResponseNormalization", **norm),
    ]


@case
def transposed_convolutions(net):
    x, how = image(net), {"kind": "TransposeConv", "strideH": 2, "strideW": 3}
    forms = (SAME, 3, 14, 18), (SAME, 4, 13, 17), (SAME, 1, 14, 16), (VALID, 3, 16, 20)
    return [
        net.add("TRANSPOSE_CONV", [1, h, w, 2], noise(2, k, k, 4), x, padding=padding, **how)
        for padding, k, h, w in forms
    ]


@case
def resizing(net):
    x, flags = image(net), ((False, False), (True, False), (False, True))
    kinds = (
        ("RESIZE_BILINEAR", "ResizeBilinear"),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    )
    return [
        net.add(name, x, size, kind=kind, alignCorners=corners, halfPixelCenters=half)
        for name, kind in kinds
        for corners, half in flags
        for size in ([14, 18], [10, 4], [1, 11])
    ]


@case
def dynamic_sizes(net):
    x = image(net, free=(0, 1, 2))
    shape = net.add("SHAPE", x, out=INT32, kind="Shape", outType=2)
    doubled = net.add("MUL", shape, [1, 2, 2, 1], out=INT32, kind="Mul")
    size = net.add("STRIDED_SLICE", doubled, [1], [3], [1], out=INT32, kind="StridedSlice")
    pick = {"out": INT32, "kind": "StridedSlice", "shrinkAxisMask": 1}
    batch = net.add("STRIDED_SLICE", shape, [0], [1], [1], **pick)
    flat = net.add("PACK", batch, -1, out=INT32, kind="Pack", valuesCount=2)
    strides = {"kind": "TransposeConv", "strideH": 2, "strideW": 2}
    return [
        *convolutions(net, x),
        net.add("RESIZE_BILINEAR", x, size, kind="ResizeBilinear", halfPixelCenters=True),
        net.add("RESIZE_NEAREST_NEIGHBOR", x, size, kind="ResizeNearestNeighbor"),
        net.add("TRANSPOSE_CONV", doubled, noise(4, 3, 3, 4), x, noise(4), **strides),
        net.add("RESHAPE", x, flat),
        net.add("FILL", shape, 2.0),
        net.add("RANGE", 0, batch, 1, out=INT32),
        net.add("MIRROR_PAD", x, [[0, 0], [1, 2], [2, 0], [0, 0]], kind="MirrorPad", mode=1),
    ]


@case
def dense(net):
    x, how = net.input(noise(2, 3, 4)), {"kind": "FullyConnected"}
    return [
        net.add("FULLY_CONNECTED", x, noise(5, 4), noise(5), keepNumDims=True, **how),
        net.add("FULLY_CONNECTED", x, noise(5, 6), None, fusedActivationFunction=RELU, **how),
        net.add("BATCH_MATMUL", x, x, kind="BatchMatMul", adjX=True),
        net.add("BATCH_MATMUL", x, noise(5, 4), kind="BatchMatMul", adjY=True),
        net.add("EMBEDDING_LOOKUP", net.input(np.int32([2, 0, 2])), noise(4, 3)),
    ]


@case
def arranging(net):
    x, pads = net.input(noise(2, 4, 6, 4)), [[0, 1], [1, 2], [2, 0], [0, 3]]
    column = net.add("EXPAND_DIMS", x, -2)
    batched = net.add("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [2, 1]])
    return [
        net.add("RESHAPE", x, [4, -1]),
        net.add("RESHAPE", x, kind="Reshape", newShape=[-1, 8]),
        net.add("SQUEEZE", column, kind="Squeeze", squeezeDims=[-2]),
        net.add("SQUEEZE", column, kind="Squeeze"),
        net.add("TRANSPOSE", x, [2, 0, 3, 1]),
        net.add("CONCATENATION", x, noise(2, 4, 1, 4), kind="Concatenation", axis=-2),
        net.add("PACK", x, x, kind="Pack", valuesCount=2, axis=-1),
        *net.add("UNPACK", x, out=[FLOAT] * 4, kind="Unpack", num=4, axis=1),
        *net.add("SPLIT", 2, x, out=[FLOAT] * 3, kind="Split", numSplits=3),
        *net.add("SPLIT_V", x, [1, -1, 2], -2, out=[FLOAT] * 3, kind="SplitV", numSplits=3),
        net.add("TILE", x, [1, 2, 1, 2]),
        net.add("REVERSE_V2", x, [1]),
        net.add("BROADCAST_TO", x, [2, 2, 4, 6, 4]),
        net.add("BROADCAST_ARGS", net.input(np.int32([3, 1])), [2, 1, 4], out=INT32),
        net.add("RANK", x, out=INT32),
        net.add("PAD", x, pads),
        net.add("PADV2", x, pads, 1.5),
        *(net.add("MIRROR_PAD", x, pads, kind="MirrorPad", mode=mode) for mode in (0, 1)),
        net.add("DEPTH_TO_SPACE", x, kind="DepthToSpace", blockSize=2),
        net.add("SPACE_TO_DEPTH", x, kind="SpaceToDepth", blockSize=2),
        batched,
        net.add("BATCH_TO_SPACE_ND", batched, [2, 3], [[0, 1], [2, 0]]),
        net.add("REVERSE_SEQUENCE", x, [3, 6], kind="ReverseSequence", seqDim=2, batchDim=0),
    ]


@case
def picking(net):
    x, rows = net.input(noise(2, 4, 5)), net.input(np.int32([[1, 0, 3], [2, 2, 0]]))
    start = net.input(np.int32([0, 3, 1]))

    def strided(*bounds, **masks):
        return net.add("STRIDED_SLICE", x, *bounds, kind="StridedSlice", **masks)

    return [
        net.add("SLICE", x, [0, 1, 2], [-1, 2, -1]),
        net.add("SLICE", x, start, [1, -1, 2]),
        strided([0, -1, 1], [0, 0, 5], [1, -1, 2], beginMask=1, endMask=1),
        strided([0, 0, -2], [0, 0, -1], [-1, 1, 1], beginMask=3, endMask=3, shrinkAxisMask=4),
        strided(
            [1, 0, 0, 1], [2, 0, 0, 3], [1] * 4, shrinkAxisMask=1, ellipsisMask=2, newAxisMask=4
        ),
        strided([0, 1, 1], [1, 2, 3], [1, 1, 1], offset=True),
        *(
            net.add("GATHER", x, rows, kind="Gather", axis=axis, batchDims=batches)
            for axis, batches in ((1, 0), (1, 1), (-1, 1))
        ),
        net.add("GATHER_ND", x, [[1, 3], [0, 0]]),
        net.add("ONE_HOT", rows, 3, 2.0, -1.0, kind="OneHot", axis=1),
        net.add("SCATTER_ND", [[2], [2]], x, [3, 4, 5]),
        net.add(
            "SPARSE_TO_DENSE",
            [[0, 1], [2, 0]],
            [3, 2],
            net.input(noise(2)),
            0.5,
            kind="SparseToDense",
        ),
        net.add("MATRIX_DIAG", x),
        net.add("MATRIX_SET_DIAG", x, noise(2, 4)),
        net.add("DYNAMIC_UPDATE_SLICE", x, noise(2, 2, 3), start),
        net.add("WHERE", net.add("GREATER", x, 0.0, out=BOOL), out=INT64),
    ]


@case
def reductions(net):
    x, ids = net.input(noise(4, 3, 5)), net.input(np.int32([3, 0, 0, 1]))
    flags, names = (
        net.add("GREATER", x, 0.0, out=BOOL),
        "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN",
    )
    return [
        *(net.add(name, x, [2, -1, 0], kind="Reducer") for name in names.split()),
        net.add("MEAN", x, 1, kind="Reducer", keepDims=True),
        *(net.add(n, flags, [1], out=BOOL, kind="Reducer") for n in ("REDUCE_ANY", "REDUCE_ALL")),
        net.add("ARG_MAX", x, -1, out=INT32, kind="ArgMax", outputType=2),
        net.add("ARG_MIN", x, [1], out=INT64, kind="ArgMin", outputType=4),
        *net.add("TOPK_V2", x, 2, out=[FLOAT, INT32]),
        *net.add("UNIQUE", ids, out=[INT32, INT32], kind="Unique"),
        net.add("CUMSUM", x, 1, kind="Cumsum", exclusive=True, reverse=True),
        net.add("SEGMENT_SUM", x, [0, 0, 1, 1]),
        *(net.add(f"UNSORTED_SEGMENT_{kind}", x, ids, 4) for kind in ("SUM", "PROD", "MAX", "MIN")),
    ]


@case
def spectra(net):
    rows = net.add("RFFT2D", net.input(noise(3, 1, 13)), [1, 16], out="complex64")
    rows = net.add("RESHAPE", rows, [3, 9], out="complex64")
    plane = net.add("RFFT2D", net.input(noise(3, 9)), [4, 8], out="complex64")
    names = "REAL", "IMAG", "COMPLEX_ABS", "CAST"
    return [net.add(name, z) for name in names for z in (rows, plane)]


def lstm_weights(*, coupled=False, peepholes=False, projected=False):
    """For 4 features and 3 units, which may be projected to 2. The biases make the cell grow."""

    def gates(*shape, bias=0, count=4):
        return [
            None if coupled and not n else noise(*shape, scale=0.5) + bias for n in range(count)
        ]

    return [
        *(*gates(3, 4), *gates(3, 2 if projected else 3)),
        *(gates(3, count=3) if peepholes else [None] * 3),
        *gates(3, bias=2),
        *([noise(2, 3), noise(2)] if projected else [None] * 2),
    ]


@case
def lstms(net):
    x, how = net.add("SIN", net.input(noise(2, 6, 4))), {"fusedActivationFunction": TANH}

    def lstm(weights, *norms, batch=2, width=3, **options):
        inputs = x, *weights, net.state(batch, width), net.state(batch, 3), *norms
        kind = "UnidirectionalSequenceLSTM"
        return net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, kind=kind, **how | options)

    both = *lstm_weights(), *lstm_weights(), *(net.state(6, 3) for _ in range(4)), *[None] * 9
    # With the batch first and merged outputs, the interpreter reads past its states.
    two_ways = {"kind": "BidirectionalSequenceLSTM", "timeMajor": True, "mergeOutputs": True}
    return [
        lstm(lstm_weights(), cellClip=10.0),
        lstm(lstm_weights(), cellClip=1.5),
        lstm(lstm_weights(), batch=6, timeMajor=True, fusedActivationFunction=RELU),
        lstm(lstm_weights(coupled=True, peepholes=True)),
        lstm(lstm_weights(peepholes=True, projected=True), width=2, projClip=0.4),
        lstm(lstm_weights(), *(noise(3) for _ in range(4))),
        net.add("BIDIRECTIONAL_SEQUENCE_LSTM", x, *both, **two_ways, **how),
    ]


@case
def rnns(net):
    x = net.input(noise(2, 5, 4))

    def cell():
        return noise(3, 4), noise(3, 3, scale=0.5), noise(3), net.state(2, 3)

    two_ways = {
        "kind": "BidirectionalSequenceRNN",
        "out": [FLOAT] * 2,
        "fusedActivationFunction": TANH,
    }
    return [
        *(
            net.add(
                "UNIDIRECTIONAL_SEQUENCE_RNN",
                x,
                *cell(),
                kind="SequenceRNN",
                fusedActivationFunction=n,
            )
            for n in (0, RELU, TANH)
        ),
        *net.add("BIDIRECTIONAL_SEQUENCE_RNN", x, *cell(), *cell(), None, None, None, **two_ways),
    ]


@case
def control_flow(net):
    """The loop's state grows by a row in each turn, and a branch stands within it."""
    x, limit = net.input(noise(1, 3)), net.input(np.int32(3))
    condition, body, then, otherwise = (Net(net) for _ in range(4))
    then.giving(then.add("TANH", then.input(noise(1, 3), free=[0])))
    otherwise.giving(otherwise.input(noise(1, 3), free=[0]))
    ports = np.int32(0), np.int32(0), noise(1, 3), noise(3, 3)
    turn, end, *_ = map(condition.input, ports)
    condition.giving(condition.add("LESS", turn, end, out=BOOL))
    turn, end, rows, weight = map(body.input, ports)
    branches = {"thenSubgraphIndex": then.index, "elseSubgraphIndex": otherwise.index}
    mixed = body.add("FULLY_CONNECTED", rows, weight, None, kind="FullyConnected")
    chosen = body.add("IF", body.add("EQUAL", turn, 1, out=BOOL), mixed, kind="If", **branches)
    grown = body.add("CONCATENATION", chosen, noise(1, 3), kind="Concatenation")
    body.giving(body.add("ADD", turn, 1, out=INT32, kind="Add"), end, grown, weight)
    graphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    types = [INT32, INT32, FLOAT, FLOAT]
    return net.add("WHILE", 0, limit, x, noise(3, 3), out=types, kind="While", **graphs)[:3:2]


@case
def composite(net):
    inner = Net(net)
    inner.giving(inner.add("SIN", inner.input(noise(3))))
    options = {"kind": "StableHLOComposite", "decompositionSubgraphIndex": inner.index}
    options |= {"name": "sine", "compositeAttributes": [*flexbuffers.Dumps({})]}
    return [net.add("STABLEHLO_COMPOSITE", net.input(noise(3)), **options)]


def sparse(net, dense, dtype):
    """A matrix as CSR rows of blocks, each of 1 by 2."""
    blocks = dense.reshape(len(dense), -1, 2)
    kept = blocks.any(2)
    segments = table("Int32Vector", values=np.int32([0, *kept.sum(1).cumsum()]))
    indices = table("Uint8Vector", values=np.uint8(kept.nonzero()[1]))
    rows = {"arraySegmentsType": 1, "arraySegments": segments}
    rows |= {"arrayIndicesType": 3, "arrayIndices": indices}
    axes = [{"denseSize": len(dense)}, {"format": 1, **rows}, {"denseSize": 2}]
    axes = [table("DimensionMetadata", **axis) for axis in axes]
    how = table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=axes)
    return net.stored(blocks[kept].astype(dtype), shape=dense.shape, sparsity=how)


@case
def stored_forms(net):
    pruned = noise(5, 8) * (RANDOM.random((5, 4)) < 0.5).repeat(2, 1)
    half = net.add("DENSIFY", sparse(net, pruned, np.float16), out="float16")
    per_row = {"quantization": scales(abs(noise(5)) / 100)}
    weights = [
        net.add("DENSIFY", sparse(net, pruned, np.float32)),
        net.add("DEQUANTIZE", half),
        net.add("DEQUANTIZE", net.stored(levels(5, 8), **per_row)),
        net.add("DEQUANTIZE", net.stored(levels(10), "int2", (5, 8), **per_row)),
        net.add("DEQUANTIZE", net.stored(levels(20), "int4", (5, 8), **per_row)),
        net.add(
            "DEQUANTIZE", net.stored(levels(5, 8, dtype=np.uint8), quantization=scales(0.01, 99))
        ),
    ]
    x = net.input(noise(2, 8))
    return [
        net.add("FULLY_CONNECTED", x, weight, None, kind="FullyConnected") for weight in weights
    ]


def anchors_and_scores(net):
    anchors = np.concatenate([RANDOM.random((30, 2)), RANDOM.uniform(0.3, 0.6, (30, 2))], 1)
    scores = RANDOM.random((1, 30, 4), np.float32)
    return net.input(noise(1, 30, 4)), net.input(scores), np.float32(anchors)


def post_process(net, inputs, **changes):
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    custom = bytes(flexbuffers.Dumps(options | changes))
    return net.add("TFLite_Detection_PostProcess", *inputs, out=[FLOAT] * 4, custom=custom)


@case
def detections(net):
    inputs, corners = anchors_and_scores(net), np.sort(RANDOM.random((20, 2, 2), np.float32), 1)
    plain = net.input(corners.reshape(20, 4)), net.input(noise(20)), 12, 0.2, -0.5
    return [
        *post_process(net, inputs),
        *post_process(net, inputs, use_regular_nms=True, detections_per_class=2),
        *post_process(
            net, inputs, use_regular_nms=True, nms_score_threshold=0.97, max_detections=9
        ),
        *net.add("NON_MAX_SUPPRESSION_V4", *plain, out=[INT32] * 2),
        *net.add("NON_MAX_SUPPRESSION_V5", *plain, 0.0, out=[INT32, FLOAT, INT32]),
    ]


@case
def mediapipe(net):
    """The delegate, which alone has these, needs the shape of every tensor."""
    x, window = net.input(noise(1, 4, 6, 3)), struct.pack("<10i", 2, *[2] * 4, *[0] * 5)
    small = [net.tensor(shape=(1, 2, 3, 3)) for _ in range(2)]
    pooled, places = net.add("MaxPoolingWithArgmax2D", x, out=small, custom=window)

    def grown(padding, k, shape):
        how = {"out": net.tensor(shape=shape), "custom": struct.pack("<3i", padding, 2, 2)}
        return net.add("Convolution2DTransposeBias", x, noise(2, k, k, 3), noise(2), **how)

    return [
        net.add(
            "MaxUnpooling2D", pooled, places, out=net.tensor(shape=(1, 4, 6, 3)), custom=window
        ),
        grown(1, 2, (1, 8, 12, 2)),
        grown(2, 3, (1, 9, 13, 2)),
    ]


def quantised_net(dtype=np.int8):
    """A convolution, a pool with ties, a sum, a dense layer and a softmax, in integers."""
    net, name = Net(), np.dtype(dtype).name
    is_wide, is_old = dtype == np.int16, dtype == np.uint8
    fine, middle = (256 if is_wide else 1), (128 if is_old else 0)

    def result(scale, zero=0):
        return net.tensor(name, quantization=scales(scale / fine, 0 if is_wide else zero + middle))

    def layer(kind, options, x, x_scale, shape, out, **more):
        step = np.float32(0.004) if is_old else RANDOM.uniform(0.002, 0.004, shape[0])
        stored = levels(*shape, dtype=np.uint8 if is_old else np.int8)
        weight = net.stored(stored, quantization=scales(step, middle), name=f"net/{options}/kernel")
        bias = levels(shape[0]).astype(np.int64 if is_wide else np.int32) * 20 * fine
        bias = net.stored(bias, quantization=scales(step * x_scale / fine))
        return net.add(kind, x, weight, bias, out=out, kind=options, **more)

    x = net.add("QUANTIZE", net.input(noise(1, 8, 8, 3)), out=result(0.03, -3))
    window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": RELU6}
    x = layer("CONV_2D", "Conv2D", x, 0.03, (4, 3, 3, 3), result(0.025, -120), **window)
    window = dict.fromkeys(["strideH", "strideW", "filterHeight", "filterWidth"], 2)
    x = net.add("AVERAGE_POOL_2D", x, out=result(0.025, -120), kind="Pool2D", **window)
    x = net.add("ADD", x, x, out=result(0.035, -100), kind="Add", potScaleInt16=False)
    x = layer("FULLY_CONNECTED", "FullyConnected", x, 0.035, (5, 64), result(0.06, 5))
    out = result(1 / 128 if is_wide else 1 / 256, -128)
    return net.giving(
        net.add("DEQUANTIZE", net.add("SOFTMAX", x, out=out, kind="Softmax", beta=1.0))
    )


def streaming_net():
    """It gives its last three inputs, which a variable holds."""
    net = Net()
    start = Net(net)
    for graph in start, net:
        handle = graph.add("VAR_HANDLE", out="resource", kind="VarHandle", sharedName="past")
        if graph is start:
            start.add("ASSIGN_VARIABLE", handle, np.full((1, 2), 0.5, np.float32), out=[])
            net.add("CALL_ONCE", out=[], kind="CallOnce", initSubgraphIndex=start.index)
    past = net.add("READ_VARIABLE", handle, out=net.tensor(shape=(1, 2)))
    joined = net.add("CONCATENATION", past, net.input(noise(1, 1)), kind="Concatenation", axis=1)
    net.add("ASSIGN_VARIABLE", handle, net.add("SLICE", joined, [0, 1], [1, 2]), out=[])
    return net.giving(joined)
