"""LiteRT's interpreter in a process of its own, since its kernels trust a file more than they may.

It is run as a script, and imports nothing of irconv. Requests and answers are pickles.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Places = Sequence[int]


class _Session:
    def __init__(self, requests: BinaryIO) -> None:
        self._requests = requests
        self._interpreter: Any = None
        self._cleared: Places = ()
        self._images: Places = ()
        self._is_on_disk = False

    def load(
        self, file: Path | int, memory: int, has_delegate: bool, cleared: Places, images: Places
    ) -> None:
        """`file` is a path, or the number of its bytes, which then follow the request."""
        self._interpreter, self._cleared, self._images = None, cleared, images
        self._is_on_disk = isinstance(file, Path)
        content = file.read_bytes() if isinstance(file, Path) else self._requests.read(file)
        if sys.platform == "linux":
            import resource

            with suppress(ValueError):  # the user's own limit is lower
                hard = resource.getrlimit(resource.RLIMIT_AS)[1]
                resource.setrlimit(resource.RLIMIT_AS, (memory, hard))
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.AUTO if has_delegate else plain,
            num_threads=min(os.cpu_count() or 1, 4) if self._is_on_disk else None,
            experimental_preserve_all_tensors=bool(cleared),
        )

    def run(self, feeds: dict[int, Any], wanted: list[int], seconds: int) -> list[Any]:
        interpreter = self._interpreter
        if hasattr(signal, "setitimer"):  # the signal ends the process
            signal.setitimer(signal.ITIMER_PROF, seconds)
        for port in interpreter.get_input_details():
            interpreter.resize_tensor_input(port["index"], feeds[port["index"]].shape)
        interpreter.allocate_tensors()
        if not self._is_on_disk:
            interpreter.reset_all_variables()
        for index in self._cleared:
            interpreter.tensor(index)().fill(0)
        for index, array in feeds.items():
            if array.size:
                interpreter.set_tensor(index, array)
        interpreter.invoke()
        details = interpreter.get_tensor_details() if self._images else ()
        if any(x["index"] in self._images and not x["shape"][1:].all() for x in details):
            raise ValueError("an image is smaller than a layer's window")
        return [np.asarray(interpreter.get_tensor(index)) for index in wanted]


def main() -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print
    session = _Session(requests)
    while True:
        verb, *arguments = pickle.load(requests)
        try:
            answer = getattr(session, verb)(*arguments)
        except Exception as error:
            answer = " ".join(str(error).split()) or type(error).__name__
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        main()
