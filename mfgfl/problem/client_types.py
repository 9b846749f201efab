"""The players of a game: a population's clients, or clusters of them, each with its losses."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.interactions import spread_weight
from mfgfl.problem.clustering import Clustering, cluster_clients, singled_out
from mfgfl.problem.participation import averaging_weights, sampler_of
from mfgfl.problem.population import Population, first_step_from
from mfgfl.problem.type_losses import FormulaLoss, RowsLoss, TypeLoss
from mfgfl_solvers.models.row_losses import LINEAR, LOGISTIC
from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers

SAME_TIME = 1e-10
"""Two times that differ by less than this share of the horizon differ only by rounding."""
# Beyond this, the clients of a shared plan are one type, since they all have the same numbers.
_MOST_COPIES_OF_SHARED_RATES = 10**6


class ClientTypes:
    """Arrays are (type,) or (type, weight)."""

    def __init__(self, game: Game, population: Population) -> None:
        self.game, self.population, self.parameters = game, population, population.parameters
        self.client_influence = client_influence(game, population)
        self.clustering = _grouping(game, population, self.client_influence)
        self.names, self.members = self.clustering.names, self.clustering.members
        self.clients = np.concatenate(self.members)
        """In order of type."""
        self.shares = np.array([population.shares[clients].sum() for clients in self.members])
        self.influence = np.array([self.client_influence[clients].sum() for clients in self.members])
        self._leaders = leaders = np.array([clients[0] for clients in self.members])
        self.general_noise = population.general_noise and population.general_noise.of(leaders)
        self.lowest_rate, self.highest_rate = population.lowest_rate[leaders], population.highest_rate[leaders]
        cost = game.cost
        spreads = cost.spread + spread_weight(cost.interaction), spread_weight(cost.terminal_interaction)
        self.costs = Costs(cost.running, cost.terminal, cost.effort, *spreads)

    @cached_property
    def noise(self) -> Floats:
        """σ's typical size, whatever its form. The dynamics take σ from `motion` and `general_noise`."""
        return self.population.typical_noise(self.game.duration)[self._leaders]

    def playing(self, game: Game) -> "ClientTypes":
        """The same players under other [solver] and [grid] settings."""
        types = copy.copy(self)
        types.game = game
        return types

    def motion(self, steps: int) -> Motion:
        game = self.game
        in_rounds = game.dynamics.aggregation == "rounds"
        return Motion(
            dt=game.duration / steps,
            steps=steps,
            round_steps=steps // game.round_count if in_rounds else steps,
            coupling=0.0 if in_rounds else game.dynamics.coupling,
            consensus=0.0 if in_rounds else game.dynamics.consensus,
            proximal=game.training.proximal_strength if in_rounds else 0.0,
            noise_variance=self.population.noise[self._leaders] ** 2,
            influence=self.influence,
        )

    def client_motion(self, steps: int) -> Motion:
        """With a row for each of `clients`. Clustered clients then keep their own rows, and share only their rates."""
        noise, influence = self.population.noise[self.clients], self.client_influence[self.clients]
        return self.motion(steps)._replace(noise_variance=noise**2, influence=influence)

    @property
    def data_sha256(self) -> str:
        return self.population.federation.sha256 if self.population.federation else ""

    @property
    def type_of_client(self) -> Integers:
        """−1 for a client with no training rows."""
        kinds = np.full(len(self.population.names), -1)
        for kind, clients in enumerate(self.members):
            kinds[clients] = kind
        return kinds


def client_influence(game: Game, population: Population) -> Floats:
    """The weight that sampling and averaging together give each client in the server's model."""
    sampler, seats = sampler_of(game.training, population.sizes)
    weights = averaging_weights(game.training, population.sizes) / population.sizes.max()
    weights[population.candidates] *= sampler.expected_seats(seats)
    return weights / weights.sum()


def _grouping(game: Game, population: Population, influence: Floats) -> Clustering:
    federation = population.federation
    clients = np.flatnonzero(population.sizes > 0) if federation else np.arange(len(population.names))
    count = game.data.types if game.data else None
    if not count and game.control.shared and clients.size * game.round_count > _MOST_COPIES_OF_SHARED_RATES:
        count = 1 + len(singled_out(population))
    if federation and count and count < clients.size:
        return cluster_clients(game, count, population, influence)
    return Clustering(tuple(population.names[client] for client in clients), tuple(clients[:, None]))


