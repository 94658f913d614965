"""What every verb does around its own work: protect the sources, check, report, put in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from irconv import events
from irconv.checking.checklist import Checklist
from irconv.commands.reproducer import Reproducer
from irconv.errors import InputError, MismatchError
from irconv.files.snapshot import check_unchanged, snapshot
from irconv.files.staging import Staging, check_destination, check_report_destination
from irconv.options import Checking, Writing
from irconv.options.values import Code

if TYPE_CHECKING:
    from irconv.page.document import Page


class Result(Protocol):
    def to_json(self) -> str: ...


@contextmanager
def run_job(
    checking: Checking, writing: Writing, outputs: Sequence[Path | None], force: bool | None
) -> Iterator[Job]:
    """If the block ends well, all that it staged appears at once. `force` is None if no flag."""
    job = None
    try:
        with events.collected_warnings() as warnings, Staging([]) as staging, snapshot():
            job = Job(staging, warnings, checking, writing, list(filter(None, outputs)), force)
            job.sources += filter(None, [checking.sample, checking.expect])
            yield job
            check_unchanged()
    except Exception as error:  # out here, a changed source or a full disk is exit 2 already
        if job:
            job.reproducer.add_to(error, job.checklist.comparisons, job.sources)
        raise


class Job:
    def __init__(
        self,
        staging: Staging,
        warnings: list[str],
        checking: Checking,
        writing: Writing,
        outputs: Sequence[Path],
        force: bool | None,
    ) -> None:
        report = writing.report
        self.reproducer = Reproducer(writing.reproducer, checking, force)
        self.warnings, self.sources = warnings, staging.sources
        self._staging, self._outputs, self._report, self._force = staging, outputs, report, force
        self._wants_page = report is not None and report.suffix.lower() == ".html"
        self.checklist = Checklist(checking.tolerance, with_depth=self._wants_page)
        places = [Path(os.path.realpath(path)) for path in (*outputs, report) if path]
        if report and any(places[-1].is_relative_to(place) for place in places[:-1]):
            raise InputError(
                "--report is inside the output, and needs a file of its own. "
                "A folder gets its report.json anyway."
            )
        if len(set(places)) < len(places):
            raise InputError("-o and --save-recipe each need a file of their own.")

    def protect(self, *sources: object) -> None:
        """Refuse, before more work is done, places where writing would lose these or others."""
        named = (source.module if isinstance(source, Code) else source for source in sources)
        self.sources[:] = dict.fromkeys([*self.sources, *(x for x in named if isinstance(x, Path))])
        for path in self._outputs:
            check_destination(path, self.sources, force=bool(self._force))
        if self._report:
            check_report_destination(self._report, self.sources, force=self._force)
        self.reproducer.check_destinations(
            self.sources, [*self._outputs, *filter(None, [self._report])]
        )

    def stage(self, path: Path) -> Path:
        """A stand-in for an output."""
        return self._staging.add(path, force=bool(self._force))

    @contextmanager
    def stage_at_once(self, path: Path) -> Iterator[Path]:
        """For an output that is wanted even if the rest fails."""
        with Staging(self.sources) as staging:
            yield staging.add(path, force=bool(self._force))

    @contextmanager
    def reporting(
        self, result: Result, page: Callable[[], Page], *, json_on_mismatch: bool = False
    ) -> Iterator[None]:
        """Write `--report` once the block has made its checks. A page shows a mismatch too."""
        if (report := self._report) is None:
            yield
            return

        def write(path: Path) -> None:
            text = page().to_html() if self._wants_page else result.to_json()
            path.write_text(text, encoding="utf-8", errors="replace")

        stand_in = self._staging.add_report(report, force=self._force)
        try:
            yield
        except MismatchError:
            if self._wants_page or json_on_mismatch:
                with Staging(self.sources) as staging:
                    write(staging.add_report(report, force=self._force))
            raise
        write(stand_in)
