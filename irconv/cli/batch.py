"""`irconv batch`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from irconv import api, options
from irconv.cli.flags import flags_of
from irconv.cli.progress import progress
from irconv.cli.terminal import print_error, print_table, print_warnings, printable

if TYPE_CHECKING:
    from irconv.commands.batch.summary import Summary


@flags_of(api.batch, options.Batching, options.Checking)
def batch(
    source: Annotated[
        Path, typer.Argument(metavar="MANIFEST|FOLDER", help="A .toml file, or a folder of models.")
    ],
    **given: Any,
) -> None:
    """Convert many models. A second run skips what is up to date."""
    with progress():
        summary = api.batch(source, **given)
    _print(summary)
    raise typer.Exit(summary.exit_code)


def _print(summary: "Summary") -> None:
    rows = [("output", "status", "error", "not checked", "seconds")]
    for job in summary.jobs:
        error = "" if job.error is None else f"{job.error:.1e}"
        seconds = f"{job.seconds:.1f}" if job.status == "converted" else ""
        rows.append((job.output, job.status, error, str(len(job.not_checked) or ""), seconds))
    print_table(rows, numbers=3)
    counts = Counter(job.status for job in summary.jobs)
    print("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))
    for reason in dict.fromkeys(reason for job in summary.jobs for reason in job.not_checked):
        print(f"not checked: {printable(reason)}")
    fresh = [job for job in summary.jobs if job.status == "converted"]
    print_warnings(
        [*summary.warnings, *(f"{job.output}: {w}" for job in fresh for w in job.warnings)]
    )
    for job in summary.jobs:
        if job.exit_code:
            print_error(f"{job.output}: {job.message}")
