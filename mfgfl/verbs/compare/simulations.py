"""Setting up the particles and FedAvg, and choosing their sizes.

`Particles` read tables of the losses, at a few nanoseconds a move, and so take at most three weights. `CopiedRun` takes
the real steps of training, for any number of weights. It serves for FedAvg, and for the particles of a schedule.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfgfl.engines.given_rates import Strategy
from mfgfl.engines.grid.fine_tables import FOR_WIDE_CLOUDS, tabulate_finely
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.copies import client_cost, mirrored_starts
from mfgfl.problem.type_losses import TypeLosses
from mfgfl.replay.feedback import step_rates
from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.federated.forms import MomentumForm
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.particles.copied_run import CopiedRun, PathCosts
from mfgfl_solvers.particles.particles import Particles
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.work import Seconds

_SECONDS_WANTED = 12.0
_MOST_DEFAULT_PARTICLES = 2_000_000
_PARTICLE_STREAM, _FEDAVG_STREAM = range(2)
# A sum over so many rows is as good as normal noise, which for many weights would need a dear covariance.
_ROWS_FOR_NORMAL_NOISE = 128
_PAYING_ROWS = 4e8


class MeasuredCloud(Protocol):
    motion: Motion

    @property
    def positions(self) -> Floats:
        """(weight, copy)"""

    def field(self) -> Floats:
        """(channel, weight): it has the server."""


@dataclass(frozen=True)
class Simulation:
    """A cloud whose columns are `count` copies of each member of each type, in order."""

    cloud: MeasuredCloud
    steps: Iterator[int]
    """Moves the cloud, and yields 0 and then each step as it is reached."""
    count: int
    member_shares: tuple[Floats, ...]
    """For each type, its members' shares of it."""
    paid: Callable[[], Floats] | None = None
    """(type, copy): the costs, once all steps are taken."""


