"""Where a transplant writes: the output, `--save-recipe` and `--report`. None may be a source."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from irconv.files.staging import check_destination, staged
from irconv.options import Code
from irconv.transplanting.options import Transplanting


class Outputs:
    def __init__(self, options: Transplanting) -> None:
        self._options = options
        self._sources: list[Path] = []

    def spare(self, *sources: object) -> None:
        """Refuse, before more work is done, places where writing would lose these or others."""
        named = (source.module if isinstance(source, Code) else source for source in sources)
        self._sources += [path for path in named if isinstance(path, Path)]
        options = self._options
        output = None if options.dry_run else options.output
        for path in filter(None, (options.save_recipe, output, options.report)):
            check_destination(path, self._sources, force=self._may_replace(path))

    def staged(self, path: Path) -> AbstractContextManager[Path]:
        return staged(path, self._sources, force=self._may_replace(path))

    def _may_replace(self, path: Path) -> bool:
        return self._options.force or path == self._options.report


def settle_companions(stand_in: Path, output: Path) -> list[str]:
    """The names of the files that will appear.

    An index of the whole folder, as TensorFlow's `checkpoint` is, stays the user's if there is one.
    """
    for file in stand_in.parent.iterdir():
        if not file.name.startswith(output.name) and output.with_name(file.name).exists():
            file.unlink()
    return sorted(file.name for file in stand_in.parent.iterdir())
