"""The simulator that follows the clients' moments, for infinitely many copies of each client.

A quadratic running loss F = ½ zᵀ form z has the mean ½ tr(form S), where S = T S₀ Tᵀ + N as in `moments/steps.py`.
The next stage starts from the average: S₀ ← T̄ S₀ T̄ᵀ with T̄ = Σ ω T. Under `server` it also gains Σ ω² N.
The costs hold for quadratic losses alone, but `normals` holds for any loss that the closure covers.
"""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.models.model import Model
from mfgfl_solvers.moments.clients import BlockRun, ClientMoments, RunningCosts, Stage, StageObjective, matrices_at
from mfgfl_solvers.moments.normal_risk import second_moment
from mfgfl_solvers.moments.scope import tabulated_seconds
from mfgfl_solvers.motion import MEAN_GRADIENT
from mfgfl_solvers.planning.plan import StageGradient
from mfgfl_solvers.planning.simulator import ClientStatistics, ScheduleProblem, StageInputs, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers


class _Tape(NamedTuple):
    """What a run keeps for its adjoint and its statistics."""

    stage: Stage
    answered: Floats
    """The mean field that the clients answered."""
    runs: list[BlockRun]
    average: Floats
    """(time, row, column): Σ ω T."""


class ExactSimulator:
    paths = 0

    def __init__(self, problem: ScheduleProblem, model: Model, clients: Integers, risk_form: Floats) -> None:
        self.problem = problem
        self._risk = risk_form
        self.seconds = tabulated_seconds(clients.size, problem.start_mean.size, problem.motion.steps)
        self._field_origin = np.array([np.zeros_like(problem.start_mean), problem.start_mean])
        costs = RunningCosts(lambda own: problem.running_loss(risk_form[..., None], own), problem.costs.spread)
        self.clients = ClientMoments(model, clients, problem.motion, problem.general_noise, problem.start_mean, costs)

    def state_at(self, server: Floats) -> Floats:
        return second_moment(server - self.problem.start_mean, np.zeros(1))

    def forward(self, stage: StageInputs) -> StageRun:
        problem = self.problem
        answered = None if stage.field is None else stage.field - self._field_origin
        first_noise = np.diag(np.append(problem.start_std**2, 0)) if stage.start is None else None
        start = self.state_at(problem.start_mean) if stage.start is None else stage.start
        this = Stage(stage.index, start, stage.rates, problem.loss_weights(stage.index))
        runs = self.clients.forward(this, first_noise, answered)
        own_field = np.sum([run.field for run in runs], axis=0)
        cost = np.concatenate([run.cost for run in runs])
        average = self._weighted([run.transfer for run in runs], power=1)
        server_moment = average @ start @ average.swapaxes(1, 2)
        if stage.aim == "server":  # Among finitely many clients, the noise does not average out.
            server_moment += self._weighted([run.covariance for run in runs], power=2)
            cost = 0.5 * np.einsum("t,ij,tij->", this.loss_weights, self._risk, server_moment)[None]
        tape = _Tape(this, own_field if answered is None else answered, runs, average)
        return StageRun(stage, cost, own_field + self._field_origin, server_moment[-1], tape)

    def pull_back(self, stage: StageInputs, of_end: Any) -> StageGradient:
        run = self.forward(stage)
        this, answered, runs, average = run.clients
        is_server = stage.aim == "server"
        of_server = np.multiply.outer(0.5 * this.loss_weights * is_server, self._risk)
        if of_end is not None:
            of_server[-1] += of_end
        of_averages = np.array([2 * of_server @ average @ this.start, of_server * is_server])
        cost_weights = None if stage.aim == "nash" else self.problem.shares * (not is_server)
        of_rates, of_start = self.clients.backward(this, runs, StageObjective(answered, cost_weights, of_averages))
        return StageGradient(run.cost, of_rates, of_start + (average.swapaxes(1, 2) @ of_server @ average).sum(axis=0))

    def normals(self, run: StageRun, times: Integers) -> tuple[Floats, Floats]:
        """Each client's mean (time, client, weight) and covariance, where the server is not random."""
        transfer, noise = matrices_at(run.clients.runs, times)
        return transfer[..., :-1, :] @ run.clients.stage.start[:, -1] + self.problem.start_mean, noise[..., :-1, :-1]

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        this = run.clients.stage
        mean, covariance = self.normals(run, times)
        transfer, noise = matrices_at(run.clients.runs, times)
        forms = np.concatenate([block.running_loss_forms(this, times) for block in self.clients.blocks], axis=-1)
        loss = 0.5 * np.einsum("tijk,tkij->tk", forms, transfer @ this.start @ transfer.swapaxes(2, 3) + noise)
        return ClientStatistics(mean, np.einsum("tkii->tki", covariance), loss, run.field[times, MEAN_GRADIENT])

    def risk(self, models: Floats) -> Floats:
        offsets = np.column_stack([models - self.problem.start_mean, np.ones(len(models))])
        return 0.5 * np.vecdot(offsets @ self._risk, offsets)

    def _weighted(self, by_block: list[Floats], power: int) -> Floats:
        """Σ ω^power · matrix, over the clients of all blocks."""
        pairs = zip(by_block, self.clients.blocks, strict=True)
        return np.sum([np.einsum("tijk,k->tij", own, block.motion.influence**power) for own, block in pairs], axis=0)
