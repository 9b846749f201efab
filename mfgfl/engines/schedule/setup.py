"""Choosing the simulator for a game, with its time step and its number of paths."""

import math

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.losses import Formula
from mfgfl.game.remedies import fewer_rates
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.copies import first_model
from mfgfl.problem.interactions import require_schedules_take_interactions
from mfgfl_solvers.moments.normal_risk import NormalRisk
from mfgfl_solvers.moments.scope import MOST_TABULATED_WEIGHTS, tabulated_seconds
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.planning.exact import ExactSimulator
from mfgfl_solvers.planning.objectives import ScheduleGame
from mfgfl_solvers.planning.sampled import RiskRows, SampledSimulator
from mfgfl_solvers.planning.simulator import Aim, ScheduleProblem, Simulator
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.work import Bytes, Seconds, Work, how_many_fit

_MOST_EXACT_WEIGHTS = MOST_TABULATED_WEIGHTS
# Under `continuous`: the time steps wanted, by simulator, and the most that one may be of the fastest time scale.
_EXACT_STEPS = 5000
_SAMPLED_STEPS = 300
_LONGEST_STEP = 0.2
# Budgets for one pass, which goes over all stages and back.
_EXACT_PASS_SECONDS = 0.1
_MOST_EXACT_SECONDS = 2.0
_SAMPLED_PASS_SECONDS = 0.05
_TAPE_BYTES = 800e6
# Few paths overfit, so a pass may take longer to have a modest number of them.
_MODEST_PASS_SECONDS = 0.3
_LEAST_PATHS = 2
_MODEST_PATHS = 24
_MOST_PATHS = 512
# The rows from which a path estimates the risk at one step.
_RISK_ROWS = 16
_TYPICAL_PASSES = 100


def schedule_game(types: ClientTypes, aim: Aim, intervals: int | None = None, refinement: int = 1) -> ScheduleGame:
    """`refinement` multiplies the time steps under `continuous`."""
    game = types.game
    require_schedules_take_interactions(game)
    lowest, highest = rate_box(types)
    in_rounds = game.dynamics.aggregation == "rounds"
    intervals = game.round_count if in_rounds else intervals or game.control.intervals
    _require_feasible(types, intervals, memory=Bytes.SEARCHED_RATE * intervals * lowest.size, pass_seconds=0.0)
    simulator = _exact(types, aim, intervals, refinement) or _sampled(types, aim, intervals, refinement)
    kinds = types.type_of_client[types.clients]
    return ScheduleGame(simulator, kinds, lowest, highest, types.population.reference_rate)


def rate_box(types: ClientTypes) -> tuple[Floats, Floats]:
    """The lowest and highest rates, as (type, weight or 1)."""
    if types.game.control.shape != "scalar":
        return types.lowest_rate, types.highest_rate
    lowest = types.lowest_rate.max(axis=1, keepdims=True)
    highest = types.highest_rate.min(axis=1, keepdims=True)
    if np.any(lowest > highest):
        raise InputError('control.shape: "scalar" needs one rate that lies between min and max for every weight.')
    return lowest, highest


def _exact(types: ClientTypes, aim: Aim, intervals: int, refinement: int) -> Simulator | None:
    """None where the moments are not exact, or would be too slow."""
    clients = types.clients.size
    weights = len(types.parameters)
    motion = types.motion(types.game.sgd_steps)
    # Finitely many clients that answer a random mean field would need their joint covariance.
    is_entangled = aim == "server" and (motion.coupling or motion.consensus) and _is_noisy(types)
    if not _is_quadratic(types.game) or _has_callable_noise(types) or is_entangled or weights > _MOST_EXACT_WEIGHTS:
        return None
    wanted = how_many_fit(_EXACT_PASS_SECONDS, tabulated_seconds(clients, weights, 1), _SAMPLED_STEPS, _EXACT_STEPS)
    steps = _steps(types, intervals, wanted)
    if tabulated_seconds(clients, weights, steps) > _MOST_EXACT_SECONDS and weights > 4:
        return None
    steps *= refinement
    stage_steps = types.motion(steps).round_steps
    memory = Bytes.NUMBER * clients * (6 * stage_steps * (weights + 1) ** 2 + 3 * (weights + 1) ** 4 + 2 * steps)
    _require_feasible(types, steps, memory, tabulated_seconds(clients, weights, steps))
    problem = schedule_problem(types, intervals, steps)
    losses = ClientLosses(types.game, types.population)
    risk_form = NormalRisk(losses.risk, problem.start_mean).form
    return ExactSimulator(problem, losses.model(problem.motion.dt, steps), types.clients, risk_form)


