"""Run a model in the worker process. One that crashes it, or never ends, costs only that."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irconv.errors import InputError, describe_exit
from irconv.files.mapped import release
from irconv.graph.read import Array
from irconv.limits import LimitError
from irconv.runtime.sessions import LEAST_MEMORY, MEMORY_PER_BYTE, Allowance, CannotRunError

_MAX_CRASHES = 8  # a sound model may crash on synthetic sizes or indices


@dataclass(eq=False)
class Program:
    file: Path | Sequence[memoryview]
    """On disk, where it is run as an application would; or in pieces, with its state cleared."""
    has_delegate: bool = True
    cleared: Sequence[int] = ()
    """The tensors that a kernel writes only a part of."""
    images: Sequence[int] = ()
    """Those that must not be empty. TFLite alone takes an image that is too small for a layer."""

    @property
    def size(self) -> int:
        if isinstance(self.file, Path):
            return self.file.stat().st_size
        return sum(piece.nbytes for piece in self.file)


class Interpreter:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Program | None = None
        self._lock, self._crashes = threading.Lock(), 0

    def run(self, program: Program, feeds: Mapping[int, Array], wanted: list[int]) -> list[Array]:
        """Raises `CannotRunError` where other inputs may do."""
        size = program.size
        seconds = Allowance(size + sum(x.nbytes for x in feeds.values())).seconds
        with self._lock:
            if self._loaded is not program:
                self._loaded, memory = None, LEAST_MEMORY + MEMORY_PER_BYTE * size
                file = program.file
                source, pieces = (file.absolute(), ()) if isinstance(file, Path) else (size, file)
                options = program.has_delegate, program.cleared, program.images
                if refusal := self._ask(("load", source, memory, *options), pieces):
                    raise InputError(
                        f"TFLite's interpreter cannot load the file: {refusal}\n"
                        "If it is not damaged, --no-verify converts it unchecked."
                    )
                self._loaded = program
            if isinstance(answer := self._ask(("run", feeds, wanted, seconds)), str):
                self._loaded = None  # a failure may leave it half prepared
                raise CannotRunError(f"TFLite's interpreter fails: {answer}")
            return list(answer)

    def _ask(self, request: tuple[Any, ...], pieces: Sequence[memoryview] = ()) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            for piece in pieces:
                process.stdin.write(piece)
                release(piece)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except BaseException as error:
            self._process, self._loaded = None, None
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                _end(process)
                raise
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        status, self._crashes = _end(process), self._crashes + 1
        if -status == getattr(signal, "SIGPROF", None):
            raise LimitError.past(
                "time for one run", "TFLite's interpreter does not come to an end"
            )
        if self._crashes >= _MAX_CRASHES:
            raise InputError(
                f"TFLite's interpreter {describe_exit(status)}, on all of {_MAX_CRASHES} tries.\n"
                "The file is damaged, or needs other inputs: give some with --sample."
            )
        return f"it {describe_exit(status)}"

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("IRCONV_DEBUG") else subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        weakref.finalize(self, _end, process)
        return process


def _end(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    for pipe in process.stdin, process.stdout:
        with suppress(OSError):
            assert pipe
            pipe.close()
    return process.wait()