def particle_count(types: ClientTypes, steps: int, wanted: int | None, clouds: int | None = None) -> int:
    """`clouds` are those that are simulated apart: by default one for each type."""
    moves = len(types.names) * len(types.parameters)
    seconds = moves * steps * Seconds.PARTICLE_MOVE
    usual = min(100_000, _MOST_DEFAULT_PARTICLES // (clouds or len(types.names)))
    return _count("particles", wanted, usual=usual, least=2_000, seconds=seconds, memory=40 * moves)


def replica_count(types: ClientTypes, wanted: int | None) -> int:
    batch = types.game.training.batch_rows
    rows = batch * types.clients.size if batch else types.population.sizes.sum()
    return _count_of_copies("replicas", wanted, types, fedavg_motion(types).steps, rows)


def untabulated_particle_count(types: ClientTypes, steps: int, wanted: int | None) -> int:
    table = types.population.sizes.sum() * (1 + bool(types.motion(steps).coupling))
    rows = table + _ROWS_FOR_NORMAL_NOISE * types.clients.size * bool(types.game.training.batch_rows)
    return _count_of_copies("particles", wanted, types, steps, rows)


def _count_of_copies(name: str, wanted: int | None, types: ClientTypes, steps: int, rows: float) -> int:
    """`rows` are those that one copy of every client reads in a step."""
    moves = types.clients.size * len(types.parameters)
    on_a_table = rows * Seconds.COPIED_ROW + moves * Seconds.PARTICLE_MOVE
    seconds = steps * (on_a_table if types.game.data else moves * Seconds.FORMULA_MOVE)
    least = math.ceil(200 * len(types.names) / types.clients.size)
    return _count(name, wanted, usual=10_000, least=least, seconds=seconds, memory=40 * moves)


def _count(name: str, wanted: int | None, *, usual: int, least: int, seconds: float, memory: float) -> int:
    """`seconds` and `memory` are those of one copy."""
    if wanted is None:
        affordable = max(min(usual, _SECONDS_WANTED / seconds, 5e8 / memory), least)
        wanted = int(float(f"{affordable:.1g}"))
    require_feasible(
        f"A run of {wanted:,} {name}", memory=wanted * memory, seconds=wanted * seconds, remedy=f"Use fewer --{name}."
    )
    return wanted


def particles(
    types: ClientTypes,
    losses: TypeLosses,
    feedback: FeedbackPolicy,
    steps: int,
    count: int,
    seed: int,
    is_wide: bool = False,
    crowding: Crowding | None = None,
) -> Simulation:
    """`is_wide` says that the fixed grid resolves the clouds."""
    motion = types.motion(steps)
    start, stream = _start(types, len(types.names), count, seed, _PARTICLE_STREAM)
    times = np.linspace(0.0, types.game.duration, steps + 1)
    fine_tables = tabulate_finely(types, losses, feedback.lattice, times, FOR_WIDE_CLOUDS if is_wide else 1.0)
    cloud = Particles(motion, fine_tables, types.costs, types.population.reference_rate, start, stream, crowding)
    return Simulation(cloud, follow(cloud, feedback), count, (np.ones(1),) * len(types.names), cloud.costs)


def untabulated_particles(
    types: ClientTypes, schedule: Floats, server: MomentumForm, steps: int, count: int, seed: int
) -> Simulation:
    """For any number of weights. Only the first copies keep an account of their costs, since each reads all rows."""
    game = types.game
    motion = types.client_motion(steps)
    losses = ClientLosses(game, types.population)
    model = losses.model(motion.dt, steps, max(_ROWS_FOR_NORMAL_NOISE, game.training.batch_rows or 0))
    clients = CopiedClients(model, motion, types.population.general_noise, types.clients, count, server=server)
    rows = types.population.sizes.sum() * types.clients.size * (steps if game.cost.running else 1) if game.data else 1
    payers = np.arange(types.clients.size)[:, None] * count + np.arange(min(count, max(int(_PAYING_ROWS / rows), 4)))
    costs = PathCosts(client_cost(types, losses), clients, payers.ravel())
    given = step_rates(schedule, types.type_of_client, motion.dt, game.duration)

    def rates(batch: Batch, weights: Floats) -> Floats:
        costs.add_step(batch, weights, chosen := given(batch, weights))
        return chosen

    def paid() -> Floats:
        by_client = costs.total(run.positions.T).reshape(payers.shape)
        shares = types.population.shares + 1e-300
        parts = np.split(by_client, np.cumsum([own.size for own in types.members])[:-1])
        return np.array([np.average(part, 0, shares[own]) for part, own in zip(parts, types.members, strict=True)])

    start, stream = _start(types, types.clients.size, count, seed, _PARTICLE_STREAM)
    run = CopiedRun(clients, start, rates, stream)
    return Simulation(run, run.steps(), count, _member_shares(types), paid)


def fedavg_motion(types: ClientTypes) -> Motion:
    """SGD's clock. Under `continuous`, the last round is cut short if it would pass the horizon."""
    training = types.game.training
    return types.client_motion(types.game.sgd_steps)._replace(
        dt=training.step,
        steps=max(1, round(types.game.duration / training.step)),
        round_steps=training.steps_per_round,
        coupling=0.0,
        consensus=0.0,
        proximal=training.proximal_strength,
    )


def fedavg(types: ClientTypes, policy: Strategy, server: MomentumForm, count: int, seed: int) -> Simulation:
    """Equation (35) moves a client by its own gradient at the rate Λ and by the mean at β, so FedAvg gets Λ + β."""
    game = types.game
    motion = fedavg_motion(types)
    model = ClientLosses(game, types.population).model(motion.dt, motion.steps)
    added = game.dynamics.coupling if game.dynamics.aggregation == "continuous" else 0.0
    rates = step_rates(policy, types.type_of_client, motion.dt, game.duration, added)
    start, stream = _start(types, types.clients.size, count, seed, _FEDAVG_STREAM)
    clients = CopiedClients(model, motion, types.population.general_noise, types.clients, count, server=server)
    run = CopiedRun(clients, start, rates, stream)
    return Simulation(run, run.steps(), count, _member_shares(types))


def _member_shares(types: ClientTypes) -> tuple[Floats, ...]:
    influence = types.client_influence
    return tuple(np.ones(1) if own.size == 1 else influence[own] / influence[own].sum() for own in types.members)


def _start(types: ClientTypes, groups: int, count: int, seed: int, purpose: int) -> tuple[Floats, int]:
    """Each copy's own start, and a stream for the rest of its noise."""
    generator = np.random.default_rng([seed, purpose])
    starts = mirrored_starts(types, groups, count, generator)
    return starts.reshape(len(starts), -1), int(generator.integers(2**63))
