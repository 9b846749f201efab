"""Each round's clients, and how many steps each of them takes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.samplers import Sampler
from mfgfl_solvers.runtime.arrays import Integers
from mfgfl_solvers.runtime.copies import Copies
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import STRAGGLING, below, draw, draw_each


class Cohort(NamedTuple):
    """Who trains in one round of each replica. A seat is a place in the cohort, and arrays are (replica, seat)."""

    round_index: int
    members: Integers
    steps: Integers
    """0 for a client that is dropped."""
    streams: Integers
    """Of each seat's batches and noise."""
    copies: Copies | None = None


class Cohorts(NamedTuple):
    """Those of consecutive rounds, with arrays (round, replica, seat)."""

    first_round: int
    members: Integers
    steps: Integers
    streams: Integers

    def at(self, index: int) -> Cohort:
        return Cohort(self.first_round + index, self.members[index], self.steps[index], self.streams[index])


@dataclass(frozen=True)
class Participation:
    sampler: Sampler
    candidates: Integers
    """The clients that can train."""
    seats: int
    stragglers: int = 0
    keeps_partial_work: bool = False

    def draw(self, full_steps: Integers, seeds: Integers, first_round: int, rounds: int) -> Cohorts:
        """For a replica a seed. `full_steps` (client,) are the local steps of a whole round."""
        by_round = draw_each(seeds, np.arange(first_round, first_round + rounds)[:, None])
        chosen = np.empty((*by_round.shape, self.seats), np.int64)
        self.sampler.fill(by_round.reshape(-1), chosen.reshape(-1, self.seats))
        members, streams = self.candidates[chosen], draw_each(by_round[..., None], np.arange(self.seats))
        steps = full_steps[members]
        if self.keeps_partial_work:
            _stop_early(streams.reshape(-1, self.seats), self.stragglers, steps.reshape(-1, self.seats))
        else:
            steps[..., : self.stragglers] = 0
        return Cohorts(first_round, members, steps, streams)


@kernel()
def _stop_early(streams: Integers, stragglers: int, steps: Integers) -> None:
    """A straggler takes at least one step and not all. With only one to take, it is dropped."""
    for cohort in range(len(steps)):
        for seat in range(stragglers):
            full = steps[cohort, seat]
            steps[cohort, seat] = 1 + below(draw(streams[cohort, seat], STRAGGLING), 0, full - 1) if full > 1 else 0
