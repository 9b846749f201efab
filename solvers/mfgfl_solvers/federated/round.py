"""The one definition of a round, in plain NumPy. It changes no array in place, so it can be differentiated.

    w_k ← w;  then in each local step  w_k ← w_k − ηΛ · client.direction + noise
    Δ = aggregator.combine(client.send(w_k − w))
    w ← w + s · server.direction(Δ)

Arrays are (replica, seat, weight). A replica is an independent run, and a seat is a place in its cohort.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.rule_calls import call_with_seat_states, call_with_state, checked_call
from mfgfl_solvers.federated.rules import (
    Algorithm,
    LocalStep,
    LocalWork,
    RoundState,
    RoundWork,
    ServerStep,
    with_constants,
)
from mfgfl_solvers.federated.seat_losses import SeatLosses
from mfgfl_solvers.models.model import Batch, Model, exact_batch
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers
from mfgfl_solvers.runtime.autodiff import tree_map, untraced
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.streams import BATCH

RateFunction = Callable[[Batch, Floats], Floats]
"""From a step's batch and the weights (point, weight) before it, to Λ as (point, weight or 1)."""

Constants = Mapping[str, Any]
"""By name, a sequence by round whose last entry holds from then on. Only the server's may have more than one."""


class RateTable(NamedTuple):
    """Multipliers Λ that depend on the round and the client alone."""

    values: Floats
    """(round, column, weight). A first or last axis of length 1 stands for all."""
    columns: Integers
    """(client,): which column each one follows."""

    def of(self, round_index: int, clients: Integers) -> Floats:
        return self.values[min(round_index, len(self.values) - 1)][self.columns[clients]]

    def in_round(self, round_index: int) -> RateFunction:
        return lambda batch, weights: self.of(round_index, batch.clients)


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


class FederatedProblem(NamedTuple):
    model: Model
    algorithm: Algorithm
    constants: Constants
    """The `server_step`, and any that replace the rules' own."""
    fleet: Fleet
    kicks: Kicks | None = None
    """The noise that `fleet.noise` cannot hold."""


class Seats(NamedTuple):
    """A cohort between two local steps."""

    weights: Floats
    states: Any
    rate_sums: Floats


def constants_in_round(constants: Constants, index: int) -> dict[str, Any]:
    return {name: values[min(index, len(values) - 1)] for name, values in constants.items()}


def shares_of(fleet: Fleet, cohort: Cohort) -> Floats:
    """p_k by (replica, seat). They are all 0 if nobody finished."""
    weights = fleet.averaging_weights[cohort.members] * (cohort.steps > 0)
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1.0)


def run_round(
    problem: FederatedProblem, start: RoundState, cohort: Cohort, rates: RateFunction
) -> tuple[RoundState, RoundWork]:
    this_round = Round(problem, start, cohort)
    seats = this_round.first_seats()
    for index in range(cohort.steps.max()):
        seats = this_round.local_step(index, seats, rates)
    return this_round.close(seats)


