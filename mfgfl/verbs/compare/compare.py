"""`compare`: the density, the particles and FedAvg under one policy."""

from numbers import Integral, Real

from mfgfl.engines.given_rates import Strategy, require_same_players
from mfgfl.engines.grid.history import cost_at_stake
from mfgfl.engines.grid.solved_policy import solved_feedback
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.game_scope import client_types
from mfgfl.progress import showing_progress
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.results.joint_plan import server_steps
from mfgfl.verbs.compare import simulations
from mfgfl.verbs.compare.density import GridDensity
from mfgfl.verbs.compare.feedback_particles import feedback_particles
from mfgfl.verbs.compare.measuring import run_check, with_costs
from mfgfl.verbs.compare.normal import NormalDensity
from mfgfl.verbs.compare.verdict import judge
from mfgfl.verbs.evaluate import score
from mfgfl.verbs.players import require_valid_players
from mfgfl.warnings import Code, log_warnings


def compare(
    result: Equilibrium | Comparison,
    *,
    game: Game | None = None,
    particles: int | None = None,
    replicas: int | None = None,
    seed: int | None = None,
    particle_tolerance: float = 0.05,
    fedavg_tolerance: float = 0.15,
    players: int | None = None,
) -> Comparison:
    """Hold an equilibrium's density against particles of its equation, and against real FedAvg.

    `particles` is their number for each type, and `replicas` the number of copies of each client in FedAvg, or 0
    to leave FedAvg out. They default to 100,000 and 10,000, or fewer where that would be slow. `seed` defaults to
    `training.seed`. The tolerances are in standard deviations. `players` adds what one of so many clients gains by
    deviating, as in `evaluate`. A schedule's densities are normal, with a full covariance.

    The simulations follow `game`. Pass it for a loaded result whose table or callables were in memory, or pass a
    changed one to see the solved policy under other dynamics.

    >>> import mfgfl
    >>> mfgfl.compare(mfgfl.solve(mfgfl.load_game("smooth")), particles=5000).particles.agrees
    True
    """
    result = result.equilibrium if isinstance(result, Comparison) else result
    if not isinstance(result, Equilibrium):
        raise InputError(f"compare takes a result of solve, not {type(result).__name__}.")
    require_valid_options(particles, replicas, seed, particle_tolerance, fedavg_tolerance)
    with showing_progress("Recomputing the policy") as progress:
        solved = solved_types(result, game)
        is_same_game = game is None or game == solved.game
        types = solved if game is None or is_same_game else client_types(game)
        require_same_players(result, types)
        if players is not None:
            require_valid_players(types, players)
        seed = int(types.game.training.seed if seed is None else seed)
        replicas = simulations.replica_count(types, replicas and int(replicas))
        density, policy, run = _density_and_particles(result, solved, types, particles and int(particles), seed)
        progress.label = f"Simulating {run.count:,} particles a type"
        on_particles = run_check(density, run, float(particle_tolerance), progress)
        assert run.paid
        # A sampled cost has the error of its own draw's server, which is not known, so no gap can be judged.
        cost = None if isinstance(result, ScheduleEquilibrium) and result.paths else result.cost
        at_stake = cost_at_stake(solved, result.cost, result.running_loss)
        on_particles = with_costs(on_particles, run.paid(), cost, at_stake)
        on_fedavg = None
        if replicas:
            progress.label = f"Running FedAvg on {replicas:,} copies of each client"
            run = simulations.fedavg(types, policy, server_steps(result), replicas, seed)
            on_fedavg = run_check(density, run, float(fedavg_tolerance), progress)
        deviation = None if players is None else score(types, result, players, seed, progress).deviation
    other_game = Code.OTHER_GAME("The simulations follow a game that differs from the one that was solved.")
    notes = () if is_same_game else (other_game,)
    log_warnings(notes)
    verdict = judge(density, on_particles, on_fedavg, is_same_game)
    return Comparison(
        origin=result.origin,
        warnings=result.warnings + notes,
        equilibrium=result,
        particles=on_particles,
        fedavg=on_fedavg,
        normal_clouds=density.clouds if isinstance(density, NormalDensity) else None,
        deviation=deviation,
        verdict=verdict.text,
        cause=verdict.cause,
        seed=seed,
        parameters=result.parameters,
        least_unit=density.least_unit,
    )


def _density_and_particles(
    result: Equilibrium, solved: ClientTypes, types: ClientTypes, wanted: int | None, seed: int
) -> tuple[GridDensity | NormalDensity, Strategy, simulations.Simulation]:
    """The density is that of the `solved` game, and the particles follow `types`."""
    if isinstance(result, ScheduleEquilibrium):
        steps = result.steps if types.game.dynamics.aggregation == "continuous" else types.game.sgd_steps
        count = simulations.untabulated_particle_count(types, steps, wanted)
        normal = NormalDensity(result, solved)
        run = simulations.untabulated_particles(types, result.schedule, server_steps(result), steps, count, seed)
        return normal, result.schedule, run
    assert isinstance(result, FeedbackEquilibrium)
    feedback = solved_feedback(result, solved)
    return GridDensity(result), feedback, feedback_particles(result, types, feedback, wanted, seed)


def require_valid_options(particles: int | None, replicas: int | None, seed: int | None, *tolerances: float) -> None:
    for name, value, least in (("particles", particles, 2), ("replicas", replicas, 0), ("seed", seed, 0)):
        if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**63):
            raise InputError(f"{name} should be a whole number, at least {least}, not {value!r}.")
    for tolerance in tolerances:
        if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < float("inf")):
            raise InputError(f"A tolerance should be a number that is not negative, not {tolerance!r}.")
