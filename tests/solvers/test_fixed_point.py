import numpy as np
import pytest

from mfgfl_solvers.fixed_point import (
    Anderson,
    AndersonThenNewton,
    NewtonKrylov,
    Residual,
    fictitious_play,
    find_fixed_point,
    picard,
)
from mfgfl_solvers.mfg.stability import rightmost_eigenpair

OFFSET = np.array([1.0, -2.0, 0.5])


def linear(matrix):
    return lambda x: Residual(matrix @ x + OFFSET - x)


def search(matrix, update, tolerance=1e-10, max_iterations=100):
    return find_fixed_point(linear(matrix), np.zeros(3), update, tolerance, max_iterations)


def test_anderson_solves_a_map_on_which_picard_diverges():
    matrix = np.array([[-4.0, 1, 0], [0, -3.5, 1], [1, 0, 2]])
    found = search(matrix, Anderson())
    assert len(found.residuals) <= 6
    np.testing.assert_allclose(found.point, np.linalg.solve(np.eye(3) - matrix, OFFSET), atol=1e-9)
    assert not search(matrix, picard(0.5)).converged


@pytest.mark.parametrize("update", [picard(0.5), fictitious_play()])
def test_the_slower_methods_reach_the_same_point(update):
    found = search(-0.5 * np.eye(3), update, tolerance=1e-5)
    assert found.converged
    np.testing.assert_allclose(found.point, OFFSET / 1.5, atol=1e-5)


def test_tiny_damped_steps_do_not_pass_for_convergence():
    found = search(0.5 * np.eye(3), picard(1e-9), tolerance=1e-6)
    assert not found.converged
    assert found.residuals[-1] == pytest.approx(2.0)


def test_nan_is_no_convergence():
    assert not search(np.full((3, 3), np.nan), Anderson()).converged


@pytest.mark.parametrize("method", [NewtonKrylov, AndersonThenNewton])
def test_a_stiff_map_that_saturates_is_solved(method):
    stiffness, root = np.geomspace(1, 3000, 60), np.linspace(-1, 1, 60)

    def residual_at(x):
        return Residual(-np.arctan(stiffness * (x - root)) - (x - root))

    found = find_fixed_point(residual_at, np.full(60, 3.0), method(residual_at), 1e-9, 200)
    assert found.converged
    np.testing.assert_allclose(found.point, root, atol=1e-9)


def test_newton_krylov_follows_the_learning_away_from_a_nearer_unstable_point():
    """x = 2 tanh x has the roots 0 and ±1.915008."""

    def residual_at(x):
        return Residual(2 * np.tanh(x) - x)

    start = np.array([0.01])
    assert find_fixed_point(residual_at, start, Anderson(), 1e-9, 50).point == pytest.approx(0, abs=1e-8)
    assert find_fixed_point(residual_at, start, NewtonKrylov(residual_at), 1e-9, 50).point == pytest.approx(1.915008)


@pytest.mark.parametrize("rightmost", [0.3, 0.999, 1.5])
def test_the_rightmost_eigenvalue_is_found_beside_far_larger_negative_ones(rightmost):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 200)))[0]
    matrix = turn * np.append(-100 / np.arange(1, 200) ** 2, rightmost) @ turn.T
    eigenvalue, vector = rightmost_eigenpair(lambda v: matrix @ v, np.ones(200))
    assert eigenvalue == pytest.approx(rightmost, abs=0.02 * abs(1 - rightmost))
    assert abs(vector @ turn[:, -1]) > 0.99
