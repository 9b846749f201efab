"""`mfgfl sweep`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mfgfl.cli.running import (
    NOT_CONVERGED,
    GameArgument,
    JsonOption,
    PlotOption,
    SetOption,
    check_outputs,
    deliver,
)
from mfgfl.cli.solve import ParticlesOption, ReplicasOption
from mfgfl.cli.train import ScheduleOption, loaded_schedule


def sweep(
    game: GameArgument,
    over: Annotated[
        list[str],
        typer.Option(metavar="TABLE.KEY=A,B,C", help="A key of the game and its values. Repeat it for up to 16 keys."),
    ],
    assignments: SetOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.h5", help="Save the runs, and reuse those already saved."),
    ] = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    verb: Annotated[str, typer.Option(metavar="solve|compare|train|forecast", help="What each run does.")] = "solve",
    particles: ParticlesOption = None,
    replicas: ReplicasOption = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Local processes. [default: one a core]")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    schedule: ScheduleOption = None,
    hold: Annotated[
        str | None,
        typer.Option(
            metavar="uploads|gradients|rounds", help="The cost that is held equal between forecasts. [default: uploads]"
        ),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many uploads, gradients or rounds. [default: the game's, after --set]"),
    ] = None,
    no_retune: Annotated[bool, typer.Option("--no-retune", help="Keep the game's step in every forecast.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Start each solve from the one before, to follow a branch of equilibria.")
    ] = False,
) -> None:
    """Run once for each combination of values.

    Values are TOML or bare words, and a comma inside brackets or quotes belongs to its value. A swept data.file is
    relative to the working directory.
    """
    from mfgfl.cli.next_steps import next_step
    from mfgfl.game.file import load_game
    from mfgfl.game.overrides import parse_assignments
    from mfgfl.verbs.sweep import sweep as sweeping
    from mfgfl.verbs.sweep.axes import parse_axes

    axes = parse_axes(over)
    loaded = load_game(game, parse_assignments(assignments or ()))
    check_outputs([Path(game), loaded.data.file if loaded.data else None], output, plot)
    result = sweeping.sweep(
        loaded,
        axes,
        verb=verb,
        particles=particles,
        replicas=replicas,
        workers=workers,
        scheduler=scheduler,
        output=output,
        schedule=loaded_schedule(schedule, output, plot),
        hold=hold,
        budget=budget,
        retune=not no_retune,
        follow=follow,
    )
    step = "To keep the runs and reuse them later, add -o sweep.h5."
    deliver(result, None, plot, as_json, next_step("draw it", "plot", output) if output else step)
    if output:
        print(f"Wrote {output}", file=sys.stderr)
    if result.failures:
        raise typer.Exit(NOT_CONVERGED)
