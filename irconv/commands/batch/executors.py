"""Where jobs run. Each thread, here or on a cluster, drives one worker process."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Protocol

from irconv.commands.batch.jobs import Job
from irconv.commands.batch.process import WorkerProcess
from irconv.commands.batch.summary import Result


class Executor(Protocol):
    def results(self, jobs: Sequence[Job], timeout: float | None) -> Iterator[Result]:
        """In the order in which the jobs end."""

    def close(self) -> None:
        """Stop the jobs that are running, and wait until they have cleaned up."""


class Workers:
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
        try:
            return worker.run(job, timeout)
        except OSError as error:
            return job.result("failed", 2, f"Its worker did not start: {error}")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            workers = list(self._by_thread.values())
        with ThreadPoolExecutor(len(workers) or 1) as threads:
            list(threads.map(WorkerProcess.close, workers))


class Local:
    def __init__(self, count: int) -> None:
        self._pool, self._workers = ThreadPoolExecutor(count), Workers()

    def results(self, jobs: Sequence[Job], timeout: float | None) -> Iterator[Result]:
        futures = [self._pool.submit(self._workers.run, job, timeout) for job in jobs]
        return (future.result() for future in as_completed(futures))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._workers.close()
        self._pool.shutdown()
