"""The checksum on each block of a checkpoint's table, and on each of its tensors."""

from __future__ import annotations

import google_crc32c
import numpy as np

from irconv.files.mapped import byte_pieces


def masked_crc32c(*parts: memoryview | bytes) -> bytes:
    """As it is stored: rotated and offset, so that data may hold checksums of its own."""
    crc = 0
    for part in parts:
        for piece in byte_pieces(np.frombuffer(part, np.uint8)):
            crc = google_crc32c.extend(crc, piece)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
