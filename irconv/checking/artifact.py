"""What a back end wrote, loaded from disk, as one side of a comparison."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from irconv import events
from irconv.checking.subject import Access, Subject, labelled_like
from irconv.files.names import temporary_folder
from irconv.files.snapshot import uncopied_unless_source
from irconv.limits import LimitError
from irconv.registry import Backend
from irconv.runtime.sessions import CannotRunError, Runner

Writer = Callable[[ir.Model, Path], object]


@contextmanager
def artifact(
    label: str,
    backend: Backend,
    model: ir.Model,
    path: Path,
    write: Writer | None = None,
    adapt: Callable[[Runner], Runner] = lambda run: run,
) -> Iterator[Subject]:
    """To show inner tensors, the back end writes the model again, with them as further outputs.

    `write` is what wrote `path`, if that was not `backend.write`. `adapt` makes the artifact take
    and give what `model` does.
    """

    def load(variant: ir.Model) -> Runner:
        place = path
        if variant is not model:
            place = Path(tempfile.mkdtemp(dir=scratch), path.name)
            with events.on_warning(lambda repeated: None):
                (write or backend.write)(variant, place)
        return adapt(backend.open(place))

    with temporary_folder() as scratch:
        yield _Artifact(label, backend, model, path, load)


class _Artifact(Subject):
    def __init__(
        self,
        label: str,
        backend: Backend,
        model: ir.Model,
        path: Path,
        load: Callable[[ir.Model], Runner],
    ) -> None:
        super().__init__(label, model, _guarded(load), access=Access.ANY_GRAPH)
        self._backend, self._path = backend, path

    def read_back(self) -> Subject:
        if (graph := self._backend.read_graph(self._path)) is None:
            return self
        load = _guarded(self._backend.open_graph)
        graph = labelled_like(graph, self.model)
        return Subject(self.label, graph, load, prepare=self.prepare, access=Access.OWN_GRAPH)

    def weights(self) -> Mapping[str, ir.TensorProtocol]:
        with uncopied_unless_source(self._path):
            return self._backend.read_weights(self._path)


def _guarded(load: Callable[[ir.Model], Runner]) -> Callable[[ir.Model], Runner]:
    return as_failure_to_run()(lambda model: as_failure_to_run()(load(model)))


@contextmanager
def as_failure_to_run() -> Iterator[None]:
    try:
        yield
    except (CannotRunError, LimitError):
        raise
    except Exception as error:  # each framework has errors of its own
        raise CannotRunError(f"{type(error).__name__}: {error}") from error
