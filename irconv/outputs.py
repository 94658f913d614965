"""Where a conversion writes: the output, `--report` and `--dump-passes`. None may be a source."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from irconv import page
from irconv.errors import InputError, MismatchError
from irconv.files.names import utf8_name
from irconv.files.ownership import folder_digests
from irconv.files.staging import Staging, check_destination, check_report_destination, staged_report
from irconv.options import Writing
from irconv.report import FILE_NAME, Report
from irconv.rewriting import prepare_dump
from irconv.verification.depth import Profile, profiling

if TYPE_CHECKING:
    from irconv.conversion import Conversion


class Outputs(Staging):
    """The output and the report appear together, when the block ends well."""

    def __init__(self, options: Writing) -> None:
        super().__init__([])
        self._options = options
        self._path: Path
        self._report: Path | None = None
        self._profiles: list[Profile] = []

    def spare(self, *sources: object) -> None:
        """Refuse, before more work is done, places where writing would lose these or others."""
        paths = (source for source in sources if isinstance(source, Path))
        self.sources[:] = list(dict.fromkeys([*self.sources, *paths]))
        output, report = self._options.output, self._options.report
        check_destination(output, self.sources, force=self._options.force)
        if report and self._is_in_output(report):
            raise InputError("--report lies in the output. A folder gets its report.json anyway.")
        if report:
            check_report_destination(report, self.sources, force=self._options.force)

    def dump_folder(self) -> Path | None:
        if (folder := self._options.dump_passes) is None:
            return None
        if self._is_in_output(folder):
            raise InputError("--dump-passes lies in the output. Choose a folder beside it.")
        if any(source.resolve().parent == folder.resolve() for source in self.sources):
            raise InputError("--dump-passes names the source's folder. Choose another.")
        prepare_dump(folder, force=self._options.force)
        return folder

    def stage(self) -> Path:
        """A stand-in for the output."""
        options = self._options
        if options.report:
            self._report = self.add_report(options.report, force=options.force)
            if page.is_page(options.report):
                self._profiles = self.enter_context(profiling())
        self._path = self.add(options.output, force=options.force)
        return self._path

    @contextmanager
    def reporting(self, report: Report, conversion: Conversion) -> Iterator[None]:
        """Write the report once the block has made its checks."""
        if self._report and page.is_page(self._report):
            with self._page(report, conversion, self._report):
                yield
        else:
            yield
        if conversion.backend.is_folder:
            report.sha256 = folder_digests(self._path)
            (self._path / FILE_NAME).write_text(report.to_json(), encoding="utf-8")
        else:
            name = self._options.output.name
            report.files = [name if file == utf8_name(name) else file for file in report.files]
        if self._report and not page.is_page(self._report):
            self._report.write_text(report.to_json(), encoding="utf-8")

    @contextmanager
    def _page(self, report: Report, conversion: Conversion, stand_in: Path) -> Iterator[None]:
        """After a mismatch there is no output to wait for, so the page appears at once."""
        from irconv.page.conversion import page_of

        def write(path: Path, mismatch: MismatchError | None) -> None:
            found = page_of(report, conversion, self._options.output, self._profiles, mismatch)
            path.write_text(found.to_html(), encoding="utf-8", errors="replace")

        assert self._options.report is not None
        try:
            yield
        except MismatchError as mismatch:
            with staged_report(
                self._options.report, self.sources, force=self._options.force
            ) as path:
                write(path, mismatch)
            raise
        write(stand_in, None)

    def _is_in_output(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._options.output.resolve())
