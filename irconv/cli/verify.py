"""`irconv verify`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from irconv import api, options
from irconv.cli.flags import flags_of
from irconv.cli.progress import progress
from irconv.cli.terminal import describe_coverage, print_table, print_warnings, printable

if TYPE_CHECKING:
    from irconv.commands.verify.verdict import Verdict


@flags_of(
    api.verify,
    *options.CONVERTING,
    weights="A's weights. Default: the file beside it.",
    from_="A's format.",
    dialect="The fork that wrote A.",
    outputs="End A at these tensors or layers.",
    swap_rb="B takes RGB for A's BGR, or the reverse.",
    mean="B itself subtracts this from the image.",
    std="B then divides it by this.",
    expect="What A should give for --sample, at any layer.",
)
def verify(
    a: Annotated[str, typer.Argument(metavar="A", help="The model that is taken to be right.")],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The other one; optional with --expect.")
    ] = None,
    **given: Any,
) -> None:
    """Compare two models, and name the first layer that differs."""
    from irconv.commands.verify.verdict import ModelsDifferError

    try:
        with progress():
            verdict = api.verify(a, b, **given)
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
    print_table([*rows, *describe_coverage(verdict.coverage)])
    for found in verdict.comparisons:
        if found is not verdict.mismatch:
            print(*map(printable, found.describe()), sep="\n  ", flush=True)
