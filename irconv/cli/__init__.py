"""The `irconv` command. It imports nothing heavy until a subcommand runs."""

from __future__ import annotations

import atexit
import gc
import io
import signal
import sys
import traceback
from typing import Annotated

import typer

import irconv
from irconv.cli.batch import batch
from irconv.cli.convert import convert
from irconv.cli.formats import formats
from irconv.cli.inspect import inspect
from irconv.cli.terminal import printable
from irconv.cli.transplant import transplant
from irconv.cli.verify import verify

BUG = 3

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(convert)
app.command()(transplant)
app.command()(verify)
app.command()(inspect)
app.command()(batch)
app.command()(formats)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"irconv {irconv.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Convert trained neural networks between frameworks, and prove that they compute the same."""


def main() -> None:
    # Importing a framework makes millions of objects that live on, and collecting them is futile.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the locale cannot spell
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leave by an exception when terminated, so that a half-written output is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="irconv")
    except irconv.Error as error:
        print("error:", printable(str(error)).replace("\n", "\n  "), file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception:
        traceback.print_exc()
        print(
            "error: this is a bug in irconv. Please report it with the lines above.",
            file=sys.stderr,
        )
        sys.exit(BUG)
