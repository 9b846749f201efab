"""`mfgfl train` and `mfgfl forecast`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfgfl.cli.running import GameArgument, JsonOption, OutputOption, PlotOption, SetOption, check_outputs, run_on_game

if TYPE_CHECKING:
    from mfgfl.results.equilibrium import Equilibrium

ScheduleOption = Annotated[
    Path | None, typer.Option(metavar="RESULT.h5", help="Follow a result's schedule or feedback policy.")
]


def train(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    schedule: ScheduleOption = None,
) -> None:
    """Run the game's federated algorithm."""
    from mfgfl.verbs import train as verb

    result = loaded_schedule(schedule, output, plot)
    run_on_game(lambda loaded: verb.train(loaded, result), game, assignments, output, plot, as_json, schedule)


def forecast(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    schedule: ScheduleOption = None,
    check: Annotated[int, typer.Option(metavar="N", help="Also make N real runs, and test the forecast.")] = 0,
    runs: Annotated[
        int | None,
        typer.Option(metavar="N", help="Real runs, where the closure does not apply. [default: about 10 s of them]"),
    ] = None,
) -> None:
    """Predict the mean and spread of the run that `train` would make."""
    from mfgfl.verbs.forecast import forecast as verb

    result = loaded_schedule(schedule, output, plot)
    run_on_game(
        lambda loaded: verb.forecast(loaded, result, check, runs=runs),
        game,
        assignments,
        output,
        plot,
        as_json,
        schedule,
    )


def loaded_schedule(schedule: Path | None, output: Path | None, plot: Path | None) -> "Equilibrium | None":
    from mfgfl.results.loading import load_equilibrium

    check_outputs([schedule], output, plot)
    return load_equilibrium(schedule) if schedule else None
