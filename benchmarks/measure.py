"""Time whole commands, each in a process of its own."""

import concurrent.futures
import importlib
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class FailedError(Exception):
    """A command did not exit with 0."""


def measure(words, folder: Path) -> Cost:
    """Run a command in `folder`, emptied first."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()  # or the command would wait for the files of the one before it
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, words)), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            raise FailedError(f"{' '.join(map(str, words))}\n{log.read()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def in_turn(folder: Path, *commands, rounds: int = 3) -> list[Cost]:
    """The best time and the highest peak of each command. They run in `folder/out`."""
    costs = [[measure(words, folder / "out") for words in commands] for _ in range(rounds)]
    return [
        Cost(min(cost.seconds for cost in own), max(cost.megabytes for cost in own))
        for own in zip(*costs, strict=True)
    ]


def apart(function: str, *args):
    """Call `module.function` in another process: a child's peak memory starts from its parent's."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, *args).result()


def _call(function, *args):
    for stream in 1, 2:  # the frameworks' banners
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    module, name = function.split(".")
    return getattr(importlib.import_module(module), name)(*args)
