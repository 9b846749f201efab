import numpy as np
from scipy.optimize import lsq_linear

from mfgfl_solvers.planning.search import Descent


def descend(objective, start, lowest, highest, evaluations):
    with np.errstate(all="ignore"):
        ones = np.ones_like(start)
        descent = Descent(objective, start, lowest * ones, highest * ones, ones / start.shape[1])
        descent.run(evaluations, flat=1e-22)
    return descent.point


def test_problems_of_very_different_sizes_each_reach_their_bounded_least_squares():
    generator = np.random.default_rng(0)
    sizes = np.logspace(-2, 2, 6)[:, None]
    matrices, targets = (
        generator.normal(size=(6, 30, 12)) * sizes[..., None],
        3 * generator.normal(size=(6, 30)) * sizes,
    )

    def objective(points):
        errors = np.einsum("pij,pj->pi", matrices, points) - targets
        return 0.5 * np.vecdot(errors, errors), np.einsum("pij,pi->pj", matrices, errors)

    expected = [
        lsq_linear(matrix, target, (-0.3, 0.5), method="bvls").x
        for matrix, target in zip(matrices, targets, strict=True)
    ]
    np.testing.assert_allclose(descend(objective, np.zeros((6, 12)), -0.3, 0.5, 80), expected, atol=1e-7)


def test_it_backs_away_from_where_the_objective_is_not_finite():
    def objective(points):
        return (-3 * points - np.log(1 - points)).sum(axis=1), 1 / (1 - points) - 3

    np.testing.assert_allclose(descend(objective, np.zeros((1, 2)), 0.0, 50.0, 60), 2 / 3, atol=1e-8)
