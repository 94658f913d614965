"""Small graphs, each with what its Keras code must say."""

from typing import NamedTuple

import numpy as np
import onnx

from tests.support.graphs import feeds, parse, random


class Case(NamedTuple):
    model: onnx.ModelProto
    phrases: tuple[str, ...]
    is_subclass: bool

    def inputs(self):
        return feeds(self.model, N=3, C=3, H=7, W=10, T=5)


def case(inputs, body, *phrases, outputs="y", is_subclass=False, **weights):
    model = parse(f"({inputs}) => ({outputs}) {{ {body} }}", **weights)
    return Case(onnx.shape_inference.infer_shapes(model), phrases, is_subclass)


IMAGE, ANY_IMAGE = "float[N,4,6,6] x", "float[N,4,H,W] x"
SCALE = np.float32([1, 1, 2, 2])
NORM = {"g": (4,), "c": (4,), "mean": (4,), "var": random(4, low=0.5)}

IMAGES = {
    "same_and_activation": case(
        ANY_IMAGE,
        "a = Conv<pads=[1,1,1,1]>(x, w, b)  y = Relu(a)",
        'padding="same"',
        'activation="relu"',
        w=(5, 4, 3, 3),
        b=(5,),
    ),
    "strided_padding_is_not_same": case(
        IMAGE, "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)", "ZeroPadding2D(1)", w=(5, 4, 3, 3)
    ),
    "padding_before_and_channels_left_open": case(
        "float[N,C,6,6] x",
        "a = Pad(x, pads)  y = Conv<strides=[2,2]>(a, w)",
        "Input((6, 6, 3)",
        'padding="same"',
        pads=[0, 0, 0, 0, 0, 0, 1, 1],
        w=(2, 3, 3, 3),
    ),
    "depthwise_and_grouped": case(
        IMAGE,
        "a = Conv<group=4>(x, w)  y = Conv<group=4, strides=[2,1]>(a, v)",
        "depth_multiplier=2",
        "groups=4",
        w=(8, 1, 3, 3),
        v=(4, 2, 2, 2),
    ),
    "conv_1d_and_3d": case(
        "float[N,2,7] x, float[1,2,5,5,5] z",
        """y = Conv<pads=[2,0], group=2>(x, w)
        u = Conv<dilations=[2,1,1], pads=[1,0,0,0,0,1]>(z, v)""",
        "DepthwiseConv1D",
        "Conv3D",
        outputs="y, u",
        w=(2, 1, 3),
        v=(3, 2, 2, 2, 2),
    ),
    "transposed": case(
        ANY_IMAGE,
        """a = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w, b)
        d = ConvTranspose<strides=[3,2], output_padding=[1,1], pads=[1,0,0,0]>(a, v, b)
        y = ConvTranspose<strides=[2,1], dilations=[2,3]>(d, u)""",
        'padding="same"',
        "output_padding=1",
        "dilate(",
        "Cropping2D",
        w=(4, 2, 4, 4),
        v=(2, 2, 2, 2),
        u=(2, 1, 2, 2),
        b=(2,),
    ),
    "pools_at_any_size": case(
        ANY_IMAGE,
        """y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)
        z = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)
        u = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)
        v = GlobalMaxPool(x)""",
        "-inf",
        'AveragePooling2D(2, padding="same"',
        outputs="y, z, u, v",
    ),
    "resizing": case(
        ANY_IMAGE,
        """y = Resize(x, , scale)  z = Resize<mode="linear">(x, , scale)
        u = Resize<mode="linear", axes=[2,3]>(x, , , sizes)
        both = Concat<axis=1>(y, z)  a = DepthToSpace<blocksize=2, mode="CRD">(both)
        v = SpaceToDepth<blocksize=2>(a)""",
        "UpSampling2D(2",
        'interpolation="bilinear"',
        "ops.image.resize",
        outputs="u, v",
        scale=SCALE,
        sizes=[5, 13],
    ),
    "norms": case(
        ANY_IMAGE,
        """a = BatchNormalization<momentum=0.8>(x, g, c, mean, var)
        d = InstanceNormalization(a, g2, c2)  e = PRelu(d, slope)
        p = Pad<mode="reflect">(e, pads)  q = Pad<mode="edge">(p, pads)
        y = LRN<size=3, alpha=0.5>(q)""",
        "momentum=0.8",
        "GroupNormalization",
        "PReLU(shared_axes=[1, 2]",
        '"reflect"',
        **NORM,
        g2=(4,),
        c2=(4,),
        slope=(4, 1, 1),
        pads=[0, 0, 1, 2, 0, 0, 2, 0],
    ),
}

