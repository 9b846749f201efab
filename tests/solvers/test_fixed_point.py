import numpy as np
import pytest

from mfgfl_solvers.fixed_point import Anderson, fictitious_play, find_fixed_point, picard

OFFSET = np.array([1.0, -2.0, 0.5])


def search(matrix, update, tolerance=1e-10, max_iterations=100):
    return find_fixed_point(lambda x: matrix @ x + OFFSET, np.zeros(3), np.ones(3), update, tolerance, max_iterations)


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
