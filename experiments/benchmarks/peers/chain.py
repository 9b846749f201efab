"""One step of mfgfl's scheme as whole-array expressions, for NumPy or JAX. Games have no rounds and no faults."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.problem import GridProblem

Array = Any
Shifted = Callable[[Array, int], Array]
"""Entry i of each row becomes entry i + offset, and past the ends 0 or the row's other end."""

_IMMOBILE_MASS = 1e-150


class Tables(NamedTuple):
    """Arrays (type, node), or a list of them by weight."""

    position: list[Array]
    gradient: list[Array]
    variance: list[Array]
    loss: Array
    start_mass: Array


def tables_of(problem: GridProblem) -> Tables:
    weights, tables = len(problem.lattice.shape), problem.tables[problem.table_of[0]]
    channels = list(tables.swapaxes(0, 1).copy())
    start_mass = problem.start_mass[None].repeat(len(tables), axis=0)
    return Tables(list(problem.lattice.positions), channels[:weights], channels[weights:-1], channels[-1], start_mass)


class ArrayChain:
    def __init__(self, problem: GridProblem, tables: Tables, xp: ModuleType, shifted: Shifted) -> None:
        self.problem, self.tables, self.xp, self.shifted = problem, tables, xp, shifted
        self.axes = range(len(problem.lattice.shape))

    def terminal_value(self) -> Array:
        return self.problem.costs.terminal * self.tables.loss

    def backward(self, value: Array, field: Array, anchor: Array) -> tuple[Array, list[Array]]:
        """The value one step earlier, and that step's rates by weight."""
        problem, xp, costs, dt = self.problem, self.xp, self.problem.costs, self.problem.motion.dt
        effort, policy = costs.effort * dt, []
        for axis in self.axes:
            stride, (has_below, has_above) = int(problem.lattice.strides[axis]), self._has_neighbours(axis)
            down = xp.where(has_below, self.shifted(value, -stride) - value, 0.0)
            up = xp.where(has_above, self.shifted(value, stride) - value, 0.0)
            first_difference, second_difference = 0.5 * (up - down), up + down
            uncontrolled_drift, gradient, noise_variance, gradient_variance = self.coefficients(axis, field, anchor)
            lowest, highest = problem.lowest_rate[:, axis, None], problem.highest_rate[:, axis, None]
            reference = problem.reference_rate[axis]

            curvature = second_difference * (gradient_variance + gradient * gradient) + effort
            pull = gradient * (first_difference + second_difference * uncontrolled_drift) + effort * reference
            gain = pull - curvature * (0.5 * (lowest + highest))
            end = xp.where(gain > 0, highest, xp.where(gain < 0, lowest, reference))
            rate = xp.minimum(xp.maximum(xp.where(curvature > 0, pull / curvature, end), lowest), highest)

            drift = uncontrolled_drift - rate * gradient
            diffusion = xp.maximum(noise_variance + rate * rate * gradient_variance + drift * drift, xp.abs(drift))
            value = value + (
                first_difference * drift + 0.5 * second_difference * diffusion + 0.5 * effort * (rate - reference) ** 2
            )
            if costs.spread:
                value = value + 0.5 * costs.spread * dt * (self.tables.position[axis] - field[SERVER, axis]) ** 2
            policy.append(rate)
        return value + costs.running * dt * self.tables.loss, policy

    def forward(self, mass: Array, policy: Sequence[Array], field: Array, anchor: Array) -> Array:
        xp = self.xp
        for axis in reversed(self.axes):
            stride, (has_below, has_above) = int(self.problem.lattice.strides[axis]), self._has_neighbours(axis)
            uncontrolled_drift, gradient, noise_variance, gradient_variance = self.coefficients(axis, field, anchor)
            drift = uncontrolled_drift - policy[axis] * gradient
            diffusion = xp.maximum(
                noise_variance + policy[axis] ** 2 * gradient_variance + drift * drift, xp.abs(drift)
            )
            half = xp.where(mass > _IMMOBILE_MASS, 0.5 * mass, 0.0)
            up = xp.where(has_above, half * (diffusion + drift), 0.0)
            down = xp.where(has_below, half * (diffusion - drift), 0.0)
            mass = (mass - up - down) + (self.shifted(up, -stride) + self.shifted(down, stride))
        return mass

    def field_of(self, mass: Array) -> Array:
        """(channel, weight)"""
        xp, influence = self.xp, self.problem.motion.influence
        channels = {
            MEAN_GRADIENT: [influence @ xp.vecdot(mass, gradient) for gradient in self.tables.gradient],
            SERVER: [influence @ (mass @ position) for position in self.tables.position],
        }
        return xp.array([channels[0], channels[1]])

    def coefficients(self, axis: int, field: Array, anchor: Array) -> tuple[Array, Array, Array, Array]:
        """In cells and steps: the uncontrolled drift, the gradient, the noise's variance and the gradient's."""
        motion, tables, spacing = self.problem.motion, self.tables, float(self.problem.lattice.spacing[axis])
        cells, position = motion.dt / spacing, tables.position[axis]
        push = motion.consensus * field[SERVER, axis] - motion.coupling * field[MEAN_GRADIENT, axis]
        # Terms that are zero are left out, as mfgfl leaves them out.
        return (
            cells * (push - motion.consensus * position if motion.consensus else push),
            cells * (tables.gradient[axis] + (motion.proximal * (position - anchor[axis]) if motion.proximal else 0)),
            cells / spacing * motion.noise_variance[:, axis, None],
            cells / spacing * tables.variance[axis] if self.problem.has_gradient_noise else 0.0,
        )

    def _has_neighbours(self, axis: int) -> tuple[Array, Array]:
        lattice, position = self.problem.lattice, self.tables.position[axis]
        half = lattice.spacing[axis] / 2
        return position > lattice.low[axis] + half, position < lattice.high[axis] - half
