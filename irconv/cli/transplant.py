"""`irconv transplant`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import irconv
from irconv import api, options
from irconv.cli.flags import Source, flags_of
from irconv.cli.progress import progress
from irconv.cli.terminal import (
    describe_check,
    describe_coverage,
    print_labelled,
    print_table,
    print_warnings,
)

if TYPE_CHECKING:
    from irconv.commands.transplant.report import TransplantReport


@flags_of(
    api.transplant,
    *options.CONVERTING,
    options.Transplanting,
    output="The file to write.",
    to="The format, if OUT or MODEL does not imply it.",
    into_weights="MODEL's weights, for the layers that stay as they are.",
)
def transplant(
    source: Source,
    into: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Your model: net.py:Net, .keras, .h5, .prototxt, a checkpoint."
        ),
    ] = None,
    **given: Any,
) -> None:
    """Put a model's weights into your own model of the same network, and check the result."""
    output = given["output"]
    try:
        with progress(output):
            result = api.transplant(source, into, **given)
    except irconv.Error as error:
        if error.report:
            _print_mapping(error.report)
        raise
    _print_mapping(result)
    if result.files:
        print(f"Wrote {output} ({result.source['format']} to {result.target})")
    print_labelled([*map(describe_check, result.checks), *describe_coverage(result.coverage)])


def _print_mapping(report: "TransplantReport") -> None:
    print_warnings(report.warnings)
    filled = [[" ", x.layer, f"<- {x.source}", ", ".join(x.changes)] for x in report.filled]
    for title, rows in (
        (f"Filled, matched by {report.matched_by}", filled),
        ("Left as it was", [[" ", entry.name, entry.reason] for entry in report.left]),
        ("Dropped", [[" ", entry.name, entry.reason] for entry in report.dropped]),
    ):
        print(f"{title}:" if rows else f"{title}: nothing")
        print_table(rows)
