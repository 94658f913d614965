"""Run jobs on a Dask cluster, whose workers have irconv and see the same files by the same paths.

While a batch runs, a token lies in its folder. A worker that does not see it runs no job: either
the folder is not shared, or the batch is over.
"""

from __future__ import annotations

import asyncio
import importlib
import queue
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from irconv.commands.batch.executors import Workers
from irconv.commands.batch.jobs import Job
from irconv.commands.batch.summary import Result
from irconv.errors import InputError
from irconv.registry import require_extra

WORKER_SECONDS = 20
"""How long the cluster may be without workers, unless --timeout is given."""
_CONNECT_SECONDS = 10
_TOKEN_PREFIX = ".irconv-batch-token-"

_BY_BATCH: dict[str, Workers] = defaultdict(Workers)
"""On a Dask worker, by token. A batch has processes of its own, which end with it."""


def _run(job: Job, timeout: float | None, token: str) -> Result:
    workers = _BY_BATCH[token]
    with suppress(OSError):
        if Path(job.folder, token).exists():
            return workers.run(job, timeout)
    return job.result(
        "failed",
        2,
        f"The Dask worker on {socket.gethostname()} does not see the folder {job.folder}.\n"
        "All workers must share it, and the sources, under the same paths.",
    )


async def _stop(token: str) -> None:
    if workers := _BY_BATCH.pop(token, None):
        await asyncio.to_thread(workers.close)


class Cluster:
    def __init__(self, address: str, folder: Path) -> None:
        require_extra("--scheduler", "cluster", "distributed")
        distributed: Any = importlib.import_module("distributed")  # it has no type annotations
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
        self._client, self._address = client, address
        self._token = folder / f"{_TOKEN_PREFIX}{uuid.uuid4().hex}"

    def results(self, jobs: Sequence[Job], timeout: float | None) -> Iterator[Result]:
        for stale in self._token.parent.glob(f"{_TOKEN_PREFIX}*"):  # of a batch that was killed
            stale.unlink()
        self._token.touch()
        pool = self._client.get_executor(pure=False)
        running = {pool.submit(_run, job, timeout, self._token.name): job for job in jobs}
        ended = queue.Queue[Future[Result]]()
        for future in running:
            future.add_done_callback(ended.put)
        for _ in jobs:
            future = self._next(ended, timeout or WORKER_SECONDS)
            try:
                result = future.result()
            except Exception as error:  # a cluster has many ways to lose a job, with no common base
                result = running[future].result("failed", 2, f"It was lost: {error!r}")
            yield result

    def _next(self, ended: queue.Queue[Future[Result]], patience: float) -> Future[Result]:
        """The jobs are submitted before this wait, so that an adaptive cluster grows for them."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                return ended.get(timeout=1)
            with suppress(Exception):  # the scheduler is gone, and its workers with it
                if self._client.nthreads():
                    deadline = time.monotonic() + patience
        raise InputError(
            f"The Dask cluster at {self._address} has had no workers for {patience:g} s.\n"
            f"Start some with `dask worker {self._address}`, or wait longer with --timeout."
        )

    def close(self) -> None:
        try:
            self._token.unlink(missing_ok=True)
            with suppress(Exception):  # as above
                self._client.run(_stop, self._token.name, on_error="ignore")
        finally:
            self._client.close()
