"""The Fokker-Planck equation in a window for each type that follows the type's mean and whitens its covariance.

In such a frame a nearly normal cloud is round and hardly moves, however thin and tilted it is and however fast it
travels. A step may span many cells, so the windows can keep SGD's clock.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.cloud import (
    GRADIENT,
    LOSS,
    FineLossTables,
    add_general_noise,
    axes_of_entry,
    drift_of,
    entry_count,
    entry_of_axes,
    push_and_anchor,
    step_covariance,
)
from mfgfl_solvers.pde.deposit import Stencils, blur, deposit, new_stencils
from mfgfl_solvers.pde.interpolation import BLOCK, Cells, blend, blend_channels, locate, new_cells
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.tilted import TiltedMasses, node_offsets
from mfgfl_solvers.pde.whitening import covariance_map, whiten
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import larger, smaller
from mfgfl_solvers.runtime.simd.packs import packed_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.simd.sums import dot
from mfgfl_solvers.runtime.threads import Team

# By the number of weights: nodes along an axis, the standard deviations that a window first reaches, and the share of
# its cells that they take. The rest are spare, so that a long tail does not at once coarsen the core.
_POINTS = {1: 513, 2: 65, 3: 33}
_USUAL_SHARE = {1: 0.5, 2: 0.61, 3: 0.87}
_REACH = {1: 8.0, 2: 6.0, 3: 5.6}
_FEWEST_POINTS = 23
_STD_FLOOR = 1e-9
_NEGLIGIBLE_MASS = 1e-13
# Lighter masses, far out in the tails, do not limit the noise that all nodes share.
_LIGHT_MASS = 1e-7
# A window grows while the masses past its edge hold this share of the variance: a small, distant basin is no tail.
_STRAY_SHARE = 2e-5
# It leaves fewer cells than this to a standard deviation only for the second, larger share.
_LEAST_CELLS_A_STD, _WEIGHTY_STRAY_SHARE = 1.8, 1e-4
# It grows and shrinks in rare jumps, since each one shifts the nodes against the cloud.
_JUMP, _ROOM_TO_SHRINK, _LEAST_REACH, _MOST_JUMPS = 1.25, 1.7, 1.0, 200
_NOISE_REACH = 5.0


def window_points(weights: int, refinement: float = 1.0) -> int:
    """Along each axis of a window whose cells are `refinement` times smaller than usual."""
    return max(2 * math.ceil(_POINTS[weights] // 2 * refinement) + 1, _FEWEST_POINTS)


class _State(NamedTuple):
    """Arrays are by type first. Those by node list only the `occupied` nodes, except for `window`."""

    points: int
    usual_reach: float
    usual_cells: float
    offsets: Floats
    least_std: Floats
    reference_rate: Floats
    centre: Floats
    axes: Floats
    reach: Floats
    window: Floats
    occupied: Integers
    masses: Floats
    positions: Floats
    losses: Floats
    """(type, channel, node): the tables, read at the positions."""
    moments: Floats
    mean_loss: Floats
    running_cost: Floats
    rates: Floats
    outside: Floats
    frame: Floats
    tables: Floats
    table_of: Integers
    general_noise: Floats


class _Scratch(NamedTuple):
    cells: Cells
    stencils: Stencils
    by_weight: Floats
    noise: Floats
    """(entry, node): a step's covariance."""
    whitened_noise: Floats
    spare: Floats
    covariance: Floats
    """(entry,): the cloud's, after a step."""
    inverse: Floats
    mapping: Floats


