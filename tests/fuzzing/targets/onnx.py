"""Small ONNX files, with damage to their bytes or to one field, through every verb."""

import zlib
from contextlib import suppress

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import irconv
from tests.fuzzing.mutation import mutate_bytes
from tests.support.graphs import parse

_NUMBERS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 16, 17, 22, 99, -1, -2, -9, 2**31 - 1, 2**40, 2**63 - 1]
_WORDS = ["", "x", "y", "w", "a", "b", "N", "-1", "9" * 30, "a/b", "\0", "value", "axis", "offset"]
_WORDS += ["Relu", "Conv", "Constant", "If", "Identity", "Gemm", "Split", "ai.onnx", "mine"]
_NOT_UTF8 = "@@", b"\xff\xfe"
"""protobuf takes only text, so the first stands in for the second until it is serialised."""
_DATA = np.arange(8, dtype="f").tobytes()


def seeds():
    image = parse(
        """(float[N,2,6,6] x) => (float[N,3] y) <int64[2] k = {0, -1}> {
        a = Conv<pads = [1, 1, 1, 1], strides = [1, 1], group = 1, auto_pad = "NOTSET">(x, w)
        b = BatchNormalization<epsilon = 0.1>(a, s, s, s, s)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Reshape(c, k)  e = Gemm<transB = 1>(d, v)  y = Softmax<axis = 1>(e) }""",
        opset=11,
        w=(2, 2, 3, 3),
        s=np.ones(2, "f"),
        v=(3, 18),
    )
    moves = parse(
        """(float[2,4] x, int64[2] i) => (float[4,2] y) <int64[1] k = {1}, int64[1] j = {3}> {
        c = Constant<value = float[4] {1, 2, 3, 4}>()  h = Constant<value_float = 2.0>()
        a = Sum(x, c, w, s, h)  b = Slice(a, k, j, k)  g = Gather<axis = 1>(a, i)
        d = Concat<axis = 1>(b, g)  e = Cast<to = 1>(d)  y = Transpose<perm = [1, 0]>(e) }""",
        w=(4,),
    )
    onnx.external_data_helper.set_external_data(moves.graph.initializer[-1], "data", 4, 16)
    moves.graph.initializer[-1].ClearField("raw_data")
    parts = (onnx.numpy_helper.from_array(x, "s") for x in (np.ones(2, "f"), np.arange(2)))
    moves.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    nested = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "mine": 1], doc_string: "a", producer_name: "b",
         metadata_props: ["key": "value"]>
        net (float[2] x, bool c) => (float[2] y) <float[2] a> {
            a = mine.Leak<slope = 0.3>(x)
            y = If(c) <then_branch = t () => (float[2] b) { b = Neg(a) },
                       else_branch = e () => (float[2] d) <float w = {2}> { d = Mul(a, w) }>
        }
        <domain: "mine", opset_import: ["": 21]>
        Leak <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }""")
    return [model.SerializeToString() for model in (image, moves, nested)]


def mutate(data, rng):
    with suppress(DecodeError, ValueError, TypeError):  # a value that the field cannot hold
        if rng.random() < 0.8:
            _change(rng.choice(list(_messages(model := onnx.load_from_string(data)))), rng)
            return model.SerializeToString().replace(_NOT_UTF8[0].encode(), _NOT_UTF8[1])
    return mutate_bytes(data, rng)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _messages(child)


def _change(message, rng):
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.75 else message.DESCRIPTOR.fields)
    old = getattr(message, field.name)
    if rng.random() < 0.15:
        message.ClearField(field.name)
    elif field.is_repeated and old and rng.random() < 0.4:
        at = rng.randrange(len(old))
        old.append(old[at]) if rng.random() < 0.5 else old.pop(at)
    elif field.message_type:
        old.add() if field.is_repeated else old.SetInParent()
    elif field.is_repeated:
        at = rng.randint(0, len(old))
        old[at : at + 1] = [_value(field, rng)]
    else:
        setattr(message, field.name, _value(field, rng))


def _value(field, rng):
    if field.cpp_type != field.CPPTYPE_STRING:
        return rng.choice(_NUMBERS)
    word = _NOT_UTF8[0] if rng.random() < 0.3 else rng.choice(_WORDS)
    return word.encode() if field.type == field.TYPE_BYTES else word


def run(data, folder):
    (folder / "data").write_bytes(_DATA)
    (path := folder / "a.onnx").write_bytes(data)
    if zlib.crc32(data) % 4 == 0:  # these read as `convert` does, and take much longer
        irconv.inspect(path).to_json()
        with suppress(irconv.Error):
            irconv.verify(path, path)
    irconv.convert(path, output=folder / "b.onnx").to_json()
