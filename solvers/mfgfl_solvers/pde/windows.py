"""The Fokker-Planck equation in a window for each type that follows the type's mean and scales with its spread.

In such a frame a nearly normal cloud hardly moves, however far and fast it travels, so the grid adds almost no
diffusion of its own. A step may span many cells, so the windows can keep SGD's clock.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.cloud import FineLossTables, drift_of, push_and_anchor
from mfgfl_solvers.pde.deposit import deposit
from mfgfl_solvers.pde.interpolation import BLOCK, Cells, blend, locate, new_cells
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import larger, smaller
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.simd.sums import dot
from mfgfl_solvers.runtime.threads import Team

# By the number of weights: nodes along an axis, and the fewest standard deviations from the middle to an edge.
_POINTS = {1: 513, 2: 65, 3: 33}
_REACH = {1: 10.0, 2: 6.0, 3: 5.5}
_SPACING_FLOOR = 1e-9
# A window reaches further if it must, to hold each node with this much mass: a small, distant basin is no tail.
_HELD_MASS = 1e-8
# Once that would leave so few cells to a standard deviation, the node must also make this share of the variance.
_LEAST_CELLS_A_STD, _HELD_VARIANCE_SHARE = 3.3, 2e-3
# What a step leaves in `Windows.tallies`. The last two are the share of the variance that the window itself made,
# and the mass that would have left it.
RATE, RATE_VARIANCE, OFFSET_SQUARED, GRID_SHARE, CUT_MASS = range(5)


def window_points(weights: int, refinement: float = 1.0) -> int:
    """Along each axis of a window whose cells are `refinement` times smaller than usual."""
    return 2 * math.ceil(_POINTS[weights] // 2 * refinement) + 1


class _State(NamedTuple):
    """Arrays are by type first, then by weight, then by node."""

    points: int
    cell_index: Floats
    """(weight, node): a node's place in its window, counted from the middle."""
    cells_a_std: float
    least_spacing: Floats
    centre: Floats
    spacing: Floats
    masses: Floats
    positions: Floats
    gradient: Floats
    noise: Floats
    moments: Floats
    mean_loss: Floats
    tallies: Floats
    outside: Floats
    """(type, weight, 2): the most mass so far below and above the box."""
    frame: Floats
    gradient_table: Floats
    noise_table: Floats
    loss_table: Floats
    table_of: Integers


