"""Where jobs run: in threads here, or on a Dask cluster. Each thread drives one worker process."""

from __future__ import annotations

import concurrent.futures
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from irconv.batching.jobs import Job
from irconv.batching.process import WorkerProcess
from irconv.batching.summary import Result
from irconv.errors import InputError
from irconv.registry import require_extra

_CONNECT_SECONDS = 10


class _Workers:
    """A worker process for each thread that asks."""

    def __init__(self) -> None:
        self._by_thread: dict[int, WorkerProcess] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job, timeout: float | None) -> Result:
        with self._lock:
            worker = self._by_thread.setdefault(threading.get_ident(), WorkerProcess())
            if self._is_closed:
                worker.close()
        return worker.run(job, timeout)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in list(self._by_thread.values()):
            worker.close()


@dataclass
class Executor:
    pool: concurrent.futures.Executor
    run: Callable[[Job, float | None], Result]
    close: Callable[[], None]
    loss: type[Exception]
    """What is raised for a job that got no worker. Anything else is a bug."""

    def submit(self, job: Job, timeout: float | None) -> Future[Result]:
        return self.pool.submit(self.run, job, timeout)

    def result(self, future: Future[Result], job: Job) -> Result:
        try:
            return future.result()
        except self.loss as error:
            return job.result("failed", 2, f"It was lost: {error!r}")


def local(count: int) -> Executor:
    pool, workers = ThreadPoolExecutor(count), _Workers()

    def close() -> None:
        pool.shutdown(wait=False, cancel_futures=True)
        workers.close()
        pool.shutdown()

    return Executor(pool, workers.run, close, loss=OSError)


_ON_CLUSTER = _Workers()


def _run_on_cluster(job: Job, timeout: float | None) -> Result:
    return _ON_CLUSTER.run(job, timeout)


def cluster(address: str) -> Executor:
    """The cluster's workers need irconv, and must see the same files under the same paths."""
    require_extra("--scheduler", "cluster", "distributed")
    distributed: Any = importlib.import_module("distributed")  # it has no type annotations

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    # A cluster has many ways to lose a job, with no base class in common.
    return Executor(client.get_executor(pure=False), _run_on_cluster, client.close, loss=Exception)
