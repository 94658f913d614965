"""What a back end wrote, loaded from disk, as one side of a comparison."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.checking.subject import Subject
from irconv.files.names import temporary_folder
from irconv.limits import LimitError
from irconv.registry import Backend
from irconv.runtime.sessions import CannotRunError, Runner

Writer = Callable[[ir.Model, Path], object]


@contextmanager
def artifact(
    label: str, backend: Backend, model: ir.Model, path: Path, write: Writer | None = None
) -> Iterator[Subject]:
    """To show inner tensors, the back end writes the model again, with them as further outputs.

    `write` is what wrote `path`, if that was not `backend.write`.
    """
    with temporary_folder() as scratch:

        def load(variant: ir.Model) -> Runner:
            with as_failure_to_run():
                if variant is model:
                    runner = backend.open(path)
                else:
                    probe = Path(tempfile.mkdtemp(dir=scratch), path.name)
                    with events.on_warning(lambda repeated: None):
                        (write or backend.write)(variant, probe)
                    runner = backend.open(probe)
            return as_failure_to_run()(runner)

        yield Subject(label, model, load)


@contextmanager
def as_failure_to_run() -> Iterator[None]:
    try:
        yield
    except (CannotRunError, LimitError):
        raise
    except Exception as error:  # each framework has errors of its own
        raise CannotRunError(f"{type(error).__name__}: {error}") from error
