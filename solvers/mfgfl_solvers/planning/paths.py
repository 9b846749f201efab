"""The sampled simulator: paths of SGD for any loss, and the adjoint of their steps.

Models are (client, path, weight). For `server`, each path is one whole federation. Otherwise the paths of a client
stand for its continuum, and the mean field is their mean.
"""

import math
from typing import Any, Literal, Protocol

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.simulator import TAPE_BYTES, Aim, ClientStatistics, ScheduleProblem, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.normals import fill_normals
from mfgfl_solvers.runtime.streams import draw

_STEP_NOISE, _START_NOISE, _LOSS_NOISE, _RISK_NOISE = range(4)

RiskUse = Literal["running", "terminal", "statistics"]


class Oracle(Protocol):
    """The clients' losses. A `stream` fixes the random part of an answer, and None asks for the exact one."""

    def gradients(self, step: int, models: Floats, stream: int | None, along: Floats | None = None) -> Floats:
        """∇L_k as SGD sees it or, with `along`, the gradient of its inner product with that."""

    def own_losses(self, step: int, models: Floats) -> tuple[Floats, Floats]:
        """L_k (client, path) and its gradient."""

    def risks(self, models: Floats, stream: int | None, use: RiskUse) -> tuple[Floats, Floats]:
        """Unbiased estimates of L* and its gradient at (group, path, weight)."""


