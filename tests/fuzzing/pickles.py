"""What the targets for files of weights share: changes to whole opcodes, and a valid result."""

import functools
import io
import json
import pickletools
import struct
import warnings
from pathlib import Path
from unittest import mock

import onnx

import irconv
from irconv import registry
from irconv.graph import weights_alone
from irconv.runtime.onnx_writer import write_onnx
from tests.fuzzing.models import check_source
from tests.fuzzing.mutation import INTEGERS, mutate_bytes, mutate_text

RECORDED = Path(__file__).parents[1] / "frontends" / "weights" / "recorded"

_BARE = [opcode.code.encode("latin1") for opcode in pickletools.opcodes if opcode.arg is None]
_WORDS = [b"", b"O8", b"f2", b"f16", b"c8", b"b1", b"u8", b"S0", b"U3", b"V4", b">", b"F", b"cfg"]
_WORDS += [b"blobs", b"model", b"state_dict", b"module.w", b"..", b"/", b"\0", b"\xed\xa0\x80"]
_GLOBALS = [
    b"c" + name.replace(b" ", b"\n") + b"\n"
    for name in (
        *(b"numpy dtype", b"numpy.core.multiarray scalar", b"numpy._core.numeric _frombuffer"),
        *(b"_codecs encode", b"collections OrderedDict", b"builtins set", b"my Net"),
        *(b"joblib.numpy_pickle NumpyArrayWrapper", b"joblib.numpy_pickle ZNDArrayWrapper"),
        *(b"torch._utils _rebuild_tensor", b"torch._utils _rebuild_parameter"),
        *(b"torch HalfStorage", b"torch ComplexDoubleStorage", b"torch QInt8Storage"),
    )
]


def mutate_pickle(data, rng):
    """Change an opcode's number or text, or replace, drop or repeat opcodes."""
    with warnings.catch_warnings(action="ignore"):  # of bad escapes in a text
        opcodes = _opcodes(data)
    if not opcodes or rng.random() < 0.15:
        return mutate_bytes(data, rng)
    values = [opcode for opcode in opcodes if opcode[0] is not None]
    value, start, end = rng.choice(values if values and rng.random() < 0.6 else opcodes)
    _, first, last = rng.choice(opcodes)
    old, other = data[start:end], data[first:last]
    if isinstance(value, int) and rng.random() < 0.8:
        new = b"L%dL\n" % rng.choice([rng.randrange(-1, 9), rng.choice(INTEGERS), 2**47])
    elif isinstance(value, str) and rng.random() < 0.7:
        text = value.encode(errors="replace")
        text = rng.choice([rng.choice(_WORDS), mutate_text(text, rng, _WORDS, _WORDS)])
        new = b"X" + struct.pack("<I", len(text)) + text
    else:
        fresh = rng.choice([*[rng.choice(_BARE)] * 2, rng.choice(_GLOBALS), other, other])
        recalled = b"h" + bytes([rng.randrange(40)])
        new = rng.choice([b"", fresh, old + fresh, old + b"0" + recalled, data[first:end]])
    return data[:start] + new + data[end:]


def _opcodes(data):
    """Each one's literal value, start and end. joblib's raw bytes are passed over."""
    found, start, faults = [], 0, 0
    view = io.BytesIO(data)
    while start < len(data) and faults < 600:
        view.seek(start)
        try:
            for opcode, value, position in pickletools.genops(view):
                is_literal = opcode.arg and not opcode.stack_before and "GET" not in opcode.name
                is_literal = is_literal and opcode.stack_after and opcode.name != "GLOBAL"
                found.append((value if is_literal else None, position, start := view.tell()))
        except (ValueError, OverflowError, MemoryError):
            start, faults = start + 1, faults + 1
    return found


@mock.patch.object(registry, "frontends", functools.cache(registry.frontends))  # half of the time
def check_weights(path, **options):
    """Every array can be read and is what it says it is; a network must load in onnxruntime."""
    model = irconv.load(path, **options)
    if not weights_alone.is_weights_alone(model):
        return check_source(path, **options) and "valid detectors"
    json.dumps(weights_alone.facts(model))
    weights_alone.groups(model)
    for value in model.graph.initializers.values():
        assert value.const_value.numpy().shape == value.shape.numpy()
    write_onnx(model, written := path.with_name("converted.onnx"))
    for tensor in onnx.load(written).graph.initializer:
        onnx.numpy_helper.to_array(tensor)
    return "valid weights"
