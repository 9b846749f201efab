"""The sampled simulator: real rounds of SGD for any loss, and the adjoint of their steps.

For `server`, each path is a replica: one whole federation. Otherwise a client's paths are copies that stand for its
continuum, and the mean field is their mean. Weights are (replica · seat, weight).
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.models.model import Batch, Model, exact_batch
from mfgfl_solvers.models.risk import Risk, TableRisk
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.simulator import TAPE_BYTES, Aim, ClientStatistics, ScheduleProblem, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.streams import draw

_START_NOISE, _RISK_NOISE = -1, -2

RiskUse = Literal["running", "terminal", "statistics"]


class SampledLosses(NamedTuple):
    model: Model
    clients: Integers
    """The model's number for each of the problem's clients."""
    risk: Risk
    risk_rows: dict[RiskUse, int]
    """From how many rows each path estimates a table's risk, or 0 for all."""


class _Tape(NamedTuple):
    seed: int
    weights: list[Floats]
    steps: list[tuple[Batch, Floats]]
    cost_gradients: list[Floats | None]


class Paths:
    def __init__(self, setting: ScheduleProblem, losses: SampledLosses, paths: int, seconds: float) -> None:
        """With `paths` = 0 there is no noise, and one path is exact."""
        self.setting, self.paths, self.seconds, self._losses = setting, paths, seconds, losses
        self._copies, size = max(paths, 1), len(setting.start_mean)
        numbers = (setting.motion.round_steps + 1) * losses.clients.size * self._copies
        self.tapes_that_fit = int(TAPE_BYTES / (8 * numbers * (3 * size + 1)))
        self._together, self._apart = (
            CopiedClients(losses.model, setting.motion, setting.general_noise, losses.clients, self._copies, apart)
            for apart in (False, True)
        )

    def state_at(self, server: Floats) -> Floats:
        return server[None]

    def forward(
        self, stage: int, start: Any, rates: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        setting, motion, clients = self.setting, self.setting.motion, self._clients(aim)
        server = np.tile(setting.start_mean, (len(clients.places), 1)) if start is None else start
        this_round = clients.start_round(
            stage, seed, server, self._first_weights(clients, seed) if start is None else None
        )
        tape, places = _Tape(seed, [this_round.weights.copy()], [], []), clients.places.reshape(-1)
        for taken in clients.local_steps(
            this_round, lambda batch, _: rates[batch.step // setting.interval_steps][places], field
        ):
            tape.weights.append(this_round.weights.copy())
            tape.steps.append(taken)
        own_field, cost = (
            np.zeros((len(tape.weights), 2, server.shape[1])),
            np.zeros(1 if aim == "server" else rates.shape[1]),
        )
        for time, (weights, loss_weight) in enumerate(zip(tape.weights, setting.loss_weights(stage), strict=True)):
            step, server = stage * motion.round_steps + time, clients.average(weights)
            own_field[time, SERVER] = server.sum(axis=0) / len(server)
            if motion.coupling:
                own_field[time, MEAN_GRADIENT] = self._mean_gradient(clients, step, weights)
            answered = server if field is None else field[time, SERVER]
            value, gradient = self._state_cost(
                step, weights, answered, loss_weight, time == motion.round_steps, aim, seed
            )
            cost += value
            tape.cost_gradients.append(gradient)
        return StageRun(stage, aim, rates, cost, own_field, this_round.close()[0].server, tape)

    def backward(self, run: StageRun, end_adjoint: Any) -> tuple[Floats, Any]:
        motion, model, clients, tape = self.setting.motion, self._losses.model, self._clients(run.aim), run.tape
        shape, places = (*clients.places.shape, -1), clients.places.reshape(-1)

        def through_average(by_replica: Floats) -> Floats:
            return (clients.shares[:, None] * by_replica[:, None]).reshape(tape.weights[0].shape)

        adjoint = np.zeros_like(tape.weights[0]) if end_adjoint is None else through_average(end_adjoint)
        anchor_adjoint, by_seat = np.zeros_like(adjoint), np.zeros((len(run.rates), *adjoint.shape))
        for time in range(motion.round_steps, -1, -1):
            if time < motion.round_steps:
                (batch, directions), interval, weights = (
                    tape.steps[time],
                    time // self.setting.interval_steps,
                    tape.weights[time],
                )
                by_seat[interval] -= adjoint * directions
                moved = motion.dt * run.rates[interval][places] * adjoint
                change = model.hessian_products(weights, moved, batch)
                if kicks := clients.problem.kicks:
                    change -= kicks.pulled_back(batch, weights, adjoint)
                if motion.proximal:
                    change += motion.proximal * moved
                    anchor_adjoint += motion.proximal * moved
                if motion.consensus:
                    change += motion.dt * motion.consensus * adjoint
                if run.aim != "nash" and (motion.coupling or motion.consensus):
                    pushed = through_average(motion.dt * adjoint.reshape(shape).sum(axis=1))
                    change += motion.coupling * model.hessian_products(weights, pushed, batch.exact())
                    change -= motion.consensus * pushed
                adjoint -= change
            if tape.cost_gradients[time] is not None:
                adjoint += tape.cost_gradients[time]
        rate_gradient = np.array([self._by_client(own, run.aim).sum(axis=1) for own in by_seat])
        return motion.dt * rate_gradient, (adjoint + anchor_adjoint).reshape(shape).sum(axis=1)

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        steps, weights = run.stage * self.setting.motion.round_steps + times, [run.tape.weights[time] for time in times]
        by_client = np.array([self._by_client(own, run.aim) for own in weights])
        losses = [self._running_loss(*at, run.tape.seed, "statistics")[0] for at in zip(steps, weights, strict=True)]
        return ClientStatistics(
            by_client.mean(axis=2),
            by_client.var(axis=2),
            np.reshape(losses, (len(times), -1, self._copies)).mean(axis=2),
            np.array([self._mean_gradient(self._together, *at) for at in zip(steps, weights, strict=True)]),
        )

    def risk(self, models: Floats) -> Floats:
        return self._losses.risk.values(models)

    def _clients(self, aim: Aim) -> CopiedClients:
        return self._apart if aim == "server" else self._together

    def _by_client(self, by_seat: Floats, aim: Aim) -> Floats:
        """(client, path, weight)"""
        if aim == "server":
            return by_seat.reshape(self._copies, -1, by_seat.shape[1]).swapaxes(0, 1)
        return by_seat.reshape(-1, self._copies, by_seat.shape[1])

    def _exact_batch(self, clients: CopiedClients, step: int) -> Batch:
        return exact_batch(self._losses.clients[clients.places.reshape(-1)], step)

    def _mean_gradient(self, clients: CopiedClients, step: int, weights: Floats) -> Floats:
        return clients.average(self._losses.model.gradients(weights, self._exact_batch(clients, step))).mean(axis=0)

    def _state_cost(
        self, step: int, weights: Floats, server: Floats, loss_weight: float, is_end: bool, aim: Aim, seed: int
    ) -> tuple[Any, Floats | None]:
        """One time's cost, and the gradient in the weights of what the aim makes of it."""
        setting, clients = self.setting, self._clients(aim)
        spread_weight = 0.0 if is_end or aim == "server" else setting.costs.spread * setting.motion.dt
        if not loss_weight and not spread_weight:
            return 0.0, None
        use: RiskUse = "terminal" if is_end else "running"
        if aim == "server":
            values, gradient = self._risks(
                server, clients, (slice(None), 0), step, seed, 0 if is_end else self._losses.risk_rows.get(use, 0)
            )
            by_seat = loss_weight / self._copies * clients.shares[:, None] * gradient[:, None]
            return loss_weight * values.mean(), by_seat.reshape(weights.shape)
        parts = self._running_loss(step, weights, seed, use) if loss_weight else (np.zeros(1), np.zeros(1))
        values, gradient = (loss_weight * part for part in parts)
        shares = setting.shares[clients.places[0], None]
        if spread_weight:
            away = weights - server
            values, gradient = values + 0.5 * spread_weight * np.vecdot(away, away), gradient + spread_weight * away
        if aim == "social":
            gradient *= shares
            if spread_weight:
                gradient -= spread_weight * clients.shares[:, None] * (shares * away).sum(axis=0)
        return values.reshape(-1, self._copies).mean(axis=1), gradient / self._copies

    def _running_loss(self, step: int, weights: Floats, seed: int, use: RiskUse) -> tuple[Any, Any]:
        personal, model, rows = self.setting.personal, self._losses.model, self._losses.risk_rows.get(use, 0)
        pooled = self._risks(weights, self._together, 0, step, seed, rows) if personal < 1 else (0.0, 0.0)
        if not personal:
            return pooled
        batch = self._exact_batch(self._together, step)
        own = model.losses(weights, batch), model.gradients(weights, batch)
        return (1 - personal) * pooled[0] + personal * own[0], (1 - personal) * pooled[1] + personal * own[1]

    def _risks(
        self, points: Floats, clients: CopiedClients, seats: Any, step: int, seed: int, rows: int
    ) -> tuple[Floats, Floats]:
        """L* and its gradient, or unbiased estimates from so many rows, drawn as for those (replica, seat)."""
        risk = self._losses.risk
        if not (rows and self.paths and isinstance(risk, TableRisk)):
            return risk.values(points), risk.gradients(points)
        index = clients.copies.index.reshape(clients.places.shape)[seats].copy()
        streams = clients.streams(draw(seed, _RISK_NOISE), step)[seats].copy()
        return risk.estimates(points, rows, streams, clients.copies._replace(index=index))

    def _first_weights(self, clients: CopiedClients, seed: int) -> Floats:
        weights, deviations = (
            np.tile(row, (clients.places.size, 1)) for row in (self.setting.start_mean, self.setting.start_std)
        )
        add_normals(clients.streams(seed, _START_NOISE).reshape(-1), clients.copies, 0, deviations, weights)
        return weights
