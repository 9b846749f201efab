"""`mfgfl train`"""

from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import GameArgument, JsonOption, OutputOption, PlotOption, SetOption, check_outputs, run_on_game


def train(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    schedule: Annotated[
        Path | None, typer.Option(metavar="RESULT.h5", help="Replay a result's schedule or feedback policy.")
    ] = None,
) -> None:
    """Run the game's federated algorithm."""
    from mfgfl.results.loading import load_equilibrium
    from mfgfl.verbs import train as verb

    check_outputs([schedule], output, plot)
    result = load_equilibrium(schedule) if schedule else None
    run_on_game(lambda loaded: verb.train(loaded, result), game, assignments, output, plot, as_json)
