"""The commands that run a game: tune, solve, compare, train, forecast and sweep."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfgfl.cli.running import (
    NOT_CONVERGED,
    GameArgument,
    JsonOption,
    OutputOption,
    PlotOption,
    SetOption,
    check_outputs,
    checked_game,
    deliver,
    next_step,
    rescue,
    run_on_game,
)
from mfgfl.errors import InputError

if TYPE_CHECKING:
    from mfgfl.game.game import Game
    from mfgfl.results.comparison import Comparison
    from mfgfl.results.equilibrium import Equilibrium
    from mfgfl.results.tuned import Tuned

GuessOption = Annotated[Path | None, typer.Option(metavar="RESULT.h5", help="Start from an earlier result.")]
ErrorOption = Annotated[
    bool, typer.Option("--estimate-error", help="Solve again on other grids, to estimate the grid's error.")
]
ParticlesOption = Annotated[
    int | None, typer.Option(metavar="N", help="Particles of each type. [default: 100,000, or fewer if that is slow]")
]
ReplicasOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="FedAvg's copies of each client, or 0 for none. [default: 10,000, or fewer]"),
]
ScheduleOption = Annotated[
    Path | None,
    typer.Option(metavar="RESULT.h5", help="Follow a result's recommendation, schedule or feedback policy."),
]


def tune(
    game: GameArgument,
    algorithms: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The algorithms to try. [default: five usual ones, and the game's own]"),
    ] = None,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the algorithm and the rates that give the best model on new rows."""
    from mfgfl.verbs.tune import tune as verb

    names = None if algorithms is None else [name.strip() for name in algorithms.split(",") if name.strip()]
    run_on_game(lambda loaded: verb.tune(loaded, names), game, assignments, output, plot, as_json)


def solve(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    guess: GuessOption = None,
    estimate_error: ErrorOption = False,
    all_equilibria: Annotated[
        bool,
        typer.Option("--all-equilibria", help="Search for other equilibria, and keep the least costly stable one."),
    ] = False,
) -> None:
    """Find the equilibrium learning rates, or a planner's."""
    run = partial(_solved, guess=guess, estimate_error=estimate_error, all_equilibria=all_equilibria)
    run_on_game(run, game, assignments, output, plot, as_json)


def compare(
    game: GameArgument,
    assignments: SetOption = None,
    output: OutputOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
    particles: ParticlesOption = None,
    replicas: ReplicasOption = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The simulations' seed. [default: training.seed]")
    ] = None,
    particle_tolerance: Annotated[
        float, typer.Option(metavar="X", help="The particles' allowed distance, in standard deviations.")
    ] = 0.05,
    fedavg_tolerance: Annotated[
        float, typer.Option(metavar="X", help="FedAvg's allowed distance, in standard deviations.")
    ] = 0.15,
    players: Annotated[
        int | None, typer.Option(metavar="P", help="Also measure what one of P real clients gains by deviating.")
    ] = None,
    guess: GuessOption = None,
    estimate_error: ErrorOption = False,
) -> None:
    """Solve, then check the density against particles and real FedAvg."""
    from mfgfl.engines.choice import engine_name
    from mfgfl.problem.game_scope import client_types
    from mfgfl.verbs.compare import compare as verb
    from mfgfl.verbs.compare.normal import require_normal_closure
    from mfgfl.verbs.players import require_valid_players

    def compared(loaded: "Game") -> "Comparison":
        # What can be refused is refused before the solve, which may be long.
        verb.require_valid_options(particles, replicas, seed, particle_tolerance, fedavg_tolerance)
        types = client_types(loaded)
        if players is not None:
            require_valid_players(types, players)
        if engine_name(types) != "grid":
            require_normal_closure(types)
        solved = _solved(loaded, guess, estimate_error)
        try:
            return verb.compare(
                solved,
                particles=particles,
                replicas=replicas,
                seed=seed,
                particle_tolerance=particle_tolerance,
                fedavg_tolerance=fedavg_tolerance,
                players=players,
            )
        except InputError as refusal:
            raise InputError(f"{refusal}{rescue(solved, 'solved.h5')}") from None

    run_on_game(compared, game, assignments, output, plot, as_json)


def _solved(game: "Game", guess: Path | None, estimate_error: bool, all_equilibria: bool = False) -> "Equilibrium":
    from mfgfl.results.loading import load_equilibrium
    from mfgfl.verbs import solve as verb

    earlier = load_equilibrium(guess) if guess else None
    if all_equilibria:
        return verb.equilibria(game, guess=earlier, estimate_error=estimate_error)[0]
    return verb.solve(game, guess=earlier, estimate_error=estimate_error)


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

    rates = _loaded_schedule(schedule, output, plot)
    run_on_game(lambda loaded: verb.train(loaded, rates), game, assignments, output, plot, as_json, schedule)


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

    run = partial(verb.forecast, schedule=_loaded_schedule(schedule, output, plot), check=check, runs=runs)
    run_on_game(run, game, assignments, output, plot, as_json, schedule)


def _loaded_schedule(schedule: Path | None, output: Path | None, plot: Path | None) -> "Equilibrium | Tuned | None":
    from mfgfl.results.loading import load_rates

    check_outputs([schedule], output, plot)
    return load_rates(schedule) if schedule else None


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
    from mfgfl.verbs.sweep import sweep as sweeping
    from mfgfl.verbs.sweep.axes import parse_axes

    axes = parse_axes(over)
    result = sweeping.sweep(
        checked_game(game, assignments, output, plot),
        axes,
        verb=verb,
        particles=particles,
        replicas=replicas,
        workers=workers,
        scheduler=scheduler,
        output=output,
        schedule=_loaded_schedule(schedule, output, plot),
        hold=hold,
        budget=budget,
        retune=not no_retune,
        follow=follow,
    )
    step = next_step("draw it", "plot", output) if output else "To keep the runs and reuse them later, add -o sweep.h5."
    deliver(result, None, plot, as_json, step)  # The sweep has saved itself.
    if output:
        print(f"Wrote {output}", file=sys.stderr)
    if result.failures:
        raise typer.Exit(NOT_CONVERGED)
