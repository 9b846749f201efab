"""What a round costs in uploads and gradients."""

from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.game.user_algorithm import explaining_rules
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.federated.round import run_round
from mfgfl_solvers.federated.rules import Algorithm, ClientRule
from mfgfl_solvers.federated.run_state import RunState
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats


def round_cost(trainer: Trainer) -> dict[str, float]:
    """A round's mean "uploads", "gradients" and "rounds". A gradient is of one row, or of a client's formula."""
    participation = trainer.setup.participation
    visits, counts_if_late = _visits_and_late_work(trainer)
    return {
        "uploads": participation.seats - participation.stragglers * float(visits @ (1 - counts_if_late)),
        "gradients": rows_a_round(trainer) * _gradients_a_step(trainer),
        "rounds": 1.0,
    }


def rows_a_round(trainer: Trainer) -> float:
    """In the batches of all its local steps, on average. A client's formula counts as one row."""
    training = trainer.game.training
    participation = trainer.setup.participation
    clients = participation.candidates
    steps = trainer.setup.problem.fleet.full_steps[clients].astype(float)
    sizes = trainer.population.sizes
    rows = sizes.sum()[None] if training.algorithm == "centralized" else sizes[clients]
    if not trainer.population.federation:
        by_client = steps
    elif training.batch_rows and training.epochs:
        by_client = training.epochs * rows
    else:
        by_client = steps * (training.batch_rows or rows)
    visits, counts_if_late = _visits_and_late_work(trainer)
    # A straggler that counts does half of its steps, on average.
    return float(visits @ (by_client * (participation.seats - participation.stragglers * (1 - counts_if_late / 2))))


def _visits_and_late_work(trainer: Trainer) -> tuple[Floats, Floats]:
    """By client who can train: its share of the seats, and 1 if its work counts when it straggles."""
    participation = trainer.setup.participation
    steps = trainer.setup.problem.fleet.full_steps[participation.candidates]
    visits = participation.sampler.expected_seats(participation.seats) / participation.seats
    return visits, np.where(steps > 1, float(participation.keeps_partial_work), 0.0)


class _CountedModel:
    """It counts the gradients and Hessian products that are asked of a model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def gradients(self, weights: Floats, batch: Batch) -> Floats:
        self.count += len(weights)
        return self._model.gradients(weights, batch)

    def hessian_products(self, weights: Floats, directions: Floats, batch: Batch) -> Floats:
        self.count += len(weights)
        return self._model.hessian_products(weights, directions, batch)


@np.errstate(all="ignore")
def _gradients_a_step(trainer: Trainer) -> float:
    """Only the client rule knows, so it is watched for one round in which nobody is late."""
    problem = trainer.setup.problem
    if type(problem.algorithm.client) is ClientRule:
        return 1.0
    model = _CountedModel(problem.model)
    problem = problem._replace(model=model, algorithm=Algorithm(client=problem.algorithm.client))
    cohort = trainer.cohorts([0], 0, 1).at(0)
    cohort = replace(cohort, steps=problem.fleet.full_steps[cohort.members])
    start = trainer.start(0).astype(trainer.game.training.precision)
    with explaining_rules("training.algorithm"):
        state = RunState(problem, start[None])
        run_round(problem, state.before(cohort), cohort, lambda batch, weights: np.ones((len(weights), 1)))
    return model.count / cohort.steps.sum()
