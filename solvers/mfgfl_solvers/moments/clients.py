"""All clients' moments through one stage, the time between two averagings. Weights are offsets from an origin.

A client's z = (w, 1) is T z₀ plus noise of covariance N, and `steps.py` has the equations of T and N. Here the clients
go in blocks, which stay in a core's cache and run in threads. What the server does between stages is the caller's:
`server.py` for a real run's cohorts, and `planning/exact.py` for the game's continuum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.formula_model import table_part
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.moments.block_losses import BlockLosses
from mfgfl_solvers.moments.scope import forward_seconds, is_tabulated
from mfgfl_solvers.moments.steps import SCRATCH_MATRICES, StepTables, run_backward, run_forward
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.work import Bytes

_BLOCK_BYTES = 8e5
# A block's time for one stage, which is several times what it takes to wake a thread.
_BLOCK_SECONDS = 3e-4


class RunningCosts(NamedTuple):
    """What the clients pay within a stage, for quadratic losses."""

    loss_forms: Callable[[Floats], Floats] = lambda own_forms: own_forms
    """The running loss F as quadratic forms (phase, row, column, client), from those of the clients' own losses."""
    spread: float = 0.0
    """ε, the price of |w − w̄|² / 2."""


_NO_COSTS = RunningCosts()


class Stage(NamedTuple):
    number: int
    start: Floats
    """S₀, which all clients share."""
    rates: Floats
    """(interval, client, weight)"""
    loss_weights: Floats
    """(time,): what the running loss counts for."""


class BlockRun(NamedTuple):
    transfer: Floats
    covariance: Floats
    """(time, row, column, client): T and N. Without a tape, the last time alone."""
    cost: Floats
    field: Floats


class StageObjective(NamedTuple):
    """What `backward` differentiates: the clients' costs, plus a function of their T and N that the caller adds."""

    field: Floats
    """The mean field that the clients answered."""
    cost_weights: Floats | None
    """(client,), or None for each client's own cost in a fixed field."""
    of_averages: Floats
    """(2, time, row, column): that function's gradients in Σ ω T and Σ ω² N."""
    of_ends: Floats | None = None
    """(2, row, column, client): its gradients in each client's last T and N."""


class Block:
    """Clients that are stepped together."""

    def __init__(
        self, motion: Motion, noise: GeneralNoise | None, losses: BlockLosses, places: slice, costs: RunningCosts
    ) -> None:
        self.losses = losses
        self.places = places
        self.motion = motion._replace(influence=motion.influence[places])
        self._tables = StepTables(
            gradient=losses.gradient,
            loss=costs.loss_forms(losses.forms),
            noise=losses.noise,
            noise_terms=losses.noise_terms,
            noise_variance=motion.noise_variance[places].T.copy(),
            noise_covariance=noise.constant_covariances() if noise else np.empty((0, 0, 0)),
            spread_weight=costs.spread * motion.dt,
            # `_enter` sets these for each stage.
            phase_of=np.empty(0, np.int64),
            loss_weights=np.empty(0),
            interval_steps=0,
        )
        self._scratch = aligned_zeros((SCRATCH_MATRICES, *losses.forms.shape[1:]), float)

    def forward(self, stage: Stage, first_noise: Floats | None, field: Floats | None, keeps_tape: bool) -> BlockRun:
        """`first_noise` is each client's own N at the start."""
        steps = self.motion.round_steps
        shape = self._scratch.shape[1:]
        transfer, covariance = np.empty((2, steps + 1 if keeps_tape else 2, *shape))
        transfer[0] = np.eye(shape[0])[..., None]
        covariance[0] = 0.0 if first_noise is None else first_noise[..., None]
        own_field = np.zeros((steps + 1, 2, shape[0] - 1))
        cost = np.zeros(shape[2])
        tables, rates = self._enter(stage)
        answered = own_field if field is None else field

        def run(first: int, last: int) -> None:
            outputs = own_field, transfer, covariance, cost
            run_forward(self.motion, tables, self.losses.rows, first, last, rates, answered, *outputs, self._scratch)

        last = steps if keeps_tape else steps - 1
        if self.losses.uses_cubature:  # It calls the user's formulas, so it returns to Python for each step.
            horizon = self.motion.steps * self.motion.dt * (np.abs(rates).max() or 1.0)
            for time in range(last + 1):
                now = time % len(transfer)
                moments = np.einsum("iak,ab,jbk->ijk", transfer[now], stage.start, transfer[now]) + covariance[now]
                self.losses.refit(stage.number * steps + time, moments, least_curvature=1 / horizon)
                run(time, time)
        else:
            run(0, last)
        kept = slice(None) if keeps_tape else slice(steps % 2, steps % 2 + 1)
        return BlockRun(transfer[kept], covariance[kept], cost, own_field)

    def backward(self, stage: Stage, run: BlockRun, objective: StageObjective) -> tuple[Floats, Floats]:
        tables, rates = self._enter(stage)
        adjoints = np.zeros((2, *run.transfer.shape[1:]))
        if objective.of_ends is not None:
            adjoints[:] = objective.of_ends[..., self.places]
        weights = np.ones(rates.shape[2]) if objective.cost_weights is None else objective.cost_weights[self.places]
        of_rates = np.zeros_like(rates)
        of_start = np.zeros_like(adjoints[0])
        run_backward(
            self.motion, tables, self.losses.rows, rates, objective.field, run.transfer, run.covariance, weights,
            objective.cost_weights is not None, objective.of_averages, of_rates, of_start, adjoints, self._scratch,
        )  # fmt: skip
        return of_rates.swapaxes(1, 2), of_start.sum(axis=2)

    def compile(self) -> None:
        """Calls the kernel for no steps."""
        scratch = self._scratch
        size = scratch.shape[1]
        rows = self.losses.rows
        unused = np.zeros(1)
        tables, rates = self._enter(Stage(0, np.eye(size), np.zeros((1, self.places.stop, size - 1)), unused))
        run_forward(self.motion, tables, rows, 0, -1, rates, rates, rates, scratch, scratch, unused, scratch)

    def running_loss_forms(self, stage: Stage, times: Integers) -> Floats:
        return self._tables.loss[self._phases(stage)[times]]

    def _phases(self, stage: Stage) -> Integers:
        steps = stage.number * self.motion.round_steps + np.arange(self.motion.round_steps + 1)
        return np.searchsorted(self.losses.phase_starts, steps, side="right") - 1

    def _enter(self, stage: Stage) -> tuple[StepTables, Floats]:
        """Put S₀ in the scratch. Returns the stage's tables, and its rates as (interval, weight, client)."""
        self._scratch[0] = stage.start[..., None]
        tables = self._tables._replace(
            phase_of=self._phases(stage),
            loss_weights=stage.loss_weights,
            interval_steps=self.motion.round_steps // len(stage.rates),
        )
        return tables, np.array(stage.rates[:, self.places].swapaxes(1, 2), order="C")


