"""Sampling each round's clients, and its stragglers."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.setup import Cohorts
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import COHORT, STRAGGLING, below, draw, seat_stream, uniform


class Sampling(NamedTuple):
    candidates: Integers
    cumulative_sizes: Floats
    """Of the candidates, to sample by size with replacement. Empty to sample uniformly without."""
    seats: int
    stragglers: int
    keeps_partial_work: bool


def draw_cohorts(sampling: Sampling, full_steps: Integers, seed: int, first_round: int, rounds: int) -> Cohorts:
    members, steps = np.empty((2, rounds, sampling.seats), np.int64)
    cohorts = Cohorts(seed, first_round, members, steps)
    _fill(sampling, sampling.candidates.copy(), full_steps, cohorts)
    return cohorts


@kernel()
def _fill(sampling: Sampling, pool: Integers, full_steps: Integers, cohorts: Cohorts) -> None:
    sizes, seats = sampling.cumulative_sizes, sampling.seats
    shuffles = sizes.size == 0 and (seats < pool.size or sampling.stragglers > 0)
    for index in range(len(cohorts.members)):
        members, steps, round_index = cohorts.members[index], cohorts.steps[index], cohorts.first_round + index
        for seat in range(seats):
            stream = seat_stream(cohorts.seed, round_index, seat)
            place = seat
            if sizes.size:
                place = _first_above(sizes, uniform(draw(stream, COHORT), 0) * sizes[-1])
            elif shuffles:
                place += below(draw(stream, COHORT), 0, pool.size - seat)
            members[seat], steps[seat] = pool[place], place
            if shuffles:
                pool[place] = pool[seat]
        for seat in range(seats):
            # Mending only the places that changed keeps a round's cost in proportion to its cohort.
            pool[steps[seat]] = sampling.candidates[steps[seat]]
            steps[seat] = full_steps[members[seat]]
            if seat >= sampling.stragglers:
                continue
            if sampling.keeps_partial_work and steps[seat] > 1:
                stream = seat_stream(cohorts.seed, round_index, seat)
                steps[seat] = 1 + below(draw(stream, STRAGGLING), 0, steps[seat] - 1)
            else:
                steps[seat] = 0


@kernel(inline=True)
def _first_above(increasing: Floats, level: float) -> int:
    low, high = 0, increasing.size - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if increasing[middle] > level else (middle + 1, high)
    return low
