"""Give a target one input, and tell how that ended."""

import signal
import tempfile
import traceback
import warnings
from pathlib import Path

import irconv
from irconv import events
from tests.fuzzing.mutation import mutate_bytes

REFUSED = "refused"
MAX_SECONDS = 20
"""Of the process's own CPU time, so that a busy machine makes no input slow."""


class TooSlow(BaseException):
    """Not an `Exception`, so that no parser takes it for a damaged file."""


def attempt(target, data):
    """The target's word for a good input, or `REFUSED`. A fault is raised."""
    signal.signal(signal.SIGPROF, _give_up)
    with tempfile.TemporaryDirectory() as folder, events.on_warning(lambda warning: None):
        try:
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
            with warnings.catch_warnings(action="error", category=RuntimeWarning):  # overflows
                return target.run(data, Path(folder)) or "accepted"
        except irconv.Error:
            return REFUSED
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def mutated(target, data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        data = getattr(target, "mutate", mutate_bytes)(data, rng)
    return data


def kind_of(fault):
    """The exception and our last lines before it, which tell one fault from another."""
    root = Path(irconv.__file__).parents[1]
    folders = [root / name for name in ("irconv", "frontends", "backends", "tests")]
    places = [
        f"{Path(frame.filename).stem}-{frame.lineno}"
        for frame in traceback.extract_tb(fault.__traceback__)
        if any(map(Path(frame.filename).is_relative_to, folders))
    ]
    return "_".join([type(fault).__name__, *places[-3:]])


def _give_up(*_):
    raise TooSlow(f"an input took over {MAX_SECONDS} s")
