"""The process that converts: it reads a job a line, and answers each with a result.

It lives on between jobs, so that a framework is imported once.
"""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import irconv
from irconv import events
from irconv.commands.batch.digests import candidates_digest, content_digest, settings_digest
from irconv.commands.batch.jobs import Job
from irconv.commands.batch.summary import Result
from irconv.concurrency import stopping
from irconv.errors import BUG, as_input_error
from irconv.files.ownership import files_in
from irconv.files.scratch import Workspace
from irconv.files.staging import batch_record


def run(job: Job) -> Result:
    started = time.time()
    try:
        return _convert(job, started)
    except Exception as caught:
        if isinstance(error := as_input_error(caught), irconv.Error):
            return job.result("failed", error.exit_code, str(error), seconds=time.time() - started)
        return job.result("failed", BUG, f"This is a bug in irconv.\n{traceback.format_exc()}")


def _convert(job: Job, started: float) -> Result:
    searched: dict[str, str] = {}
    batch_record.set(job.record)
    with events.on_search(lambda f: searched.setdefault(f, candidates_digest(Path(f)))):
        report = irconv.convert(**job.options, to=job.target, output=job.path, force=True)
    written = [job.path] if job.path.is_dir() else [job.path.parent / n for n in report.files]
    sources = {str(path.absolute()): content_digest(path) for path in report.paths_read}
    folders = [path for path in report.paths_read if path.is_dir()]
    was_changed = any(
        started < f.stat().st_mtime < time.time() for f in [*files_in(report.paths_read), *folders]
    )
    return job.result(
        "converted",
        error=max(
            (check.error for check in report.checks if check.error is not None), default=None
        ),
        not_checked=[f"{check.name}: {check.detail}" for check in report.checks if not check.made],
        warnings=report.warnings,
        seconds=round(time.time() - started, 3),
        sha256={f.relative_to(job.folder).as_posix(): content_digest(f) for f in files_in(written)},
        sources=sources,
        settings="" if was_changed else settings_digest(job),
        searched=searched,
    )


def _listen(jobs: queue.Queue[str]) -> None:
    for line in sys.stdin:
        jobs.put(line)
    stopping.stop_self()  # whoever gave the jobs is gone
    jobs.put("")


def main(workspace: Workspace) -> None:
    answers = os.fdopen(os.dup(1), "w")
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    workspace.adopt()
    jobs: queue.Queue[str] = queue.Queue()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        stopping.stop_by_exception()
        threading.Thread(target=_listen, args=[jobs], daemon=True).start()
        while line := jobs.get():
            os.truncate(workspace.log, 0)
            result = run(Job(**json.loads(line)))
            if stopping.state.received:  # a library has swallowed the exception
                break
            print(json.dumps(asdict(result)), file=answers, flush=True)
        stopping.run_to_the_end()
    workspace.remove()


if __name__ == "__main__":
    main(Workspace(Path(sys.argv[1])))
