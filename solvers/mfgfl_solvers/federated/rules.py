"""What an algorithm is made of: a client rule, an aggregator and a server rule. Each base class is FedAvg's part.

A rule is a set of pure functions over explicit state. It works on many independent runs at once, so every array starts
with the axis `replica`. A `seat` is a place in a round's cohort.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from mfgfl_solvers.federated.rule_calls import checked_call, is_built_in
from mfgfl_solvers.runtime.arrays import Floats

if TYPE_CHECKING:
    from mfgfl_solvers.federated.cohorts import Cohort


class LocalStep(NamedTuple):
    """What a client knows before a local step."""

    weights: Floats
    """(replica, seat, weight): w_k."""
    server: Floats
    """(replica, 1, weight): w, from which the round started."""
    mean_state: Any
    """The mean of all clients' states as the round began, with the server's averaging weights. It has one seat."""
    rate: Floats
    """(replica, seat, weight or 1): ηΛ."""
    step_index: int
    round_index: int
    gradient: Callable[..., Floats]
    """From weights to the gradients of the clients' losses there, on this step's batches."""
    hessian_product: Callable[..., Floats]
    """From weights and directions to the Hessians' products with them."""


class LocalWork(NamedTuple):
    """What a client knows after its last local step."""

    move: Floats
    """(replica, seat, weight): w_k − w."""
    server: Floats
    mean_state: Any
    rate_sum: Floats
    """(replica, seat, weight or 1): ηΛ, summed over the client's steps."""
    round_index: int


class RoundState(NamedTuple):
    """All that a round starts from, and all that it changes."""

    server: Floats
    """(replica, weight)"""
    of_server: Any
    of_seats: Any
    """The states of the cohort's clients."""
    mean_of_clients: Any


class RoundWork(NamedTuple):
    """What a cohort brings back. Arrays are (replica, seat, …), and a dropped seat has zeros."""

    cohort: "Cohort"
    start: RoundState
    moves: Floats
    updates: Floats
    shares: Floats
    """p_k, a seat's weight in the average."""
    losses: Callable[[], Floats]
    """Computes each client's loss at the server's weights."""


class ServerStep(NamedTuple):
    """What the server knows once the updates are combined. Arrays are (replica, weight)."""

    update: Floats
    """Δ"""
    weights: Floats
    round_index: int


class Rule:
    __slots__ = ()

    ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """The attributes that may be tuned, each with its lowest and highest value. Both must be positive."""


class ClientRule(Rule):
    """How a client trains, and what it sends. Its state lasts from step to step, and from round to round.

    A state is None, an array (replica, seat, any length), or a tuple or dict of such arrays.
    """

    __slots__ = ()

    def init(self, weights: Floats) -> Any:
        """Every client's first state, from the first weights (replica, 1, weight)."""
        return None

    def direction(self, step: LocalStep, state: Any) -> tuple[Floats, Any]:
        """The d of the local step w_k ← w_k − ηΛ d, and the new state."""
        return step.gradient(step.weights), state

    def send(self, work: LocalWork, state: Any) -> tuple[Floats, Any]:
        """The update that goes to the aggregator, and the new state."""
        return work.move, state


class Aggregator(Rule):
    """How the updates of a cohort become one."""

    __slots__ = ()

    def combine(self, updates: Floats, shares: Floats) -> Floats:
        """Δ as (replica, weight), from the updates (replica, seat, weight) and their shares (replica, seat).

        Only the seats of clients who finished are there. A replica's shares sum to 1.
        """
        return np.einsum("rs,rsw->rw", shares, updates)

    def aggregate(self, work: RoundWork) -> Floats:
        """Δ for any cohorts, and 0 where nobody finished. A built-in rule that needs the whole round replaces this."""
        finished = work.shares > 0
        if finished.all():
            return checked_call(self, "combine", work.start.server.shape, work.updates, work.shares)
        counts = finished.sum(axis=1)
        finishers_first = np.argsort(~finished, axis=1, kind="stable")
        parts = []
        for count in np.unique(counts):
            replicas = np.flatnonzero(counts == count)
            seats = replicas[:, None], finishers_first[replicas, :count]
            shape = replicas.size, work.updates.shape[2]
            own = work.updates[seats], work.shares[seats]
            parts.append(checked_call(self, "combine", shape, *own) if count else np.zeros(shape))
        return np.concatenate(parts)[np.argsort(np.argsort(counts, kind="stable"))]


class ServerRule(Rule):
    """How the server moves, given the combined update."""

    __slots__ = ()

    def init(self, weights: Floats) -> Any:
        """The first state, from the first weights (replica, weight)."""
        return None

    def direction(self, step: ServerStep, state: Any) -> tuple[Floats, Any]:
        """The d of the server's step w ← w + s d, where s is `training.server_step`, and the new state."""
        return step.update, state


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """A federated algorithm. The parts that are left out are FedAvg's.

    `name` is what results call it, and is by default made of its parts' names.
    """

    client: ClientRule = field(default_factory=ClientRule)
    aggregator: Aggregator = field(default_factory=Aggregator)
    server: ServerRule = field(default_factory=ServerRule)
    name: str = ""


def parts_of(algorithm: Algorithm) -> tuple[ClientRule, Aggregator, ServerRule]:
    return algorithm.client, algorithm.aggregator, algorithm.server


def keeps_state(rule: ClientRule) -> bool:
    return type(rule).init is not ClientRule.init


def constants_of(rule: Rule) -> dict[str, Any]:
    """The attributes that a plan may set. A built-in rule's are named like the keys of [training]."""
    names = getattr(rule, "__dict__", ()) if is_built_in(rule) else rule.ranges
    return {name: getattr(rule, name) for name in names}


AnyRule = TypeVar("AnyRule", bound=Rule)


def with_constants(rule: AnyRule, constants: Mapping[str, Any]) -> AnyRule:
    """A copy with those of the constants that are its own."""
    names = constants_of(rule).keys() & constants.keys()
    changed = copy.copy(rule) if names else rule
    for name in names:
        object.__setattr__(changed, name, constants[name])  # A rule may be frozen.
    return changed
