"""The Fokker-Planck equation, in a window for each type that follows the type's mean and whitens its covariance.

One step is the Chapman-Kolmogorov equation p′(y) = ∫ N(y; mean(w), covariance(w)) p(w) dw, for the Euler step of
`cloud.py`. `framing.py` chooses the new window, and `deposit.py` lays each node's mass in it. In such a frame a nearly
normal cloud is round and hardly moves, however thin and tilted it is and however fast it travels. A step may span many
cells, so the windows can keep SGD's clock.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.cloud import GRADIENT, LOSS, Conditions, FineLossTables, StepRoom, euler_step, new_step_room
from mfgfl_solvers.pde.deposit import blur, deposit, new_stencils, split_off_shared_variance
from mfgfl_solvers.pde.framing import Frame, FrameRoom, Sizes, fit_frame, multiply, new_frame_room
from mfgfl_solvers.pde.interpolation import interpolate
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.tilted import TiltedMasses, node_offsets
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import larger
from mfgfl_solvers.runtime.simd.loops import dot, use_widest_registers
from mfgfl_solvers.runtime.threads import Team

# By the number of weights: nodes along an axis, the standard deviations that a window first reaches, and the share of
# its cells that they take.
_POINTS = {1: 513, 2: 65, 3: 33}
_REACH = {1: 8.0, 2: 6.0, 3: 5.6}
_USUAL_SHARE = {1: 0.5, 2: 0.61, 3: 0.87}
# A lighter node is dropped. Half of a cube's nodes lie in its corners, beyond the reach of its faces.
_NEGLIGIBLE_MASS = {1: 1e-13, 2: 1e-13, 3: 1e-10}
_FEWEST_POINTS = 23
POINT_WIDTH = 1e-3
"""As a share of the distance that clouds cover. A narrower one counts as a point."""
_STD_FLOOR = 1e-9


def window_points(weights: int, refinement: float = 1.0) -> int:
    """Along each axis of a window whose cells are `refinement` times smaller than usual."""
    return max(2 * math.ceil(_POINTS[weights] // 2 * refinement) + 1, _FEWEST_POINTS)


class _Occupied(NamedTuple):
    """A list of the nodes of one window that have mass. The rows have room for all its nodes."""

    masses: Floats
    positions: Floats
    """(weight, node)"""
    losses: Floats
    """(channel, node): the tables, read at the positions."""
    general_noise: Floats
    """(entry, node)"""


class _Room(NamedTuple):
    """One thread's."""

    step: StepRoom
    frame: FrameRoom
    stencils: Floats
    spare: Floats
    """(node,)"""


