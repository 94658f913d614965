"""Write caffemodel bytes for tests, with no help from irconv."""

import numpy as np


def varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, *parts):
    """A whole number, or a string or message made of the parts."""
    if len(parts) == 1 and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def shape(sizes):
    return field(1, *map(varint, sizes))


def blob(array):
    return field(7, shape(array.shape)) + field(5, array.astype("<f4").tobytes())


def legacy_dims(array):
    sizes = (1,) * (4 - array.ndim) + array.shape
    return b"".join(field(number, size) for number, size in enumerate(sizes, 1))


def layer(name, *blobs, kind="", bottoms=(), tops=(), more=b""):
    encoded = [blob(data) if isinstance(data, np.ndarray) else data for data in blobs]
    return field(
        100,
        field(1, name),
        field(2, kind),
        *(field(3, bottom) for bottom in bottoms),
        *(field(4, top) for top in tops),
        *(field(7, data) for data in encoded),
        more,
    )