@dataclass(frozen=True)
class TypeLosses:
    """Every loss that a type ever trains on: each type's clean one, then one for each fault."""

    losses: tuple[TypeLoss, ...]
    switches: tuple[tuple[int, float], ...]
    """The type and time of each fault, in order of time."""
    shares: Floats
    target: TypeLoss | None
    """L*, unless it is the types' mixture."""
    personal: float

    @property
    def fault_times(self) -> Floats:
        return np.array([time for _, time in self.switches], dtype=float)

    def on_clock_of(self, game: Game) -> "TypeLosses":
        """Under `rounds`, a fault waits for SGD's next step."""
        return self.with_faults_on_steps(game.training.step) if game.dynamics.aggregation == "rounds" else self

    def with_faults_on_steps(self, step: float) -> "TypeLosses":
        """Each fault waits for the first step of this length that starts at or after its time."""
        return replace(self, switches=tuple((kind, step * first_step_from(time, step)) for kind, time in self.switches))

    def in_force(self, times: Floats) -> Integers:
        """(step, type): the loss of each step, from the times at which they start and the horizon."""
        in_force = np.tile(np.arange(len(self.shares)), (times.size, 1))
        for index, (kind, time) in enumerate(self.switches, len(self.shares)):
            if (step := np.searchsorted(times, time - SAME_TIME * times[-1])) < times.size - 1:
                in_force[step:, kind] = index
        return in_force

    def risk(self, points: Floats, values: Floats | None = None) -> Floats:
        """L* at points (weight, point). Pass the losses' `values` there if they are at hand."""
        if self.target:
            return self.target.values(points)
        if values is None:
            values = np.array([loss.values(points) for loss in self.losses[: len(self.shares)]])
        return self.shares @ values[: len(self.shares)]

    def running_loss(self, points: Floats, values: Floats) -> Floats:
        """F for each loss, from the losses' values at the points."""
        return (1 - self.personal) * self.risk(points, values) + self.personal * values


def type_losses(types: ClientTypes) -> TypeLosses:
    game, population = types.game, types.population
    type_of = {int(clients[0]): kind for kind, clients in enumerate(types.members)}
    faults = [(client, fault) for client, fault in population.faults if client in type_of]
    target: TypeLoss | None = FormulaLoss("cost.target", game.cost.target) if game.cost.target else None
    losses: list[TypeLoss] = []
    if federation := population.federation:
        losses += [_rows_loss(game, federation, clients, types.client_influence) for clients in types.members]
        if not target and any(clients.size > 1 for clients in types.members):
            target = _rows_loss(game, federation, np.concatenate(types.members), population.shares)
    else:
        losses += [
            FormulaLoss(f"client.{name}.loss", client.loss, client.gradient_noise)
            for name, client in zip(game.client_names, game.client, strict=True)
            if client.loss
        ]
    for client, fault in faults:
        if fault.loss:
            noise = 0.0 if federation else game.client[client].gradient_noise
            losses.append(FormulaLoss("fault.loss", fault.loss, noise))
        elif federation:
            losses.append(_rows_loss(game, federation, np.array([client]), types.client_influence, flipped=True))
    switches = tuple((type_of[client], fault.time) for client, fault in faults)
    return TypeLosses(tuple(losses), switches, types.shares, target, game.cost.personal)


def link_of(game: Game) -> int:
    assert game.data
    if game.data.model not in ("linear", "logistic"):
        raise InputError(
            f'data.model: the grid engine takes "linear" and "logistic", not "{game.data.model_kind}". '
            'Set solver.engine = "schedule".'
        )
    return LINEAR if game.data.model == "linear" else LOGISTIC


def penalty_of(game: Game, federation: Federation) -> Floats:
    """The l2 strength by weight of a linear or logistic model."""
    assert game.data
    return np.where(np.arange(len(federation.feature_names)) >= federation.has_intercept, game.data.l2, 0.0)


def _rows_loss(
    game: Game, federation: Federation, clients: Integers, weights: Floats, flipped: bool = False
) -> RowsLoss:
    train, batch = federation.train, game.training.batch_rows
    rows = np.concatenate([np.arange(train.starts[client], train.starts[client + 1]) for client in clients])
    sizes = train.starts[clients + 1] - train.starts[clients]
    return RowsLoss(
        link_of(game),
        train.features[rows],
        (federation.flipped_targets() if flipped else train.targets)[rows],
        np.repeat(weights[clients] / sizes, sizes),
        penalty_of(game, federation),
        game.training.step / batch if batch else 0.0,
    )