class Windows:
    """The masses may be negative beside a peak that is narrower than a cell. `deposit.py` says why."""

    def __init__(
        self, motion: Motion, times: Floats, fine_tables: FineLossTables, costs: Costs, reference_rate: Floats,
        start_mean: Floats, start_std: Floats, refinement: float = 1.0,
    ) -> None:  # fmt: skip
        """The steps go from each of `times` to the next, whatever `motion.dt` is."""
        self.times = times
        self._running_cost = np.zeros(len(motion.influence))
        types, weights = motion.noise_variance.shape
        points, box = window_points(weights, refinement), fine_tables.lattice
        self.motion, self._costs, self._shape = motion, Costs(*map(float, costs)), (points,) * weights
        nodes = points**weights
        self._state = state = _State(
            points=points,
            usual_reach=_REACH[weights],
            usual_cells=_USUAL_SHARE[weights] * (points // 2 - 1),
            offsets=node_offsets(self._shape),
            least_std=_STD_FLOOR * np.maximum(box.high - box.low, np.abs(box.high)),
            reference_rate=np.full((types, weights), reference_rate, dtype=float),
            centre=np.zeros((types, weights)),
            axes=np.zeros((types, weights, weights)),
            reach=np.zeros((types, weights)),
            window=np.zeros((types, nodes)),
            occupied=np.zeros(types, np.int64),
            masses=np.zeros((types, nodes)),
            positions=np.zeros((types, weights, nodes)),
            losses=packed_zeros(types, fine_tables.channels, nodes),
            moments=np.zeros((types, 2, weights)),
            mean_loss=np.zeros(types),
            running_cost=np.zeros(types),
            rates=np.zeros((2, types, weights)),
            outside=np.zeros((types, weights, 2)),
            frame=box.frame,
            tables=fine_tables.tables,
            table_of=fine_tables.table_of,
            general_noise=fine_tables.room_for_noise(types, nodes),
        )
        self._fine_tables = fine_tables
        self.mean_loss = state.mean_loss
        self.rates = state.rates
        """(2, type, weight): the mean and the standard deviation of the last step's rates."""
        self.outside = state.outside
        """(type, weight, 2): the most mass so far below and above the box."""
        self._team, self._local = Team(types, weights > 1), threading.local()
        self._restart(0, start_mean, start_std)

    def field(self) -> Floats:
        return np.einsum("k,kcw->cw", self.motion.influence, self._state.moments)

    def gather_at(self, step: int, server: Floats) -> None:
        self._restart(step, server, np.zeros_like(server))

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        state = self._state
        motion = self.motion._replace(dt=float(self.times[step + 1] - self.times[step]))
        for kind, occupied in enumerate(state.occupied if state.general_noise.size else ()):
            positions = state.positions[kind, :, :occupied]
            self._fine_tables.read_noise(kind, self.times[step], positions, state.general_noise)

        def work(first: int, last: int) -> None:
            scratch = self._scratch()
            for kind in range(first, last):
                _aim(motion, self._costs, state, kind, field, policy_frame, policy, scratch)
                _move(state, kind, scratch)
                _read_losses(state, kind, step + 1, scratch.cells, scratch.by_weight)

        self._team.run(work)
        self._running_cost += motion.dt * state.running_cost
        state.running_cost[:] = 0.0

    def cost(self) -> Floats:
        """J by type, if the game ended now."""
        mean, std = self.mean_and_std()
        spread = self._costs.terminal_spread / 2 * np.sum((mean - self.field()[SERVER]) ** 2 + std**2, axis=1)
        return self._running_cost + self._costs.terminal * self.mean_loss + spread

    def clouds(self) -> list[TiltedMasses]:
        """A copy of each type's window."""
        parts = (self._state.centre, self._state.axes, self._state.window.reshape(-1, *self._shape))
        return [TiltedMasses(*own) for own in zip(*map(np.copy, parts), strict=True)]

    def mean_and_std(self) -> tuple[Floats, Floats]:
        """(type, weight)"""
        state = self._state
        middle = state.window @ state.offsets.T
        covariance = np.array([(state.offsets * own) @ state.offsets.T for own in state.window])
        covariance -= middle[:, :, None] * middle[:, None]
        variance = np.einsum("kwi,kij,kwj->kw", state.axes, covariance, state.axes)
        return state.moments[:, SERVER].copy(), np.sqrt(np.maximum(variance, 0))

    def _scratch(self) -> _Scratch:
        if not hasattr(self._local, "scratch"):
            weights, nodes = self._state.positions.shape[1:]
            entries = entry_count(weights)
            by_node = np.zeros((weights, nodes)), *np.zeros((2, entries, nodes)), np.zeros(nodes)
            small = map(np.zeros, [(entries,), (weights, weights), (entries, entries)])
            self._local.scratch = _Scratch(new_cells(weights), new_stencils(self._shape[0], weights), *by_node, *small)
        scratch: _Scratch = self._local.scratch
        return scratch

    def _restart(self, step: int, mean: Floats, std: Floats) -> None:
        state, scratch, reach = self._state, self._scratch(), self._state.usual_reach
        half = np.full(len(mean), state.points // 2, dtype=float)
        spacing = np.maximum(std, state.least_std) * reach / state.usual_cells
        state.centre[:], state.axes[:], state.reach[:] = mean, np.diag(spacing), reach
        state.window[:] = Lattice(-half, half, self._shape).normal_mass(np.zeros_like(mean), std / spacing)
        for kind in range(len(state.window)):
            _read_losses(state, kind, step, scratch.cells, scratch.by_weight)


@kernel()
def _multiply(matrix: Floats, rows: Floats, count: int, result: Floats) -> None:
    use_widest_registers()
    for row in range(len(matrix)):
        target = result[row]
        for i in range(count):
            target[i] = 0.0
        for column in range(len(matrix)):
            factor, source = matrix[row, column], rows[column]
            for i in range(count):
                target[i] += factor * source[i]


@kernel(reorder=True)
def _read_losses(state: _State, kind: int, step: int, cells: Cells, offsets: Floats) -> None:
    """List the window's occupied nodes, and read the tables at them."""
    use_widest_registers()
    window, masses, positions, frame = state.window[kind], state.masses[kind], state.positions[kind], state.frame
    weights, table, occupied, total = len(positions), state.table_of[step, kind], 0, 0.0
    for i in range(window.size):
        if abs(window[i]) < _NEGLIGIBLE_MASS:
            window[i] = 0.0
        else:
            masses[occupied] = window[i]
            for axis in range(weights):
                offsets[axis, occupied] = state.offsets[axis, i]
            occupied, total = occupied + 1, total + window[i]
    state.occupied[kind], masses = occupied, masses[:occupied]
    for i in range(window.size):
        window[i] /= total
    for i in range(occupied):
        masses[i] /= total
    _multiply(state.axes[kind], offsets, occupied, positions)
    for axis in range(weights):
        position, centre, outside = positions[axis], state.centre[kind, axis], state.outside[kind, axis]
        low, high = frame[0, axis] - frame[1, axis], frame[0, axis] + frame[1, axis] * frame[2, axis]
        state.moments[kind, SERVER, axis], below, above = centre + dot(masses, position), 0.0, 0.0
        for i in range(occupied):
            position[i] += centre
            below += masses[i] * (position[i] < low)
            above += masses[i] * (position[i] > high)
        outside[0], outside[1] = larger(below, outside[0]), larger(above, outside[1])
    for begin in range(0, occupied, BLOCK):
        count = min(BLOCK, occupied - begin)
        locate(frame, positions, begin, count, True, cells)
        blend_channels(frame, state.tables[table], cells, count, state.losses[kind], begin)
    state.mean_loss[kind] = dot(masses, state.losses[kind, LOSS])
    for axis in range(weights):
        state.moments[kind, MEAN_GRADIENT, axis] = dot(masses, state.losses[kind, GRADIENT + axis])


@kernel(reorder=True)
def _aim(
    motion: Motion, costs: Costs, state: _State, kind: int, field: Floats, policy_frame: Floats, policy: Floats,
    scratch: _Scratch,
) -> None:  # fmt: skip
    """Pay for a step, and overwrite each position with the step's mean, counted from the cloud's new centre."""
    use_widest_registers()
    occupied, positions, rates = state.occupied[kind], state.positions[kind], scratch.by_weight
    masses, weights, paid = state.masses[kind, :occupied], len(positions), costs.running * state.mean_loss[kind]
    for begin in range(0, occupied, BLOCK):
        count = min(BLOCK, occupied - begin)
        locate(policy_frame, positions, begin, count, False, scratch.cells)
        for axis in range(weights):
            blend(policy_frame, policy[kind, axis], scratch.cells, count, rates[axis, begin:])
    step_covariance(motion, kind, rates, state.losses[kind, GRADIENT + weights :], occupied, scratch.noise)
    add_general_noise(motion.dt, state.general_noise[kind], 0, occupied, scratch.noise)
    for axis in range(weights):
        position, gradient, rate = positions[axis], state.losses[kind, GRADIENT + axis], rates[axis]
        (push, anchor), server = push_and_anchor(motion, field, axis), field[SERVER, axis]
        old_centre, mean_rate = state.centre[kind, axis], dot(masses, rate)
        rate_variance = offset_squared = shift = 0.0
        for i in range(occupied):
            rate_variance += masses[i] * (rate[i] - mean_rate) ** 2
            offset_squared += masses[i] * (position[i] - server) ** 2
            position[i] += motion.dt * drift_of(motion, push, anchor, position[i], gradient[i], rate[i])
            shift += masses[i] * (position[i] - old_centre)
        state.centre[kind, axis] = centre = old_centre + shift
        for i in range(occupied):
            position[i] -= centre
        state.rates[0, kind, axis], state.rates[1, kind, axis] = mean_rate, math.sqrt(larger(rate_variance, 0.0))
        effort = rate_variance + (mean_rate - state.reference_rate[kind, axis]) ** 2
        paid += (costs.effort * effort + costs.spread * offset_squared) / 2
    state.running_cost[kind] += paid
    for entry in range(len(scratch.noise)):
        first, second = axes_of_entry(entry, weights)
        left, right, carried = positions[first], positions[second], 0.0
        for i in range(occupied):
            carried += masses[i] * left[i] * right[i]
        scratch.covariance[entry] = carried + dot(masses, scratch.noise[entry])
    _repair_covariance(masses, positions, scratch.noise, scratch.covariance, scratch.mapping[0])


@kernel(reorder=True)
def _repair_covariance(masses: Floats, positions: Floats, noise: Floats, covariance: Floats, unsigned: Floats) -> None:
    """Where a few clients leave a pile, signed masses can cancel its variance. Their sizes then choose the axes."""
    weights, is_cancelled = len(positions), False
    for entry in range(len(noise)):
        first, second = axes_of_entry(entry, weights)
        left, right, own, total = positions[first], positions[second], noise[entry], 0.0
        for i in range(masses.size):
            total += abs(masses[i]) * (left[i] * right[i] + own[i])
        unsigned[entry] = total
        is_cancelled |= entry < weights and covariance[entry] < 0.5 * total
    for entry in range(len(noise) if is_cancelled else 0):
        covariance[entry] = unsigned[entry]


@kernel(reorder=True)
def _stray_share(masses: Floats, place: Floats, variance: Floats, reach: float) -> float:
    """The share of a whitened cloud's variance that lies, with its noise, beyond this reach."""
    use_widest_registers()
    share = 0.0
    for i in range(masses.size):
        square = place[i] ** 2 + _NOISE_REACH**2 * variance[i]
        share += masses[i] * (place[i] ** 2 + variance[i]) * (square > reach**2)
    return abs(share)


@kernel()
def _fitted_reach(
    masses: Floats, place: Floats, variance: Floats, reach: float, cells: float, importance: float
) -> float:
    """`cells` lie between the window's middle and its edge, and the axis has `importance` of its weight's variance."""
    for _ in range(_MOST_JUMPS):
        if reach <= _LEAST_REACH or not _stray_share(masses, place, variance, reach / _ROOM_TO_SHRINK) < _STRAY_SHARE:
            break
        reach /= _JUMP
    for _ in range(_MOST_JUMPS):
        share, has_room = _stray_share(masses, place, variance, reach), reach * _JUMP * _LEAST_CELLS_A_STD < cells
        if not ((has_room and share > _STRAY_SHARE) or share * importance > _WEIGHTY_STRAY_SHARE):
            break
        reach *= _JUMP
    return reach


@kernel(inline=True)
def _cells_a_std(state: _State, reach: float) -> float:
    return smaller(state.usual_cells / smaller(reach, state.usual_reach), (state.points // 2 - 1) / reach)


@kernel()
def _split_off_shared_noise(masses: Floats, noise: Floats, weights: int, room: Floats) -> float:
    """Take from the masses' covariances the most variance that they all have in every direction, and return it."""
    use_widest_registers()
    shared = np.inf
    for axis in range(weights):
        for i in range(masses.size):
            room[i] = noise[axis, i] if abs(masses[i]) > _LIGHT_MASS else np.inf
        for other in range(weights):
            covariance = noise[entry_of_axes(axis, other, weights) if other != axis else 0]
            for i in range(masses.size if other != axis else 0):
                room[i] -= abs(covariance[i])
        for i in range(masses.size):
            shared = smaller(room[i], shared)
    shared = larger(shared, 0.0)
    for axis in range(weights):
        variance = noise[axis]
        for i in range(masses.size):
            variance[i] = larger(variance[i] - shared, 0.0)
    return shared


@kernel(inline=True)
def _fit_axes(state: _State, kind: int, scratch: _Scratch) -> bool:
    """Whiten the cloud and fit each axis's reach. False if an axis had to be set upright, so that this is done again.

    A few strays from a pile can take so many cells that the pile's own fall between two. On a tilted axis, those two
    would lie far apart in the other weights too.
    """
    occupied, axes, reach, covariance = state.occupied[kind], state.axes[kind], state.reach[kind], scratch.covariance
    masses, places, noise = state.masses[kind, :occupied], scratch.by_weight, scratch.whitened_noise
    weights, cells, is_fitted = len(axes), state.points // 2 - 1.0, True
    whiten(covariance, state.least_std, axes, scratch.inverse)
    covariance_map(scratch.inverse, scratch.mapping)
    _multiply(scratch.inverse, state.positions[kind], occupied, places)
    _multiply(scratch.mapping, scratch.noise, occupied, noise)
    for axis in range(weights):
        importance = axes[axis, axis] ** 2 / larger(covariance[axis], axes[axis, axis] ** 2)
        reach[axis] = _fitted_reach(masses, places[axis], noise[axis], reach[axis], cells, importance)
        for later in range(axis + 1, weights if reach[axis] > cells else 0):
            entry = entry_of_axes(axis, later, weights)
            is_fitted, covariance[entry] = is_fitted and not abs(covariance[entry]) > 0, 0.0
    return is_fitted


@kernel()
def _move(state: _State, kind: int, scratch: _Scratch) -> None:
    """Choose the new window, and lay the masses in it."""
    use_widest_registers()
    occupied, axes, reach, points = state.occupied[kind], state.axes[kind], state.reach[kind], state.points
    masses, places, noise = state.masses[kind, :occupied], scratch.by_weight, scratch.whitened_noise
    weights = len(axes)
    while not _fit_axes(state, kind, scratch):
        pass
    for axis in range(weights):
        place, scale = places[axis], _cells_a_std(state, reach[axis])
        for i in range(weights):
            axes[i, axis] /= scale
        for i in range(occupied):
            place[i] = place[i] * scale + points // 2
    for entry in range(len(noise)):
        first, second = axes_of_entry(entry, weights)
        covariance, scale = noise[entry], _cells_a_std(state, reach[first]) * _cells_a_std(state, reach[second])
        for i in range(occupied):
            covariance[i] *= scale
    # One blur of the window is much cheaper than a wide stencil for each mass.
    shared = _split_off_shared_noise(masses, noise, weights, scratch.spare)
    source, target = (scratch.spare, state.window[kind]) if weights % 2 else (state.window[kind], scratch.spare)
    deposit(masses, places, noise, points, scratch.stencils, source)
    for axis in range(weights):
        blur(source, shared, points ** (weights - 1 - axis), points, scratch.stencils, target)
        source, target = target, source
