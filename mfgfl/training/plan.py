"""A game's [training] as the arrays that the kernels take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.data.federation import Rows
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.settings import Fault
from mfgfl.game.training_settings import Training
from mfgfl.problem.population import Population, first_step_from
from mfgfl_solvers.federated.cohorts import Sampling
from mfgfl_solvers.federated.setup import Clients, Rule, Table
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class Plan:
    """Under `centralized`, it has one client, who holds all rows."""

    names: tuple[str, ...]
    table: Table | None
    clients: Clients
    rule: Rule
    sampling: Sampling
    fixed_rates: Floats
    faults: tuple[tuple[int, int, Fault], ...]
    """Each with its client and its first step, in order of time."""
    warnings: tuple[str, ...]


def build_plan(game: Game, population: Population) -> Plan:
    training, federation = game.training, population.federation
    names, sizes, noise = population.names, population.sizes, population.noise
    lowest, highest = population.lowest_rate, population.highest_rate
    last_time = game.round_count * game.round_length
    faults = tuple(
        (client, first_step_from(min(fault.time, last_time), training.step), fault)
        for client, fault in population.faults
    )
    table = as_table(federation.train, training.precision, federation.flipped_targets()) if federation else None
    if training.algorithm == "centralized":
        if table is None:
            raise InputError('training.algorithm: "centralized" pools the rows of a table, and this game has none.')
        names, sizes, faults, table = ("all",), sizes.sum()[None], (), table._replace(starts=table.starts[[0, -1]])
        noise, lowest, highest = (
            np.full((1, noise.shape[1]), value) for value in (game.dynamics.noise, game.control.min, game.control.max)
        )
        training = Training(
            **{key: value for key, value in training.given().items() if key not in training.inapplicable()}
        )
    rule = _rule(training)
    flips_at = np.full(len(names), np.inf)
    for client, step, _ in reversed(faults):
        flips_at[client] = step
    clients = Clients(
        weights=sizes if training.averaging == "size" else np.ones_like(sizes),
        full_steps=_full_steps(training, sizes if table else np.ones_like(sizes)),
        flips_at=flips_at,
        noise=_unless_idle(noise * math.sqrt(training.step), noise.any()),
    )
    fixed = _unless_idle(np.where(lowest == highest, lowest, np.nan), (lowest == highest).any())
    sampling = _sampling(training, sizes, can_stop_early=clients.full_steps.max() > 1)
    return Plan(names, table, clients, rule, sampling, fixed, faults, _warnings(game, population, faults))


def as_table(rows: Rows, precision: str, flipped_targets: Floats | None = None) -> Table:
    targets = [rows.targets] if flipped_targets is None else [rows.targets, flipped_targets]
    with np.errstate(over="ignore"):
        arrays: list[Any] = [np.require(values, precision, ["C", "W"]) for values in (rows.features, np.stack(targets))]
    if not all(np.isfinite(values).all() for values in arrays):
        raise InputError(f'training.precision: the table holds a number too large for "{precision}".')
    return Table(arrays[0], arrays[1], np.require(rows.starts, np.int64, ["C", "W"]), np.arange(rows.targets.size))


def nearest_count(share: float, total: int) -> int:
    """Halves round up. In binary 0.29 × 100 is 28.999…, and 0.145 × 100 is 14.499…."""
    return math.floor(share * total + 0.5 + 1e-9)


def _unless_idle(by_client: Floats, in_use: Any) -> Floats:
    return by_client if in_use else np.empty((len(by_client), 0))


def _rule(training: Training) -> Rule:
    lipschitz = training.lipschitz or 1 / training.step
    return Rule(
        # After one step of 1/L, q-FedAvg's L (w − w_k) is the gradient that q-FedSGD sends.
        step=1 / lipschitz if training.algorithm == "qfedsgd" and training.lipschitz else training.step,
        batch=training.batch_rows or 0,
        shuffles=training.epochs is not None and training.batch_rows is not None,
        clock_steps=training.steps_per_round,
        proximal=training.proximal_strength,
        inner_step=training.inner_step if training.algorithm == "perfedavg" else 0.0,
        first_order=training.first_order,
        q=training.q if training.algorithm in ("qfedsgd", "qfedavg") else 0.0,
        lipschitz=lipschitz,
        server_step=training.server_step,
    )


def _full_steps(training: Training, rows: Floats) -> Any:
    if training.epochs is None or training.takes_one_full_step:
        return np.full(rows.size, training.steps_per_round, np.int64)
    batches = np.ceil(rows / training.batch_rows) if training.batch_rows else np.ones_like(rows)
    return np.minimum(training.epochs * batches, 2.0**62).astype(np.int64)


def _sampling(training: Training, sizes: Floats, can_stop_early: bool) -> Sampling:
    candidates = np.flatnonzero(sizes > 0)
    seats = max(1, nearest_count(training.fraction, candidates.size))
    stragglers = nearest_count(training.stragglers, seats)
    keeps_partial_work = bool(training.algorithm == "fedprox" and can_stop_early)
    if stragglers == seats and not keeps_partial_work:
        raise InputError(
            f"training.stragglers: {training.stragglers:g} of a cohort of {seats} is all of it, so the model would "
            "never move. Lower it, or use fedprox with several local steps, which keeps partial work."
        )
    cumulative = sizes[candidates].cumsum() if training.sampling == "size" else np.empty(0)
    return Sampling(candidates, cumulative, seats, stragglers, keeps_partial_work)


def _warnings(game: Game, population: Population, faults: tuple[tuple[int, int, Fault], ...]) -> tuple[str, ...]:
    training, found = game.training, []
    if training.algorithm == "centralized":
        if game.fault or game.client:
            found.append("[[fault]] and [[client]] are ignored: centralized training pools the clean rows.")
    elif training.sampling == training.averaging == "size" and np.ptp(population.sizes[population.sizes > 0]):
        found.append(
            'training.sampling and training.averaging are both "size", so a client counts by about the square of '
            'its size. Set one of them to "uniform" to count it once.'
        )
    for _, step, fault in faults:
        if step >= game.round_count * training.steps_per_round:
            found.append(f"The fault of {fault.client!r} at time {fault.time:g} comes after the last step.")
    return tuple(found)
