"""The values that translations get wrong, and a comparison in which each element counts."""

import itertools

import numpy as np

_MAGNITUDES = [0, 1e-30, 1e-12, 1e-7, 1e-3, 0.5, 1, 1.5, 2.5, 3, 6, 20, 90, 1e4, 1e12, 1e30]
FLOATS = np.array([sign * size for size in _MAGNITUDES for sign in (1.0, -1.0)], np.float32)
NOT_FINITE = np.array([np.inf, -np.inf, np.nan], np.float32)
INTEGERS = np.array([0, 1, -1, 2, -2, 3, -3, 7, -7, 2**24 + 1, -(2**24) - 1], np.int64)


def pairs(values):
    """Two arrays that hold each ordered pair of the values."""
    return tuple(np.array(list(itertools.product(values, repeat=2)), values.dtype).T.copy())


def assert_each_close(actual, expected, atol=1e-35):
    """Relative to each element. `atol` is for formulas that cancel in the framework itself."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
