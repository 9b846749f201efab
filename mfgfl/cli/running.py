"""What the commands share: their options, their outputs, and the next step with which a report ends."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfgfl.errors import InputError, Interrupted, NotConverged

if TYPE_CHECKING:
    from mfgfl.game.game import Game
    from mfgfl.results.result import Result

BAD_INPUT = 2
NOT_CONVERGED = 3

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
    game = checked_game(source, assignments, output, plot)
    try:
        result = verb(game)
    except NotConverged as failure:
        deliver(failure.result, output, plot, as_json, None)
        print(f"Error: {failure}", file=sys.stderr)
        raise typer.Exit(NOT_CONVERGED) from None
    except Interrupted as stop:
        _keep_best_so_far(stop.result, output)
        raise
    given = [source, *(f"--set={own}" for own in assignments or ())]
    if schedule:
        given.append(f"--schedule={schedule}")
    deliver(result, output, plot, as_json, _step_after(result, given, output))


def checked_game(source: str, assignments: list[str] | None, output: Path | None, plot: Path | None) -> "Game":
    """Load the game, and refuse outputs that cannot be written or would replace its files."""
    from mfgfl.game.file import load_game
    from mfgfl.game.overrides import parse_assignments

    game = load_game(source, parse_assignments(assignments or ()))
    check_outputs([Path(source), game.data.file if game.data else None], output, plot)
    return game


def _keep_best_so_far(result: "Result", output: Path | None) -> None:
    """Save an interrupted search's result, but never over an existing file, which may hold a finished one."""
    if output and not output.exists():
        result.save(output)
        where = f" The result is kept in {output}."
    else:
        where = rescue(result, output.name if output else "plan.h5")
    print(f"The search stopped at its best plan so far, which is marked as not converged.{where}", file=sys.stderr)


def check_outputs(inputs: list[Path | None], output: Path | None, plot: Path | None) -> None:
    from mfgfl.output import require_result_path

    if output:
        require_result_path(output)
    if plot:
        from mfgfl.figures.style import require_figure_path

        require_figure_path(plot)
    require_distinct(inputs, [output, plot])


def require_distinct(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Refuse an output that would replace an input or another output, or add a client to a folder of tables."""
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


def deliver(result: "Result", output: Path | None, plot: Path | None, as_json: bool, advice: str | None) -> None:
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
    print_result(result, as_json, advice)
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


def print_result(result: "Result", as_json: bool, advice: str | None) -> None:
    if as_json:
        # Standard JSON has no NaN or infinity, so they become null.
        print(json.dumps(json.loads(json.dumps(result.summary()), parse_constant=lambda _: None)))
    else:
        print(*filter(None, [result.report(), advice]), sep="\n\n")


def next_step(purpose: str, *arguments: str | Path) -> str:
    return f"To {purpose}: mfgfl {shlex.join(map(str, arguments))}"


def _step_after(result: "Result", game: list[str], saved: Path | None) -> str:
    """The command to suggest after a result. `game` holds the arguments that gave the game and any schedule."""
    from mfgfl.results.comparison import Comparison
    from mfgfl.results.equilibrium import ScheduleEquilibrium
    from mfgfl.results.feedback import FeedbackEquilibrium
    from mfgfl.results.forecast import Forecast
    from mfgfl.results.training_run import TrainingRun
    from mfgfl.results.tuned import Tuned

    if isinstance(result, Tuned) and saved:
        return next_step("run the recommendation", "train", *game, "--schedule", saved)
    if isinstance(result, Tuned):
        return next_step("keep the recommendation for `train` and `export`", "tune", *game, "-o", "tuned.h5")
    if isinstance(result, ScheduleEquilibrium) and saved:
        return next_step("test these rates against tuned optimisers", "baselines", saved)
    if isinstance(result, ScheduleEquilibrium):
        return next_step("keep these rates for `baselines` and `export`", "solve", *game, "-o", "plan.h5")
    if isinstance(result, FeedbackEquilibrium):
        return next_step("check the density against particles and FedAvg", "compare", *game)
    if isinstance(result, TrainingRun):
        return next_step("see how much this run varies from seed to seed", "forecast", *game)
    if isinstance(result, Forecast) and not result.check:
        return next_step("test this against real runs", "forecast", *game, "--check", "1000")
    if isinstance(result, Comparison) and saved:
        return next_step("see the density and the samples", "plot", saved, "--kind", "clouds")
    if isinstance(result, Comparison):
        return next_step("forecast a real run of this federation", "forecast", *game)
    return next_step("choose the local steps", "sweep", *game, "--verb=forecast", "--over=training.local_steps=1,5,20")
