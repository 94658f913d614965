"""Give jobs to a worker process, so that one that crashes or hangs costs only itself."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict

from irconv.batching.jobs import Job
from irconv.batching.summary import Result

_ATTEMPTS = 2  # a worker may be killed for what an earlier job, or another program, did
_GRACE_SECONDS = 3


class WorkerProcess:
    """Starts its process when there is a job, and again after it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job, timeout: float | None) -> Result:
        message = "The batch was stopped."
        for _ in range(_ATTEMPTS):
            if (process := self._started()) is None:
                break
            answer, is_late = _ask(process, json.dumps(asdict(job)), timeout)
            if answer.endswith("\n"):
                return Result(**json.loads(answer))
            code = _end(process)
            if is_late:
                message = f"It took over {timeout:g} s, and was stopped. See --timeout."
                break
            cause = f"killed by signal {-code}" if code < 0 else f"ended with code {code}"
            message = f"Its worker was {cause}, twice. Is there enough memory for it?"
        return job.result("failed", 2, message)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._process:
            _stop(self._process)

    def _started(self) -> subprocess.Popen[str] | None:
        with self._lock:
            if self._is_closed:
                return None
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "irconv.batching.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                    start_new_session=True,  # Ctrl-C is for the batch, which stops its workers
                )
            return self._process


def _ask(process: subprocess.Popen[str], question: str, timeout: float | None) -> tuple[str, bool]:
    """The answer, which is cut short if the process died, and whether its time ran out."""
    assert process.stdin and process.stdout
    is_late = threading.Event()

    def expire() -> None:
        is_late.set()
        _stop(process)

    timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), expire)
    if timeout:
        timer.start()
    try:
        print(question, file=process.stdin, flush=True)
        return process.stdout.readline(), is_late.is_set()
    except OSError:
        return "", is_late.is_set()
    finally:
        timer.cancel()


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _end(process: subprocess.Popen[str]) -> int:
    _stop(process)
    for pipe in process.stdin, process.stdout:
        with suppress(OSError):
            assert pipe
            pipe.close()
    return process.returncode
