"""What a frontend and a back end are, and how they are found: by entry point."""

from __future__ import annotations

import importlib.util
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from os.path import lexists
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from irconv import events
from irconv.concurrency.turns import take_turn
from irconv.errors import InputError
from irconv.files.diagnose import require_model_file
from irconv.files.snapshot import probing
from irconv.graph import Layout
from irconv.options import Reading
from irconv.options.values import Precision

if TYPE_CHECKING:
    import onnx_ir as ir

    from irconv.graph.read import Array
    from irconv.report import Report
    from irconv.runtime.sessions import Runner

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")

Pass = Callable[["ir.Model"], object]


@dataclass
class Imported:
    """What a frontend read."""

    model: ir.Model
    files: Sequence[Path] = ()
    """Every file that was read, the main one first. None of them may be overwritten."""
    details: dict[str, str] = field(default_factory=dict)
    """Facts for the report, such as the dialect."""
    reference: Callable[[ir.Model], Runner] | None = None
    """Starts the source in its own framework, with the ports of the given, perhaps cut, IR."""
    advice: str = ""
    """For weights alone: how else the user may come by their graph."""
    traceable: Collection[str] | None = None
    """The tensors that `reference` can show, if not all of the IR's."""
    is_thread_safe: bool = False
    """Whether `reference` may run in a thread of its own while a back end writes."""
    own_graph: Callable[[ir.Model], ir.Model] | None = None
    """If the source is ONNX: a copy of it as it was written, with the ports of the given IR."""


@dataclass
class Written:
    """What a back end wrote."""

    input_names: Sequence[str]
    output_names: Sequence[str]
    needs_source: bool = False
    """Whether the artifact loads only after its model.py has been imported."""
    places: Mapping[str, str] = field(default_factory=dict)
    """For a target that trains: the layer or module that holds each of the graph's layers."""


@dataclass(frozen=True)
class Reduction:
    """What `--precision` asks of a back end."""

    precision: Precision
    feeds: Callable[[], Sequence[Sequence[Array]]]
    """Gives typical inputs, in the order and layout of the model's ports."""
    kept: Collection[str] = ()
    """The layers that `--keep-float` names."""
    is_integer_only: bool = False
    """Whether no other layer may compute in floats."""


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Refuse, with the pip command, unless the modules are installed. Imports none.

    The caller is about to use them, and so waits until no other thread does.
    """
    take_turn()
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise InputError(
            f"{purpose} needs {' and '.join(missing)}, which the base install leaves out.\n"
            f'In the irconv folder, run: pip install ".[{extra}]"'
        )


class Format(ABC):
    name: ClassVar[str]
    """The word after `--from` or `--to`, which is also the name of the entry point."""
    description: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()


class Frontend(Format):
    dialects: ClassVar[tuple[str, ...]] = ()
    takes_weights_key: ClassVar[bool] = False
    takes_task: ClassVar[bool] = False
    """Whether `--task` and `--kv-cache` apply."""

    def is_model(self, path: Path) -> bool:
        """Whether a batch that comes across this file or folder of ours should convert it."""
        return True

    def is_weights(self, path: Path) -> bool:
        """Whether a file of ours holds the weights for a description in another file."""
        return False

    def companions(self, path: Path) -> Sequence[Path]:
        """The files that this model names as its own. A batch takes none of them for a model."""
        return ()

    @abstractmethod
    def recognises(self, source: object) -> bool:
        """Whether this file, by its content, or this live model is ours. Imports no framework."""

    @abstractmethod
    def read(self, options: Reading) -> Imported:
        """Translate the source, with `options.input_shapes` applied to its inputs.

        A layer that cannot be translated becomes `Builder.refuse`, so that it can be cut off.
        """

    def read_weights(self, options: Reading) -> Imported | None:
        """The weights alone, under the file's own names, of a source that `read` gives a graph."""
        return None

    def sole_file(self, options: Reading) -> Path:
        """The source, for a format whose one file holds the weights."""
        if not isinstance(options.source, Path):
            raise InputError(f"A {type(options.source).__name__} is no {self.name} file.")
        if options.weights:
            raise InputError(f"{options.source} holds the weights itself. Leave out --weights.")
        return options.source


