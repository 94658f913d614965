"""`irconv inspect`"""

import threading
import webbrowser
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from irconv import api, options
from irconv.cli.flags import Source, flags_of
from irconv.cli.progress import progress
from irconv.cli.terminal import (
    describe_port,
    format_shape,
    print_table,
    print_warnings,
    printable,
)

if TYPE_CHECKING:
    from irconv.commands.inspect import Inspection


@flags_of(api.inspect, options.Reading)
def inspect(
    source: Source,
    *,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    netron: Annotated[bool, typer.Option("--netron", help="Open the IR in netron.")] = False,
    **given: Any,
) -> None:
    """Show a model's inputs, outputs and layers, and which targets can take it."""
    from irconv.commands import viewing

    if netron:
        viewing.require_netron()
    with progress():
        found = api.inspect(source, **given)
    if json:
        print(found.to_json(), end="")
    else:
        _print(found)
    if netron:
        with viewing.serve(found.model) as address, suppress(KeyboardInterrupt):
            print(f"netron is at {address}. Press Ctrl-C to stop it.", flush=True)
            webbrowser.open(address)
            threading.Event().wait()


def _print(found: "Inspection") -> None:
    print_warnings(found.warnings)
    rows = [
        (key, ", ".join(v) if isinstance(v, list) else str(v)) for key, v in found.source.items()
    ]
    rows += [("input", describe_port(port)) for port in found.inputs]
    rows += [("output", describe_port(port)) for port in found.outputs]
    print_table(rows)
    print()
    (_print_layers if found.layers else _print_tensors)(found)
    by_obstacle: dict[str | None, list[str]] = {}
    for target, obstacle in found.targets.items():
        by_obstacle.setdefault(obstacle, []).append(target)
    for obstacle, targets in by_obstacle.items():
        reason = f": {printable(obstacle)}".replace("\n", "\n  ") if obstacle else "."
        print(f"\n{'Not for' if obstacle else 'Can go to'} {', '.join(targets)}{reason}")


def _print_layers(found: "Inspection") -> None:
    def count(number: int | None) -> str:
        return "?" if number is None else f"{number:,}" if number else ""

    rows = [
        (
            x.name,
            " ".join(x.operators),
            format_shape(x.shape),
            count(x.parameters),
            count(x.multiply_adds),
        )
        for x in found.layers
    ]
    costs = [layer.multiply_adds for layer in found.layers]
    parameters = sum(layer.parameters for layer in found.layers)
    total = count(None if None in costs else sum(filter(None, costs)))
    head = ("layer", "operators", "shape", "parameters", "multiply-adds")
    print_table([head, *rows, ("total", "", "", count(parameters), total)], numbers=2)


def _print_tensors(found: "Inspection") -> None:
    rows = [("tensor", "type", "shape", "minimum", "maximum", "NaN", "infinite")]
    for x in found.tensors:
        low, high = ("" if bound is None else f"{bound:.4g}" for bound in (x.minimum, x.maximum))
        nans, infinities = (f"{count:,}" if count else "" for count in (x.nans, x.infinities))
        rows.append((x.name, x.dtype, format_shape(x.shape), low, high, nans, infinities))
    print_table(rows, numbers=4)
