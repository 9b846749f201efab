"""Each round's clients, and how many steps each of them takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.samplers import NOBODY, Poisson, Sampler
from mfgfl_solvers.runtime.arrays import Flags, Integers
from mfgfl_solvers.runtime.copies import Copies
from mfgfl_solvers.runtime.streams import STRAGGLING, draw_each, uniform_each


@dataclass(frozen=True, eq=False)
class Cohort:
    """Who trains in one round of each replica. A seat is a place in the cohort, and arrays are (replica, seat)."""

    round_index: int
    members: Integers
    steps: Integers
    """0 for a client that is dropped."""
    streams: Integers
    """Of each seat's batches and noise."""
    copies: Copies | None = None

    @property
    def places(self) -> tuple[Integers, Integers]:
        """Each seat's index in an array by (replica, client)."""
        return np.arange(len(self.members))[:, None], self.members

    @cached_property
    def lasting_seats(self) -> Flags:
        """Those whose state their client keeps: the seats that finished, and of a client's two the later."""
        seats = np.arange(self.members.shape[1])
        finishers = np.where(self.steps > 0, self.members, -1 - seats)
        replicas, _ = self.places
        order = np.argsort(finishers, axis=1, kind="stable")
        in_order = finishers[replicas, order]
        is_last = np.ones(in_order.shape, bool)
        is_last[replicas, order[:, :-1]] = in_order[:, :-1] != in_order[:, 1:]
        return is_last & (self.steps > 0)

    @property
    def lasting_places(self) -> tuple[Integers, Integers]:
        return np.nonzero(self.lasting_seats)[0], self.members[self.lasting_seats]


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
    """Of a cohort. Under Poisson sampling this and `stragglers` are expected numbers."""
    stragglers: int = 0
    keeps_partial_work: bool = False

    def draw(self, full_steps: Integers, seeds: Integers, first_round: int, rounds: int) -> Cohorts:
        """For a replica a seed. `full_steps` (client,) are the local steps of a whole round."""
        by_round = draw_each(seeds, np.arange(first_round, first_round + rounds)[:, None])
        chosen = self.sampler.choose(by_round.reshape(-1), self.seats)
        chosen = chosen.reshape(*by_round.shape, chosen.shape[1])
        members = self.candidates[chosen]
        seats = np.arange(chosen.shape[2])
        streams = draw_each(by_round[..., None], seats)
        steps = np.where(chosen == NOBODY, 0, full_steps[members])
        if self.stragglers:
            is_late = np.broadcast_to(seats < self.stragglers, steps.shape)
            if isinstance(self.sampler, Poisson):  # Whether one client counts must not depend on the others.
                is_late = uniform_each(streams, STRAGGLING) < self.stragglers / self.seats
            steps[is_late] = _partial_steps(streams[is_late], steps[is_late]) if self.keeps_partial_work else 0
        return Cohorts(first_round, members, steps, streams)


def _partial_steps(streams: Integers, full_steps: Integers) -> Integers:
    """A straggler takes at least one step and not all. With only one to take, it is dropped."""
    shares = uniform_each(draw_each(streams, STRAGGLING), 0)
    return np.where(full_steps > 1, 1 + (shares * (full_steps - 1)).astype(np.int64), 0)