class Windows:
    """The masses may be negative beside a peak that is narrower than a cell. `deposit.py` says why."""

    def __init__(
        self, motion: Motion, times: Floats, fine_tables: FineLossTables, costs: Costs, reference_rate: Floats,
        start_mean: Floats, start_std: Floats, refinement: float = 1.0, extra_cells: float = 1.0,
    ) -> None:  # fmt: skip
        """The steps go from each of `times` to the next, whatever `motion.dt` is.

        Both factors divide the cells. `refinement` also keeps more of a heavy tail.
        """
        types, weights = motion.noise_variance.shape
        points = window_points(weights, refinement * extra_cells)
        nodes = points**weights
        box = fine_tables.lattice
        self.motion = motion
        self.times = times
        self.mean_loss = np.zeros(types)
        self.rates = np.zeros((2, types, weights))
        """(2, type, weight): the mean and the standard deviation of the last step's rates."""
        self.outside = np.zeros((types, weights, 2))
        """(type, weight, 2): the most mass so far below and above the box."""
        self.trimmed = np.zeros((types, weights))
        """(type, weight): the most variance so far in a heavy tail that was cut short."""
        self._fine_tables = fine_tables
        self._costs = Costs(*map(float, costs))
        self._reference_rate = np.full((types, weights), reference_rate, dtype=float)
        self._start = np.array(start_mean, dtype=float)
        self._shape = (points,) * weights
        self._sizes = Sizes(
            points,
            usual_reach=_REACH[weights],
            usual_cells=_USUAL_SHARE[weights] * (points // 2 - 1),
            point_width=POINT_WIDTH / refinement**2,
            least_std=_STD_FLOOR * np.maximum(box.high - box.low, np.abs(box.high)),
        )
        self._masses = np.zeros((types, nodes))
        self._frames = [
            Frame(np.zeros(weights), np.eye(weights), np.zeros(weights), np.zeros(weights), trimmed)
            for trimmed in self.trimmed
        ]
        rows = weights, fine_tables.tables.shape[1], fine_tables.noise_entries
        self._occupied = [_Occupied(np.zeros(nodes), *(np.zeros((own, nodes)) for own in rows)) for _ in range(types)]
        self._counts = [0] * types
        self._moments = np.zeros((types, 2, weights))
        self._running_cost = np.zeros(types)
        self._team = Team(types, is_worthwhile=weights > 1)
        self._rooms = [
            _Room(new_step_room(weights, nodes), new_frame_room(weights, nodes), new_stencils(points), np.zeros(nodes))
            for _ in range(self._team.size)
        ]
        self._restart(0, start_mean, start_std)

    def field(self) -> Floats:
        return np.einsum("k,kcw->cw", self.motion.influence, self._moments)

    def gather_at(self, step: int, server: Floats) -> None:
        self._restart(step, server, np.zeros_like(server))

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        motion = self.motion._replace(dt=float(self.times[step + 1] - self.times[step]))
        now = Conditions(motion, self._costs, self._reference_rate, field, policy_frame, policy)
        if self._fine_tables.general_noise:
            for kind, (occupied, count) in enumerate(zip(self._occupied, self._counts, strict=True)):
                positions = occupied.positions[:, :count]
                self._fine_tables.read_noise(kind, self.times[step], positions, occupied.general_noise[:, :count])

        def work(member: int) -> None:
            for kind in range(member, len(self._frames), self._team.size):
                self._step(now, kind, self._rooms[member])
                self._read_losses(step + 1, kind, self._rooms[member])

        self._team.each(work)

    def cost(self) -> Floats:
        """J by type, if the game ended now."""
        mean, std = self.mean_and_std()
        offset_squared = np.sum((mean - self.field()[SERVER]) ** 2 + std**2, axis=1)
        return self._running_cost + self._costs.at_the_end(self.mean_loss, offset_squared)

    def clouds(self) -> list[TiltedMasses]:
        """A copy of each type's window."""
        return [
            TiltedMasses(frame.centre.copy(), frame.axes.copy(), masses.reshape(self._shape).copy())
            for frame, masses in zip(self._frames, self._masses, strict=True)
        ]

    def mean_and_std(self) -> tuple[Floats, Floats]:
        """(type, weight)"""
        means = self._moments[:, SERVER].copy()
        variances = [
            (occupied.positions[:, :count] - mean[:, None]) ** 2 @ occupied.masses[:count]
            for occupied, count, mean in zip(self._occupied, self._counts, means, strict=True)
        ]
        return means, np.sqrt(np.maximum(variances, 0))

    def _restart(self, step: int, mean: Floats, std: Floats) -> None:
        """With every type's cloud normal and upright."""
        sizes = self._sizes
        spacing = np.maximum(std, sizes.least_std) * sizes.usual_reach / sizes.usual_cells
        half = np.full(len(mean), sizes.points // 2, dtype=float)
        self._masses[:] = Lattice(-half, half, self._shape).normal_mass(np.zeros_like(mean), std / spacing)
        for kind, frame in enumerate(self._frames):
            frame.centre[:] = mean
            frame.axes[:] = np.diag(spacing)
            frame.reach[:] = sizes.usual_reach
            self._read_losses(step, kind, self._rooms[0])

    def _step(self, now: Conditions, kind: int, room: _Room) -> None:
        frame = self._frames[kind]
        occupied = self._occupied[kind]
        masses = occupied.masses[: self._counts[kind]]
        self._running_cost[kind] += _drift(now, kind, masses, occupied, frame, self._start, room, self.rates)
        fit_frame(self._sizes, frame, masses, occupied.positions, room.step.covariance, room.frame)
        _spread(masses, self._sizes.points, room, self._masses[kind])

    def _read_losses(self, step: int, kind: int, room: _Room) -> None:
        occupied = self._occupied[kind]
        box = self._fine_tables.lattice.frame
        tables = self._fine_tables.tables[self._fine_tables.table_of[step, kind]]
        offsets = node_offsets(self._shape)
        least = _NEGLIGIBLE_MASS[len(self._shape)]
        count = _list_occupied(self._masses[kind], least, offsets, self._frames[kind], room.frame.places, occupied)
        interpolate(box, tables, occupied.positions, count, True, room.step.cells, occupied.losses)
        self.mean_loss[kind] = _take_means(occupied, count, box, self._moments[kind], self.outside[kind])
        self._counts[kind] = count


@kernel(reorder=True)
def _drift(
    now: Conditions, kind: int, masses: Floats, occupied: _Occupied, frame: Frame, start: Floats, room: _Room,
    rate_moments: Floats,
) -> float:  # fmt: skip
    """Move the frame's centre, count each step's mean from there, and return what the step costs."""
    use_widest_registers()
    paid = room.spare
    for i in range(masses.size):
        paid[i] = 0.0
    euler_step(now, kind, occupied.positions, masses.size, occupied.losses, occupied.general_noise, paid, room.step)
    for axis in range(start.size):
        position = occupied.positions[axis]
        rate = room.step.rates[axis]
        mean_rate = dot(masses, rate)
        old_centre = frame.centre[axis]
        shift = rate_variance = 0.0
        for i in range(masses.size):
            shift += masses[i] * (position[i] - old_centre)
            rate_variance += masses[i] * (rate[i] - mean_rate) ** 2
        frame.centre[axis] = centre = old_centre + shift
        frame.travelled[axis] = larger(abs(centre - start[axis]), frame.travelled[axis])
        rate_moments[0, kind, axis] = mean_rate
        rate_moments[1, kind, axis] = math.sqrt(larger(rate_variance, 0.0))
        for i in range(masses.size):
            position[i] -= centre
    return dot(masses, paid)


def _spread(masses: Floats, points: int, room: _Room, window: Floats) -> None:
    """Lay the masses in the window, with the laws that `fit_frame` left in the room."""
    places = room.frame.places
    noise = room.frame.noise
    weights = len(places)
    shared = split_off_shared_variance(masses, noise, weights, room.spare)
    source, target = (room.spare, window) if weights % 2 else (window, room.spare)  # The last blur fills the window.
    deposit(masses, places, noise, points, room.stencils, source)
    for axis in range(weights):
        blur(source, shared, points ** (weights - 1 - axis), points, room.stencils, target)
        source, target = target, source


@kernel(reorder=True)
def _list_occupied(
    window: Floats, least_mass: float, offsets: Floats, frame: Frame, room: Floats, occupied: _Occupied
) -> int:
    """Drop the lighter nodes, scale the others' masses to a sum of 1, and return their number."""
    use_widest_registers()
    count = 0
    total = 0.0
    for node in range(window.size):
        if abs(window[node]) < least_mass:
            window[node] = 0.0
        else:
            occupied.masses[count] = window[node]
            for axis in range(len(offsets)):
                room[axis, count] = offsets[axis, node]
            count += 1
            total += window[node]
    for node in range(window.size):
        window[node] /= total
    for i in range(count):
        occupied.masses[i] /= total
    multiply(frame.axes, room, count, occupied.positions)
    for axis in range(len(offsets)):
        position = occupied.positions[axis]
        centre = frame.centre[axis]
        for i in range(count):
            position[i] += centre
    return count


@kernel(reorder=True)
def _take_means(occupied: _Occupied, count: int, box: Floats, moments: Floats, outside: Floats) -> float:
    """Return E F, and record E ∇L, E w and the mass beyond the box, which is a lattice's `frame`."""
    use_widest_registers()
    masses = occupied.masses[:count]
    for axis in range(len(outside)):
        position = occupied.positions[axis]
        low = box[0, axis] - box[1, axis]
        high = box[0, axis] + box[1, axis] * box[2, axis]
        below = above = 0.0
        for i in range(count):
            below += masses[i] * (position[i] < low)
            above += masses[i] * (position[i] > high)
        outside[axis, 0] = larger(below, outside[axis, 0])
        outside[axis, 1] = larger(above, outside[axis, 1])
        moments[SERVER, axis] = dot(masses, position)
        moments[MEAN_GRADIENT, axis] = dot(masses, occupied.losses[GRADIENT + axis])
    return dot(masses, occupied.losses[LOSS])
