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
from mfgfl_solvers.planning.closure import Moments
from mfgfl_solvers.planning.objectives import ScheduleGame
from mfgfl_solvers.planning.paths import Paths, RiskUse, SampledLosses
from mfgfl_solvers.planning.simulator import TAPE_BYTES, Aim, ScheduleProblem, Simulator
from mfgfl_solvers.runtime.arrays import Floats

_MOST_EXACT_WEIGHTS, _MOST_EXACT_SECONDS = MOST_TABULATED_WEIGHTS, 2.0
# Under `continuous`: the time steps wanted, by simulator, and the most that one may be of the fastest time scale.
_EXACT_STEPS, _SAMPLED_STEPS, _LONGEST_STEP = 5000, 300, 0.2
_EXACT_PASS_SECONDS, _SAMPLED_PASS_SECONDS, _MODEST_PASS_SECONDS = 0.1, 0.05, 0.3
_LEAST_PATHS, _MODEST_PATHS, _MOST_PATHS = 2, 24, 512
_RISK_ROWS = 16
_TYPICAL_PASSES = 100
_SECONDS_A_PYTHON_STEP, _SECONDS_A_FORMULA_STEP = 8e-5, 4e-5


def schedule_game(types: ClientTypes, aim: Aim, intervals: int | None = None, refinement: int = 1) -> ScheduleGame:
    """`refinement` multiplies the time steps under `continuous`."""
    game = types.game
    require_schedules_take_interactions(game)
    lowest, highest = rate_box(types)
    in_rounds = game.dynamics.aggregation == "rounds"
    intervals = game.round_count if in_rounds else intervals or game.control.intervals
    _require_feasible(types, intervals, memory=500.0 * intervals * lowest.size, pass_seconds=0.0)
    simulator = _exact(types, aim, intervals, refinement) or _sampled(types, aim, intervals, refinement)
    return ScheduleGame(
        simulator, types.type_of_client[types.clients], lowest, highest, types.population.reference_rate
    )


def rate_box(types: ClientTypes) -> tuple[Floats, Floats]:
    """The lowest and highest rates, as (type, weight or 1)."""
    if types.game.control.shape != "scalar":
        return types.lowest_rate, types.highest_rate
    lowest, highest = types.lowest_rate.max(axis=1, keepdims=True), types.highest_rate.min(axis=1, keepdims=True)
    if np.any(lowest > highest):
        raise InputError('control.shape: "scalar" needs one rate that lies between min and max for every weight.')
    return lowest, highest


def _exact(types: ClientTypes, aim: Aim, intervals: int, refinement: int) -> Simulator | None:
    clients, weights, motion = (
        types.clients.size,
        len(types.parameters),
        types.motion(types.game.sgd_steps),
    )
    # Finitely many clients that answer a random mean field would need their joint covariance.
    is_entangled = aim == "server" and (motion.coupling or motion.consensus) and _is_noisy(types)
    if not _is_quadratic(types.game) or _has_callable_noise(types) or is_entangled or weights > _MOST_EXACT_WEIGHTS:
        return None
    wanted = np.clip(_EXACT_PASS_SECONDS / tabulated_seconds(clients, weights, 1), _SAMPLED_STEPS, _EXACT_STEPS)
    steps = _steps(types, intervals, wanted)
    if tabulated_seconds(clients, weights, steps) > _MOST_EXACT_SECONDS and weights > 4:
        return None
    steps *= refinement
    stage_steps = types.motion(steps).round_steps
    memory = 8.0 * clients * (6 * stage_steps * (weights + 1) ** 2 + 3 * (weights + 1) ** 4 + 2 * steps)
    _require_feasible(types, steps, memory, tabulated_seconds(clients, weights, steps))
    setting, losses = _setting(types, intervals, steps), ClientLosses(types.game, types.population)
    risk_form = NormalRisk(losses.risk, setting.start_mean).form
    return Moments(setting, losses.model(setting.motion.dt, steps), types.clients, risk_form)


def _trained_losses(game: Game) -> list[Formula | None]:
    return [*(client.loss for client in game.client), *(fault.loss for fault in game.fault)]


def _formulas(game: Game) -> list[Formula]:
    return [loss for loss in (game.cost.target, *_trained_losses(game)) if loss]


def _is_quadratic(game: Game) -> bool:
    is_linear_model = game.data is None or game.data.model == "linear"
    return is_linear_model and all(formula.curvature_by_weight() is not None for formula in _formulas(game))