class Round:
    """The parts of `run_round`, for it and for callers that take the local steps in their own way."""

    def __init__(self, problem: FederatedProblem, start: RoundState, cohort: Cohort) -> None:
        self.problem = problem
        self.start = start
        self.cohort = cohort
        self._constants = constants_in_round(problem.constants, cohort.round_index)
        self._client_rule = with_constants(problem.algorithm.client, self._constants)
        self._server = start.server[:, None]

    def first_seats(self) -> Seats:
        zeros = np.zeros((*self.cohort.members.shape, 1), self._server.dtype)
        return Seats(self._server + zeros, self.start.of_seats, zeros)

    def batch(self, index: int) -> Batch:
        """Of a local step, with the replicas' seats one after another."""
        fleet = self.problem.fleet
        members = self.cohort.members.reshape(-1)
        full_steps = np.maximum(fleet.full_steps[members], index + 1)
        clock = self.cohort.round_index * fleet.clock_steps + index * fleet.clock_steps // full_steps
        return Batch(members, clock, self.cohort.streams.reshape(-1), index, BATCH, self.cohort.copies)

    def local_step(self, index: int, seats: Seats, rates: RateFunction) -> Seats:
        """A client who has taken all its steps stays as it is."""
        weights = seats.weights
        known = untraced(weights)
        batch = self.batch(index)
        is_busy = self.cohort.steps > index
        losses = SeatLosses(self.problem.model, batch, known.shape, None if is_busy.all() else np.flatnonzero(is_busy))
        multipliers = rates(batch, known.reshape(-1, known.shape[2]))
        rate = self.problem.fleet.step * multipliers.reshape(*is_busy.shape, -1)

        def for_all_seats(compute: Callable[..., Floats]) -> Callable[..., Floats]:
            return lambda *given, **named: _with_stand_ins(is_busy, compute(*given, **named))

        step = LocalStep(
            weights, self._server, self.start.mean_of_clients, rate, index, self.cohort.round_index,
            for_all_seats(losses.gradient), for_all_seats(losses.hessian_product),
        )  # fmt: skip
        direction, states = call_with_seat_states(self._client_rule, "direction", known.shape, step, seats.states)
        moved = self._with_noise(weights - rate * direction, weights, batch)
        return _where(is_busy, Seats(_as(known.dtype, moved), states, seats.rate_sums + rate), seats)

    def close(self, seats: Seats) -> tuple[RoundState, RoundWork]:
        """The clients send their updates, and the server combines them and moves."""
        start = self.start
        cohort = self.cohort
        algorithm = self.problem.algorithm
        moves = seats.weights - self._server
        updates, states = self._send(moves, seats)

        work = RoundWork(cohort, start, moves, updates, shares_of(self.problem.fleet, cohort), self._losses_at_server)
        aggregator = with_constants(algorithm.aggregator, self._constants)
        update = checked_call(aggregator, "aggregate", start.server.shape, work)

        step = ServerStep(update, start.server, cohort.round_index)
        server_rule = with_constants(algorithm.server, self._constants)
        direction, of_server = call_with_state(server_rule, "direction", update.shape, step, start.of_server)
        server = _as(start.server.dtype, start.server + self._constants["server_step"] * direction)
        return RoundState(server, of_server, states, self._mean_after(states)), work

    def _send(self, moves: Floats, seats: Seats) -> tuple[Floats, Any]:
        has_finished = self.cohort.steps > 0
        if not has_finished.any():
            return moves, seats.states
        moves, rate_sums, states = _with_stand_ins(has_finished, (moves, seats.rate_sums, seats.states))
        work = LocalWork(moves, self._server, self.start.mean_of_clients, rate_sums, self.cohort.round_index)
        updates, states = call_with_seat_states(self._client_rule, "send", moves.shape, work, states)
        return _where(has_finished, updates, 0.0), states

    def _with_noise(self, moved: Floats, weights: Floats, batch: Batch) -> Floats:
        if kicks := self.problem.kicks:
            moved = moved + kicks.at(batch, weights.reshape(-1, weights.shape[2])).reshape(weights.shape)
        if self.problem.fleet.noise.size:
            assert batch.streams is not None
            noise = np.zeros((batch.clients.size, weights.shape[2]))
            add_normals(batch.streams, batch.copies, batch.step, self.problem.fleet.noise[batch.clients], noise)
            moved = moved + noise.reshape(weights.shape)
        return moved

    def _losses_at_server(self) -> Floats:
        batch = exact_batch(self.cohort.members.reshape(-1), self.cohort.round_index * self.problem.fleet.clock_steps)
        weights = self.first_seats().weights
        return SeatLosses(self.problem.model, batch, weights.shape).value(weights)

    def _mean_after(self, states: Any) -> Any:
        if states is None:
            return None
        weights = self.problem.fleet.averaging_weights
        shares = weights[self.cohort.members] / weights.sum()

        def moved(mean: Floats, new: Floats, old: Floats) -> Floats:
            change = _where(self.cohort.lasting_seats, new - old, 0.0)
            return mean + _as(mean.dtype, np.einsum("rs,rsw->rw", shares, change))[:, None]

        return tree_map(moved, self.start.mean_of_clients, states, self.start.of_seats)


def _where(is_chosen: Flags, chosen: Any, otherwise: Any) -> Any:
    """By seat, for trees."""
    if is_chosen.all():
        return chosen
    return tree_map(lambda new, old: np.where(is_chosen[..., None], new, old), chosen, otherwise)


def _with_stand_ins(is_busy: Flags, tree: Any) -> Any:
    """Idle seats get a busy one's values. What a rule makes of them is dropped, but zeros could make it fail."""
    if is_busy.all():
        return tree
    has_busy = is_busy.any(axis=1)
    replicas = np.where(has_busy, np.arange(has_busy.size), has_busy.argmax())  # Each its own, if it can.
    first_busy = replicas[:, None], is_busy[replicas].argmax(axis=1, keepdims=True)
    return _where(is_busy, tree, tree_map(lambda seats: seats[first_busy], tree))


def _as(dtype: Any, array: Floats) -> Floats:
    return array if untraced(array).dtype == dtype else array.astype(dtype)
