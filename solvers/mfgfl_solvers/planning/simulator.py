"""What the exact and the sampled simulators have in common.

A client pays J = E [∫ q F(w) + ε/2 |w − w̄|² + ρ/2 |Λ − λ_ref|² dt + q_T F(w_T)], with the running loss F. The server
pays the same for L* at its own weights, without the spread. A simulator leaves out the effort ρ, which does not depend
on the state.

A stage is the time between two averagings: a round, or under `continuous` the whole horizon. Its rates are
(interval, client, weight).
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.planning.plan import StageGradient
from mfgfl_solvers.runtime.arrays import Floats, Integers

Aim = Literal["nash", "social", "server"]


@dataclass(frozen=True)
class ScheduleProblem:
    motion: Motion
    costs: Costs
    personal: float
    shares: Floats
    start_mean: Floats
    start_std: Floats
    interval_steps: int
    general_noise: GeneralNoise | None
    """It has a row for each of the model's clients."""

    @property
    def stages(self) -> int:
        return self.motion.steps // self.motion.round_steps

    @property
    def cost_depends_on_field(self) -> bool:
        return any((self.motion.coupling, self.motion.consensus, self.costs.spread))

    def running_loss(self, pooled: Any, own: Any) -> Any:
        """F = (1 − personal) L* + personal L_k. It serves values, gradients and quadratic forms alike."""
        return (1 - self.personal) * pooled + self.personal * own

    def loss_weights(self, stage: int) -> Floats:
        """What the loss counts for at each of a stage's times, its end included."""
        weights = np.full(self.motion.round_steps + 1, self.costs.running * self.motion.dt)
        weights[-1] = self.costs.terminal * (stage == self.stages - 1)
        return weights


class StageInputs(NamedTuple):
    index: int  # type: ignore[assignment]
    start: Any
    """An earlier run's `end`, or None at first."""
    rates: Floats
    aim: Aim
    seed: int
    field: Floats | None = None
    """The mean field that the clients answer, if it is not their own."""


class StageRun(NamedTuple):
    stage: StageInputs
    cost: Floats
    """Each client's, or for `server` the server's alone."""
    field: Floats
    """(time, channel, weight): m and w̄, as they came about."""
    end: Any
    """The state after the averaging, from which the next stage starts."""
    clients: Any
    """The clients at each time, in the simulator's own form."""


class ClientStatistics(NamedTuple):
    """The clients at some of a stage's times."""

    mean: Floats
    variance: Floats
    """(time, client, weight)"""
    loss: Floats
    """(time, client): E F"""
    mean_gradient: Floats


class Simulator(Protocol):
    problem: ScheduleProblem
    paths: int
    """The sample paths of a draw, or 0 if the results are exact and the seed does nothing."""
    seconds: float
    """An estimate for one pass over all stages, forward and back."""

    def forward(self, stage: StageInputs) -> StageRun: ...

    def state_at(self, server: Floats) -> Any:
        """The start of a stage in which all clients are at this model."""

    def pull_back(self, stage: StageInputs, of_end: Any) -> StageGradient:
        """The stage's `cost` as in a run, and the gradient of its aim in its rates and in its start.

        For `nash` that is each client's own cost, in a fixed field. For a planner it includes later stages, through
        `of_end`, which is the next stage's `of_start`, or None.
        """

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics: ...

    def risk(self, models: Floats) -> Floats:
        """L* of (model, weight)."""
