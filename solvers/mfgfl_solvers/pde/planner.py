"""The social planner's passes. Its clients pay for their effect on the mean field, at prices that join the field."""

import numpy as np

from mfgfl_solvers.motion import PUSH_PRICE, SERVER, SPREAD_PRICE
from mfgfl_solvers.pde.passes import Passes, Policy, Saving
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import packed_zeros


class PlannerPasses(Passes):
    def __init__(self, problem: GridProblem, policy_bytes: float = 0.0) -> None:
        super().__init__(problem, policy_bytes)
        self._segment_values = packed_zeros(len(self._rates), self._types, self._nodes)

    @property
    def answers_mean_field(self) -> bool:
        return True

    def _renew_policy_arrays(self) -> None:
        super()._renew_policy_arrays()
        self._segment_values = packed_zeros(*self._segment_values.shape)

    def priced_field(self, policy: Policy) -> Floats:
        """The mean field and prices that this passes's latest best response produces.

        P is Σ α E ∇v. Under `rounds` it is that at the start of a round, plus the round's gain from a moved anchor.
        """
        problem = self.problem
        motion = problem.motion
        lattice = problem.lattice
        # One more slot than a segment has stages keeps its first masses while its last are written.
        slot_count = len(self._rates) + 1
        outputs = self._forward_arrays(np.arange(self._stages + 1) % slot_count, slot_count)
        outputs.saved[0, :, : self._nodes] = problem.start_mass
        sums = np.zeros((self._stages + 1, 3, self._weights))
        stencil = np.array(problem.scheme.first_difference)
        for first, last, rates in self._forward(policy, outputs, self._added):
            for stage, _ in self._pieces(first, last):
                if motion.averages_before(stage):
                    gathered = problem.point_mass(outputs.field[stage, SERVER])
                    outputs.saved[outputs.saved_rows[stage], :, : self._nodes] = gathered
            _add_expectations(
                outputs.saved, outputs.saved_rows[first:last], self._segment_values, rates, problem.shares,
                lattice.positions, lattice.strides, lattice.spacing, stencil, sums[first:last],
            )  # fmt: skip
        slope, rated_slope, mean = sums.swapaxes(0, 1)
        field = np.concatenate([outputs.field, np.zeros_like(outputs.field)], axis=1)
        field[:-1, SPREAD_PRICE] = problem.costs.spread * (outputs.field[:-1, SERVER] - mean[:-1])
        if problem.costs.terminal_spread:
            final_mean = lattice.positions @ (problem.shares @ outputs.saved[outputs.saved_rows[-1], :, : self._nodes])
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

    def _segment_saving(self, first: int) -> Saving:
        return np.arange(self._stages + 1) - first, self._segment_values, self.problem.scheme.value_lead


@kernel(reorder=True)
def _add_expectations(
    masses: Floats, saved_rows: Integers, values: Floats, rates: Floats, shares: Floats, positions: Floats,
    strides: Integers, spacing: Floats, stencil: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Σ α E of ∇v, Λ ∇v and w at each stage. Nodes near a wall have no central difference, and next to no mass."""
    use_widest_registers()
    nodes = positions.shape[1]
    for stage in range(saved_rows.size):
        for kind in range(shares.size):
            for axis in range(strides.size):
                skipped = stencil.size * strides[axis]
                gap = (stencil.size - 0.5) * spacing[axis]
                low, high = positions[axis, 0] + gap, positions[axis, -1] - gap
                mass = masses[saved_rows[stage], kind, skipped:]
                position = positions[axis, skipped:]
                rate = rates[stage, kind, axis, skipped:]
                slope = rated_slope = mean = 0.0
                for far in range(stencil.size):
                    jump = (far + 1) * strides[axis]
                    weight = stencil[far]
                    below, above = values[stage, kind, skipped - jump :], values[stage, kind, skipped + jump :]
                    for i in range(nodes - 2 * skipped):
                        part = weight * mass[i] * (above[i] - below[i]) * ((low < position[i]) & (position[i] < high))
                        slope += part
                        rated_slope += part * rate[i]
                for i in range(nodes):
                    mean += masses[saved_rows[stage], kind, i] * positions[axis, i]
                sums[stage, 0, axis] += shares[kind] * slope / spacing[axis]
                sums[stage, 1, axis] += shares[kind] * rated_slope / spacing[axis]
                sums[stage, 2, axis] += shares[kind] * mean
