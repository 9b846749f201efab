"""What a round costs in uploads and gradients."""

import numpy as np

from mfgfl.training.trainer import Trainer


def round_cost(trainer: Trainer) -> dict[str, float]:
    """A round's mean "uploads", "gradients" and "rounds". A gradient is of one row, or of a client's formula."""
    training = trainer.game.training
    participation = trainer.setup.participation
    seats = participation.seats
    clients = participation.candidates
    steps = trainer.setup.problem.fleet.full_steps[clients].astype(float)
    sizes = trainer.population.sizes
    rows = sizes.sum()[None] if training.algorithm == "centralized" else sizes[clients]
    if not trainer.population.federation:
        gradients = steps
    elif training.batch_rows and training.epochs:
        gradients = training.epochs * rows
    else:
        gradients = steps * (training.batch_rows or rows)
    if training.algorithm == "perfedavg":
        gradients = gradients * (2.0 if training.first_order else 3.0)
    # A straggler that counts does half of its steps, on average.
    late = participation.stragglers
    counted = participation.keeps_partial_work * (steps > 1)
    visits = participation.sampler.expected_seats(seats) / seats
    return {
        "uploads": seats - late * float(np.average(1 - counted, weights=visits)),
        "gradients": float(visits @ (gradients * (seats - late * (1 - counted / 2)))),
        "rounds": 1.0,
    }
