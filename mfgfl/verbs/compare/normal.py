"""The normal densities of a result of the schedule engine."""

import numpy as np

from mfgfl.engines.clock import clock_of
from mfgfl.engines.schedule.setup import schedule_problem
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.equilibrium import ScheduleEquilibrium
from mfgfl.results.joint_plan import server_steps
from mfgfl.results.normal_clouds import NormalClouds
from mfgfl.verbs.compare.density import Marginal
from mfgfl_solvers.federated.forms import momentum_step
from mfgfl_solvers.moments.scope import forward_seconds, why_no_closure
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.particles.distance import normal_cells
from mfgfl_solvers.planning.exact import ExactSimulator
from mfgfl_solvers.planning.simulator import StageInputs
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.work import Bytes


def require_normal_closure(types: ClientTypes) -> None:
    training = types.game.training
    model = ClientLosses(types.game, types.population).model(training.step, types.game.sgd_steps)
    reason = why_no_closure(model, len(types.parameters))
    if types.general_noise and not types.general_noise.is_constant:
        reason = "the noise is a callable, which may skew the clouds"
    if not training.is_averaged_sgd:
        reason = f"the game does not describe {training.algorithm_name}"
    if types.game.privacy:
        reason = "the game does not describe the clipping of [privacy]"
    if reason:
        raise InputError(
            f"compare holds a schedule's runs against normal densities, and here there are none, because {reason}. "
            "To see the spread of real runs, use `solve` and then `forecast --schedule`."
        )


class NormalDensity:
    def __init__(self, result: ScheduleEquilibrium, types: ClientTypes) -> None:
        self.result = result
        self.clouds = _normal_clouds(result, types)
        self.times = self.clouds.compared_time
        self.server = self.clouds.server
        reach = np.ptp(np.concatenate([result.mean, self.clouds.mean]), axis=(0, 1)) + self.clouds.std.max(axis=(0, 1))
        self.least_unit = np.maximum(1e-3 * reach, 1e-9 * np.abs(self.clouds.mean).max() + 1e-100)
        self._cells = normal_cells()

    def marginal(self, time: int, kind: int, weight: int) -> Marginal:
        return self._normal(self.clouds.mean[time, kind, weight], self.clouds.std[time, kind, weight])

    def along(self, time: int, kind: int, direction: Floats) -> Marginal:
        variance = direction @ self.clouds.covariance[time, kind] @ direction
        return self._normal(direction @ self.clouds.mean[time, kind], np.sqrt(max(variance, 0.0)))

    def _normal(self, mean: float, std: float) -> Marginal:
        origin, spacing, masses = self._cells
        return Marginal(mean + std * origin, std * spacing, masses)


@np.errstate(all="ignore")
def _normal_clouds(result: ScheduleEquilibrium, types: ClientTypes) -> NormalClouds:
    require_normal_closure(types)
    problem = schedule_problem(types, len(result.schedule), result.steps)
    motion = problem.motion
    length = motion.round_steps
    size = len(types.parameters)
    kinds = types.type_of_client[types.clients]
    model = ClientLosses(types.game, types.population).model(motion.dt, motion.steps)
    clock = clock_of(types.game, result.steps, 2)
    require_feasible(
        f"A covariance of {size} weights for each of {kinds.size:,} clients",
        memory=Bytes.NUMBER * kinds.size * (size + 1) ** 2 * (2 * length + 32 + 3 * clock.compared.size),
        seconds=forward_seconds(model, kinds.size, size, motion.steps),
        remedy="Use fewer clients, weights or steps.",
    )
    simulator = ExactSimulator(problem, model, types.clients, risk_form=np.zeros((size + 1, size + 1)))
    rates = np.broadcast_to(result.schedule[:, kinds], (len(result.schedule), kinds.size, size))
    server = problem.start_mean
    momentum = np.zeros(size)
    path = [server[None]]
    normals = []
    for index, own_rates in enumerate(np.split(rates, problem.stages)):
        start = simulator.state_at(server) if index else None
        run = simulator.forward(StageInputs(index, start, own_rates, "nash", seed=0))
        normals.append(simulator.normals(run, clock.compared[(clock.compared - 1) // length == index] - index * length))
        path.append(run.field[1:, SERVER])
        server, momentum = momentum_step(server, momentum, path[-1][-1] - server, *server_steps(result).at(index))
    mean, covariance = _by_type(types, *map(np.concatenate, zip(*normals, strict=True)))
    if not np.isfinite(covariance).all():
        raise InputError("The clients' spread grows without bound, so there is no density. Lower training.step.")
    return NormalClouds(
        compared_time=clock.times(clock.compared),
        types=result.types,
        parameters=result.parameters,
        mean=mean,
        covariance=covariance,
        time=result.time,
        server=np.concatenate(path)[np.rint(result.time / motion.dt).astype(int)],
    )


def _by_type(types: ClientTypes, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The types' moments from the clients' (time, client, …). A cluster gets those of its clients' mixture."""
    kinds = types.type_of_client[types.clients]
    influence = types.client_influence[types.clients] + 1e-300
    firsts = np.searchsorted(kinds, np.arange(len(types.names)))
    within = (influence / np.add.reduceat(influence, firsts)[kinds])[:, None]
    centre = np.add.reduceat(within * mean, firsts, axis=1)
    away = mean - centre[:, kinds]
    return centre, np.add.reduceat(within[..., None] * (covariance + away[..., None] * away[..., None, :]), firsts, 1)