def mirrored_normals(stream: int, shape: tuple[int, ...]) -> Floats:
    """(client, path, weight), where the second half of the paths is minus the first."""
    half = (shape[0], (shape[1] + 1) // 2, shape[2])
    normals = np.empty(math.prod(half) + math.prod(half) % 2)
    fill_normals(stream, normals)
    first = normals[: math.prod(half)].reshape(half)
    return np.concatenate([first, -first], axis=1)[:, : shape[1]]


class Paths:
    def __init__(self, setting: ScheduleProblem, oracle: Oracle, paths: int, seconds: float) -> None:
        """With `paths` = 0 there is no noise, and one path is exact."""
        self.setting, self.paths, self.seconds, self._oracle = setting, paths, seconds, oracle
        self._shape = (len(setting.shares), max(paths, 1), len(setting.start_mean))
        self.tapes_that_fit = int(TAPE_BYTES / (24 * (setting.motion.round_steps + 1) * math.prod(self._shape)))
        self._step_noise = np.sqrt(setting.motion.dt * setting.motion.noise_variance)[:, None]
        self._has_step_noise = self._step_noise.any()

    def state_at(self, server: Floats) -> Floats:
        return server[None]

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        setting, motion, oracle = self.setting, self.setting.motion, self._oracle
        steps, loss_weights = motion.round_steps, setting.loss_weights(stage)
        models = np.empty((steps + 1, *self._shape))
        models[0] = self._first_models(seed) if start is None else start
        anchor = setting.start_mean if start is None else start
        own_field, cost = np.zeros((steps + 1, 2, self._shape[2])), np.zeros(1 if aim == "server" else self._shape[0])
        descents, cost_gradients = [], []
        for time, now in enumerate(models):
            step = stage * steps + time
            server = self._average(now, aim)
            own_field[time, SERVER] = server.sum(axis=0) / len(server)
            if motion.coupling:
                mean_gradient = self._average(oracle.gradients(step, now, None), aim)
                own_field[time, MEAN_GRADIENT] = mean_gradient.mean(axis=0)
            if field is not None:
                mean_gradient, server = field[time]
            value, cost_gradient = self._state_cost(step, now, server, loss_weights[time], time == steps, aim, seed)
            cost += value
            cost_gradients.append(cost_gradient)
            if time == steps:
                break
            descent = oracle.gradients(step, now, self._stream(seed, _LOSS_NOISE, step))
            if motion.proximal:
                descent += motion.proximal * (now - anchor)
            descents.append(descent)
            following = np.multiply(
                descent, -motion.dt * rates[time // setting.interval_steps, :, None], out=models[time + 1]
            )
            following += now
            if motion.consensus:
                following += motion.dt * motion.consensus * (server - now)
            if motion.coupling:
                following -= motion.dt * motion.coupling * mean_gradient
            if self._has_step_noise:
                following += self._step_noise * mirrored_normals(draw(draw(seed, _STEP_NOISE), step), self._shape)
        tape = (seed, models, descents, cost_gradients)
        return StageRun(stage, aim, rates, cost, own_field, self._average(models[-1], aim), tape)

    def backward(self, run: StageRun, end_adjoint: Any) -> tuple[Floats, Any]:
        """An adjoint is a derivative times the number of paths, so that means over paths pass it back as means."""
        motion, oracle, aim, (seed, models, descents, cost_gradients) = (
            self.setting.motion,
            self._oracle,
            run.aim,
            run.tape,
        )
        influence = motion.influence[:, None, None]
        adjoint, anchor_adjoint = np.zeros(self._shape), np.zeros(self._shape[1:])
        if end_adjoint is not None:
            adjoint += influence * end_adjoint
        rate_gradient = np.zeros_like(run.rates)
        for time in range(motion.round_steps, -1, -1):
            if time < motion.round_steps:
                step, interval = run.stage * motion.round_steps + time, time // self.setting.interval_steps
                rate_gradient[interval] -= np.einsum("knw,knw->kw", adjoint, descents[time])
                moved = motion.dt * run.rates[interval, :, None] * adjoint
                change = oracle.gradients(step, models[time], self._stream(seed, _LOSS_NOISE, step), moved)
                if motion.proximal:
                    change += motion.proximal * moved
                    anchor_adjoint += motion.proximal * moved.sum(axis=0)
                if motion.consensus:
                    change += motion.dt * motion.consensus * adjoint
                if aim != "nash" and (motion.coupling or motion.consensus):
                    pushed = np.zeros(self._shape) + influence * self._pooled(motion.dt * adjoint.sum(axis=0), aim)
                    change += (
                        motion.coupling * oracle.gradients(step, models[time], None, pushed) - motion.consensus * pushed
                    )
                adjoint -= change
            if cost_gradients[time] is not None:
                adjoint += cost_gradients[time]
        return rate_gradient * (motion.dt / self._shape[1]), self._pooled(adjoint.sum(axis=0) + anchor_adjoint, aim)

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        (seed, models, _, _), first = run.tape, run.stage * self.setting.motion.round_steps
        losses = [self._running_loss(first + time, models[time], seed, "statistics")[0].mean(axis=1) for time in times]
        gradients = [
            self._average(self._oracle.gradients(first + time, models[time], None), "nash")[0] for time in times
        ]
        return ClientStatistics(
            models[times].mean(axis=2), models[times].var(axis=2), np.array(losses), np.array(gradients)
        )

    def risk(self, models: Floats) -> Floats:
        return self._oracle.risks(models[None], None, "terminal")[0][0]

    def _state_cost(
        self, step: int, models: Floats, server: Floats, loss_weight: float, is_end: bool, aim: Aim, seed: int
    ) -> tuple[Any, Floats | None]:
        """One time's cost, and the gradient in the models of what the aim makes of it."""
        setting, influence = self.setting, self.setting.motion.influence[:, None, None]
        spread_weight = 0.0 if is_end or aim == "server" else setting.costs.spread * setting.motion.dt
        if not loss_weight and not spread_weight:
            return 0.0, None
        use: RiskUse = "terminal" if is_end else "running"
        if aim == "server":
            values, gradient = self._oracle.risks(
                server[None], None if is_end else self._stream(seed, _RISK_NOISE, step), use
            )
            return loss_weight * values.mean(), loss_weight * influence * gradient
        parts = self._running_loss(step, models, seed, use) if loss_weight else (np.zeros(1), np.zeros(1))
        values, gradient = (loss_weight * part for part in parts)
        shares = setting.shares[:, None, None]
        if spread_weight:
            away = models - server
            values, gradient = values + 0.5 * spread_weight * np.vecdot(away, away), gradient + spread_weight * away
        if aim == "social":
            gradient *= shares
            if spread_weight:
                gradient -= spread_weight * influence * self._pooled((shares * away).sum(axis=0), aim)
        return values.mean(axis=1), gradient

    def _running_loss(self, step: int, models: Floats, seed: int, use: RiskUse) -> tuple[Any, Any]:
        personal = self.setting.personal
        pooled = self._oracle.risks(models, self._stream(seed, _RISK_NOISE, step), use) if personal < 1 else (0.0, 0.0)
        if not personal:
            return pooled
        own = self._oracle.own_losses(step, models)
        return (1 - personal) * pooled[0] + personal * own[0], (1 - personal) * pooled[1] + personal * own[1]

    def _first_models(self, seed: int) -> Floats:
        return self.setting.start_mean + self.setting.start_std * mirrored_normals(
            draw(seed, _START_NOISE), self._shape
        )

    def _average(self, values: Floats, aim: Aim) -> Floats:
        return self._pooled(np.einsum("k,knw->nw", self.setting.motion.influence, values), aim)

    @staticmethod
    def _pooled(by_path: Floats, aim: Aim) -> Floats:
        return by_path if aim == "server" else by_path.mean(axis=0, keepdims=True)

    def _stream(self, seed: int, purpose: int, step: int) -> int | None:
        return draw(draw(seed, purpose), step) if self.paths else None
