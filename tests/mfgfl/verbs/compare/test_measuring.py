"""The measuring serves any density: here a normal one of five weights."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from mfgfl.progress import showing_progress
from mfgfl.verbs.compare.density import Marginal
from mfgfl.verbs.compare.measuring import run_check
from mfgfl.verbs.compare.simulations import Simulation


class StandardNormal:
    times, least_unit, server = np.ones(1), np.full(5, 1e-3), np.zeros((1, 5))
    result = SimpleNamespace(types=("a",), parameters=tuple("vwxyz"), time=times, share=np.ones(1), engine="schedule")

    def marginal(self, time, kind, weight):
        return self.along(time, kind, np.eye(5)[weight])

    def along(self, time, kind, direction):
        std = np.linalg.norm(direction)
        return Marginal(-5.95 * std, 0.1 * std, np.diff(stats.norm.cdf(np.linspace(-6, 6, 121))))


@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_the_joint_distance_is_that_of_the_thinnest_axis(correlation):
    covariance = correlation + (1 - correlation) * np.eye(5)
    positions = np.random.default_rng(0).multivariate_normal(np.zeros(5), covariance, 100_000).T
    cloud = SimpleNamespace(positions=positions, motion=SimpleNamespace(dt=1, steps=1), field=lambda: np.zeros((2, 5)))
    with showing_progress("") as progress:
        check = run_check(StandardNormal(), Simulation(cloud, range(2), 100_000, (np.ones(1),)), 0.05, progress)
    assert check.distance < 0.012
    assert check.joint_distance == pytest.approx((2 / np.pi) ** 0.5 * ((1 - correlation) ** -0.5 - 1), abs=0.012)
    assert check.agrees == (not correlation)


@pytest.mark.parametrize("server", [0.0, 0.3])
def test_a_shift_that_chance_cannot_explain_counts_in_the_joint_distance(server):
    """A shift of 0.3 in five weights is 0.3 √5 long. Of each 0.3, three standard errors may be the server's."""
    covariance = 0.05 + 0.95 * np.eye(5)
    positions = np.random.default_rng(0).multivariate_normal(np.full(5, 0.3), covariance, 100_000).T
    motion = SimpleNamespace(dt=1, steps=1)
    cloud = SimpleNamespace(positions=positions, motion=motion, field=lambda: np.full((2, 5), server))
    with showing_progress("") as progress:
        check = run_check(StandardNormal(), Simulation(cloud, range(2), 100_000, (np.ones(1),)), 0.05, progress)
    shift = 0.3 - 3 / 100_000**0.5 * bool(server)
    assert check.joint_distance == pytest.approx(shift * 5**0.5 / 1.2**0.5, abs=0.008)
