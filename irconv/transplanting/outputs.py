"""Where a transplant writes: the output, `--save-recipe` and `--report`. None may be a source."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from irconv.errors import InputError
from irconv.files.staging import Staging, check_destination, check_report_destination
from irconv.options import Code
from irconv.transplanting.options import Transplanting


class Outputs:
    def __init__(self, options: Transplanting) -> None:
        self._options = options
        self._sources: list[Path] = []
        self._staging: Staging | None = None

    def spare(self, *sources: object) -> None:
        """Refuse, before more work is done, places where writing would lose these or others."""
        named = (source.module if isinstance(source, Code) else source for source in sources)
        self._sources += [path for path in named if isinstance(path, Path)]
        options = self._options
        output = None if options.dry_run else options.output
        for path in filter(None, (options.save_recipe, output)):
            check_destination(path, self._sources, force=options.force)
        if options.report:
            check_report_destination(options.report, self._sources, force=options.force)
        places = [path.resolve() for path in (options.save_recipe, output, options.report) if path]
        if len(set(places)) < len(places):
            raise InputError("-o, --report and --save-recipe each need a file of their own.")

    @contextmanager
    def staged(self, path: Path) -> Iterator[Path]:
        """A stand-in for `path`. Those of nested blocks appear together, after the outermost."""
        with ExitStack() as stack:
            if self._staging is None:
                self._staging = stack.enter_context(Staging(self._sources))
                stack.callback(setattr, self, "_staging", None)
            add = self._staging.add_report if path == self._options.report else self._staging.add
            yield add(path, force=self._options.force)


def settle_companions(stand_in: Path, output: Path) -> list[str]:
    """The names of the files that will appear.

    An index of the whole folder, as TensorFlow's `checkpoint` is, stays the user's if there is one.
    """
    for file in stand_in.parent.iterdir():
        if not file.name.startswith(output.name) and output.with_name(file.name).exists():
            file.unlink()
    return sorted(file.name for file in stand_in.parent.iterdir())
