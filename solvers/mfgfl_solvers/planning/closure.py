"""The simulator that follows the clients' moments. It is exact for quadratic losses, and only they have costs here."""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.models.model import Model
from mfgfl_solvers.moments.clients import BlockRun, ClientMoments, RunningCosts, Stage, matrices_at
from mfgfl_solvers.moments.normal_risk import second_moment
from mfgfl_solvers.moments.scope import tabulated_seconds
from mfgfl_solvers.motion import MEAN_GRADIENT
from mfgfl_solvers.planning.simulator import TAPE_BYTES, Aim, ClientStatistics, ScheduleProblem, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers


class _Tape(NamedTuple):
    stage: Stage
    answered: Floats
    runs: list[BlockRun]
    average: Floats
    """(time, row, column): Σ ω T."""


class Moments:
    paths = 0

    def __init__(self, setting: ScheduleProblem, model: Model, clients: Integers, risk_form: Floats) -> None:
        self.setting, self._risk, size = setting, risk_form, len(risk_form)
        self.seconds = tabulated_seconds(clients.size, size - 1, setting.motion.steps)
        self.tapes_that_fit = int(TAPE_BYTES / (16 * (setting.motion.round_steps + 1) * size**2 * clients.size))
        self._origin = np.array([np.zeros_like(setting.start_mean), setting.start_mean])
        costs = RunningCosts(risk_form, setting.personal, setting.costs.spread)
        self.clients = ClientMoments(model, clients, setting.motion, setting.general_noise, setting.start_mean, costs)

    def state_at(self, server: Floats) -> Floats:
        return second_moment(server - self.setting.start_mean, np.zeros(1))

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        setting, answered = self.setting, None if field is None else field - self._origin
        first_spread = np.diag(np.append(setting.start_std**2, 0)) if start is None else None
        this = Stage(
            stage, self.state_at(setting.start_mean) if start is None else start, rates, setting.loss_weights(stage)
        )
        runs = self.clients.forward(this, first_spread, answered)
        own_field, cost = np.sum([run.field for run in runs], axis=0), np.concatenate([run.cost for run in runs])
        average = self._weighted([run.transfer for run in runs], power=1)
        server_moment = average @ this.start @ average.swapaxes(1, 2)
        if aim == "server":  # Among finitely many clients, the noise does not average out.
            server_moment += self._weighted([run.spread for run in runs], power=2)
            cost = 0.5 * np.einsum("t,ij,tij->", this.loss_weights, self._risk, server_moment)[None]
        tape = _Tape(this, own_field if answered is None else answered, runs, average)
        return StageRun(stage, aim, rates, cost, own_field + self._origin, server_moment[-1], tape)

    def backward(self, run: StageRun, end_adjoint: Any) -> tuple[Floats, Any]:
        is_server, (stage, answered, runs, average), shares = run.aim == "server", run.tape, self.setting.shares
        server_adjoint = np.multiply.outer(0.5 * stage.loss_weights * is_server, self._risk)
        if end_adjoint is not None:
            server_adjoint[-1] += end_adjoint
        sources = np.array([2 * server_adjoint @ average @ stage.start, server_adjoint * is_server])
        cost_weights = {"nash": None, "social": shares, "server": np.zeros_like(shares)}[run.aim]
        rate_gradient, start_adjoint = self.clients.backward(stage, runs, answered, cost_weights, sources)
        return rate_gradient, start_adjoint + (average.swapaxes(1, 2) @ server_adjoint @ average).sum(axis=0)

    def normals(self, run: StageRun, times: Integers) -> tuple[Floats, Floats]:
        """Each client's mean (time, client, weight) and covariance, where the server is not random."""
        transfer, spread = matrices_at(run.tape.runs, times)
        return transfer[..., :-1, :] @ run.tape.stage.start[:, -1] + self.setting.start_mean, spread[..., :-1, :-1]

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        (mean, covariance), (transfer, spread), stage = (
            self.normals(run, times),
            matrices_at(run.tape.runs, times),
            run.tape.stage,
        )
        forms = np.concatenate([block.running_loss_forms(stage, times) for block in self.clients.blocks], axis=-1)
        loss = 0.5 * np.einsum("tijk,tkij->tk", forms, transfer @ stage.start @ transfer.swapaxes(2, 3) + spread)
        return ClientStatistics(mean, np.einsum("tkii->tki", covariance), loss, run.field[times, MEAN_GRADIENT])

    def risk(self, models: Floats) -> Floats:
        offsets = np.column_stack([models - self.setting.start_mean, np.ones(len(models))])
        return 0.5 * np.vecdot(offsets @ self._risk, offsets)

    def _weighted(self, by_block: list[Floats], power: int) -> Floats:
        pairs = zip(by_block, self.clients.blocks, strict=True)
        return np.sum([np.einsum("tijk,k->tij", own, block.motion.influence**power) for own, block in pairs], axis=0)