def _trained_losses(game: Game) -> list[Formula | None]:
    return [*(client.loss for client in game.client), *(fault.loss for fault in game.fault)]


def _formulas(game: Game) -> list[Formula]:
    return [loss for loss in (game.cost.target, *_trained_losses(game)) if loss]


def _is_quadratic(game: Game) -> bool:
    is_linear_model = game.data is None or game.data.model == "linear"
    return is_linear_model and all(formula.curvature_by_weight() is not None for formula in _formulas(game))


def _sampled(types: ClientTypes, aim: Aim, intervals: int, refinement: int) -> Simulator:
    steps = _steps(types, intervals, _SAMPLED_STEPS) * refinement
    problem = schedule_problem(types, intervals, steps)
    motion = problem.motion
    losses = ClientLosses(types.game, types.population)
    work = _step_work(types, aim, motion, losses).repeated(steps)
    path_bytes = Bytes.TAPED_WEIGHT * (motion.round_steps + 1) * types.clients.size * len(types.parameters)
    paths = 0
    if _is_noisy(types):
        least = how_many_fit(_MODEST_PASS_SECONDS, work.each, _LEAST_PATHS, _MODEST_PATHS)
        most = how_many_fit(_TAPE_BYTES, path_bytes, _LEAST_PATHS, _MOST_PATHS)
        paths = how_many_fit(_SAMPLED_PASS_SECONDS, work.each, least, most) // 2 * 2  # They come in mirrored pairs.
    pass_seconds = work.seconds(max(paths, 1))
    memory = max(paths, 1) * path_bytes + 2 * Bytes.NUMBER * steps * types.clients.size
    _require_feasible(types, steps, memory, pass_seconds)
    risk_rows = _risk_rows(_table_rows(types), paths, motion.round_steps)
    model = losses.model(motion.dt, steps)
    return SampledSimulator(problem, model, types.clients, losses.risk, risk_rows, paths, pass_seconds)


def _step_work(types: ClientTypes, aim: Aim, motion: Motion, losses: ClientLosses) -> Work:
    """The time of one sampled step with its adjoint, by the number of paths."""
    game = types.game
    weights = len(types.parameters)
    is_network = game.data and game.data.model in ("softmax", "mlp")
    row_seconds = (Seconds.NETWORK_PATH_ROW if is_network else Seconds.PATH_ROW).seconds(weights)
    client_seconds = (Seconds.NETWORK_PATH_STEP if is_network else Seconds.PATH_STEP).seconds(weights)
    python_seconds = Seconds.STEP_OF_ALL_PATHS
    if game.data and game.data.has_user_model and losses.clean_rows:
        row_seconds = 3 * losses.clean_rows.predictor.seconds_a_row
        python_seconds += 3 * losses.clean_rows.predictor.seconds_a_call
    if _has_callable_noise(types):  # Its slope takes two calls for each weight.
        client_seconds *= 1 + weights
        python_seconds *= 2 + 2 * weights
    each = _rows_a_step(types, aim, motion) * row_seconds + types.clients.size * client_seconds
    return Work(each, fixed=python_seconds + len(_formulas(game)) * Seconds.FORMULA_CALL)


def _rows_a_step(types: ClientTypes, aim: Aim, motion: Motion) -> int:
    """The rows that one path reads in a step: for the gradients, the mean field and the running cost."""
    game = types.game
    if not (table := _table_rows(types)):
        return 0
    rows = table
    if batch := game.training.batch_rows:
        rows = types.clients.size * batch + table * (motion.dt != game.training.step)
    rows += table * (bool(motion.coupling) + bool(game.cost.personal))
    if game.cost.running:
        rows += (_RISK_ROWS if _is_noisy(types) else table) * (1 if aim == "server" else types.clients.size)
    return rows