class Backend(Format):
    is_folder: ClassVar[bool] = False
    layout: ClassVar[Layout | None] = None
    """The default layout of image inputs and outputs; None keeps the source's."""
    channels_last: ClassVar[frozenset[str]] = frozenset()
    """The operators that the target runs channels-last."""
    takes_opset: ClassVar[bool] = False
    precisions: ClassVar[tuple[Precision, ...]] = ()
    """Those that `write_reduced` takes."""
    engines: ClassVar[tuple[str, ...]] = ()
    """The words after `--engine`, the default first."""
    is_for_generation: ClassVar[bool] = False
    """Whether it writes a Hugging Face model in the parts that generation runs."""
    is_trainable: ClassVar[bool] = False
    """Whether it writes a model's structure, and what it does in training."""
    is_thread_safe: ClassVar[bool] = False
    """Whether `write` may run in a thread of its own while a source runs in its framework."""
    code_is_a_copy: ClassVar[bool] = False
    """Whether the artifact holds the model twice: as data, and as a model.py for `build`."""

    def with_engine(self, engine: str | None) -> Backend:
        """The back end that writes this target by one of `engines`."""
        return self

    def check_installed(self, *, verify: bool) -> None:
        """Refuse, before any work is done, if writing or running the artifact needs an extra."""

    def first_passes(self) -> Sequence[Pass]:
        """Those that run before the graph is tidied, to keep what that would remove."""
        return ()

    def passes(self) -> Sequence[Pass]:
        """The rewrites that fit a graph to this target. They run just before the layout sweep."""
        return ()

    def check_model(self, model: ir.Model) -> None:
        """Raise what `write` would for a model that it cannot take. May change the model."""

    @abstractmethod
    def write(self, model: ir.Model, path: Path) -> Written:
        """Create `path`, and any companion beside it. Leaves `model` as it is."""

    def write_reduced(self, model: ir.Model, path: Path, reduction: Reduction) -> Written:
        """As `write`, in one of `precisions`. For int8, `model` is quantised already."""
        return self.write(model, path)

    @abstractmethod
    def open(self, path: Path) -> Runner:
        """Load the artifact from disk, as its user would."""

    def read_weights(self, path: Path) -> Mapping[str, ir.TensorProtocol]:
        """The tensors that the artifact holds, mapped, under any names and in any order of axes."""
        return {}

    def read_graph(self, path: Path) -> ir.Model | None:
        """The artifact's own graph, if it is ONNX: with mapped weights, and no pass applied."""
        return None

    def open_graph(self, model: ir.Model) -> Runner:
        """Load what `read_graph` gave, or a piece of it, as `open` loads the artifact."""
        raise NotImplementedError

    def build(self, path: Path) -> object:
        """With `code_is_a_copy`: the live model that the artifact's code gives."""
        raise NotImplementedError

    def usage(self, path: Path, report: Report) -> str:
        """The lines of Python that load the artifact as `model`."""
        return ""


def frontends() -> dict[str, Frontend]:
    return installed("irconv.frontends")


def backends() -> dict[str, Backend]:
    return installed("irconv.backends")


def installed(group: str) -> dict[str, Any]:
    found = {}
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        try:
            found[entry.name] = entry.load()()
        except Exception as error:  # one broken plug-in must not take the other formats with it
            events.warn(f"The format {entry.name} ({entry.value}) does not load: {error!r}")
    return found


def find_frontend(options: Reading) -> Frontend:
    """The frontend that `--from` names, else the one that knows the content, else the suffix."""
    known, source = frontends(), options.source
    names = ", ".join(sorted(known))
    if isinstance(source, Path) and _is_hub_name(source, known.values()):
        raise InputError(
            f"{source} does not exist.\nFor the model on the Hugging Face hub, write hf:{source}"
        )
    for path in source, options.weights:
        if isinstance(path, Path):
            require_model_file(path)
    if options.format:
        if options.format not in known:
            raise InputError(f"--from {options.format} is no format. Choose from {names}.")
        return known[options.format]
    with probing():
        for frontend in known.values():
            if frontend.recognises(source):
                return frontend
    if not isinstance(source, Path):
        raise InputError(f"irconv cannot read a {type(source).__name__}. It reads {names}.")
    # The file is damaged, and the frontend of its suffix can best say how.
    for frontend in known.values():
        if source.suffix.lower() in frontend.suffixes:
            return frontend
    raise InputError(
        f"{source} is in none of the formats that irconv reads ({names}).\n"
        "If it is in one, name it with --from to learn what is wrong with the file."
    )


def _is_hub_name(path: Path, known: Collection[Frontend]) -> bool:
    is_file_name = any(path.suffix.lower() in frontend.suffixes for frontend in known)
    return bool(_HUB_NAME.fullmatch(path.as_posix())) and not (is_file_name or lexists(path))


def find_backend(target: str | None, output: Path) -> Backend:
    """The back end that `--to` names, else the one that the output's suffix tells."""
    known = backends()
    names = ", ".join(sorted(known))
    if target:
        if target not in known:
            raise InputError(f"--to {target} is no target. Choose from {names}.")
        return known[target]
    for backend in known.values():
        if output.suffix.lower() in backend.suffixes:
            return backend
    raise InputError(f"The name {output} does not imply a target. Give --to, one of {names}.")
