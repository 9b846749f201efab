"""The social planner's passes. Its clients pay for their effect on the mean field, at prices that join the field."""

import numpy as np

from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.high_order import RISE
from mfgfl_solvers.pde.passes import Passes, Policy, Saving
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import packed_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers


class PlannerPasses(Passes):
    def __init__(self, problem: GridProblem, policy_bytes: float = 0.0) -> None:
        super().__init__(problem, policy_bytes)
        self._segment_values = packed_zeros(len(self._rates), self._types, self._nodes)

    @property
    def answers_mean_field(self) -> bool:
        return True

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
        rise = np.array(RISE if problem.scheme is HIGH_ORDER else [1.0])
        for first, last, rates in self._forward(policy, outputs, self.additions.unrecorded):
            for step, _ in self._pieces(first, last):
                if motion.averages_before(step):
                    outputs.saved[outputs.slots[step], :, : self._nodes] = self._point_mass(outputs.field, step)
            _add_expectations(
                outputs.saved, outputs.slots[first:last], self._segment_values, rates, problem.shares,
                lattice.positions, lattice.strides, lattice.spacing, rise, sums[first:last],
            )  # fmt: skip
        slope, rated_slope, mean = sums.swapaxes(0, 1)
        field = np.concatenate([outputs.field, np.zeros_like(outputs.field)], axis=1)
        field[:-1, SPREAD_PRICE] = problem.costs.spread * (outputs.field[:-1, SERVER] - mean[:-1])
        if problem.costs.terminal_spread:
            final_mean = lattice.positions @ (problem.shares @ outputs.saved[outputs.slots[-1], :, : self._nodes])
            field[-1, SPREAD_PRICE] = problem.costs.terminal_spread * (outputs.field[-1, SERVER] - final_mean)
        if motion.coupling or motion.consensus:
            field[:, PUSH_PRICE] = slope
        else:
            by_round = problem.scheme.integral(
                rated_slope[:-1].reshape(-1, motion.round_steps, self._weights).swapaxes(0, 1)
            )
            starts = slice(motion.round_steps, -1, motion.round_steps)
            field[starts, PUSH_PRICE] = slope[starts] + motion.dt * motion.proximal * by_round[1:]
        return field

    def _segment_saving(self, first: int, last: int) -> Saving:
        """A Runge-Kutta stage's masses belong with the value that the stage starts from."""
        return np.arange(self._steps + 1) - first, self._segment_values, int(self.problem.scheme is HIGH_ORDER)


@kernel(reorder=True)
def _add_expectations(
    masses: Floats, slots: Integers, values: Floats, rates: Floats, shares: Floats, positions: Floats,
    strides: Integers, spacing: Floats, rise_weights: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Σ α E of ∇v, Λ ∇v and w at each step. Nodes near a wall have no central difference, and next to no mass."""
    use_widest_registers()
    radius, nodes = rise_weights.size, positions.shape[1]
    for step in range(slots.size):
        for kind in range(shares.size):
            for axis in range(strides.size):
                skipped, gap = radius * strides[axis], (radius - 0.5) * spacing[axis]
                low, high = positions[axis, 0] + gap, positions[axis, -1] - gap
                mass, position = masses[slots[step], kind, skipped:], positions[axis, skipped:]
                rate, slope, rated_slope, mean = rates[step, kind, axis, skipped:], 0.0, 0.0, 0.0
                for far in range(radius):
                    jump, weight = (far + 1) * strides[axis], rise_weights[far]
                    below, above = values[step, kind, skipped - jump :], values[step, kind, skipped + jump :]
                    for i in range(nodes - 2 * skipped):
                        rise = weight * mass[i] * (above[i] - below[i]) * ((low < position[i]) & (position[i] < high))
                        slope += rise
                        rated_slope += rise * rate[i]
                for i in range(nodes):
                    mean += masses[slots[step], kind, i] * positions[axis, i]
                sums[step, 0, axis] += shares[kind] * slope / (2 * spacing[axis])
                sums[step, 1, axis] += shares[kind] * rated_slope / (2 * spacing[axis])
                sums[step, 2, axis] += shares[kind] * mean
