"""How far from the start a client could get by the horizon, whatever its policy."""

import numpy as np

from mfgfl.errors import NotFinite
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses
from mfgfl_solvers.runtime.arrays import Floats

_GROWTH = 0.25
_MOST_GROWTHS = 60


def reachable_distance(types: ClientTypes, losses: TypeLosses) -> Floats:
    """By weight, roughly: what the start's drift and noise cover, and then onwards for as long as a slope leads out."""
    game = types.game
    centre = types.population.start_mean
    tables = [loss.tabulate(centre[:, None]) for loss in losses.losses]
    fastest = np.maximum(np.abs(types.lowest_rate), np.abs(types.highest_rate)).max(axis=0)
    speed = (fastest + game.dynamics.coupling) * np.max([np.abs(table.gradient[:, 0]) for table in tables], axis=0)
    variance = types.noise.max(axis=0) ** 2 + fastest**2 * np.max([table.variance[:, 0] for table in tables], axis=0)
    reach = 6 * types.population.start_std + 5 * np.sqrt(variance * game.duration) + speed * game.duration
    reach = np.maximum(np.where(reach > 0, reach, reach.max() or 1.0), 1e-6 * np.abs(centre))
    offsets = np.array([-reach, reach])
    time_left = np.full(offsets.shape, game.duration)
    for _ in range(_MOST_GROWTHS):
        with np.errstate(all="ignore"):
            time_left -= _GROWTH * np.abs(offsets) / _outward_speed(types, losses, offsets)
        if not np.any(time_left > 0):
            break
        offsets[time_left > 0] *= 1 + _GROWTH
    return np.abs(offsets).max(axis=0)


def _outward_speed(types: ClientTypes, losses: TypeLosses, offsets: Floats) -> Floats:
    """The greatest that any rate gives, at offsets (side, weight) along each axis through the start."""
    points = types.population.start_mean[:, None] + np.hstack([np.diag(side) for side in offsets])
    try:
        gradients = np.array([loss.tabulate(points).gradient for loss in losses.losses])
    except NotFinite:
        return np.zeros_like(offsets)
    downhill = -np.sign(offsets) * np.einsum("lwsw->lsw", gradients.reshape(len(gradients), -1, *offsets.shape))
    speeds = np.maximum(types.lowest_rate.min(axis=0) * downhill, types.highest_rate.max(axis=0) * downhill).max(axis=0)
    return np.where(speeds > 0, speeds, 0.0)
