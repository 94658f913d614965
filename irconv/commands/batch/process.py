"""Give jobs to a worker process, so that one that crashes or hangs costs only itself."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict

from irconv.commands.batch.jobs import Job
from irconv.commands.batch.summary import Result
from irconv.errors import describe_exit
from irconv.files.scratch import Workspace

_ATTEMPTS = 2  # a worker may be killed for what an earlier job, or another program, did
_GRACE_SECONDS = 3
_SIGKILL = 9


class WorkerProcess:
    """Starts its process when there is a job, and again after it has died."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[str], Workspace] | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job, timeout: float | None) -> Result:
        message = "The batch was stopped."
        for _ in range(_ATTEMPTS):
            if (running := self._started()) is None:
                break
            process, workspace = running
            answer, is_late = _ask(process, json.dumps(asdict(job)), timeout)
            if answer.endswith("\n"):
                return Result(**json.loads(answer))
            said = workspace.last_words()
            code = _end(process, workspace)
            if is_late:
                message = f"It took over {timeout:g} s, and was stopped. See --timeout."
                break
            hint = " Is there enough memory for it?" * (code == -_SIGKILL)
            message = f"Its worker {describe_exit(code)}, twice.{hint}"
            message += f" Its last output:\n{said}" * bool(said)
        return job.result("failed", 2, message)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._running:
            process, workspace = self._running
            _stop(process)
            workspace.remove()

    def _started(self) -> tuple[subprocess.Popen[str], Workspace] | None:
        with self._lock:
            if self._is_closed:
                return None
            if self._running and self._running[0].poll() is not None:
                _end(*self._running)
                self._running = None
            self._running = self._running or _start()
            return self._running


def _start() -> tuple[subprocess.Popen[str], Workspace]:
    workspace = Workspace.create()
    try:
        with workspace.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "irconv.commands.batch.worker", workspace.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # Ctrl-C is for the batch, which stops its workers
            )
    except OSError:
        workspace.remove()
        raise
    return process, workspace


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


def _end(process: subprocess.Popen[str], workspace: Workspace) -> int:
    _stop(process)
    workspace.remove()
    for pipe in process.stdin, process.stdout:
        with suppress(OSError):
            assert pipe
            pipe.close()
    return process.returncode
