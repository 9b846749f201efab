"""The textbook solver for one weight: implicit upwind differences, SciPy's banded solver, and damped Picard.

A step takes its rate from the later value, so it needs one tridiagonal solve, and all types share that call.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded

from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats

_MOST_SWEEPS = 100


class GridSolution(NamedTuple):
    cost: Floats
    mean_gradient: Floats
    sweeps: int


def solve(problem: GridProblem, damping: float, tolerance: float, guess: GridSolution | None = None) -> GridSolution:
    """For a game with a cost on effort, and no consensus, gradient noise, rounds or faults."""
    scheme, times = _Scheme(problem), np.linspace(0, 1, problem.motion.steps)
    known = guess.mean_gradient if guess else np.zeros(2)
    field = np.interp(times, np.linspace(0, 1, known.size), known)
    for sweep in range(1, _MOST_SWEEPS + 1):
        cost = scheme.best_response(field)
        change = scheme.mean_gradient() - field
        if np.abs(change).max() < tolerance:
            return GridSolution(cost, field, sweep)
        field += (damping if guess or sweep > 1 else 1.0) * change
    raise RuntimeError(f"Picard's iteration did not converge with the damping {damping}.")


class _Scheme:
    def __init__(self, problem: GridProblem) -> None:
        motion, self._spacing = problem.motion, problem.lattice.spacing.item()
        self._problem, self._cells = problem, motion.dt / self._spacing
        self._gradient, _, self._loss = problem.tables[problem.table_of[0]].swapaxes(0, 1).copy()
        self._diffusion = motion.noise_variance * self._cells / (2 * self._spacing)
        self._descents = np.empty((motion.steps, *self._loss.shape))
        self._bands = np.zeros((3, self._loss.size))

    def best_response(self, mean_gradient: Floats) -> Floats:
        """Keep the policy, and return its cost."""
        problem, costs, dt = self._problem, self._problem.costs, self._problem.motion.dt
        value, running, rise = costs.terminal * self._loss, costs.running * dt * self._loss, np.zeros_like(self._loss)
        rate_a_rise, descent = self._gradient / (2 * self._spacing * costs.effort), self._cells * self._gradient
        for step in reversed(range(len(self._descents))):
            np.subtract(value[:, 2:], value[:, :-2], out=rise[:, 1:-1])
            rate = (problem.reference_rate + rate_a_rise * rise).clip(problem.lowest_rate, problem.highest_rate)
            np.multiply(rate, descent, out=self._descents[step])
            value += running + dt * costs.effort / 2 * (rate - problem.reference_rate) ** 2
            value = self._solve(step, mean_gradient[step], value, transposed=False)
        return value @ problem.start_mass

    def mean_gradient(self) -> Floats:
        """What the kept policy produces. Each step feels its own, as in mfgfl, which saves iterations."""
        problem, field = self._problem, np.empty(len(self._descents))
        mass, weighted = (
            np.tile(problem.start_mass, (len(self._loss), 1)),
            problem.motion.influence[:, None] * self._gradient,
        )
        for step in range(field.size):
            field[step] = np.vdot(weighted, mass)
            mass = self._solve(step, field[step], mass, transposed=True)
        return field

    def _solve(self, step: int, mean_gradient: float, known: Floats, transposed: bool) -> Floats:
        descent = self._descents[step] + self._cells * self._problem.motion.coupling * mean_gradient
        # The matrix's entries beside its diagonal: minus the flows up and down, which stop at the walls.
        up = np.minimum(descent, 0) - self._diffusion
        down = up - descent
        up[:, -1] = down[:, 0] = 0
        up, down, bands = up.ravel(), down.ravel(), self._bands
        bands[0, 1:], bands[2, :-1] = (down[1:], up[:-1]) if transposed else (up[:-1], down[1:])
        bands[1] = 1 - up - down
        solved = solve_banded((1, 1), bands, known.ravel(), overwrite_ab=True, overwrite_b=True, check_finite=False)
        return solved.reshape(known.shape)