class ClientMoments:
    def __init__(
        self,
        model: Model,
        clients: Integers,
        motion: Motion,
        general_noise: GeneralNoise | None,
        origin: Floats,
        costs: RunningCosts = _NO_COSTS,
    ) -> None:
        """`motion` has a row for each of the model's `clients`. `general_noise` is constant, and by the model's."""
        self.motion = motion
        size = origin.size + 1
        rows = table_part(model)
        # Clients that do not feel each other within a stage go in blocks that stay in a core's cache.
        noise_numbers = size**4 / 4 if rows and is_tabulated(rows, origin.size) else 0
        in_cache = _BLOCK_BYTES / (Bytes.NUMBER * (22 * size**2 + noise_numbers))
        seconds = forward_seconds(model, clients.size, origin.size, motion.round_steps)
        length = 8 * max(round(min(in_cache, clients.size * max(_BLOCK_SECONDS / seconds, 0.125)) / 8), 1)
        if motion.coupling or motion.consensus or costs.spread:
            length = clients.size
        self.blocks: list[Block] = []
        for first in range(0, clients.size, length):
            places = slice(first, first + length)
            losses = BlockLosses(model, clients[places], origin, motion.dt)
            noise = general_noise and general_noise.of(clients[places])
            self.blocks.append(Block(motion, noise, losses, places, costs))
        # A user's formulas need not be safe in threads.
        self._team = Team(len(self.blocks), not any(block.losses.uses_cubature for block in self.blocks))

    def forward(
        self, stage: Stage, first_noise: Floats | None = None, field: Floats | None = None, keeps_tape: bool = True
    ) -> list[BlockRun]:
        return self._team.map(lambda index: self.blocks[index].forward(stage, first_noise, field, keeps_tape))

    def backward(self, stage: Stage, runs: list[BlockRun], objective: StageObjective) -> tuple[Floats, Floats]:
        """The gradients in the rates and in S₀."""
        parts = self._team.map(lambda index: self.blocks[index].backward(stage, runs[index], objective))
        of_rates, of_start = zip(*parts, strict=True)
        return np.concatenate(of_rates, axis=1), np.sum(of_start, axis=0)

    @property
    def output_variances(self) -> Floats:
        """(client,): the variance of a row's output, averaged over the client's rows, at its largest so far."""
        variances = np.zeros(self.motion.influence.size)
        for block in self.blocks:
            if block.losses.rows:
                variances[block.places] = block.losses.rows.widest
        return variances

    @property
    def worst_misses(self) -> Floats:
        return np.concatenate([block.losses.worst_miss for block in self.blocks])


def matrices_at(runs: list[BlockRun], times: Integers | int) -> tuple[Floats, Floats]:
    """T and N as (…, client, row, column)."""
    transfer, covariance = (np.concatenate([run[part][times] for run in runs], axis=-1) for part in (0, 1))
    return np.moveaxis(transfer, -1, -3), np.moveaxis(covariance, -1, -3)
