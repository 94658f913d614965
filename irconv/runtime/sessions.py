"""Run ONNX in onnxruntime: as the numerical reference, or as a user would.

A graph is a program, so each run is held to limits on memory and time.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from irconv.concurrency.background import stop_if_abandoned
from irconv.files.mapped import release, trim_heap
from irconv.files.names import temporary_folder, utf8_path
from irconv.graph.inference import infer_shapes
from irconv.graph.read import Array, attr, is_op
from irconv.limits import LimitError
from irconv.runtime.bfloat16 import has_bfloat16, widen_bfloat16
from irconv.runtime.lending import lend_weights, without_weights
from irconv.runtime.onnx_writer import write_onnx
from irconv.runtime.partition import flattened, is_large, partition, weight_bytes
from irconv.runtime.relay import Relay
from irconv.runtime.unsigned import may_saturate, to_unsigned

Runner = Callable[[Sequence[Array]], list[Array]]
"""Computes a model's outputs from its inputs, both in the model's order."""

LEAST_SECONDS, MOST_SECONDS, SECONDS_PER_MB = 20, 600, 10
LEAST_MEMORY, MEMORY_PER_BYTE = 8 << 30, 16
_PARSED_BYTES = 64 << 20
_INLINE_BYTES = 16 << 20
_COPIED_BYTES = 256 << 20
_TRIMMED_BYTES = 64 << 20
_OFFERING = threading.Lock()
_SHORT_FLOAT = re.compile(r"tensor\((bfloat16|float8\w+)\)")
_NO_MEMORY = re.compile("Available memory of|Failed to allocate memory|bad_alloc")


class CannotRunError(Exception):
    """onnxruntime will not load a model, or fails on these inputs."""


class TooLargeError(CannotRunError):
    """A run needs more memory than it may have. Smaller inputs may do."""


class NoKernelError(CannotRunError):
    """The model is sound, but onnxruntime lacks one of its operators in that type."""


class Allowance:
    """The time that work on so many bytes may take, from now on."""

    def __init__(self, size: int) -> None:
        self.seconds = min(LEAST_SECONDS + SECONDS_PER_MB * size // 10**6, MOST_SECONDS)
        self._start = time.monotonic(), time.process_time()

    @property
    def is_spent(self) -> bool:
        """By both clocks: a busy machine inflates the one, and many cores the other."""
        wall, cpu = self._start
        return min(time.monotonic() - wall, time.process_time() - cpu) > self.seconds


def open_session(model: ir.Model | Path) -> Runner:
    """The numerical reference, which runs each node as it is written, with no optimisation.

    Dropping the result frees all that it holds. It raises `LimitError` if a run does not end.
    A large graph runs segment by segment, and holds nothing between runs. A file runs whole.
    """
    if isinstance(model, Path):
        return _Session(model, bytes_on_disk(model))
    if may_saturate(model):
        infer_shapes(model := model.clone())
        to_unsigned(model)
    if has_bfloat16(model):
        widen_bfloat16(model := model.clone())
    return _open(model, is_optimised=False)


def open_default_session(model: ir.Model | Path) -> Runner:
    """As `open_session`, but optimised: it computes what `InferenceSession(path)` does."""
    if isinstance(model, Path):
        return _Session(model, bytes_on_disk(model), is_optimised=True)
    return _open(model, is_optimised=True)


def _open(model: ir.Model, *, is_optimised: bool) -> Runner:
    size = weight_bytes(model)
    if not is_large(model) or len(plan := partition(flat := flattened(model))) < 2:
        return _load(model, size, is_optimised=is_optimised)
    _load(without_weights(flat), size, is_optimised=False)  # what cannot load fails here already
    turns = itertools.count()

    def run(inputs: Sequence[Array]) -> list[Array]:
        allowance = Allowance(size + _bytes(inputs))
        load = functools.partial(_load, size=size, is_optimised=is_optimised, allowance=allowance)
        return Relay(load, next(turns)).run(plan, inputs)

    return run


def _load(
    model: ir.Model, size: int, *, is_optimised: bool, allowance: Allowance | None = None
) -> _Session:
    """The optimiser must see the weights as constants, so they are lent only where it is off."""
    light, lent = (model, []) if is_optimised else lend_weights(model)
    is_serial = not is_optimised and any(map(depends_on_threads, model.graph.all_nodes()))
    # Through a file: the weights that are left are streamed, and onnxruntime maps many from there.
    with temporary_folder() as scratch:
        write_onnx(light, path := Path(scratch, "model.onnx"), most_inline=_INLINE_BYTES)
        return _Session(path, size, lent, allowance, is_optimised=is_optimised, is_serial=is_serial)


def depends_on_threads(node: ir.Node) -> bool:
    """A quantised LSTM gives each thread's rows a scale of their own."""
    return has_data_race(node) or node.op_type == "DynamicQuantizeLSTM"


