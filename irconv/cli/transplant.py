"""`irconv transplant`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import irconv
from irconv.cli import flags
from irconv.cli.flags import switch, value
from irconv.cli.terminal import (
    describe_check,
    print_labelled,
    print_table,
    print_warnings,
    progress,
)

if TYPE_CHECKING:
    from irconv.transplanting.report import TransplantReport


def transplant(
    source: flags.Source,
    into: Annotated[
        str | None, value("Your model: net.py:Net, .keras, .h5, .prototxt, a checkpoint.", "MODEL")
    ] = None,
    output: Annotated[Path | None, value("The file to write.", "OUT", "-o", "--output")] = None,
    recipe: Annotated[Path | None, value("What cannot be derived.", "NAME|FILE")] = None,
    to: Annotated[str | None, value("The format, unless OUT or MODEL tells it.", "FORMAT")] = None,
    weights: flags.Weights = None,
    weights_key: flags.WeightsKey = None,
    from_: flags.From = None,
    dialect: flags.Dialect = None,
    input_shape: flags.InputShape = None,
    inputs: flags.Inputs = None,
    outputs: flags.Outputs = None,
    into_weights: Annotated[
        Path | None, value("MODEL's weights, for the layers that stay as they are.", "FILE")
    ] = None,
    into_shape: Annotated[
        list[str] | None, value("The shape of an input of MODEL.", "NAME=1,3,H,W[:TYPE]")
    ] = None,
    trust: flags.Trust = False,
    untrained: flags.Untrained = False,
    swap_rb: flags.SwapRb = False,
    fuse_bn: flags.FuseBn = False,
    partial: Annotated[bool, switch("Allow layers to stay unfilled.", "--partial")] = False,
    dry_run: Annotated[bool, switch("Show the mapping, and write no model.", "--dry-run")] = False,
    save_recipe: Annotated[Path | None, value("Write the mapping as a recipe.", "FILE")] = None,
    no_verify: flags.NoVerify = False,
    sample: flags.Sample = None,
    expect: flags.Expect = None,
    pixels: flags.Pixels = None,
    tolerance: flags.Tolerance = None,
    report: Annotated[Path | None, value("Write the report here.", "FILE.json")] = None,
    force: flags.Force = False,
) -> None:
    """Put a model's weights into your own model of the same network, and check the result."""
    given = flags.keywords(locals())
    try:
        with progress(output):
            result = irconv.transplant(**given)
    except irconv.Error as error:
        if error.report:
            _print_mapping(error.report)
        raise
    _print_mapping(result)
    if result.files:
        print(f"Wrote {output} ({result.source['format']} to {result.target})")
    print_labelled(map(describe_check, result.checks))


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
