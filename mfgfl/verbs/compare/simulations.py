"""ScheduleProblem up the particles and FedAvg, and choosing their sizes."""

import math
from dataclasses import dataclass

import numpy as np

from mfgfl.engines.grid.fine_tables import tabulate_finely
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.client_types import ClientTypes, TypeLosses, link_of, penalty_of
from mfgfl.problem.population import first_step_from
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.particles.particles import Particles
from mfgfl_solvers.particles.replicas import Replicas, Shards
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats

_SECONDS_A_PARTICLE_MOVE, _SECONDS_A_ROW = 4e-9, 1.2e-8
_SECONDS_WANTED = 12.0
_MOST_DEFAULT_PARTICLES = 2_000_000
_PARTICLE_STREAM, _FEDAVG_STREAM = range(2)


@dataclass(frozen=True)
class Simulation:
    """A cloud whose columns are `count` copies of each member of each type, in order."""

    cloud: Particles | Replicas
    count: int
    member_shares: tuple[Floats, ...]
    """For each type, its members' shares of it."""


def particle_count(types: ClientTypes, steps: int, wanted: int | None) -> int:
    moves = len(types.names) * len(types.parameters)
    seconds = moves * steps * _SECONDS_A_PARTICLE_MOVE
    usual = min(100_000, _MOST_DEFAULT_PARTICLES // len(types.names))
    return _count("particles", wanted, usual=usual, least=2_000, seconds=seconds, memory=40 * moves)


def replica_count(types: ClientTypes, wanted: int | None) -> int:
    population, batch = types.population, types.game.training.batch_rows
    clients = sum(members.size for members in types.members)
    rows = 0.0 if not population.federation else batch * clients if batch else population.sizes.sum()
    moves = clients * len(types.parameters)
    seconds = fedavg_motion(types).steps * (rows * _SECONDS_A_ROW + moves * _SECONDS_A_PARTICLE_MOVE)
    least = math.ceil(200 * len(types.names) / clients)
    return _count("replicas", wanted, usual=10_000, least=least, seconds=seconds, memory=40 * moves)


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
    types: ClientTypes, losses: TypeLosses, box: Lattice, steps: int, count: int, seed: int, correlated: bool
) -> Simulation:
    motion, (start, stream) = types.motion(steps), _start(types, len(types.names), count, seed, _PARTICLE_STREAM)
    fine_tables = tabulate_finely(types, losses, box, motion, correlated)
    return Simulation(Particles(motion, fine_tables, start, stream), count, (np.ones(1),) * len(types.names))


def fedavg_motion(types: ClientTypes) -> Motion:
    """SGD's clock. Under `continuous`, the last round is cut short if it would pass the horizon."""
    training = types.game.training
    return types.motion(types.game.sgd_steps)._replace(
        dt=training.step,
        steps=max(1, round(types.game.duration / training.step)),
        round_steps=training.steps_per_round,
        coupling=0.0,
        consensus=0.0,
        proximal=training.proximal_strength,
    )


def fedavg(types: ClientTypes, losses: TypeLosses, box: Lattice, count: int, seed: int) -> Simulation:
    """Equation (35) moves a client by its own gradient at the rate Λ and by the mean at β, so FedAvg gets Λ + β."""
    game, federation, motion = types.game, types.population.federation, fedavg_motion(types)
    clients = np.concatenate(types.members)
    start, stream = _start(types, clients.size, count, seed, _FEDAVG_STREAM)
    extra_rate = game.dynamics.coupling if game.dynamics.aggregation == "continuous" else 0.0
    if not federation:
        # SGD on a formula has normal noise, so it is the particles' own step.
        cloud = Particles(motion, tabulate_finely(types, losses, box, motion), start, stream, extra_rate)
        return Simulation(cloud, count, (np.ones(1),) * clients.size)
    flipped_from = np.full(len(federation.clients), motion.steps)
    for client, fault in reversed(types.population.faults):
        if fault.loss:
            raise InputError("fault.loss: FedAvg on a table can only flip labels. Use --replicas 0 to leave it out.")
        flipped_from[client] = min(first_step_from(fault.time, motion.dt), motion.steps)
    train, influence = federation.train, types.client_influence
    shards = Shards(
        link_of(game),
        game.training.batch_rows or 0,
        train.features,
        np.array([train.targets, federation.flipped_targets()]),
        penalty_of(game, federation),
        train.starts[clients],
        train.sizes[clients],
        flipped_from[clients],
        types.type_of_client[clients],
        influence[clients],
    )
    shares = tuple(influence[members] / influence[members].sum() for members in types.members)
    return Simulation(Replicas(motion, shards, start, stream, extra_rate), count, shares)


def _start(types: ClientTypes, groups: int, count: int, seed: int, purpose: int) -> tuple[Floats, int]:
    """Each copy's own start, in mirrored pairs like its noise, and a stream for the rest of its noise."""
    generator, population = np.random.default_rng([seed, purpose]), types.population
    pairs = generator.standard_normal((len(types.parameters), groups, (count + 1) // 2, 1)) * [1, -1]
    normals = pairs.reshape(len(pairs), groups, -1)[..., :count].reshape(len(pairs), -1)
    return population.start_mean[:, None] + population.start_std[:, None] * normals, int(generator.integers(2**63))
