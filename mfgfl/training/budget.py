"""Rough estimates of training's time and memory, by which hopeless work is refused and threads are chosen."""

import numpy as np

from mfgfl.game.game import Game
from mfgfl.limits import require_feasible
from mfgfl.training.setup import RunSetup
from mfgfl_solvers.federated.compiled_rounds import has_compiled_rounds
from mfgfl_solvers.federated.rules import StepForm
from mfgfl_solvers.models.formula_model import table_part

_METRICS_PER_ROUND = 60
_PYTHON_SECONDS_PER_STEP = 6e-5


def seconds_per_round(setup: RunSetup, weights: int) -> tuple[float, float]:
    """What each replica takes, and what Python takes for any number of them."""
    problem, participation = setup.problem, setup.participation
    rows, candidates, form = table_part(problem.model), participation.candidates, problem.algorithm.client.step_form()
    form = form or StepForm()
    passes = 1 if not form.inner_step else 2 if form.first_order else 4
    step = np.full(candidates.size, 2e-8 + 1e-8 * problem.fleet.noise.shape[1])
    if rows:
        sizes, size = np.diff(rows.table.starts)[candidates], rows.batching.size
        step += (np.minimum(size, sizes) if rows.batching.by_epochs else size or sizes) * rows.predictor.seconds_a_row
    steps, overhead = problem.fleet.full_steps[candidates], 0.0
    if not has_compiled_rounds(problem):
        step += 1e-8 * weights
        overhead = steps.max() * passes * (_PYTHON_SECONDS_PER_STEP + (rows.predictor.seconds_a_call if rows else 0.0))
    working = participation.seats - participation.stragglers * (0.5 if participation.keeps_partial_work else 1)
    return working * passes * float(np.average(steps * step, weights=participation.sampler.odds)), float(overhead)


def require_feasible_run(game: Game, setup: RunSetup, weights: int, seconds: float) -> None:
    rounds = game.round_count
    rows = table_part(setup.problem.model)
    batches = (rows.batching.size if rows else 0) * (
        1 if has_compiled_rounds(setup.problem) else setup.participation.seats
    )
    require_feasible(
        f"Training for {rounds:,} rounds",
        memory=8.0 * (rounds * (3 * weights + _METRICS_PER_ROUND) + 2 * batches),
        seconds=seconds,
        remedy=f"Lower training.rounds, local_steps, epochs, batch or {game.training.cohort_key}.",
    )
