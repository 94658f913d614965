"""The arrays that every recorded file holds. Python 2 reads this file too."""

import numpy as np


def ramp(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) / 8.0 - 1).astype(np.float32)


def params():
    """Three layers, with the layouts and types that old files have."""
    return [
        ramp(4, 3, 3, 3),
        ramp(4),
        np.asfortranarray(ramp(5, 4)),
        np.array(7, np.int64),
        ramp(5).astype(">f8"),
        ramp(2, 5).astype(np.float16),
    ]