class Windows:
    def __init__(
        self,
        motion: Motion,
        fine_tables: FineLossTables,
        costs: Costs,
        reference_rate: Floats,
        start_mean: Floats,
        start_std: Floats,
        refinement: float = 1.0,
    ) -> None:
        types, weights = motion.noise_variance.shape
        points, lattice = window_points(weights, refinement), fine_tables.lattice
        half = np.full(weights, points // 2, dtype=float)
        self.motion, self.unit_window = motion, Lattice(-half, half, (points,) * weights)
        nodes = self.unit_window.size
        centre, spacing = np.zeros((2, types, weights))
        positions, gradient, noise = np.zeros((3, types, weights, nodes))
        self._state = state = _State(
            points,
            self.unit_window.positions,
            half[0] / _REACH[weights],
            _SPACING_FLOOR * np.maximum(lattice.high - lattice.low, np.abs(lattice.high)),
            centre,
            spacing,
            np.zeros((types, nodes)),
            positions,
            gradient,
            noise,
            np.zeros((types, 2, weights)),
            np.zeros(types),
            np.zeros((types, weights, 5)),
            np.zeros((types, weights, 2)),
            lattice.frame,
            fine_tables.gradient,
            fine_tables.noise,
            fine_tables.running_loss,
            fine_tables.table_of,
        )
        self.centre, self.spacing, self.masses = state.centre, state.spacing, state.masses
        self.mean_loss, self.tallies, self.outside = state.mean_loss, state.tallies, state.outside
        self._costs, self._reference_rate, self._running_cost = costs, reference_rate, np.zeros(types)
        self._team = Team(types, weights > 1)
        self._restart(0, start_mean, start_std)

    def field(self) -> Floats:
        return np.einsum("k,kcw->cw", self.motion.influence, self._state.moments)

    def gather_at(self, step: int, server: Floats) -> None:
        self._restart(step, server, np.zeros_like(server))

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        state, weights = self._state, len(self.unit_window.shape)
        self._running_cost += self._costs.running * self.mean_loss

        def work(first: int, last: int) -> None:
            cells, by_node = new_cells(weights), np.empty((weights + 1, self.unit_window.size))
            shares, spans = np.empty((5, state.points)), np.empty((3, 2), np.int64)
            for kind in range(first, last):
                _move(self.motion, state, kind, field, policy_frame, policy, cells, by_node, shares, spans)
                _read_losses(state, kind, step + 1, cells, by_node[0])

        self._team.run(work)
        effort = self.tallies[..., RATE_VARIANCE] + (self.tallies[..., RATE] - self._reference_rate) ** 2
        self._running_cost += (
            self._costs.effort * effort + self._costs.spread * self.tallies[..., OFFSET_SQUARED]
        ).sum(1) / 2

    def cost(self) -> Floats:
        """J by type, if the game ended now."""
        return self.motion.dt * self._running_cost + self._costs.terminal * self.mean_loss

    def _restart(self, step: int, mean: Floats, std: Floats) -> None:
        state = self._state
        spacing = np.maximum(std / state.cells_a_std, state.least_spacing)
        self.centre[:], self.spacing[:], self.tallies[..., GRID_SHARE] = mean, spacing, 0.0
        self.masses[:] = self.unit_window.normal_mass(np.zeros_like(mean), std / spacing)
        cells, loss = new_cells(len(mean)), np.empty(self.unit_window.size)
        for kind in range(len(self.masses)):
            _read_losses(state, kind, step, cells, loss)


@kernel(reorder=True)
def _note_outside(masses: Floats, position: Floats, frame: Floats, outside: Floats) -> None:
    use_widest_registers()
    low, high = frame[0] - frame[1], frame[0] + frame[1] * frame[2]
    below = above = 0.0
    for i in range(masses.size):
        below += masses[i] * (position[i] < low)
        above += masses[i] * (position[i] > high)
    outside[0], outside[1] = larger(below, outside[0]), larger(above, outside[1])


@kernel()
def _read_losses(state: _State, kind: int, step: int, cells: Cells, loss: Floats) -> None:
    use_widest_registers()
    masses, positions, table = state.masses[kind], state.positions[kind], state.table_of[step, kind]
    weights = positions.shape[0]
    for axis in range(weights):
        centre, spacing, index, position = (
            state.centre[kind, axis],
            state.spacing[kind, axis],
            state.cell_index[axis],
            positions[axis],
        )
        for i in range(masses.size):
            position[i] = centre + spacing * index[i]
    for begin in range(0, masses.size, BLOCK):
        count = min(BLOCK, masses.size - begin)
        locate(state.frame, positions, begin, count, True, cells)
        blend(state.frame, state.loss_table[table], cells, count, loss[begin:])
        for axis in range(weights):
            blend(state.frame, state.gradient_table[table, axis], cells, count, state.gradient[kind, axis, begin:])
            blend(state.frame, state.noise_table[table, axis], cells, count, state.noise[kind, axis, begin:])
    state.mean_loss[kind] = dot(masses, loss)
    for axis in range(weights):
        _note_outside(masses, positions[axis], state.frame[:, axis], state.outside[kind, axis])
        state.moments[kind, SERVER, axis] = dot(masses, positions[axis])
        state.moments[kind, MEAN_GRADIENT, axis] = dot(masses, state.gradient[kind, axis])


@kernel(reorder=True)
def _aim(motion: Motion, state: _State, kind: int, axis: int, field: Floats, rate: Floats) -> tuple[float, float]:
    """Overwrite positions and noise with each node's step: its mean and variance, in the new window's cells.

    Returns the variance that the drift carries over, and the cloud's whole new variance.
    """
    use_widest_registers()
    masses, position, variance = state.masses[kind], state.positions[kind, axis], state.noise[kind, axis]
    gradient, base, server = state.gradient[kind, axis], motion.noise_variance[kind, axis], field[SERVER, axis]
    (push, anchor), tallies, old_centre = (
        push_and_anchor(motion, field, axis),
        state.tallies[kind, axis],
        state.centre[kind, axis],
    )
    mean_rate, rate_variance, offset_squared, shift, injected = dot(masses, rate), 0.0, 0.0, 0.0, 0.0
    for i in range(masses.size):
        rate_variance += masses[i] * (rate[i] - mean_rate) ** 2
        offset_squared += masses[i] * (position[i] - server) ** 2
        position[i] += motion.dt * drift_of(motion, push, anchor, position[i], gradient[i], rate[i])
        variance[i] = motion.dt * (base + rate[i] ** 2 * larger(variance[i], 0.0))
        shift += masses[i] * (position[i] - old_centre)
        injected += masses[i] * variance[i]
    tallies[RATE], tallies[RATE_VARIANCE], tallies[OFFSET_SQUARED] = mean_rate, rate_variance, offset_squared
    centre, carried = old_centre + shift, 0.0
    for i in range(masses.size):
        position[i] -= centre
        carried += masses[i] * position[i] ** 2
    spacing = larger(math.sqrt(carried + injected) / state.cells_a_std, state.least_spacing[axis])
    half, strays = state.points // 2, 0
    for i in range(masses.size):
        strays += (masses[i] > _HELD_MASS) & (abs(position[i]) + 2 * math.sqrt(variance[i]) > half * spacing)
    widest = math.sqrt(carried + injected) / _LEAST_CELLS_A_STD
    for i in range(masses.size if strays else 0):
        if masses[i] > _HELD_MASS:
            needed = (abs(position[i]) + 2 * math.sqrt(variance[i])) / half
            matters = masses[i] * position[i] ** 2 > _HELD_VARIANCE_SHARE * (carried + injected)
            spacing = larger(needed if matters else smaller(needed, widest), spacing)
    state.centre[kind, axis], state.spacing[kind, axis], cut = centre, spacing, 0.0
    for i in range(masses.size):
        cut += masses[i] * (abs(position[i]) > half * spacing)
        position[i] = position[i] / spacing + half
        variance[i] /= spacing**2
    tallies[CUT_MASS] = cut
    return carried / spacing**2, (carried + injected) / spacing**2


@kernel()
def _move(
    motion: Motion, state: _State, kind: int, field: Floats, policy_frame: Floats, policy: Floats, cells: Cells,
    by_node: Floats, shares: Floats, spans: Integers,
) -> None:  # fmt: skip
    masses, positions = state.masses[kind], state.positions[kind]
    weights = positions.shape[0]
    moved, added, variance = by_node[weights], shares[3], shares[4]
    for begin in range(0, masses.size, BLOCK):
        count = min(BLOCK, masses.size - begin)
        locate(policy_frame, positions, begin, count, False, cells)
        for axis in range(weights):
            blend(policy_frame, policy[kind, axis], cells, count, by_node[axis, begin:])
    for axis in range(weights):
        carried, variance[axis] = _aim(motion, state, kind, axis, field, by_node[axis])
        added[axis] = state.tallies[kind, axis, GRID_SHARE] * carried
    deposit(masses, positions, state.noise[kind], state.points, shares, spans, moved, added)
    for axis in range(weights):
        state.tallies[kind, axis, GRID_SHARE] = added[axis] / larger(variance[axis], added[axis] + 1e-12)
    for i in range(masses.size):
        masses[i] = moved[i]
