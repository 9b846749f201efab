"""The `mfgfl` command."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from mfgfl.cli.baselines import baselines
from mfgfl.cli.export import export
from mfgfl.cli.running import BAD_INPUT
from mfgfl.cli.solve import compare, solve
from mfgfl.cli.sweep import sweep
from mfgfl.cli.train import forecast, train
from mfgfl.cli.viewing import examples, plot, show
from mfgfl.errors import InputError
from mfgfl.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

for command in (solve, compare, train, forecast, baselines, export, sweep, show, plot, examples):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mfgfl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Federated learning as a mean-field game."""


def main(arguments: list[str] | None = None) -> None:
    atexit.register(gc.freeze)  # Collecting Numba's objects on the way out would take a fifth of a short command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="mfgfl")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:  # Typer's silent answer to Ctrl-C.
            print("Interrupted. No existing file was damaged.", file=sys.stderr)
        raise
