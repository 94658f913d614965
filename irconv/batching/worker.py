"""The process that converts: it reads a job a line, and answers each with a result.

It lives on between jobs, so that a framework is imported once.
"""

from __future__ import annotations

import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path

import irconv
from irconv.batching.digests import content_digest, files_in, settings_digest
from irconv.batching.jobs import Job
from irconv.batching.summary import Result


def run(job: Job) -> Result:
    started = time.time()
    try:
        report = irconv.convert(**job.options, to=job.target, output=job.path, force=True)
    except irconv.Error as error:
        return job.result("failed", error.exit_code, str(error), seconds=time.time() - started)
    except Exception:
        return job.result("failed", 3, f"This is a bug in irconv.\n{traceback.format_exc()}")
    written = [job.path] if job.path.is_dir() else [job.path.parent / n for n in report.files]
    sources = {str(path.absolute()): content_digest(path) for path in report.paths_read}
    was_changed = any(
        started < f.stat().st_mtime < time.time() for f in files_in(report.paths_read)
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
    )


def _listen(jobs: queue.Queue[str]) -> None:
    for line in sys.stdin:
        jobs.put(line)
    signal.raise_signal(signal.SIGTERM)  # whoever gave the jobs is gone
    jobs.put("")


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    # Leave by an exception, so that a half-written output is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    jobs: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_listen, args=[jobs], daemon=True).start()
    while line := jobs.get():
        print(json.dumps(asdict(run(Job(**json.loads(line))))), file=answers, flush=True)


if __name__ == "__main__":
    main()
