"""What the commands share: their options, their outputs and their exit status."""

import json
import math
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mfgfl.errors import InputError, NotConverged

if TYPE_CHECKING:
    from mfgfl.game.game import Game
    from mfgfl.results.result import Result

BAD_INPUT, NOT_CONVERGED = 2, 3

GameArgument = Annotated[str, typer.Argument(metavar="GAME", help="A game file, or a built-in example's name.")]
ResultArgument = Annotated[Path, typer.Argument(metavar="RESULT.h5", help="A file written with -o.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="TABLE.KEY=VALUE", help="Change a key of the game, to a TOML value or a bare word. Repeatable."
    ),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE.h5", help="Save the result as HDF5.")
]
PlotOption = Annotated[Path | None, typer.Option("--plot", metavar="FILE", help="Draw the result as PNG, PDF or SVG.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]


def run_on_game(
    verb: Callable[["Game"], "Result"],
    source: str,
    assignments: list[str] | None,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
    schedule: Path | None = None,
) -> None:
    """Load the game, check the outputs, run, and write whatever was reached."""
    from mfgfl.cli.next_steps import step_after
    from mfgfl.game.file import load_game
    from mfgfl.game.overrides import parse_assignments

    game = load_game(source, parse_assignments(assignments or ()))
    check_outputs([Path(source), game.data.file if game.data else None], output, plot)
    failure = None
    try:
        result = verb(game)
    except NotConverged as error:
        result, failure = error.result, error
    given = [source, *(f"--set={own}" for own in assignments or ()), *([f"--schedule={schedule}"] if schedule else [])]
    deliver(result, output, plot, as_json, None if failure else step_after(result, given, output))
    if failure:
        print(f"Error: {failure}", file=sys.stderr)
        raise typer.Exit(NOT_CONVERGED)


def check_outputs(inputs: list[Path | None], output: Path | None, plot: Path | None) -> None:
    from mfgfl.output import require_result_path

    if output:
        require_result_path(output)
    if plot:
        from mfgfl.figures.style import require_figure_path

        require_figure_path(plot)
    require_distinct(inputs, [output, plot])


def require_distinct(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    from mfgfl.data.tables.content import is_table, tables_in

    taken = {path.resolve() for path in inputs if path}
    folders = {path for path in taken if os.access(path, os.R_OK) and path.is_dir()}
    taken |= {table.resolve() for folder in folders for table in tables_in(folder)}
    for path in filter(None, outputs):
        if path.resolve().parent in folders and is_table(path.name):
            raise InputError(f"Cannot write {path}: each table in that folder is a client. Choose another folder.")
        if path.resolve() in taken:
            raise InputError(f"Cannot write {path}: this command also reads or writes it. Choose another name.")
        taken.add(path.resolve())


def deliver(result: "Result", output: Path | None, plot: Path | None, as_json: bool, next_step: str | None) -> None:
    """Save, print and draw. The file comes first, since the other two can be had from it."""
    if output:
        try:
            result.save(output)
        except InputError as error:
            kept = rescue(result, output.name)
            print_result(result, as_json, None)
            raise InputError(f"{error}{kept}") from None
        except MemoryError:
            print_result(result, as_json, None)
            raise
    print_result(result, as_json, next_step)
    if output:
        print(f"Wrote {output}", file=sys.stderr)
    if plot:
        from mfgfl.figures.style import save_figure

        save_figure(result.plot(), plot)
        print(f"Wrote {plot}", file=sys.stderr)


def rescue(result: "Result", name: str) -> str:
    """Save elsewhere what could not be saved in its place. Returns a sentence on where, if that worked."""
    with suppress(InputError, OSError):
        path = Path(tempfile.mkdtemp(prefix="mfgfl-"), name)
        result.save(path)
        return f" The result is kept in {path}."
    return ""


def print_result(result: "Result", as_json: bool, next_step: str | None) -> None:
    if as_json:
        print(json.dumps(_finite_or_null(result.summary())))
    else:
        print(*filter(None, [result.report(), next_step]), sep="\n\n")


def _finite_or_null(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite_or_null(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite_or_null(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
