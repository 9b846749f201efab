"""The one definition of a round, on arrays of (replica, seat, weight). A replica is an independent run."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.rules import Algorithm, RoundWork
from mfgfl_solvers.models.model import Batch, Model, exact_batch
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import BATCH

RateFunction = Callable[[Batch, Floats], Floats]
"""From a step's batch and the weights (point, weight) before it, to Λ as (point, weight or 1)."""


class Fleet(NamedTuple):
    """The clients, apart from their losses."""

    averaging_weights: Floats
    """(client,): a_k."""
    full_steps: Integers
    """(client,): the local steps of a whole round."""
    noise: Floats
    """(client, weight): the standard deviation that a step adds. No columns without noise."""
    step: float
    """η"""
    clock_steps: int
    """How far a round moves the game's clock. A client with another number of steps spreads them over it evenly."""


class RunState(NamedTuple):
    server: Floats
    """(replica, weight)"""
    of_server_rule: Any
    of_client_rule: Any


class FederatedProblem(NamedTuple):
    model: Model
    algorithm: Algorithm
    fleet: Fleet
    kicks: Kicks | None = None
    """The noise that `fleet.noise` cannot hold."""

    def first_state(self, server: Floats) -> RunState:
        client_rule, server_rule = self.algorithm
        return RunState(server, server_rule.init(server), client_rule.init(server, self.fleet.averaging_weights))


def run_round(
    problem: FederatedProblem, state: RunState, cohort: Cohort, rates: RateFunction
) -> tuple[RunState, RoundWork]:
    this_round = Round(problem, state, cohort)
    for _ in this_round.local_steps(rates):
        pass
    return this_round.close()


class Round:
    """`run_round` in its two parts, for callers that look at each step."""

    def __init__(
        self, problem: FederatedProblem, state: RunState, cohort: Cohort, starts: Floats | None = None
    ) -> None:
        """Seats start from the server, or from `starts`."""
        self._problem, self._state, self._cohort = problem, state, cohort
        self._servers = np.repeat(state.server, cohort.members.shape[1], axis=0)
        self.weights = (self._servers if starts is None else starts).reshape(self._servers.shape).copy()
        """(replica · seat, weight). A caller may change them between steps."""
        self._rate_sums = np.zeros((len(self.weights), 1))

    def local_steps(self, rates: RateFunction) -> Iterator[tuple[Batch, Floats]]:
        """Takes each step, and then yields its batch and its directions."""
        (model, (rule, _), fleet, kicks), cohort, weights = self._problem, self._cohort, self.weights
        members, steps, streams = (array.reshape(-1) for array in (cohort.members, cohort.steps, cohort.streams))
        corrections = rule.corrections(self._state.of_client_rule, cohort)
        full_steps, noise, fewest = fleet.full_steps[members], fleet.noise[members], steps.min()
        first_clock = np.full(members.size, cohort.round_index * fleet.clock_steps)
        keeps_time = np.all(full_steps == fleet.clock_steps)
        for step in range(steps.max()):
            busy = slice(None) if step < fewest else np.flatnonzero(steps > step)
            clock = first_clock + (step if keeps_time else step * fleet.clock_steps // full_steps)
            batch, now = Batch(members, clock, streams, step, BATCH, cohort.copies).part(busy), weights[busy]
            directions = rule.direction(model, batch, now, self._servers[busy])
            if corrections is not None:
                directions = directions + corrections.reshape(weights.shape)[busy]
            rate = fleet.step * rates(batch, now)
            now -= rate * directions - kicks.at(batch, now) if kicks else rate * directions
            if noise.size:
                add_normals(streams[busy], batch.copies, step, noise[busy], now)
            weights[busy] = now
            if rate.shape[1] > self._rate_sums.shape[1]:
                self._rate_sums = self._rate_sums + np.zeros(weights.shape)
            self._rate_sums[busy] += rate
            yield batch, directions

    def close(self) -> tuple[RunState, RoundWork]:
        shape = (*self._cohort.members.shape, -1)
        ends, rate_sums = self.weights.reshape(shape), self._rate_sums.reshape(shape)
        return close_round(self._problem, self._state, self._cohort, ends, lambda: rate_sums)


def close_round(
    problem: FederatedProblem, state: RunState, cohort: Cohort, ends: Floats, rate_sums: Callable[[], Floats]
) -> tuple[RunState, RoundWork]:
    """Both rules' updates, once the local steps are taken."""
    shares = np.empty(cohort.members.shape)
    fill_shares(problem.fleet.averaging_weights, cohort.members, cohort.steps, shares)

    def losses() -> Floats:
        batch = exact_batch(cohort.members.reshape(-1), cohort.round_index * problem.fleet.clock_steps)
        return problem.model.losses(np.repeat(state.server, ends.shape[1], axis=0), batch).reshape(shares.shape)

    work = RoundWork(cohort, state.server, ends, shares, losses, rate_sums)
    server, of_server_rule = problem.algorithm.server.update(state.of_server_rule, work)
    of_client_rule = problem.algorithm.client.update(state.of_client_rule, work)
    return RunState(server.astype(ends.dtype, copy=False), of_server_rule, of_client_rule), work


@kernel()
def fill_shares(averaging_weights: Floats, members: Integers, steps: Integers, out: Floats) -> None:
    """p_k by (replica, seat). They are all 0 if nobody finished."""
    for replica in range(len(out)):
        total = 0.0
        for seat in range(out.shape[1]):
            out[replica, seat] = averaging_weights[members[replica, seat]] if steps[replica, seat] > 0 else 0.0
            total += out[replica, seat]
        for seat in range(out.shape[1] if total > 0 else 0):
            out[replica, seat] /= total
