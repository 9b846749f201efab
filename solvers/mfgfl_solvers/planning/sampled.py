"""The sampled simulator: real rounds of SGD for any loss, differentiated as they are.

It estimates the cost J of `simulator.py` by a mean over sample paths. For `server`, each path is a replica: one whole
federation. Otherwise a client's paths are copies that stand for its continuum, and the mean field is their mean.
Weights are (replica, seat, weight).
"""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.models.model import Batch, Model, exact_batch
from mfgfl_solvers.models.risk import Risk, TableRisk
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.plan import StageGradient
from mfgfl_solvers.planning.simulator import Aim, ClientStatistics, ScheduleProblem, StageInputs, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.autodiff import inner_product, untraced, value_and_gradient, with_gradients
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.streams import draw

_START_NOISE = -1
_RISK_NOISE = -2


class RiskRows(NamedTuple):
    """From how many rows each path estimates a table's risk, or 0 for all."""

    running: int
    terminal: int
    statistics: int


class SampledSimulator:
    def __init__(
        self, problem: ScheduleProblem, model: Model, clients: Integers, risk: Risk, risk_rows: RiskRows, paths: int,
        seconds: float,
    ) -> None:  # fmt: skip
        """`clients` are the model's numbers for the problem's. With `paths` = 0 there is no noise, and one is exact."""
        self.problem = problem
        self.paths = paths
        self.seconds = seconds
        self._model = model
        self._model_clients = clients
        self._risk = risk
        self._risk_rows = risk_rows
        self._copies = max(paths, 1)
        self._together, self._apart = (
            CopiedClients(model, problem.motion, problem.general_noise, clients, self._copies, apart)
            for apart in (False, True)
        )

    def state_at(self, server: Floats) -> Floats:
        return server[None]

    def forward(self, stage: StageInputs) -> StageRun:
        clients = self._clients(stage.aim)
        weights, end = self._trained(stage)
        field = np.zeros((len(weights), 2, weights.shape[3]))
        field[:, SERVER] = self._servers(weights, stage.aim).mean(axis=1)
        if self.problem.motion.coupling:
            field[:, MEAN_GRADIENT] = self._mean_gradients(clients, self._steps(stage), weights)
        return StageRun(stage, self._cost(stage, weights), field, end, weights)

    def pull_back(self, stage: StageInputs, of_end: Any) -> StageGradient:
        costs = []

        def later_cost(inputs: tuple[Floats, Any]) -> Any:
            traced = stage._replace(rates=inputs[0], start=inputs[1])
            weights, end = self._trained(traced)
            cost = self._cost(traced, weights)
            costs.append(untraced(cost))
            return np.sum(self.problem.shares * cost if stage.aim == "social" else cost) + inner_product(of_end, end)

        _, (of_rates, of_start) = value_and_gradient(later_cost, (stage.rates, stage.start))
        return StageGradient(costs[0], of_rates, of_start)

    def statistics(self, run: StageRun, times: Integers) -> ClientStatistics:
        """The run's copies must share one server."""
        steps = self._steps(run.stage)[times]
        weights = run.clients[times]
        by_client = weights.reshape(len(times), -1, self._copies, weights.shape[3])
        pairs = zip(steps, weights[:, 0], strict=True)
        losses = np.array([self._running_loss(*pair, run.stage.seed, self._risk_rows.statistics)[0] for pair in pairs])
        return ClientStatistics(
            by_client.mean(axis=2),
            by_client.var(axis=2),
            losses.reshape(by_client.shape[:3]).mean(axis=2),
            self._mean_gradients(self._together, steps, weights),
        )

    def risk(self, models: Floats) -> Floats:
        return self._risk.values(models)

    def _clients(self, aim: Aim) -> CopiedClients:
        return self._apart if aim == "server" else self._together

    def _steps(self, stage: StageInputs) -> Integers:
        """The game's clock at each of the stage's times."""
        length = self.problem.motion.round_steps
        return stage.index * length + np.arange(length + 1)

    def _trained(self, stage: StageInputs) -> tuple[Floats, Floats]:
        """The weights (time, replica, seat, weight), and the server after the averaging."""
        clients = self._clients(stage.aim)
        is_first = stage.start is None
        server = np.tile(self.problem.start_mean, (len(clients.places), 1)) if is_first else stage.start
        this_round = clients.start_round(stage.index, stage.seed, server)
        seat_rates = [rates[clients.places.reshape(-1)] for rates in stage.rates]
        steps = clients.local_steps(
            this_round,
            lambda batch, weights: seat_rates[batch.step // self.problem.interval_steps],
            self._first_weights(clients, stage.seed) if is_first else None,
            stage.field,
            is_price_taker=stage.aim == "nash",
        )
        weights = [seats.weights for seats in steps]
        return np.stack(weights), clients.average(weights[-1])

    def _servers(self, weights: Floats, aim: Aim) -> Floats:
        return np.einsum("s,trsw->trw", self._clients(aim).shares, weights)

    def _cost(self, stage: StageInputs, weights: Floats) -> Floats:
        """Each client's, or for `server` the server's alone."""
        problem = self.problem
        loss_weights = problem.loss_weights(stage.index)
        servers = self._servers(untraced(weights) if stage.aim == "nash" else weights, stage.aim)
        if stage.aim == "server":
            return np.dot(loss_weights, self._losses_by_time(stage, servers)).mean(keepdims=True)
        cost = np.dot(loss_weights, self._losses_by_time(stage, weights[:, 0]))
        if problem.costs.spread:
            answered = servers if stage.field is None else stage.field[:, None, SERVER]
            away = (weights[:, 0] - answered)[:-1]
            cost = cost + 0.5 * problem.costs.spread * problem.motion.dt * np.sum(away * away, axis=(0, 2))
        return cost.reshape(-1, self._copies).mean(axis=1)

    def _losses_by_time(self, stage: StageInputs, points: Floats) -> Floats:
        """(time, point): F of the clients' weights, or L* of the servers'. It is 0 at the times that do not count."""
        values = np.zeros(points.shape[:2])
        gradients = np.zeros(points.shape)
        steps = self._steps(stage)
        for time in np.flatnonzero(self.problem.loss_weights(stage.index)):
            own = untraced(points)[time]
            is_end = time == steps.size - 1
            if stage.aim == "server":
                rows = 0 if is_end else self._risk_rows.running
                values[time], gradients[time] = self._risks(self._apart, steps[time], own, stage.seed, rows)
            else:
                rows = self._risk_rows.terminal if is_end else self._risk_rows.running
                values[time], gradients[time] = self._running_loss(steps[time], own, stage.seed, rows)
        return with_gradients(points, values, gradients)

    def _exact_batch(self, clients: CopiedClients, step: int) -> Batch:
        return exact_batch(self._model_clients[clients.places.reshape(-1)], step)

    def _mean_gradients(self, clients: CopiedClients, steps: Integers, weights: Floats) -> Floats:
        def at(step: int, own: Floats) -> Floats:
            gradients = self._model.gradients(own.reshape(-1, own.shape[2]), self._exact_batch(clients, step))
            return clients.average(gradients).mean(axis=0)

        return np.array(list(map(at, steps, weights)))

    def _running_loss(self, step: int, weights: Floats, seed: int, rows: int) -> tuple[Any, Any]:
        """F and its gradient, at the weights (seat, weight) of copies that share one server."""
        pooled: tuple[Any, Any] = (0.0, 0.0)
        own = pooled
        if self.problem.personal < 1:
            pooled = self._risks(self._together, step, weights, seed, rows)
        if self.problem.personal:
            batch = self._exact_batch(self._together, step)
            own = self._model.losses(weights, batch), self._model.gradients(weights, batch)
        return self.problem.running_loss(pooled[0], own[0]), self.problem.running_loss(pooled[1], own[1])

    def _risks(self, clients: CopiedClients, step: int, points: Floats, seed: int, rows: int) -> tuple[Floats, Floats]:
        """L* and its gradient, or with `rows` unbiased estimates. A replica's server draws as its first seat would."""
        if not (rows and self.paths and isinstance(self._risk, TableRisk)):
            return self._risk.values(points), self._risk.gradients(points)
        seats: Any = np.s_[:, 0] if clients is self._apart else np.s_[0, :]
        index = clients.copies.index.reshape(clients.places.shape)[seats].copy()
        streams = clients.streams(draw(seed, _RISK_NOISE), step)[seats].copy()
        return self._risk.estimates(points, rows, streams, clients.copies._replace(index=index))

    def _first_weights(self, clients: CopiedClients, seed: int) -> Floats:
        weights = np.tile(self.problem.start_mean, (clients.places.size, 1))
        deviations = np.tile(self.problem.start_std, (clients.places.size, 1))
        add_normals(clients.streams(seed, _START_NOISE).reshape(-1), clients.copies, 0, deviations, weights)
        return weights
