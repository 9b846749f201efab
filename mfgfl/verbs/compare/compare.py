"""`compare`: the density, the particles and FedAvg under one policy."""

from numbers import Integral, Real

from mfgfl.engines.clock import clock_of
from mfgfl.engines.given_rates import require_same_players
from mfgfl.engines.grid.solved_policy import solved_feedback
from mfgfl.engines.grid.statistics import cost_at_stake
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import type_losses
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import showing_progress
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium
from mfgfl.results.result import log_warnings
from mfgfl.verbs.compare import simulations
from mfgfl.verbs.compare.crowding import crowding_for_particles
from mfgfl.verbs.compare.density import GridDensity
from mfgfl.verbs.compare.measuring import run_check, with_costs
from mfgfl.verbs.compare.verdict import judge
from mfgfl.warnings import Code
from mfgfl_solvers.particles.particles import Particles

NEEDS_A_GRID = (
    'compare checks a density, and a schedule has none. For up to three weights, set solver.engine = "grid". '
    "To test a schedule in real training, use `solve` and then `baselines`."
)


def compare(
    result: Equilibrium | Comparison,
    *,
    game: Game | None = None,
    particles: int | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    particle_tolerance: float = 0.05,
    fedavg_tolerance: float = 0.15,
) -> Comparison:
    """Hold an equilibrium's density against particles of its equation, and against real FedAvg.

    `particles` is their number for each type, and `replicas` the number of copies of each client in FedAvg, or 0
    to leave FedAvg out. They default to 100,000 and 10,000, or fewer where that would be slow. `seed` defaults to
    `training.seed`. The tolerances are in standard deviations.

    The simulations follow `game`. Pass it for a loaded result whose table or callables were in memory, or pass a
    changed one to see the solved policy under other dynamics.

    >>> import mfgfl
    >>> mfgfl.compare(mfgfl.solve(mfgfl.load_game("smooth")), particles=5000).particles.agrees
    True
    """
    result = result.equilibrium if isinstance(result, Comparison) else result
    if not isinstance(result, Equilibrium):
        raise InputError(f"compare takes a result of solve, not {type(result).__name__}.")
    if not isinstance(result, GridEquilibrium):
        raise InputError(NEEDS_A_GRID)
    require_valid_options(particles, replicas, seed, particle_tolerance, fedavg_tolerance)
    with showing_progress("Recomputing the policy") as progress:
        solved = solved_types(result, game)
        is_same_game = game is None or game == solved.game
        types = solved if game is None or is_same_game else client_types(game)
        require_same_players(result, types)
        losses, seed = type_losses(types), int(types.game.training.seed if seed is None else seed)
        steps = clock_of(types.game, result.steps, 2).simulated_steps
        particles = simulations.particle_count(types, steps, particles and int(particles))
        replicas = simulations.replica_count(types, replicas and int(replicas))
        feedback, density, on_fedavg = solved_feedback(result, solved), GridDensity(result), None
        if replicas:
            progress.label = f"Running FedAvg on {replicas:,} copies of each client"
            run = simulations.fedavg(types, feedback, replicas, seed)
            on_fedavg = run_check(density, run, float(fedavg_tolerance), progress)
        progress.label = f"Simulating {particles:,} particles a type"
        crowding = crowding_for_particles(result, types.game)
        run = simulations.particles(types, losses, feedback, steps, particles, seed, density.is_wide, crowding)
        on_particles = run_check(density, run, float(particle_tolerance), progress)
        assert isinstance(run.cloud, Particles)
        at_stake = cost_at_stake(solved, result.cost, result.running_loss)
        on_particles = with_costs(on_particles, run.cloud.costs(), result.cost, at_stake)
    notes = (
        ()
        if is_same_game
        else (Code.OTHER_GAME("The simulations follow a game that differs from the one that was solved."),)
    )
    log_warnings(notes)
    verdict = judge(density, on_particles, on_fedavg, is_same_game)
    return Comparison(
        origin=result.origin,
        warnings=result.warnings + notes,
        equilibrium=result,
        particles=on_particles,
        fedavg=on_fedavg,
        verdict=verdict.text,
        cause=verdict.cause,
        seed=seed,
        parameters=result.parameters,
        least_unit=density.least_unit,
    )


def require_valid_options(particles: int | None, replicas: int | None, seed: int | None, *tolerances: float) -> None:
    for name, value, least in (("particles", particles, 2), ("replicas", replicas, 0), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**63):
            raise InputError(f"{name} should be a whole number, at least {least}, not {value!r}.")
    for tolerance in tolerances:
        if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < float("inf")):
            raise InputError(f"A tolerance should be a number that is not negative, not {tolerance!r}.")
