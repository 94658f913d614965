"""Caffe's messages as trees: changed field by field, and written as text or as bytes.

A tree is a list of [name, value]. A value is a tree, or a scalar as a prototxt spells it.
"""

import contextlib
import copy
import struct

from irconv.files import protobuf
from irconv.frontends.caffe import prototxt, registry, schema
from tests.frontends.caffe import wire
from tests.fuzzing.mutation import number

_OTHER_TYPES = ["Input", "Data", "ImageData", "MemoryData", "Python", "SoftmaxWithLoss", "padding"]
_WORDS = ["data", "", "conv", "conv.weight", "x_split", "batch", "a/0", "é", "free", "cut"]
_FORK_NUMBER = 200
_BULK = ("data", "diff", "double_data", "double_diff")


def options_of(data):
    """A net's name may ask for a free height and width, or for a cut."""
    if b"free" in data:
        return {"input_shape": "data=n,2,h,w"}
    return {"outputs": "conv"} if b"cut" in data else {}


def from_text(data):
    def tree(block):
        return [[name, value(entry)] for name, all_ in block.fields.items() for entry in all_]

    def value(entry):
        return tree(entry) if isinstance(entry, prototxt.Block) else entry.text

    return tree(prototxt.parse(data.decode(errors="replace")))


def to_text(tree, fields=None):
    fields, lines = schema.message("Net") if fields is None else fields, []
    for name, value in tree:
        if isinstance(value, list):
            lines += [f"{name} {{".encode(), to_text(value, _inner(fields, name)), b"}"]
        else:
            is_string = name in fields and fields[name].type == "string"
            lines.append((f'{name}: "{value}"' if is_string else f"{name}: {value}").encode())
    return b"\n".join(lines)


def from_wire(data, fields=None):
    """What the schema does not describe, and a blob's numbers, stay as bytes with no name."""
    fields, tree = schema.message("Net") if fields is None else fields, []
    known = {field.number: field for field in fields.values() if field.name not in _BULK}
    for number_, wire_type, payload, encoded in protobuf.fields(memoryview(data)):
        name, _, kind, *_ = known.get(number_, ["", 0, None])
        if schema.is_message(kind) and wire_type == protobuf.LENGTH:
            tree.append([name, from_wire(payload, schema.message(kind))])
        elif kind == "string":
            tree.append([name, bytes(payload).decode(errors="replace")])
        elif kind and wire_type == protobuf.VARINT:
            tree.append([name, str(protobuf.read_varint(payload)[0])])
        else:
            tree.append(["", bytes(encoded)])
    return tree


def to_wire(tree, fields=None):
    fields, parts = schema.message("Net") if fields is None else fields, []
    for name, value in tree:
        if isinstance(value, bytes):
            parts.append(value)
        elif isinstance(value, list) and name in fields:
            inner = to_wire(value, _inner(fields, name))
            parts.append(wire.field(fields[name].number or _FORK_NUMBER, inner))
        elif name in fields and fields[name].number:
            with contextlib.suppress(ValueError, OverflowError):  # a value that bytes cannot hold
                parts.append(_scalar_to_wire(fields[name], value))
    return b"".join(parts)


def single_layers(tree):
    """For each layer, a net of it and of the layers that it needs. Small nets run fast."""
    head = [entry for entry in tree if entry[0] not in ("layer", "layers")]
    layers = [entry for entry in tree if entry[0] in ("layer", "layers")]
    for index, last in enumerate(layers):
        kept, needed = [last], set(_values(last[1], "bottom"))
        for entry in reversed(layers[:index]):
            if needed.intersection(_values(entry[1], "top")):
                kept.insert(0, entry)
                needed.update(_values(entry[1], "bottom"))
        yield head + kept


def mutate(net, rng):
    """Add a layer, or change, add, repeat or drop one field of any block."""
    layers = [value for name, value in net if name == "layer" and isinstance(value, list)]
    names = _values(net, "input") + [top for layer in layers for top in _values(layer, "top")]
    names, choice = names or _WORDS, rng.random()
    if choice < 0.15:
        net.append(["layer", _new_layer(rng, names)])
        return net
    if choice < 0.18:
        return [["name", rng.choice(_WORDS)], *(entry for entry in net if entry[0] != "name")]
    block, fields = rng.choice(list(_blocks(net, schema.message("Net"))))
    at = rng.randrange(len(block)) if block else None
    if at is None or choice < 0.45:
        if fields:
            name, value = _new_field(rng.choice(list(fields.values())), rng, names)
            others = [entry for entry in block if entry[0] != name or fields[name].is_repeated]
            block[:] = [*others, [name, value]]
    elif choice < 0.85 and block[at][0] in fields:
        block[at] = _new_field(fields[block[at][0]], rng, names)
    else:
        block[at : at + 1] = rng.choice([[], [block[at], copy.deepcopy(block[at])]])
    return net


def _new_layer(rng, names):
    kind = rng.choice([*registry._translators, *_OTHER_TYPES])
    bottoms = rng.choices(names[-3:], k=rng.choice([1, 1, 1, 1, 2, 2, 3, 0]))
    tops = [f"top{rng.randrange(99)}" for _ in range(rng.choice([1, 1, 1, 1, 1, 1, 2, 0]))]
    if rng.random() < 0.2:
        tops = bottoms[:1]
    layer = [["name", f"layer{rng.randrange(99)}"], ["type", kind]]
    layer += [["bottom", name] for name in bottoms] + [["top", name] for name in tops]
    translator = registry._translators.get(kind)
    if translator and translator.param_name:
        layer.append([translator.param_name, _new_block(translator.fields, rng, names)])
    return layer


def _new_block(fields, rng, names):
    chosen = rng.sample(list(fields.values()), min(len(fields), rng.randrange(4)))
    return [_new_field(field, rng, names) for field in chosen]


def _new_field(field, rng, names):
    kind = field.type or ""
    if kind == "Shape":
        value = [["dim", _size(rng)] for _ in range(rng.choice([0, 1, 2, 3, 4, 4, 4, 5, 33, 70]))]
    elif schema.is_message(kind):
        value = _new_block(schema.message(kind), rng, names)
    elif field.name == "type":
        value = rng.choice([*registry._translators, *_OTHER_TYPES, *schema.V1_TYPES])
    elif kind == "string":
        value = rng.choice(rng.choice([names, names, _WORDS]))
    elif kind == "bool" or "|" in kind:
        value = rng.choice(["true", "false"] if kind == "bool" else kind.strip("|").split("|"))
    else:
        value = rng.choice([_size, number])(rng)[:40]
    return [field.name, value]


def _size(rng):
    return number(rng)[:40] if rng.random() < 0.1 else str(rng.choice([1, 1, 1, 2, 3]))


def _blocks(tree, fields):
    yield tree, fields
    for name, value in tree:
        if isinstance(value, list):
            yield from _blocks(value, _inner(fields, name))


def _inner(fields, name):
    is_known = name in fields and schema.is_message(fields[name].type)
    return schema.message(fields[name].type) if is_known else {}


def _values(tree, name):
    return [value for key, value in tree if key == name and isinstance(value, str)]


def _scalar_to_wire(field, text):
    if field.type == "string":
        return wire.field(field.number, text)
    if field.type == "float":
        return wire.varint(field.number << 3 | protobuf.FIXED32) + struct.pack("<f", float(text))
    words = schema.V1_TYPES if field.type == "symbol" else (field.type or "").split("|")
    words = ["false", "true"] if field.type == "bool" else words
    return wire.field(field.number, (words.index(text) if text in words else int(text)) % 2**64)