SEQUENCES = {
    "embedding_lstm_dense": case(
        "int64[N,T] x",
        """e = Gather(table, x)  t = Transpose<perm=[1,0,2]>(e)
        s = LSTM<hidden_size=2, direction="bidirectional">(t, w, r, b)
        u = Transpose<perm=[0,2,1,3]>(s)  j = Reshape(u, shape)  k = Transpose<perm=[1,0,2]>(j)
        n = LayerNormalization(k, g, c)  y = MatMul(n, head)""",
        "Embedding(5, 3",
        "Bidirectional(",
        "LayerNormalization(",
        "Dense(2",
        table=(5, 3),
        w=(2, 8, 3),
        r=(2, 8, 2),
        b=(2, 16),
        shape=[0, 0, -1],
        g=(4,),
        c=(4,),
        head=(4, 2),
    ),
    "reverse_gru_with_lengths_and_state": case(
        "float[5,3,4] x, float[1,3,2] h",
        """y, z = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(x, w, r, b, n, h)
        u = RNN<hidden_size=2, activations=["Relu"]>(x, w2, r2)""",
        "go_backwards=True",
        "SimpleRNN",
        outputs="y, z, u",
        w=(1, 6, 4),
        r=(1, 6, 2),
        b=(1, 12),
        n=np.int32([5, 2, 3]),
        w2=(1, 2, 4),
        r2=(1, 2, 2),
    ),
}

TENSORS = {
    "reshapes_without_sizes": case(
        "float[N,T,6] x",
        "a = Reshape(x, heads)  y = Softmax<axis=2>(a)  z = Flatten<axis=2>(x)",
        "Reshape((-1, 2, 3)",
        "(-1, 6)",
        outputs="y, z",
        heads=[0, 0, 2, 3],
    ),
    "slices_of_any_size": case(
        "float[N,T,6] x",
        """y = Slice(x, starts, ends, axes, steps)  z = Gather(x, last)
        u, v = Split<axis=2, num_outputs=2>(x)  p = Pad(x, pads, fill)  t = Expand(x, twice)
        m = Pad<mode="reflect">(x, mirrored)""",
        "ops.flip",
        outputs="y, z, u, v, p, t, m",
        starts=[-1, 1],
        ends=[-(2**63), 2**63 - 1],
        axes=[1, 2],
        steps=[-2, 3],
        last=np.array(-1),
        pads=[0, -1, 2, 1, 1, -3],
        fill=np.float32(1.5),
        mirrored=[1, 2, 0, 0, 3, 0],
        twice=[2, 1, 1, 1],
    ),
    "indexing": case(
        "float[3,4] x",
        """y = GatherND(x, places)  z = ScatterElements<axis=1, reduction="add">(x, places, part)
        u = GatherElements<axis=1>(x, places)  v, i = TopK<axis=0, largest=0>(x, k)
        s = CumSum<exclusive=1, reverse=1>(x, axis)  t = Trilu(x)""",
        outputs="y, z, u, v, i, s, t",
        places=[[0, -1], [2, 2]],
        part=(2, 2),
        k=[2],
        axis=np.array(0),
    ),
    "integers": case(
        "int32[N,3] x",
        """a = Sub(x, offsets)  y = Div(a, divisors)  z = Mod(a, divisors)  u = MatMul(a, big)
        v = ReduceMean(a)  g = Gather(table, x)""",
        outputs="y, z, u, v, g",
        offsets=np.int32([8, -7, 10]),
        divisors=np.int32([3, -2, -4]),
        big=np.int32([[2**24 + 1], [3], [5]]),
        table=np.arange(80, dtype=np.int32).reshape(2, 40) * 1001,
    ),
    "shifts_past_the_width": case(
        "uint8[4] x",
        'a = Add(x, bits)  y = BitShift<direction="LEFT">(a, bits)',
        bits=np.uint8([1, 7, 8, 200]),
    ),
    "float16": case(
        "float16[N,2,4,4] x",
        "a = Conv(x, w)  d = Mul(a, g)  y = Sigmoid(d)",
        'dtype="float16"',
        w=random(3, 2, 3, 3).astype(np.float16),
        g=random(3, 1, 1).astype(np.float16),
    ),
    "types_that_tensorflow_lacks_kernels_for": case(
        "uint16[2] x, bool[3] flags, float16[1,1,2,2,2] volume",
        """y = Tile(x, twice)  z = ScatterElements<reduction="add">(flags, places, yes)
        wide = Cast<to=13>(x)  u = Div(wide, divisor)  v = Sign(wide)
        p = MaxPool<kernel_shape=[2,1,2]>(volume)""",
        outputs="y, z, u, v, p",
        twice=[2],
        places=[0, 0],
        yes=[True, True],
        divisor=np.uint64(1),
    ),
    "long_sums_in_float16": case(
        "float16[1,2,80,80] x",
        """a = Abs(x)  y = AveragePool<kernel_shape=[80,80]>(a)  t = Reshape(a, column)
        z = ReduceSum(t, first)""",
        outputs="y, z",
        column=[-1, 2],
        first=[0],
    ),
    "scalar_and_unread_inputs": case(
        "float x, float[1] unread", "y = Mul(w, x)", "batch_shape=()", w=(3,)
    ),
}

