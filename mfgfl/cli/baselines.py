"""`mfgfl baselines`"""

from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import (
    JsonOption,
    OutputOption,
    PlotOption,
    ResultArgument,
    SetOption,
    check_outputs,
    deliver,
)


def baselines(
    path: ResultArgument,
    game: Annotated[
        str | None, typer.Option("--game", metavar="GAME", help="Train on this game. [default: the result's own]")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Fresh runs of each contender.")] = 20,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test a result's rates in training against tuned baselines."""
    from mfgfl.cli.next_steps import next_step
    from mfgfl.game.file import load_game
    from mfgfl.game.overrides import parse_assignments
    from mfgfl.results.loading import load_equilibrium
    from mfgfl.verbs.baselines import baselines as verb

    result, changes = load_equilibrium(path), parse_assignments(assignments or ())
    changed = load_game(game, changes) if game else result.game.updated(changes) if changes else None
    tables = [one.data.file for one in (result.game, changed) if one and one.data]
    check_outputs([path, Path(game) if game else None, *tables], output, plot)
    report = verb.baselines(result, changed, seeds)
    step = next_step("export the rates, if the verdict favours them", "export", path, "-o", "rates.json")
    deliver(
        report, output, plot, as_json, step if result.engine == "schedule" else next_step("draw them", "plot", path)
    )
