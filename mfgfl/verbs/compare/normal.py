"""The normal densities of a result of the schedule engine."""

import numpy as np

from mfgfl.engines.clock import clock_of
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.equilibrium import ScheduleEquilibrium
from mfgfl.results.joint_plan import server_steps
from mfgfl.results.normal_clouds import NormalClouds
from mfgfl.verbs.compare.density import Marginal
from mfgfl_solvers.moments.clients import ClientMoments, Stage, matrices_at
from mfgfl_solvers.moments.normal_risk import second_moment
from mfgfl_solvers.moments.scope import forward_seconds, why_no_closure
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.particles.distance import normal_cells
from mfgfl_solvers.runtime.arrays import Floats


def require_normal_closure(types: ClientTypes) -> None:
    model = ClientLosses(types.game, types.population).model(types.game.training.step, types.game.sgd_steps)
    reason = why_no_closure(model, len(types.parameters))
    if types.general_noise and not types.general_noise.is_constant:
        reason = "the noise is a callable, which may skew the clouds"
    if reason:
        raise InputError(
            f"compare holds a schedule's runs against normal densities, and here there are none, because {reason}. "
            "To see the spread of real runs, use `solve` and then `forecast --schedule`."
        )


class NormalDensity:
    def __init__(self, result: ScheduleEquilibrium, types: ClientTypes) -> None:
        self.result, self.clouds = result, _normal_clouds(result, types)
        self.times, self.server = self.clouds.compared_time, self.clouds.server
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
    population, motion, size = types.population, types.client_motion(result.steps), len(types.parameters)
    model, origin = ClientLosses(types.game, population).model(motion.dt, motion.steps), population.start_mean
    clock, length, kinds = (
        clock_of(types.game, result.steps, 2),
        motion.round_steps,
        types.type_of_client[types.clients],
    )
    require_feasible(
        f"A covariance of {size} weights for each of {kinds.size:,} clients",
        memory=8.0 * kinds.size * (size + 1) ** 2 * (2 * length + 32 + 3 * clock.compared.size),
        seconds=forward_seconds(model, kinds.size, size, motion.steps),
        remedy="Use fewer clients, weights or steps.",
    )
    moments = ClientMoments(model, types.clients, motion, population.general_noise, origin)
    rates = np.broadcast_to(result.schedule[:, kinds], (len(result.schedule), kinds.size, size))
    spread: Floats | None = np.diag(np.append(population.start_std**2, 0))
    offset, momentum, means, covariances, path = np.zeros(size), np.zeros(size), [], [], [np.zeros((1, size))]
    for index, own_rates in enumerate(np.split(rates, motion.steps // length)):
        stage = Stage(index, second_moment(offset, np.zeros(1)), own_rates, np.zeros(length + 1))
        runs, spread = moments.forward(stage, spread), None
        transfer, noise = matrices_at(runs, clock.compared[(clock.compared - 1) // length == index] - index * length)
        means.append(transfer[..., :-1, :] @ stage.start[:, -1])
        covariances.append(noise[..., :-1, :-1])
        path.append(np.sum([run.field[1:, SERVER] for run in runs], axis=0))
        step, beta = server_steps(result).at(index)
        momentum = beta * momentum + path[-1][-1] - offset
        offset = offset + step * momentum
    mean, covariance = _by_type(types, np.concatenate(means), np.concatenate(covariances))
    if not np.isfinite(covariance).all():
        raise InputError("The clients' spread grows without bound, so there is no density. Lower training.step.")
    return NormalClouds(
        compared_time=clock.times(clock.compared),
        types=result.types,
        parameters=result.parameters,
        mean=origin + mean,
        covariance=covariance,
        time=result.time,
        server=origin + np.concatenate(path)[np.rint(result.time / motion.dt).astype(int)],
    )


def _by_type(types: ClientTypes, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """From (time, client, …). A cluster gets the moments of its clients' mixture."""
    kinds, influence = types.type_of_client[types.clients], types.client_influence[types.clients] + 1e-300
    firsts = np.searchsorted(kinds, np.arange(len(types.names)))
    within = (influence / np.add.reduceat(influence, firsts)[kinds])[:, None]
    centre = np.add.reduceat(within * mean, firsts, axis=1)
    away = mean - centre[:, kinds]
    return centre, np.add.reduceat(within[..., None] * (covariance + away[..., None] * away[..., None, :]), firsts, 1)