def has_data_race(node: ir.Node) -> bool:
    """Whether onnxruntime's threads overwrite each other's updates where indices repeat."""
    return is_op(node, "ScatterND") and attr(node, "reduction", "none") != "none"


class _Session:
    def __init__(
        self,
        path: Path,
        size: int,
        lent: Sequence[Array] = (),
        allowance: Allowance | None = None,
        *,
        is_optimised: bool = False,
        is_serial: bool = False,
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Memory patterns and prepacking spend memory to make many runs faster, and there are few.
        options.enable_mem_pattern = False
        if is_serial:
            options.intra_op_num_threads = 1
        if not is_optimised:  # prepacking also selects kernels, so a default session keeps it
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        stop_if_abandoned()
        if size > _TRIMMED_BYTES:
            trim_heap()
        try:
            with _own_arena(LEAST_MEMORY + MEMORY_PER_BYTE * size), utf8_path(path) as file:
                self._session = onnxruntime.InferenceSession(
                    file, options, providers=["CPUExecutionProvider"]
                )
        except Exception as error:  # onnxruntime's errors have no common base
            raise _failure(error) from error
        self._names = [port.name for port in self._session.get_inputs()]
        self.outputs: Sequence[Any] = self._session.get_outputs()
        self._size, self._lent, self._allowance = size, lent, allowance
        for array in lent:
            weakref.finalize(self, release, array)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """In a thread, so that this one can stop it: when its time is up, or on Ctrl-C."""
        import onnxruntime

        options, outcome = onnxruntime.RunOptions(), Future[list[Any]]()
        options.log_severity_level = 4

        def run() -> None:
            try:
                feeds = dict(zip(self._names, [*inputs, *self._lent], strict=True))
                outcome.set_result(self._run(feeds, options))
            except Exception as error:
                outcome.set_exception(error)

        stop_if_abandoned()
        allowance = self._allowance or Allowance(self._size + _bytes(inputs))
        (thread := threading.Thread(target=run, daemon=True)).start()
        try:
            while not wait([outcome], timeout=0.1).done:
                stop_if_abandoned()
                if allowance.is_spent:
                    raise _endless(allowance)
        finally:
            options.terminate = True
            thread.join(timeout=1)  # until it has ended, it keeps the session alive
        if isinstance(error := outcome.exception(), Exception):
            raise _failure(error) from error.with_traceback(None)
        return _detached(outcome.result())

    def _run(self, feeds: dict[str, Array], options: Any) -> list[Any]:
        """onnxruntime exchanges the floats that numpy lacks only as its own values."""
        ports = *self._session.get_inputs(), *self.outputs
        if not any(_SHORT_FLOAT.fullmatch(port.type) for port in ports):
            return list(self._session.run(None, feeds, options))
        import onnxruntime

        wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
        values = {name: wrap(x, ir.DataType.from_numpy(x.dtype)) for name, x in feeds.items()}
        return [
            np.frombuffer(
                ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
                ir.DataType(value.element_type()).numpy(),
            ).reshape(value.shape())
            for value in self._session.run_with_ort_values(None, values, options)
        ]


@contextmanager
def _own_arena(limit: int) -> Iterator[None]:
    """An arena can be given a limit only as the one that onnxruntime offers to new sessions."""
    with _OFFERING:
        _offer_arena(limit)
        try:
            yield
        finally:
            _offer_arena(limit)  # the first is now one session's alone, and ends with it


def _offer_arena(limit: int) -> None:
    import onnxruntime

    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    onnxruntime.create_and_register_allocator(
        onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT),
        onnxruntime.OrtArenaCfg({"max_mem": limit}),
    )


def bytes_on_disk(path: Path) -> int:
    """With external data, unless the file is so large that they would add little to the limits."""
    try:
        if (size := path.stat().st_size) > _PARSED_BYTES:
            return size
        stored = onnx.ModelProto.FromString(path.read_bytes()).graph.initializer
    except (OSError, DecodeError) as error:
        raise CannotRunError(str(error)) from error
    return size + sum(4 * math.prod(tensor.dims) for tensor in stored if tensor.external_data)


def _detached(results: list[Any]) -> list[Any]:
    """Results lie in the session's arena, and small ones would keep all of that alive."""
    if _bytes(results) > _COPIED_BYTES:
        return results
    return [x.copy() if isinstance(x, np.ndarray) else x for x in results]


def _bytes(arrays: Sequence[Array]) -> int:
    return sum(x.nbytes for x in arrays if isinstance(x, np.ndarray))


def _endless(allowance: Allowance) -> LimitError:
    return LimitError.past(
        "time for one run",
        f"the model had not ended after {allowance.seconds} s.\n"
        "If it ends on other inputs, give those with --sample. --no-verify skips the checks",
    )


def _failure(error: Exception) -> CannotRunError:
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", str(error)
    )
    if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        return TooLargeError("it needs more memory than one run may have")
    kind = NoKernelError if "Could not find an implementation" in text else CannotRunError
    return kind(" ".join(text.split()) or type(error).__name__)
