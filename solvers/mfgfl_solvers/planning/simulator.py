"""What the exact and the sampled simulators have in common.

A stage is the time between two averagings: a round, or under `continuous` the whole horizon. Its rates are
(interval, client, weight). The effort is no part of a simulator's costs, since it does not depend on the state.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.runtime.arrays import Floats, Integers

TAPE_BYTES = 400e6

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
    """By the model's clients."""

    @property
    def stages(self) -> int:
        return self.motion.steps // self.motion.round_steps

    @property
    def stage_intervals(self) -> int:
        return self.motion.round_steps // self.interval_steps

    @property
    def cost_depends_on_field(self) -> bool:
        return any((self.motion.coupling, self.motion.consensus, self.costs.spread))

    def loss_weights(self, stage: int) -> Floats:
        """What the loss counts for at each of a stage's times, its end included."""
        weights = np.full(self.motion.round_steps + 1, self.costs.running * self.motion.dt)
        weights[-1] = self.costs.terminal * (stage == self.stages - 1)
        return weights


@dataclass(frozen=True)
class StageRun:
    """One stage, run forward."""

    stage: int
    aim: Aim
    rates: Floats
    cost: Floats
    """Each client's, or for `server` the server's alone."""
    field: Floats
    """(time, channel, weight): m and w̄, as they came about."""
    end: Any
    """The state after the averaging, from which the next stage starts."""
    tape: Any
    """What the backward pass needs."""


class ClientStatistics(NamedTuple):
    """The clients at some of a stage's times."""

    mean: Floats
    variance: Floats
    """(time, client, weight)"""
    loss: Floats
    """(time, client): E F"""
    mean_gradient: Floats


class Simulator(Protocol):
    setting: ScheduleProblem
    paths: int
    """The sample paths of a draw, or 0 if the results are exact and the seed does nothing."""
    seconds: float
    """An estimate for one pass over all stages, forward and back."""
    tapes_that_fit: int

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        """From an earlier run's `end`, or None at first. Clients answer `field` if given, or else their own."""

    def state_at(self, server: Floats) -> Any:
        """The start of a stage in which all clients are at this model."""

    def backward(self, run: StageRun, end_adjoint: Any) -> tuple[Floats, Any]:
        """The gradient of the run's aim in its rates, and in its start.

        For `nash` it is each client's own cost, in a fixed field. For a planner it includes later stages, through
        `end_adjoint`, which is what the next stage's call returned, or None.
        """

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics: ...

    def risk(self, models: Floats) -> Floats:
        """L* of (model, weight)."""
