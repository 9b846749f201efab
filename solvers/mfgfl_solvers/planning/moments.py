"""The exact simulator, for quadratic losses. It works in offsets from the start, which keeps moments accurate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.moment_steps import SCRATCH_MATRICES, Quadratics, run_backward, run_forward
from mfgfl_solvers.planning.simulator import TAPE_BYTES, Aim, ClientStatistics, ScheduleProblem, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team

_BLOCK_BYTES = 8e5


@dataclass(frozen=True)
class QuadraticLosses:
    """Forms in z = (w − the start's mean, 1)."""

    loss: Floats
    """(loss, row, column): L = ½ zᵀ loss z. Each client's clean loss comes first, then those of the faults."""
    noise: Floats
    """(loss, i, j, a, b): the gradient noise has the covariance Σ noise[i, j, a, b] z_a z_b."""
    risk: Floats
    table_of: Integers
    """(step, client): the loss in force."""


def moment_seconds(clients: int, weights: int, steps: float) -> float:
    size = weights + 1
    return steps * (22 * size**3 + size**4) * (4e-9 + 2e-10 * clients)


class _BlockRun(NamedTuple):
    """A block's part of a stage."""

    transfer: Floats
    spread: Floats
    """(time, row, column, client): T and N."""
    cost: Floats
    field: Floats
    mean_transfer: Floats
    """Its terms of Σ ω T."""


class _Block:
    """Clients that are stepped together."""

    def __init__(self, setting: ScheduleProblem, losses: QuadraticLosses, clients: slice) -> None:
        self._setting, self._clients, self._size = setting, clients, len(losses.risk)
        self._motion = setting.motion._replace(influence=setting.motion.influence[clients])
        table_of = losses.table_of[:, clients]
        changes = np.any(np.diff(table_of, axis=0), axis=1)
        in_force = table_of[np.concatenate([[True], changes])]
        loss, (i, j), (a, b) = losses.loss[in_force], np.tril_indices(self._size - 1), np.tril_indices(self._size)
        noise = losses.noise[in_force][:, :, i, j]
        by_phase = (
            loss * (np.arange(self._size) < self._size - 1)[:, None],
            (1 - setting.personal) * losses.risk + setting.personal * loss,
            (noise[..., a, b] + noise[..., b, a]) * np.where(a == b, 0.5, 1.0),
        )
        gradient, running_loss, packed_noise = (np.moveaxis(table, 1, -1).copy() for table in by_phase)
        self._game = Quadratics(
            gradient,
            running_loss,
            packed_noise,
            setting.motion.noise_variance[clients].T.copy(),
            np.concatenate([[0], np.cumsum(changes)]),
            np.empty(0),
            setting.costs.spread * setting.motion.dt,
            setting.interval_steps,
        )

    def forward(
        self, stage: int, start: Floats, first_spread: Floats, rates: Floats, field: Floats | None
    ) -> _BlockRun:
        influence, size, times = self._motion.influence, self._size, self._motion.round_steps + 1
        transfer, spread = np.empty((2, times, size, size, influence.size))
        transfer[0], spread[0] = np.eye(size)[..., None], first_spread[..., None]
        own_field, cost = np.empty((times, 2, size - 1)), np.zeros(influence.size)
        run_forward(
            self._motion, self._stage(stage), self._by_client(rates), own_field if field is None else field,
            own_field, transfer, spread, cost, self._scratch(start),
        )  # fmt: skip
        return _BlockRun(transfer, spread, cost, own_field, np.einsum("tijk,k->tij", transfer, influence))

    def server_noise(self, trace: _BlockRun) -> Floats:
        """Its terms of Σ ω² N."""
        return np.einsum("tijk,k->tij", trace.spread, self._motion.influence**2)

    def backward(self, run: StageRun, trace: _BlockRun, sources: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        (start, answered, _, _), shares = run.tape, self._setting.shares[self._clients]
        cost_weights = {"nash": np.ones_like(shares), "social": shares, "server": np.zeros_like(shares)}[run.aim]
        rates = self._by_client(run.rates)
        rate_gradient, adjoints = np.zeros_like(rates), np.zeros((3, *trace.transfer.shape[1:]))
        run_backward(
            self._motion, self._stage(run.stage), rates, answered, trace.transfer, trace.spread, cost_weights,
            run.aim != "nash", *sources, rate_gradient, adjoints[2], adjoints[:2], self._scratch(start),
        )  # fmt: skip
        return rate_gradient.swapaxes(1, 2), adjoints[2].sum(axis=2)

    def statistics(self, stage: int, start: Floats, trace: _BlockRun, times: Integers) -> tuple[Floats, Floats, Floats]:
        transfer, spread = np.moveaxis(trace.transfer[times], -1, 1), np.moveaxis(trace.spread[times], -1, 1)
        moment = transfer @ start @ transfer.swapaxes(2, 3) + spread
        loss = self._game.loss[self._stage(stage).phase_of[times]]
        return (
            moment[..., :-1, -1] + self._setting.start_mean,
            np.einsum("tkii->tki", spread)[..., :-1],
            0.5 * np.einsum("tijk,tkij->tk", loss, moment),
        )

    def _by_client(self, rates: Floats) -> Floats:
        return np.ascontiguousarray(rates[:, self._clients].swapaxes(1, 2))

    def _stage(self, stage: int) -> Quadratics:
        first = stage * self._motion.round_steps
        return self._game._replace(
            phase_of=self._game.phase_of[first : first + self._motion.round_steps + 1],
            loss_weights=self._setting.loss_weights(stage),
        )

    def _scratch(self, start: Floats) -> Floats:
        scratch = np.empty((SCRATCH_MATRICES, self._size, self._size, self._motion.influence.size))
        scratch[0] = start[..., None]
        return scratch


class Moments:
    paths = 0

    def __init__(self, setting: ScheduleProblem, losses: QuadraticLosses) -> None:
        self.setting, self._risk = setting, losses.risk
        size, clients = len(losses.risk), len(setting.shares)
        self.seconds = moment_seconds(clients, size - 1, setting.motion.steps)
        self.tapes_that_fit = int(TAPE_BYTES / (16 * (setting.motion.round_steps + 1) * size**2 * clients))
        self._origin = np.array([np.zeros_like(setting.start_mean), setting.start_mean])
        # Clients that do not feel each other within a stage go in blocks that stay in a core's cache.
        in_cache = 8 * max(int(_BLOCK_BYTES / (64 * (18 * size**2 + size**4 / 4))), 4)
        length = clients if setting.cost_depends_on_field else in_cache
        self._blocks = [_Block(setting, losses, slice(first, first + length)) for first in range(0, clients, length)]
        self._team = Team(len(self._blocks))

    def state_at(self, server: Floats) -> Floats:
        offset = np.append(server - self.setting.start_mean, 1.0)
        return np.outer(offset, offset)

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        setting, answered = self.setting, None if field is None else field - self._origin
        first_spread = np.diag(np.append(setting.start_std**2, 0)) * (start is None)
        start = self.state_at(setting.start_mean) if start is None else start
        traces = self._team.map(lambda index: self._blocks[index].forward(stage, start, first_spread, rates, answered))
        own_field = np.sum([trace.field for trace in traces], axis=0)
        average = np.sum([trace.mean_transfer for trace in traces], axis=0)
        server_moment, cost = average @ start @ average.swapaxes(1, 2), np.concatenate([own.cost for own in traces])
        if aim == "server":  # Among finitely many clients, the noise does not average out.
            server_moment += np.sum(
                self._team.map(lambda index: self._blocks[index].server_noise(traces[index])), axis=0
            )
            cost = 0.5 * np.einsum("t,ij,tij->", setting.loss_weights(stage), self._risk, server_moment)[None]
        tape = (start, own_field if answered is None else answered, traces, average)
        return StageRun(stage, aim, rates, cost, own_field + self._origin, server_moment[-1], tape)

    def backward(self, run: StageRun, end_adjoint: Any) -> tuple[Floats, Any]:
        is_server, (start, _, traces, average) = run.aim == "server", run.tape
        server_adjoint = np.multiply.outer(0.5 * self.setting.loss_weights(run.stage) * is_server, self._risk)
        if end_adjoint is not None:
            server_adjoint[-1] += end_adjoint
        sources = 2 * server_adjoint @ average @ start, server_adjoint * is_server
        parts = self._team.map(lambda index: self._blocks[index].backward(run, traces[index], sources))
        rate_gradients, start_adjoints = zip(*parts, strict=True)
        through_server = (average.swapaxes(1, 2) @ server_adjoint @ average).sum(axis=0)
        return np.concatenate(rate_gradients, axis=1), np.sum(start_adjoints, axis=0) + through_server

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        start, _, traces, _ = run.tape
        parts = [
            own.statistics(run.stage, start, trace, times) for own, trace in zip(self._blocks, traces, strict=True)
        ]
        mean, variance, loss = (np.concatenate(by_block, axis=1) for by_block in zip(*parts, strict=True))
        return ClientStatistics(mean, variance, loss, run.field[times, MEAN_GRADIENT])

    def risk(self, models: Floats) -> Floats:
        offsets = np.column_stack([models - self._origin[SERVER], np.ones(len(models))])
        return 0.5 * np.vecdot(offsets @ self._risk, offsets)
