"""The `mfgfl` command."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from mfgfl.cli.baselines import baselines
from mfgfl.cli.export import export
from mfgfl.cli.running import BAD_INPUT
from mfgfl.cli.solve import compare, solve
from mfgfl.cli.streams import forgiving_streams
from mfgfl.cli.sweep import sweep
from mfgfl.cli.train import forecast, train
from mfgfl.cli.viewing import examples, plot, show
from mfgfl.errors import InputError, is_out_of_memory
from mfgfl.signals import CTRL_C, stopping_on
from mfgfl.version import __version__
from mfgfl_solvers.runtime.errors import CompilerDisabled

INTERRUPTED = 128 + signal.SIGINT
_OUT_OF_MEMORY = (
    "The memory ran out. No existing file was damaged. Allow the process more (see `ulimit -v`), or set MFGFL_MAX_GB "
    "to what it may use, so that work too large is refused with what to change."
)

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
    from mfgfl.limits import require_room_for_libraries

    require_room_for_libraries()


def main(arguments: list[str] | None = None) -> None:
    atexit.register(gc.freeze)  # Collecting Numba's objects on the way out would take a fifth of a short command.
    try:
        with forgiving_streams():
            status = _run(arguments)
    except InputError as error:
        with forgiving_streams():
            status = _refuse(error)
    sys.exit(status)


def _run(arguments: list[str] | None) -> int:
    status = 0
    try:
        with stopping_on(CTRL_C):
            app(arguments, prog_name="mfgfl")
    except SystemExit as stop:
        status = int(stop.code or 0)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except (InputError, CompilerDisabled) as error:
        status = _refuse(error)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        status = _refuse(_OUT_OF_MEMORY)
    if status == INTERRUPTED:
        print("Interrupted. No existing file was damaged.", file=sys.stderr)
    return status


def _refuse(reason: Exception | str) -> int:
    print(f"Error: {reason}", file=sys.stderr)
    return BAD_INPUT
