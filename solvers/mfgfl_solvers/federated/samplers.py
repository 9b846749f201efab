"""Choosing who trains. A sampler has no state: a cohort depends on its round's stream alone."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import COHORT, below, draw, first_above, uniform

NOBODY = -1


class Sampler(Protocol):
    @property
    def odds(self) -> Floats:
        """(candidate,): candidates with equal odds are treated alike."""

    def choose(self, streams: Integers, seats: int) -> Integers:
        """(cohort, seat): indices of candidates, from a stream for each cohort. An empty seat has NOBODY."""

    def expected_seats(self, seats: int) -> Floats:
        """(candidate,): how often each sits in a cohort, if there are many copies of each."""


@dataclass(frozen=True)
class _EqualOdds:
    candidates: int

    @property
    def odds(self) -> Floats:
        return np.ones(self.candidates)

    def expected_seats(self, seats: int) -> Floats:
        return self.odds * seats / self.candidates


@dataclass(frozen=True)
class Uniform(_EqualOdds):
    """Without replacement."""

    shuffles_all: bool
    """Whether a cohort of all the candidates comes in a random order too."""

    def choose(self, streams: Integers, seats: int) -> Integers:
        chosen = np.empty((streams.size, seats), np.int64)
        if seats == self.candidates and not self.shuffles_all:
            chosen[:] = np.arange(self.candidates)
        else:
            _shuffle(streams, np.arange(self.candidates), np.empty(seats, np.int64), chosen)
        return chosen


@dataclass(frozen=True)
class BySize:
    """With replacement, so a client may have two seats."""

    odds: Floats

    def choose(self, streams: Integers, seats: int) -> Integers:
        chosen = np.empty((streams.size, seats), np.int64)
        _draw_with_replacement(streams, self.odds.cumsum(), chosen)
        return chosen

    def expected_seats(self, seats: int) -> Floats:
        return self.odds * seats / self.odds.sum()


@dataclass(frozen=True)
class BySizeWithoutReplacement:
    """Each seat goes to one of the candidates that are left, in proportion to its size."""

    odds: Floats

    def choose(self, streams: Integers, seats: int) -> Integers:
        chosen = np.empty((streams.size, seats), np.int64)
        _race(streams, self.odds, np.empty(seats), chosen)
        # The first seats are the stragglers', and the race's winners are mostly large.
        order = np.empty_like(chosen)
        _shuffle(streams, np.arange(seats), np.empty(seats, np.int64), order)
        return np.take_along_axis(chosen, order, axis=1)

    def expected_seats(self, seats: int) -> Floats:
        """The share of each candidate's copies that have finished the race when the seats are full."""
        from scipy.optimize import brentq

        if seats == self.odds.size:
            return np.ones(seats)

        def finished(log_time: float) -> Floats:
            return -np.expm1(-np.exp(log_time) * self.odds)

        earliest = np.log(0.5 * seats / self.odds.sum())
        latest = np.log(40 / self.odds.min())
        return finished(brentq(lambda log_time: finished(log_time).sum() - seats, earliest, latest))


@dataclass(frozen=True)
class Poisson(_EqualOdds):
    """Each client of a population joins by itself. If that is larger than the candidates, a random one stands in."""

    population: int
    joining: float
    """q, each client's chance of joining a round."""

    def choose(self, streams: Integers, seats: int) -> Integers:
        """With as many seats as the largest of these cohorts needs."""
        log_absent = math.log1p(-self.joining) if self.joining < 1 else -1e300
        most = _join(streams, log_absent, self.population, self.candidates, np.empty((streams.size, 0), np.int64))
        chosen = np.full((streams.size, max(most, 1)), NOBODY)
        _join(streams, log_absent, self.population, self.candidates, chosen)
        return chosen


@kernel()
def _join(streams: Integers, log_absent: float, population: int, candidates: int, out: Integers) -> int:
    """Returns the largest cohort's size, and fills `out` if it has seats. The gaps between joiners are geometric."""
    most = 0
    for cohort in range(streams.size):
        seat = 0
        client = -1.0
        while True:
            stream = draw(draw(streams[cohort], seat), COHORT)
            client += 1.0 + np.floor(math.log(1.0 - uniform(stream, 0)) / log_absent)
            if client >= population:
                break
            if seat < out.shape[1]:
                out[cohort, seat] = int(client) if population == candidates else below(stream, 1, candidates)
            seat += 1
        most = max(most, seat)
    return most


@kernel()
def _shuffle(streams: Integers, pool: Integers, changed: Integers, out: Integers) -> None:
    """The first steps of Fisher and Yates's shuffle."""
    for cohort in range(len(out)):
        for seat in range(out.shape[1]):
            place = seat + below(draw(draw(streams[cohort], seat), COHORT), 0, pool.size - seat)
            out[cohort, seat] = pool[place]
            changed[seat] = place
            pool[place] = pool[seat]
        # Mending only the places that changed keeps a round's cost in proportion to its cohort.
        for place in changed:
            pool[place] = place


@kernel()
def _draw_with_replacement(streams: Integers, totals: Floats, out: Integers) -> None:
    for cohort in range(len(out)):
        for seat in range(out.shape[1]):
            out[cohort, seat] = first_above(totals, uniform(draw(draw(streams[cohort], seat), COHORT), 0) * totals[-1])


@kernel()
def _race(streams: Integers, speeds: Floats, times: Floats, out: Integers) -> None:
    """Each candidate finishes after an exponential time, and the first to finish get the seats."""
    for cohort in range(len(out)):
        stream = draw(streams[cohort], -1)
        winners = out[cohort]
        for candidate in range(speeds.size):
            time = -np.log1p(-uniform(stream, candidate)) / speeds[candidate]
            place = min(candidate, times.size)
            while place > 0 and times[place - 1] > time:
                if place < times.size:
                    times[place] = times[place - 1]
                    winners[place] = winners[place - 1]
                place -= 1
            if place < times.size:
                times[place] = time
                winners[place] = candidate
