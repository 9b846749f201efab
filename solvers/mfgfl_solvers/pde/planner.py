"""The social planner's passes. Its clients pay for their effect on the mean field, at prices that join the field."""

import numpy as np

from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import packed_zeros


class PlannerPasses(Passes):
    def __init__(self, problem: GridProblem) -> None:
        super().__init__(problem)
        self._segment_values = packed_zeros(len(self._rates), self._types, self._nodes)

    def priced_field(self, policy: Policy) -> Floats:
        """The mean field and prices that this passes's latest best response produces.

        P is Σ α E ∇v. Under `rounds` it is that at the start of a round, plus the round's gain from a moved anchor.
        """
        problem, motion, lattice = self.problem, self.problem.motion, self.problem.lattice
        length = len(self._rates)
        # One more slot than a segment has steps keeps its first masses while its last are written.
        outputs = self._outputs(0, np.arange(self._steps + 1) % (length + 1), length + 1)
        outputs.saved[0, :, : self._nodes] = problem.start_mass
        sums = np.zeros((self._steps + 1, 3, self._weights))
        for first, last, rates in self._forward(policy, outputs):
            for step in range(first, last):
                masses = outputs.saved[outputs.slots[step]]
                if motion.averages_before(step):
                    masses[:, : self._nodes] = self._point_mass(outputs.field, step)
                _add_expectations(
                    masses, self._segment_values[step - first], rates[step - first], problem.shares,
                    lattice.positions, lattice.strides, lattice.spacing, sums[step],
                )  # fmt: skip
        slope, rated_slope, mean = sums.swapaxes(0, 1)
        field = np.concatenate([outputs.field, np.zeros_like(outputs.field)], axis=1)
        field[:-1, SPREAD_PRICE] = problem.costs.spread * (outputs.field[:-1, SERVER] - mean[:-1])
        if motion.coupling or motion.consensus:
            field[:, PUSH_PRICE] = slope
        else:
            by_round = rated_slope[:-1].reshape(-1, motion.round_steps, self._weights).sum(axis=1)
            starts = slice(motion.round_steps, -1, motion.round_steps)
            field[starts, PUSH_PRICE] = slope[starts] + motion.dt * motion.proximal * by_round[1:]
        return field

    def _segment_saving(self, first: int, last: int) -> tuple[Integers, Floats]:
        return np.arange(self._steps + 1) - first, self._segment_values


@kernel(reorder=True)
def _add_expectations(
    masses: Floats, values: Floats, rates: Floats, shares: Floats, positions: Floats, strides: Integers,
    spacing: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Σ α E of ∇v, Λ ∇v and w. Nodes beside a wall have no central difference, and next to no mass."""
    for kind in range(masses.shape[0]):
        for axis in range(strides.size):
            stride, half = strides[axis], spacing[axis] / 2
            low, high = positions[axis, 0] + half, positions[axis, -1] - half
            mass, position, rate = masses[kind, stride:], positions[axis, stride:], rates[kind, axis, stride:]
            below, above = values[kind], values[kind, 2 * stride :]
            slope = rated_slope = mean = 0.0
            for i in range(positions.shape[1] - 2 * stride):
                rise = mass[i] * (above[i] - below[i]) * ((low < position[i]) & (position[i] < high))
                slope += rise
                rated_slope += rise * rate[i]
            for i in range(positions.shape[1]):
                mean += masses[kind, i] * positions[axis, i]
            sums[0, axis] += shares[kind] * slope / (2 * spacing[axis])
            sums[1, axis] += shares[kind] * rated_slope / (2 * spacing[axis])
            sums[2, axis] += shares[kind] * mean