def _sampled(types: ClientTypes, aim: Aim, intervals: int, refinement: int) -> Simulator:
    game, population = types.game, types.population
    clients, weights = types.clients.size, len(population.parameters)
    steps = _steps(types, intervals, _SAMPLED_STEPS) * refinement
    motion, rows = types.client_motion(steps), population.sizes.sum() if game.data else 0
    batch = game.training.batch_rows
    own_rows = clients * batch + rows * (motion.dt != game.training.step) if batch and game.data else rows
    own_rows += rows * (bool(motion.coupling) + bool(game.cost.personal))
    risk_rows = (
        (_RISK_ROWS if _is_noisy(types) else rows) * (1 if aim == "server" else clients) * bool(game.cost.running)
    )
    # A network's rows go in matrix products, but its many weights make tapes that outgrow the cache.
    a_row, a_step = (5e-10, 1.2e-8) if game.data and game.data.model in ("softmax", "mlp") else (1e-9, 4e-9)
    row_seconds, step_seconds = 2e-8 + weights * a_row, 1e-7 + weights * a_step
    losses, overhead = ClientLosses(game, population), _SECONDS_A_PYTHON_STEP
    if game.data and game.data.has_user_model and losses.clean_rows:
        predictor = losses.clean_rows.predictor
        row_seconds, overhead = 3 * predictor.seconds_a_row, overhead + 3 * predictor.seconds_a_call
    if _has_callable_noise(types):  # Its slope takes two calls for each weight.
        step_seconds, overhead = (1 + weights) * step_seconds, (2 + 2 * weights) * overhead
    path_seconds = steps * ((own_rows + bool(game.data) * risk_rows) * row_seconds + clients * step_seconds)
    path_bytes = 32.0 * (motion.round_steps + 1) * clients * weights
    # Few paths overfit, so up to a modest number they may take longer.
    by_time = np.clip(_MODEST_PATHS, _SAMPLED_PASS_SECONDS / path_seconds, _MODEST_PASS_SECONDS / path_seconds)
    affordable = min(by_time, TAPE_BYTES / path_bytes)
    paths = 2 * int(np.clip(affordable, _LEAST_PATHS, _MOST_PATHS) / 2) if _is_noisy(types) else 0
    seconds = max(paths, 1) * path_seconds + steps * (overhead + len(_formulas(types.game)) * _SECONDS_A_FORMULA_STEP)
    _require_feasible(types, steps, TAPE_BYTES + 2 * max(paths, 1) * path_bytes + 16.0 * steps * clients, seconds)
    sampled = SampledLosses(
        losses.model(motion.dt, steps), types.clients, losses.risk, _risk_rows(rows, paths, motion.round_steps)
    )
    return Paths(_setting(types, intervals, steps), sampled, paths, seconds)


def _has_callable_noise(types: ClientTypes) -> bool:
    return bool(types.general_noise and not types.general_noise.is_constant)


def _is_noisy(types: ClientTypes) -> bool:
    game, population = types.game, types.population
    return bool(
        population.noise.any()
        or population.general_noise
        or population.start_std.any()
        or (game.data and game.training.batch_rows)
        or any(np.any(client.gradient_noise) for client in game.client)
        or any(getattr(formula, "noise", None) for formula in _formulas(game))
    )


def _risk_rows(rows: int, paths: int, round_steps: int) -> dict[RiskUse, int]:
    """How many rows each path's estimate of the risk takes, or 0 where the whole table is no dearer."""
    terminal = _RISK_ROWS * min(round_steps, 16)
    # The reported running loss needs only the mean over paths, which together cover the table a few times.
    statistics = int(np.clip(4 * rows / max(paths, 1), _RISK_ROWS, terminal))
    counts: dict[RiskUse, int] = {"running": _RISK_ROWS, "terminal": terminal, "statistics": statistics}
    return {use: count if count < rows else 0 for use, count in counts.items()}


def _setting(types: ClientTypes, intervals: int, steps: int) -> ScheduleProblem:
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
    """SGD's own under `rounds`. Otherwise at least `wanted`, and a multiple of `intervals`."""
    game = types.game
    if game.dynamics.aggregation == "rounds":
        return game.sgd_steps
    fastest = np.abs([types.lowest_rate, types.highest_rate]).max() + game.dynamics.coupling
    for_stability = game.duration * (fastest * _curvature(types) + game.dynamics.consensus) / _LONGEST_STEP
    return intervals * math.ceil(min(max(wanted, for_stability), 1e18) / intervals)


def _curvature(types: ClientTypes) -> float:
    """The largest, roughly: of the clients' rows, and of the formulas near the start."""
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
