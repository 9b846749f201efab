"""Rough estimates of training's time and memory, by which hopeless work is refused and threads are chosen."""

import numpy as np

from mfgfl.limits import require_feasible
from mfgfl.training.plan import Plan
from mfgfl_solvers.models.model import Model

_METRICS_PER_ROUND = 60
_PYTHON_SECONDS_PER_STEP = 2e-5


def seconds_per_round(plan: Plan, weights: int, model: Model | None, in_python: bool) -> float:
    rule, sampling = plan.rule, plan.sampling
    candidates = sampling.candidates
    rows = np.diff(plan.table.starts)[candidates] if plan.table else np.zeros(candidates.size)
    batch = np.minimum(rule.batch, rows) if rule.shuffles else rule.batch or rows
    passes = 1 if not rule.inner_step else 2 if rule.first_order else 4
    step = passes * (2e-8 + batch * _seconds_per_row(weights, model) + _PYTHON_SECONDS_PER_STEP * in_python)
    by_client = plan.clients.full_steps[candidates] * (step + 1e-8 * plan.clients.noise.shape[1])
    chances = np.diff(sampling.cumulative_sizes, prepend=0.0) if sampling.cumulative_sizes.size else None
    working = sampling.seats - sampling.stragglers * (0.5 if sampling.keeps_partial_work else 1)
    return working * float(np.average(by_client, weights=chances))


def require_feasible_run(rounds: int, plan: Plan, weights: int, round_seconds: float) -> None:
    require_feasible(
        f"Training for {rounds:,} rounds",
        memory=8.0 * (rounds * (3 * weights + _METRICS_PER_ROUND) + 2 * plan.rule.batch),
        seconds=rounds * round_seconds,
        remedy="Lower training.rounds, local_steps, epochs, batch or fraction.",
    )


def seconds_per_scoring(rows: int, clients: int, weights: int, model: Model | None) -> float:
    return 5e-8 * clients + 0.5 * rows * _seconds_per_row(weights, model)


def _seconds_per_row(weights: int, model: Model | None) -> float:
    return 1e-8 + weights * (4e-10 if model is None or model.layers is None else 8e-11)
