"""Run irconv in a process whose memory and CPU time are capped.

The caps are the kernel's, so a busy machine fails no test. Past the one on memory a command ends
with a MemoryError, and past the one on time by a signal: neither is exit 0 or 2.
"""

import os
import resource
import subprocess
import sys

# Each thread of a numerical library reserves memory, and they start one for each core.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}


def capped_python(*words, megabytes=1500, seconds=30, **options):
    """`python WORDS`. The cap is on memory that can be written to: a mapped file is free."""

    def set_caps():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return subprocess.run(
        [sys.executable, *map(str, words)],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | ONE_THREAD,
        preexec_fn=set_caps,
        **options,
    )


def capped_command(*words, **options):
    """`irconv WORDS`."""
    return capped_python("-m", "irconv", *words, **options)


def capped_refusal(*words, **options):
    """The message of `irconv WORDS`, which must refuse its input within the caps."""
    done = capped_command(*words, **options)
    assert done.returncode == 2, f"exit {done.returncode}: {done.stderr[-2000:]}"
    return done.stderr
