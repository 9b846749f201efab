"""`mfgfl solve` and `mfgfl compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfgfl.cli.running import GameArgument, JsonOption, OutputOption, PlotOption, SetOption, rescue, run_on_game
from mfgfl.errors import InputError

if TYPE_CHECKING:
    from mfgfl.game.game import Game
    from mfgfl.results.comparison import Comparison
    from mfgfl.results.equilibrium import Equilibrium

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
    run_on_game(
        lambda loaded: _solved(loaded, guess, estimate_error, all_equilibria), game, assignments, output, plot, as_json
    )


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