def _table_rows(types: ClientTypes) -> int:
    return int(types.population.sizes.sum()) if types.game.data else 0


def _has_callable_noise(types: ClientTypes) -> bool:
    return bool(types.general_noise and not types.general_noise.is_constant)


def _is_noisy(types: ClientTypes) -> bool:
    game = types.game
    population = types.population
    return bool(
        population.noise.any()
        or population.general_noise
        or population.start_std.any()
        or (game.data and game.training.batch_rows)
        or any(np.any(client.gradient_noise) for client in game.client)
        or any(getattr(formula, "noise", None) for formula in _formulas(game))
    )


def _risk_rows(rows: int, paths: int, round_steps: int) -> RiskRows:
    """How many rows each path's estimate of the risk takes, or 0 where the whole table is no dearer."""
    terminal = _RISK_ROWS * min(round_steps, 16)
    # The reported running loss needs only the mean over paths, which together cover the table a few times.
    statistics = how_many_fit(4 * rows, max(paths, 1), _RISK_ROWS, terminal)
    return RiskRows(*(count if count < rows else 0 for count in (_RISK_ROWS, terminal, statistics)))


def schedule_problem(types: ClientTypes, intervals: int, steps: int) -> ScheduleProblem:
    population = types.population
    return ScheduleProblem(
        types.client_motion(steps),
        types.costs,
        types.game.cost.personal,
        population.shares[types.clients],
        first_model(types),
        population.start_std,
        steps // intervals,
        population.general_noise,
    )


def _steps(types: ClientTypes, intervals: int, wanted: float) -> int:
    grid = types.game.grid
    if grid.is_given and grid.steps and types.game.dynamics.aggregation == "continuous":
        return intervals * math.ceil(grid.steps / intervals)
    return stable_steps(types, intervals, wanted)


def stable_steps(types: ClientTypes, intervals: int, wanted: float) -> int:
    """The time steps: SGD's own under `rounds`, and otherwise a stable multiple of `intervals` from `wanted` on."""
    game = types.game
    if game.dynamics.aggregation == "rounds":
        return game.sgd_steps
    fastest = np.abs([types.lowest_rate, types.highest_rate]).max() + game.dynamics.coupling
    for_stability = game.duration * (fastest * _curvature(types) + game.dynamics.consensus) / _LONGEST_STEP
    return intervals * math.ceil(min(max(wanted, for_stability), 1e18) / intervals)


def _curvature(types: ClientTypes) -> float:
    """About the largest curvature, among the clients' rows and the formulas near the start."""
    population = types.population
    curvatures = [0.0]
    if (data := types.game.data) and (federation := population.federation):
        squares = np.vecdot(federation.train.features, federation.train.features)
        curvatures.append(squares.mean() * (0.25 if federation.classes else 1.0) + data.l2)
    width = 2 * population.start_std + 1e-3 * (np.abs(population.start_mean) + 1e-3)
    points = population.start_mean + np.linspace(-1, 1, 9)[:, None] * width
    for formula in _trained_losses(types.game):
        if formula:
            curvatures.append(np.nanmax(np.abs(np.diff(formula.gradient_at(points), axis=0)) / (width / 4), initial=0))
    return float(max(curvatures))


def _require_feasible(types: ClientTypes, steps: int, memory: float, pass_seconds: float) -> None:
    in_rounds = types.game.dynamics.aggregation == "rounds"
    clock = "rounds or local steps" if in_rounds else "grid.steps or control.intervals"
    require_feasible(
        f"A schedule for {types.clients.size:,} clients, {len(types.parameters):,} weights and {steps:.3g} steps",
        memory=memory,
        seconds=pass_seconds * _TYPICAL_PASSES,
        remedy=f"Use fewer {clock}, or a smaller model.{fewer_rates(types.game, len(types.parameters))}",
    )
