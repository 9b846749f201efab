"""The `mfgfl` command: its subcommands, its exit status, and output streams that never raise."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Annotated, Any, TextIO

import typer

from mfgfl.cli.game_commands import compare, forecast, solve, sweep, train, tune
from mfgfl.cli.result_commands import baselines, examples, export, plot, show
from mfgfl.cli.running import BAD_INPUT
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

for command in (tune, solve, compare, train, forecast, baselines, export, sweep, show, plot, examples):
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
        with _forgiving_streams():
            status = _run(arguments)
    except InputError as error:
        with _forgiving_streams():
            status = _refuse(error)
    sys.exit(status)


def _run(arguments: list[str] | None) -> int:
    """Run the command, and return its exit status."""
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


@contextmanager
def _forgiving_streams() -> Iterator[None]:
    """Keep a closed pipe or a full disk from stopping the work, and raise afterwards if output was lost.

    A reader that left early, as `head` does, is no error.
    """
    output = _forgiving(sys.stdout)
    with redirect_stdout(output), redirect_stderr(_forgiving(sys.stderr)):
        yield
    failure = getattr(getattr(output, "buffer", None), "failure", None)
    if failure and not isinstance(failure, BrokenPipeError):
        raise InputError(f"Cannot write to standard output: {failure.strerror}.")


def _forgiving(stream: TextIO | None) -> TextIO:
    if stream is None:  # The process began with it closed.
        return io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    return io.TextIOWrapper(_ForgivingBytes(stream.buffer), stream.encoding, "backslashreplace", write_through=True)


class _ForgivingBytes(io.BytesIO):
    def __init__(self, target: Any) -> None:
        self._target = target
        self.failure: OSError | None = None

    def isatty(self) -> bool:
        return bool(self._target.isatty())

    def fileno(self) -> int:
        return int(self._target.fileno())

    def write(self, content: Any) -> int:
        try:
            self._target.write(content)
            self._target.flush()
        except OSError as error:
            self.failure = error
            # Python would fail again on its way out, when it flushes what is left.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
        return len(content)
