"""All clients' moments through one stage, the time between two averagings. Weights are offsets from an origin."""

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

_BLOCK_BYTES = 8e5
# Of a stage: several times what it takes to wake a thread.
_BLOCK_SECONDS = 3e-4


class RunningCosts(NamedTuple):
    """What the clients pay within a stage, for quadratic losses."""

    risk_form: Floats
    personal: float
    spread: float


class Stage(NamedTuple):
    number: int
    start: Floats
    """S₀, which all clients share."""
    rates: Floats
    """(interval, client, weight)"""
    loss_weights: Floats
    """By time."""


class BlockRun(NamedTuple):
    transfer: Floats
    spread: Floats
    """(time, row, column, client): T and N. Without a tape, the last time alone."""
    cost: Floats
    field: Floats


class Block:
    """Clients that are stepped together."""

    def __init__(
        self,
        motion: Motion,
        general_noise: GeneralNoise | None,
        losses: BlockLosses,
        places: slice,
        costs: RunningCosts | None,
    ) -> None:
        self.losses, self.places = losses, places
        self.motion = motion._replace(influence=motion.influence[places])
        running_loss = losses.forms
        if costs:
            running_loss = (1 - costs.personal) * costs.risk_form[..., None] + costs.personal * losses.forms
        self._tables = StepTables(
            losses.gradient, running_loss, losses.noise, losses.noise_terms, motion.noise_variance[places].T.copy(),
            general_noise.constant_covariances() if general_noise else np.empty((0, 0, 0)),
            np.empty(0, np.int64), np.empty(0), costs.spread * motion.dt if costs else 0.0, 0,
        )  # fmt: skip
        self._scratch = aligned_zeros((SCRATCH_MATRICES, *losses.forms.shape[1:]), float)

    def forward(self, stage: Stage, first_spread: Floats | None, field: Floats | None, keeps_tape: bool) -> BlockRun:
        """`first_spread` is each client's own N at the start."""
        steps, shape = self.motion.round_steps, self._scratch.shape[1:]
        transfer, spread = np.empty((2, steps + 1 if keeps_tape else 2, *shape))
        transfer[0], spread[0] = np.eye(shape[0])[..., None], 0.0 if first_spread is None else first_spread[..., None]
        own_field, cost, tables, rates = np.zeros((steps + 1, 2, shape[0] - 1)), np.zeros(shape[2]), *self._enter(stage)
        last = steps if keeps_tape else steps - 1
        # Cubature calls the user's formulas, so it returns to Python for each step.
        for first, final in [(time, time) for time in range(last + 1)] if self.losses.uses_cubature else [(0, last)]:
            if self.losses.uses_cubature:
                now = transfer[first % len(transfer)]
                moments = np.einsum("iak,ab,jbk->ijk", now, stage.start, now) + spread[first % len(spread)]
                horizon = self.motion.steps * self.motion.dt * (np.abs(rates).max() or 1.0)
                self.losses.refit(stage.number * steps + first, moments, least_curvature=1 / horizon)
            run_forward(
                self.motion, tables, self.losses.rows, first, final, rates, own_field if field is None else field,
                own_field, transfer, spread, cost, self._scratch,
            )  # fmt: skip
        kept = slice(None) if keeps_tape else slice(steps % 2, steps % 2 + 1)
        return BlockRun(transfer[kept], spread[kept], cost, own_field)

    def backward(
        self,
        stage: Stage,
        run: BlockRun,
        field: Floats,
        cost_weights: Floats | None,
        sources: Floats,
        ends: Floats | None,
    ) -> tuple[Floats, Floats]:
        """The gradients in the rates and in S₀, as `run_backward` gives them. `ends` are the last T's and N's adjoints.

        With no `cost_weights` it is each client's own cost, in a fixed field.
        """
        (tables, rates), adjoints = self._enter(stage), np.zeros((3, *run.transfer.shape[1:]))
        rate_gradient = np.zeros_like(rates)
        if ends is not None:
            adjoints[:2] = ends[..., self.places]
        weights = np.ones(rates.shape[2]) if cost_weights is None else cost_weights[self.places]
        run_backward(
            self.motion, tables, self.losses.rows, rates, field, run.transfer, run.spread, weights,
            cost_weights is not None, sources[0], sources[1], rate_gradient, adjoints[2], adjoints[:2], self._scratch,
        )  # fmt: skip
        return rate_gradient.swapaxes(1, 2), adjoints[2].sum(axis=2)

    def compile(self) -> None:
        """Calls the kernel for no steps."""
        shape = self._scratch.shape[1:]
        tables, rates = self._enter(
            Stage(0, np.eye(shape[0]), np.zeros((1, self.places.stop, shape[0] - 1)), np.zeros(1))
        )
        run_forward(
            self.motion,
            tables,
            self.losses.rows,
            0,
            -1,
            rates,
            rates,
            rates,
            self._scratch,
            self._scratch,
            np.zeros(1),
            self._scratch,
        )

    def running_loss_forms(self, stage: Stage, times: Integers) -> Floats:
        return self._tables.loss[self._phases(stage)[times]]

    def _phases(self, stage: Stage) -> Integers:
        steps = stage.number * self.motion.round_steps + np.arange(self.motion.round_steps + 1)
        return np.searchsorted(self.losses.phase_starts, steps, side="right") - 1

    def _enter(self, stage: Stage) -> tuple[StepTables, Floats]:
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
        costs: RunningCosts | None = None,
    ) -> None:
        """`motion` has a row for each of the model's `clients`. `general_noise` is constant, and by the model's."""
        self.motion, self.origin, size, rows = motion, origin, origin.size + 1, table_part(model)
        # Clients that do not feel each other within a stage go in blocks that stay in a core's cache.
        noise_numbers = size**4 / 4 if rows and is_tabulated(rows, origin.size) else 0
        in_cache = _BLOCK_BYTES / (8 * (22 * size**2 + noise_numbers))
        seconds = forward_seconds(model, clients.size, origin.size, motion.round_steps)
        length = 8 * max(round(min(in_cache, clients.size * max(_BLOCK_SECONDS / seconds, 0.125)) / 8), 1)
        if motion.coupling or motion.consensus or (costs and costs.spread):
            length = clients.size
        parts = (slice(first, first + length) for first in range(0, clients.size, length))
        self.blocks = [
            Block(
                motion,
                general_noise and general_noise.of(clients[part]),
                BlockLosses(model, clients[part], origin, motion.dt),
                part,
                costs,
            )
            for part in parts
        ]
        # A user's formulas need not be safe in threads.
        self._team = Team(len(self.blocks), not any(block.losses.uses_cubature for block in self.blocks))

    def forward(
        self, stage: Stage, first_spread: Floats | None = None, field: Floats | None = None, keeps_tape: bool = True
    ) -> list[BlockRun]:
        return self._team.map(lambda index: self.blocks[index].forward(stage, first_spread, field, keeps_tape))

    def backward(
        self,
        stage: Stage,
        runs: list[BlockRun],
        field: Floats,
        cost_weights: Floats | None,
        sources: Floats,
        ends: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        parts = self._team.map(
            lambda index: self.blocks[index].backward(stage, runs[index], field, cost_weights, sources, ends)
        )
        rate_gradients, start_adjoints = zip(*parts, strict=True)
        return np.concatenate(rate_gradients, axis=1), np.sum(start_adjoints, axis=0)

    @property
    def output_variances(self) -> Floats:
        """(client,): the largest so far of the mean variance of its rows' outputs."""
        return np.concatenate(
            [own.losses.rows.widest if own.losses.rows else 0 * own.losses.worst_miss for own in self.blocks]
        )

    @property
    def worst_misses(self) -> Floats:
        return np.concatenate([block.losses.worst_miss for block in self.blocks])


def matrices_at(runs: list[BlockRun], times: Integers | int) -> tuple[Floats, Floats]:
    """T and N as (…, client, row, column)."""
    transfer, spread = (np.concatenate([run[part][times] for run in runs], axis=-1) for part in (0, 1))
    return np.moveaxis(transfer, -1, -3), np.moveaxis(spread, -1, -3)
