"""The `irconv` command. It imports nothing heavy until a subcommand runs."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

import irconv
from irconv.cli import streams
from irconv.cli.batch import batch
from irconv.cli.convert import convert
from irconv.cli.formats import formats
from irconv.cli.inspect import inspect
from irconv.cli.terminal import print_error, print_warnings
from irconv.cli.transplant import transplant
from irconv.cli.verify import verify
from irconv.concurrency import stopping
from irconv.errors import BUG, InputError, as_input_error

_SUPERVISED = ("convert", "transplant", "verify", "inspect")
"""The commands that run native libraries in their own process. A batch has workers for that."""

app = typer.Typer(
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
    verb = sys.argv[1] if len(sys.argv) > 1 else ""
    if sys.stdout is not sys.__stdout__:  # the process is another program's, such as a notebook's
        sys.exit(_run())
    # Importing a framework makes millions of objects that live on, and collecting them is futile.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    streams.replace_standard_streams()
    stopping.stop_by_exception()
    if verb in _SUPERVISED and hasattr(os, "fork"):
        from irconv.cli.supervisor import supervised

        sys.exit(supervised(lambda: _run_to_exit(verb)))
    sys.exit(_run_to_exit(verb))


def _run_to_exit(verb: str) -> int:
    stdout, state = sys.stdout, stopping.state
    try:
        code = _run()
        stopping.run_to_the_end()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    for number in stopping.stop_signals():  # Python drops its handlers some time before it ends
        signal.signal(number, signal.SIG_IGN)
    if error := streams.lost_output(stdout):
        message = f"stdout cannot be written: {error.strerror}."
        if not (code or state.is_written or verb in ("verify", "batch")):
            print_error(message)  # and it was all that the command had to give
            return InputError.exit_code
        print_warnings([message])
    if state.is_written:
        return 0
    return 128 + state.received if code and state.received else code


def _run() -> int:
    try:
        app(prog_name="irconv")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else BUG
    except Exception as caught:
        if stopping.state.received:  # a library has turned the interrupt into an error of its own
            return 128 + stopping.state.received
        if isinstance(error := as_input_error(caught), irconv.Error):
            print_error(str(error))
            return error.exit_code
        traceback.print_exc()
        print_error("this is a bug in irconv. Please report it with the lines above.")
        return BUG
    return 0