SUBCLASSES = {
    "sizes_as_integers": case(
        "float[N,T,4] x",
        """s = Shape(x)  length = Gather(s, one)  places = Range(zero, length, one)
        p = Gather(table, places)  a = Add(x, p)  e = Expand(token, s)  j = Concat<axis=1>(e, a)
        half = Div(length, two)  end = Unsqueeze(half, first)  y = Slice(j, first, end, second)
        u, v = Split<axis=1, num_outputs=2>(x)  z = Slice(x, far, low, second, back)""",
        "ops.arange(t",
        "t // 2",
        outputs="y, u, v, z",
        is_subclass=True,
        **{name: np.array(number) for number, name in enumerate(["zero", "one", "two"])},
        first=[0],
        second=[1],
        far=[-9],
        low=[-99],
        back=[-1],
        table=(9, 4),
        token=(1, 1, 4),
    ),
    "float64": case(
        "double[N,3] x",
        "a = MatMul(x, w)  y = Mul(a, tenth)  z = Shape(x)",
        "autocast = False",
        outputs="y, z",
        is_subclass=True,
        w=random(3, 2).astype(np.float64) / 3,
        tenth=np.array(0.1),
    ),
    "features_known_only_from_the_weights": case(
        "float[N,H,W] x",
        "a = Flatten(x)  y = MatMul(a, w)",
        "build((None, 70))",
        is_subclass=True,
        w=(70, 2),
    ),
    "size_that_keras_does_not_infer": case(
        "float[2,C] x, float[2,3] z",
        "a = Concat<axis=0>(x, z)  y = MatMul(a, w)",
        is_subclass=True,
        w=(3, 2),
    ),
    "if": case(
        "float[N,3] x",
        """m = ReduceMax<keepdims=0>(x)  test = Greater(m, zero)
        y = If(test) <then_branch = a () => (float[N,2] p) { p = MatMul(x, w) },
                      else_branch = b () => (float[N,2] q) { q = MatMul(x, v) }>""",
        "branch(",
        is_subclass=True,
        zero=np.float32(0),
        w=(3, 2),
        v=(3, 2),
    ),
    "while": case(
        "float[N,3] x",
        """y, z = Loop(, yes, x) <body = b (int64 i, bool c, float[N,3] s)
                => (bool more, float[N,3] t, float[N,3] row) {
            t = Add(s, s)  m = ReduceMax<keepdims=0>(t)  more = Less(m, ten)
            f = Cast<to=1>(i)  row = Mul(t, f) }>""",
        "loop(",
        outputs="y, z",
        is_subclass=True,
        yes=np.array(True),
        ten=np.float32(10),
    ),
    "scan": case(
        "float[2,T,3] x",
        """y, z = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
                scan_input_directions=[1], scan_output_directions=[1],
                body = b (float[2,3] s, float[2,3] item) => (float[2,3] t, float[2,3] row) {
            p = MatMul(s, w)  t = Add(p, item)  row = Tanh(t) }>""",
        outputs="y, z",
        is_subclass=True,
        start=(2, 3),
        w=(3, 3),
    ),
    "results_of_unknown_size": case(
        "float[2,H,4] boxes, float[2,3,H] scores",
        """y = NonMaxSuppression(boxes, scores, most, overlap, least)
        a = Round(boxes)  z = NonZero(a)  u, first, which, counts = Unique<sorted=0>(a)""",
        "supports_jit = False",
        outputs="y, z, u, first, which, counts",
        is_subclass=True,
        most=[3],
        overlap=np.float32([0.1]),
        least=np.float32([-0.5]),
    ),
}

CASES = IMAGES | SEQUENCES | TENSORS | SUBCLASSES
