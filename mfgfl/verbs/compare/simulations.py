"""Setting up the particles and FedAvg, and choosing their sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfgfl.engines.grid.fine_tables import FOR_WIDE_CLOUDS, tabulate_finely
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.replay.feedback import feedback_rates
from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.particles.copied_run import CopiedRun
from mfgfl_solvers.particles.particles import Particles
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.runtime.arrays import Floats

_SECONDS_A_PARTICLE_MOVE, _SECONDS_A_ROW = 4e-9, 1.2e-8
_SECONDS_WANTED = 12.0
_MOST_DEFAULT_PARTICLES = 2_000_000
_PARTICLE_STREAM, _FEDAVG_STREAM = range(2)


@dataclass(frozen=True)
class Simulation:
    """A cloud whose columns are `count` copies of each member of each type, in order."""

    cloud: Particles | CopiedRun
    steps: Iterator[int]
    """Moves the cloud, and yields 0 and then each step as it is reached."""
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
    motion, (start, stream) = types.motion(steps), _start(types, len(types.names), count, seed, _PARTICLE_STREAM)
    fine_tables = tabulate_finely(types, losses, feedback.lattice, motion, FOR_WIDE_CLOUDS if is_wide else 1.0)
    cloud = Particles(motion, fine_tables, types.costs, types.population.reference_rate, start, stream, crowding)
    return Simulation(cloud, follow(cloud, feedback), count, (np.ones(1),) * len(types.names))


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


def fedavg(types: ClientTypes, feedback: FeedbackPolicy, count: int, seed: int) -> Simulation:
    """Equation (35) moves a client by its own gradient at the rate Λ and by the mean at β, so FedAvg gets Λ + β."""
    game, motion, influence = types.game, fedavg_motion(types), types.client_influence
    model = ClientLosses(game, types.population).model(motion.dt, motion.steps)
    added = game.dynamics.coupling if game.dynamics.aggregation == "continuous" else 0.0
    rates = feedback_rates(feedback, types.type_of_client, motion.dt, added)
    start, stream = _start(types, types.clients.size, count, seed, _FEDAVG_STREAM)
    run = CopiedRun(
        CopiedClients(model, motion, types.population.general_noise, types.clients, count), start, rates, stream
    )
    shares = tuple(np.ones(1) if own.size == 1 else influence[own] / influence[own].sum() for own in types.members)
    return Simulation(run, run.steps(), count, shares)


def _start(types: ClientTypes, groups: int, count: int, seed: int, purpose: int) -> tuple[Floats, int]:
    """Each copy's own start, in mirrored pairs like its noise, and a stream for the rest of its noise."""
    generator, population = np.random.default_rng([seed, purpose]), types.population
    pairs = generator.standard_normal((len(types.parameters), groups, (count + 1) // 2, 1)) * [1, -1]
    normals = pairs.reshape(len(pairs), groups, -1)[..., :count].reshape(len(pairs), -1)
    return population.start_mean[:, None] + population.start_std[:, None] * normals, int(generator.integers(2**63))
