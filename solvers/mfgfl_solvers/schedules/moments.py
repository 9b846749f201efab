"""The exact simulator, for quadratic losses. It works in offsets from the start, which keeps moments accurate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl_solvers.arrays import Floats, Integers
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.schedules.moment_steps import SCRATCH_MATRICES, Quadratics, run_backward, run_forward
from mfgfl_solvers.schedules.simulator import TAPE_BYTES, Aim, Passage, Portrait, Setting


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


class Moments:
    paths = 0

    def __init__(self, setting: Setting, losses: QuadraticLosses) -> None:
        self.setting, self._risk = setting, losses.risk
        self._size, self._clients = len(losses.risk), len(setting.shares)
        self.seconds = moment_seconds(self._clients, self._size - 1, setting.motion.steps)
        self.tapes_that_fit = int(TAPE_BYTES / (16 * (setting.motion.round_steps + 1) * self._size**2 * self._clients))
        changes = np.any(np.diff(losses.table_of, axis=0), axis=1)
        self._phase_of = np.concatenate([[0], np.cumsum(changes)])
        in_force = losses.table_of[np.concatenate([[True], changes])]
        gradient = losses.loss * (np.arange(self._size) < self._size - 1)[:, None]
        running_loss = (1 - setting.personal) * losses.risk + setting.personal * losses.loss
        i, j = np.tril_indices(self._size - 1)
        a, b = np.tril_indices(self._size)
        noise = losses.noise[:, i, j]
        packed = (noise[..., a, b] + noise[..., b, a]) * np.where(a == b, 0.5, 1.0)
        self._game = Quadratics(
            np.moveaxis(gradient[in_force], 1, -1).copy(),
            np.moveaxis(running_loss[in_force], 1, -1).copy(),
            np.moveaxis(packed[in_force], 1, -1).copy(),
            setting.motion.noise_variance.T.copy(),
            self._phase_of,
            np.empty(0),
            setting.costs.spread * setting.motion.dt,
            setting.interval_steps,
        )
        self._origin = np.array([np.zeros_like(setting.start_mean), setting.start_mean])

    def state_at(self, server: Floats) -> Floats:
        offset = np.append(server - self.setting.start_mean, 1.0)
        return np.outer(offset, offset)

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> Passage:
        setting, size, times = self.setting, self._size, self.setting.motion.round_steps + 1
        transfer, spread = np.empty((2, times, size, size, self._clients))
        transfer[0], spread[0] = np.eye(size)[..., None], 0.0
        if start is None:
            start, spread[0] = self.state_at(setting.start_mean), np.diag(np.append(setting.start_std**2, 0))[..., None]
        own_field, cost = np.empty((times, 2, size - 1)), np.zeros(self._clients)
        answered = own_field if field is None else field - self._origin
        by_client = np.ascontiguousarray(rates.swapaxes(1, 2))
        run_forward(
            setting.motion,
            self._stage(stage),
            by_client,
            answered,
            own_field,
            transfer,
            spread,
            cost,
            self._scratch(start),
        )
        average, server_moment = self._server_moments(start, transfer, spread, aim)
        if aim == "server":
            cost = 0.5 * np.einsum("t,ij,tij->", setting.loss_weights(stage), self._risk, server_moment)[None]
        tape = (start, answered, transfer, spread, average)
        return Passage(stage, aim, rates, cost, own_field + self._origin, server_moment[-1], tape)

    def backward(self, passage: Passage, end_adjoint: Any) -> tuple[Floats, Any]:
        setting, aim, (start, answered, transfer, spread, average) = self.setting, passage.aim, passage.tape
        server_adjoint = np.multiply.outer(0.5 * setting.loss_weights(passage.stage) * (aim == "server"), self._risk)
        if end_adjoint is not None:
            server_adjoint[-1] += end_adjoint
        cost_weights = {"nash": np.ones(self._clients), "social": setting.shares, "server": np.zeros(self._clients)}[
            aim
        ]
        by_client = np.ascontiguousarray(passage.rates.swapaxes(1, 2))
        rate_gradient, adjoints = np.zeros_like(by_client), np.zeros((3, *transfer.shape[1:]))
        run_backward(
            setting.motion, self._stage(passage.stage), by_client, answered, transfer, spread, cost_weights,
            aim != "nash", 2 * server_adjoint @ average @ start, server_adjoint * (aim == "server"), rate_gradient,
            adjoints[2], adjoints[:2], self._scratch(start),
        )  # fmt: skip
        start_adjoint = adjoints[2].sum(axis=2) + (average.swapaxes(1, 2) @ server_adjoint @ average).sum(axis=0)
        return rate_gradient.swapaxes(1, 2), start_adjoint

    def portrait(self, passage: Passage, times: Integers) -> Portrait:
        start, _, transfer, spread, _ = passage.tape
        transfer, spread = np.moveaxis(transfer[times], -1, 1), np.moveaxis(spread[times], -1, 1)
        moment = transfer @ start @ transfer.swapaxes(2, 3) + spread
        loss = self._game.loss[self._stage(passage.stage).phase_of[times]]
        return Portrait(
            moment[..., :-1, -1] + self.setting.start_mean,
            np.einsum("tkii->tki", spread)[..., :-1],
            0.5 * np.einsum("tijk,tkij->tk", loss, moment),
            passage.field[times, MEAN_GRADIENT],
        )

    def risk(self, models: Floats) -> Floats:
        offsets = np.column_stack([models - self._origin[SERVER], np.ones(len(models))])
        return 0.5 * np.vecdot(offsets @ self._risk, offsets)

    def _server_moments(self, start: Floats, transfer: Floats, spread: Floats, aim: Aim) -> tuple[Floats, Floats]:
        """Σ ω T and E z̄ z̄ᵀ by time. The clients' noise averages out, unless they are finitely many."""
        influence = self.setting.motion.influence
        average = np.einsum("tijk,k->tij", transfer, influence)
        moment = average @ start @ average.swapaxes(1, 2)
        return average, moment + np.einsum("tijk,k->tij", spread, influence**2) if aim == "server" else moment

    def _stage(self, stage: int) -> Quadratics:
        first = stage * self.setting.motion.round_steps
        return self._game._replace(
            phase_of=self._phase_of[first : first + self.setting.motion.round_steps + 1],
            loss_weights=self.setting.loss_weights(stage),
        )

    def _scratch(self, start: Floats) -> Floats:
        scratch = np.empty((SCRATCH_MATRICES, self._size, self._size, self._clients))
        scratch[0] = start[..., None]
        return scratch
