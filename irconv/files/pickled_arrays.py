"""All that a pickle of weights may name: numpy's arrays, and Python's plain containers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from irconv.errors import InputError
from irconv.files.pickles import ForbiddenGlobalError, Makers, Unbuilt, as_bytes, as_text
from irconv.files.stored import checked_shape, reading, view
from irconv.limits import check_arrays

_PLAIN_TYPE = re.compile(r"[biufc]\d{1,2}|[SU]\d{1,6}|O[48]?")
_PUT, _GET = rb"(?:\x94|q.|r....)?", rb"(?:h.|j....)"
_FRAME = rb"(?:\x95.{8})?"  # may begin between any two instructions
# What makes each array but the first, which spells out what the others refer to: in protocol 0,
# in 1, in 2 to 4, in 5, and for joblib. Python 2 repeats the argument "b".
_ARRAY_CALLS = [
    _FRAME.join(instructions)
    for instructions in (
        [rb"\(I0\nt(?:p\d+\n)?(?:g\d+\n|S'b'\n(?:p\d+\n)?)t"],
        [rb"\(K\x00t", _PUT, rb"(?:%b|U\x01b%b)t" % (_GET, _PUT)],
        [rb"K\x00", rb"\x85", _PUT, rb"(?:%b|U\x01b%b)" % (_GET, _PUT), rb"\x87"],
        [rb"h.", rb"t\x94", rb"R"],
        [rb"\)", rb"\x81", _PUT, rb"\}", _PUT, rb"\(", _GET],
    )
]


@contextmanager
def unpickling(path: Path, kind: str) -> Iterator[None]:
    try:
        with reading(path, kind):
            yield
    except ForbiddenGlobalError as error:
        raise InputError(
            f"{path} is a pickle that names {str(error)!r}, and irconv runs no code from a "
            "file.\nIf you trust it, load it where it was made and save its arrays with "
            "numpy.savez."
        ) from None


def check_array_count(pickle: memoryview) -> None:
    """Refuse at a glance what would take seconds to interpret. The exact count comes afterwards."""
    for call in (re.compile(call, re.DOTALL) for call in _ARRAY_CALLS):
        if len(call.findall(pickle[: 1 << 20])) > 1000:  # else large weights would all be searched
            check_arrays(1 + sum(1 for _ in call.finditer(pickle)))


def array_from_state(state: Any) -> object:
    """An array of objects becomes a list of them, or the one object if it has no axes."""
    shape, dtype, is_fortran, data = state[-4:]
    if not isinstance(dtype, np.dtype):
        raise TypeError("an array has no type")
    if not dtype.hasobject:
        return view(as_bytes(data), dtype, shape, bool(is_fortran))
    if not isinstance(data, list):
        raise TypeError("an array of objects has no list of them")
    return data if shape else data[0]


def _dtype(code: object, *_: object) -> Unbuilt:
    if not _PLAIN_TYPE.fullmatch(code := as_text(code)):
        raise ValueError(f"an array has the type {code[:20]!r}, which holds no weights")
    plain = np.dtype("O" if code.startswith("O") else code)
    return Unbuilt(lambda state: plain.newbyteorder(">" if as_text(state[1]) == ">" else "<"))


def _scalar(dtype: object, data: object) -> object:
    if isinstance(dtype, np.dtype) and dtype.hasobject:
        return data
    return np.asarray(array_from_state(((), dtype, False, data)))[()]


def _from_buffer(data: object, dtype: object, shape: Any, order: object, axes: Any = None) -> Any:
    array: Any = array_from_state((shape, dtype, as_text(order) == "F", as_bytes(data)))
    return array if axes is None else array.transpose(checked_shape(axes))


def _encode(text: object, encoding: object) -> memoryview:
    """How Python 3 writes bytes for Python 2."""
    if as_text(encoding) != "latin1":
        raise ValueError("its bytes are not encoded as Python encodes them")
    return memoryview(as_text(text).encode("latin1"))


def _as_list(items: object = ()) -> object:
    if not isinstance(items, list | tuple):
        raise TypeError("a set is made of no list")
    return items


def _never_called(*_: object) -> object:
    raise TypeError("it calls a class that should only be named")


ARRAY_MAKERS: Makers = {
    "numpy.dtype": _dtype,
    **dict.fromkeys(
        ("numpy.ndarray", "numpy.matrix", "numpy.matrixlib.defmatrix.matrix", "numpy.memmap"),
        _never_called,
    ),
    **{
        f"numpy.{core}.{name}": maker
        for core in ("core", "_core")
        for name, maker in (
            ("multiarray._reconstruct", lambda *_: Unbuilt(array_from_state)),
            ("multiarray.scalar", _scalar),
            ("numeric._frombuffer", _from_buffer),
            ("memmap.memmap", _never_called),
        )
    },
    **{
        f"{builtins}.{name}": maker
        for builtins in ("__builtin__", "builtins")
        for name, maker in (
            ("set", _as_list),
            ("frozenset", _as_list),
            ("bytes", lambda: memoryview(b"")),
        )
    },
    "_codecs.encode": _encode,
    # Theano pickled an array on the GPU as this call on its copy in main memory.
    "theano.sandbox.cuda.type.CudaNdarray_unpickler": lambda array: array,
}
