"""Choosing who trains. A sampler has no state: a cohort depends on its round's stream alone."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.sorted_search import first_above
from mfgfl_solvers.runtime.streams import COHORT, below, draw, uniform


class Sampler(Protocol):
    @property
    def odds(self) -> Floats:
        """(candidate,): candidates with equal odds are treated alike."""

    def fill(self, streams: Integers, seats: Integers) -> None:
        """Put the index of a candidate in each of `seats` (cohort, seat), from a stream for each cohort."""

    def expected_seats(self, seats: int) -> Floats:
        """(candidate,): how often each sits in a cohort, if there are many copies of each."""


@dataclass(frozen=True)
class Uniform:
    """Without replacement."""

    candidates: int
    shuffles_all: bool
    """Whether a cohort of all the candidates comes in a random order too."""

    @property
    def odds(self) -> Floats:
        return np.ones(self.candidates)

    def fill(self, streams: Integers, seats: Integers) -> None:
        if seats.shape[1] == self.candidates and not self.shuffles_all:
            seats[:] = np.arange(self.candidates)
        else:
            _shuffle(streams, np.arange(self.candidates), np.empty(seats.shape[1], np.int64), seats)

    def expected_seats(self, seats: int) -> Floats:
        return self.odds * seats / self.candidates


@dataclass(frozen=True)
class BySize:
    """With replacement, so a client may have two seats."""

    odds: Floats

    def fill(self, streams: Integers, seats: Integers) -> None:
        _draw_with_replacement(streams, self.odds.cumsum(), seats)

    def expected_seats(self, seats: int) -> Floats:
        return self.odds * seats / self.odds.sum()


@dataclass(frozen=True)
class BySizeWithoutReplacement:
    """Each seat goes to one of the candidates that are left, in proportion to its size."""

    odds: Floats

    def fill(self, streams: Integers, seats: Integers) -> None:
        _race(streams, self.odds, np.empty(seats.shape[1]), seats)
        # The first seats are the stragglers', and the race's winners are mostly large.
        order = np.empty_like(seats)
        _shuffle(streams, np.arange(seats.shape[1]), np.empty(seats.shape[1], np.int64), order)
        seats[:] = np.take_along_axis(seats, order, axis=1)

    def expected_seats(self, seats: int) -> Floats:
        """The share of each candidate's copies that have finished the race when the seats are full."""
        from scipy.optimize import brentq

        if seats == self.odds.size:
            return np.ones(seats)

        def finished(log_time: float) -> Floats:
            return -np.expm1(-np.exp(log_time) * self.odds)

        earliest, latest = np.log(0.5 * seats / self.odds.sum()), np.log(40 / self.odds.min())
        return finished(brentq(lambda log_time: finished(log_time).sum() - seats, earliest, latest))


@kernel()
def _shuffle(streams: Integers, pool: Integers, changed: Integers, out: Integers) -> None:
    """The first steps of Fisher and Yates's shuffle."""
    for cohort in range(len(out)):
        for seat in range(out.shape[1]):
            place = seat + below(draw(draw(streams[cohort], seat), COHORT), 0, pool.size - seat)
            out[cohort, seat], changed[seat] = pool[place], place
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
        stream, winners = draw(streams[cohort], -1), out[cohort]
        for candidate in range(speeds.size):
            time, place = -np.log1p(-uniform(stream, candidate)) / speeds[candidate], min(candidate, times.size)
            while place > 0 and times[place - 1] > time:
                if place < times.size:
                    times[place], winners[place] = times[place - 1], winners[place - 1]
                place -= 1
            if place < times.size:
                times[place], winners[place] = time, candidate
