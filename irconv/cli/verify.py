"""`irconv verify`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import irconv
from irconv.cli import flags
from irconv.cli.flags import switch, value
from irconv.cli.terminal import print_table, print_warnings, printable, progress

if TYPE_CHECKING:
    from irconv.diffing.verdict import Verdict


def verify(
    a: Annotated[str, typer.Argument(metavar="A", help="The model that is taken to be right.")],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The other one; optional with --expect.")
    ] = None,
    weights: Annotated[Path | None, value("A's weights, unless beside it.", "FILE")] = None,
    weights_key: flags.WeightsKey = None,
    from_: Annotated[str | None, value("A's format.", "FORMAT", "--from")] = None,
    dialect: Annotated[str | None, value("The fork that wrote A.", "NAME")] = None,
    input_shape: flags.InputShape = None,
    outputs: Annotated[str | None, value("End A at these tensors or layers.", "C,D")] = None,
    weights_b: Annotated[Path | None, value("As --weights, for B.", "FILE")] = None,
    weights_key_b: Annotated[str | None, value("As --weights-key, for B.", "KEY")] = None,
    from_b: Annotated[str | None, value("As --from, for B.", "FORMAT")] = None,
    dialect_b: Annotated[str | None, value("As --dialect, for B.", "NAME")] = None,
    input_shape_b: Annotated[
        list[str] | None, value("As --input-shape, for B.", "NAME=1,3,H,W")
    ] = None,
    outputs_b: Annotated[str | None, value("As --outputs, for B.", "C,D")] = None,
    trust: flags.Trust = False,
    untrained: flags.Untrained = False,
    swap_rb: Annotated[
        bool, switch("B takes RGB for A's BGR, or the reverse.", "--swap-rb")
    ] = False,
    mean: Annotated[str | None, value("B itself subtracts this from the image.", "MEAN")] = None,
    std: Annotated[str | None, value("B then divides it by this.", "STD")] = None,
    sample: flags.Sample = None,
    pixels: flags.Pixels = None,
    expect: Annotated[
        Path | None, value("What A should give for --sample, at any layer.", "FILE.npz")
    ] = None,
    tolerance: flags.Tolerance = None,
    report: flags.Report = None,
) -> None:
    """Compare two models, and name the first layer that differs."""
    given = flags.keywords(locals())
    from irconv.diffing.verdict import ModelsDifferError

    try:
        with progress():
            verdict = irconv.verify(**given)
    except ModelsDifferError as error:
        _print(error.verdict)
        raise
    _print(verdict)


def _print(verdict: "Verdict") -> None:
    print_warnings(verdict.warnings)
    rows = [
        (label, f"{facts['format']}, run by {facts['run by']}")
        for label, facts in verdict.models.items()
    ]
    for found in verdict.comparisons:
        rows.append((found.name, f"on {'; '.join(found.samples)}"))
        for x in found.outputs:
            name = x.name if x.name == x.other_name else f"{x.name} (as {x.other_name})"
            rows.append((f"  {name}", x.reason or f"error {x.error:.1e}"))
    rows += [("not checked", f"{check.name}: {check.detail}") for check in verdict.not_checked]
    print_table(rows)
    for found in verdict.comparisons:
        if found is not verdict.mismatch:
            print(*map(printable, found.describe()), sep="\n  ", flush=True)
