"""A game tabulated on a lattice, and the time steps for which its scheme is stable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.pde.chain import Chain, NoiseArrays
from mfgfl_solvers.pde.crowding import DensityCosts
from mfgfl_solvers.pde.high_order import RADIUS, STABLE_MOVES
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import NoiseTable
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers
from mfgfl_solvers.runtime.simd.packs import packed, whole_packs

# Just under 1, so that rounding cannot take more mass from a node than it has.
_LARGEST_SPREAD = 0.999
# As a share of a variance of its size: how much a covariance shortens the stable step.
_CROSS_STIFFNESS = {MONOTONE: 1.0, HIGH_ORDER: 0.7}
_EDGE_SHARE = 0.01
_TILE_NODES, _TILE_PLANES = 2048, 16


@dataclass(frozen=True, eq=False)
class GridProblem:
    lattice: Lattice
    motion: Motion
    costs: Costs
    tables: Floats
    """(loss, channel, node). The channels are ∇L by weight, s² by weight, and F."""
    table_of: Integers
    """(step, type): the loss in force, with a row for the final time too."""
    lowest_rate: Floats
    highest_rate: Floats
    reference_rate: Floats
    start_mass: Floats
    shares: Floats
    """(type,): the weights of the types' costs in a planner's."""
    scheme: Scheme = MONOTONE
    step_lengths: Floats | None = None
    """Each time step's, as a share of a whole one, unless all are whole. `motion` counts their stages."""
    density_costs: DensityCosts | None = None
    knot_steps: Integers | None = None
    """The time steps at whose starts a running cost of the density is tabulated."""
    noise: NoiseTable | None = None

    @cached_property
    def stage_lengths(self) -> Floats:
        """In units of dt, with a row for the final time too."""
        if self.step_lengths is None:
            return np.ones(self.motion.steps + 1)
        return np.append(np.repeat(self.step_lengths, self.scheme.stages), 1.0)

    @cached_property
    def stage_starts(self) -> Floats:
        """The times at which the stages would start if each took its share of its time step, and the horizon."""
        return self.motion.dt * np.append(0.0, np.cumsum(self.stage_lengths[:-1]))

    @property
    def duration(self) -> float:
        return float(self.stage_starts[-1])

    @cached_property
    def step_edges(self) -> Floats:
        """As shares of the horizon, like the next two."""
        return self.stage_starts[:: self.scheme.stages] / self.duration

    @cached_property
    def row_times(self) -> Floats:
        return self.scheme.row_times(self.step_edges)

    @property
    def knot_times(self) -> Floats:
        return np.zeros(0) if self.knot_steps is None else self.step_edges[self.knot_steps]

    def integral(self, rows: Floats) -> Floats:
        """From (step, ...), without the final time, to (...) in units of dt."""
        return self.scheme.integral((rows.T * self.stage_lengths[:-1]).T)

    @property
    def leverage(self) -> Floats:
        """(type,): how much a client moves the mean field, for each unit that its own cost counts."""
        return np.divide(self.motion.influence, self.shares, out=np.zeros_like(self.shares), where=self.shares > 0)

    @cached_property
    def chain(self) -> Chain:
        lattice, motion, costs = self.lattice, self.motion, self.costs
        weights, cells = len(lattice.shape), motion.dt / lattice.spacing
        by_type = np.broadcast_arrays(
            motion.noise_variance * (cells / lattice.spacing),
            self.lowest_rate,
            self.highest_rate,
            self.reference_rate,
            motion.influence[:, None],
            self.leverage[:, None],
        )
        edge = lattice.spacing / 2 + _EDGE_SHARE * (lattice.high - lattice.low - lattice.spacing)
        by_axis = [lattice.low, lattice.high, lattice.low + edge, lattice.high - edge, cells, 1 / cells]
        tables = packed(self.tables)
        tables[:, :-1] *= np.concatenate([cells, cells / lattice.spacing])[:, None]
        is_wide, reach = self.scheme is HIGH_ORDER, np.cumsum([0, *whole_packs(lattice.strides)])
        return Chain(
            tables,
            self.table_of,
            self.stage_lengths,
            packed(lattice.positions),
            _bits(np.stack(_have_neighbours(lattice, 1), axis=1)),
            None if is_wide else reach,
            _bits(np.logical_and(*_have_neighbours(lattice, RADIUS))) if is_wide else None,
            np.stack(by_type, axis=-1),
            np.stack([*by_axis, *self._stable_pushes()], axis=-1),
            lattice.strides,
            int(whole_packs(RADIUS * lattice.strides[0]) if is_wide else reach[-1]),
            tile_edges(lattice),
            bool(tables[:, weights:-1].any()),
            motion.round_steps,
            noise=self.noise and self._noise_arrays(self.noise),
            **{key: float(getattr(motion, key)) for key in ("dt", "coupling", "consensus", "proximal")},
            **{key: float(getattr(costs, key)) for key in ("running", "effort", "spread")},
        )

    def _noise_arrays(self, noise: NoiseTable) -> NoiseArrays:
        has_room = np.logical_and(*_have_neighbours(self.lattice, RADIUS if self.scheme is HIGH_ORDER else 1))
        return noise.for_kernels(self.scheme, self.step_edges, self.motion.dt, has_room)

    @property
    def has_cross_terms(self) -> bool:
        return self.noise is not None and self.noise.is_correlated

    @property
    def has_choice(self) -> bool:
        return bool(np.any(self.lowest_rate < self.highest_rate))

    @property
    def policy_depends_on_field(self) -> bool:
        motion, spreads = self.motion, (self.costs.spread, self.costs.terminal_spread)
        links = motion.coupling, motion.consensus, motion.proximal, *spreads, self.density_costs
        return self.has_choice and any(links)

    def largest_stable_step(self, least_push: Floats, greatest_push: Floats) -> float:
        """The longest time step that is stable for every rate, and every κ w̄ − β m in this range."""
        if self.scheme is HIGH_ORDER:
            calmest, least_pace = self._paces
            extra = np.maximum(greatest_push - calmest, calmest - least_push) / (
                STABLE_MOVES[0][0] * self.lattice.spacing
            )
            pace = least_pace.sum() + extra.size * extra.max()
            return 1 / pace if pace > 0 else math.inf
        spacing, pace = self.lattice.spacing[:, None], 0.0
        for pull, variance in self._extreme_moves():
            speed = np.maximum(greatest_push[:, None] - pull, pull - least_push[:, None]) / spacing
            diffusion = variance / (2 * spacing**2)
            pace = max(pace, np.max(diffusion + np.hypot(diffusion, math.sqrt(_LARGEST_SPREAD) * speed)))
        return _LARGEST_SPREAD / pace if pace > 0 else math.inf

    def _stable_pushes(self) -> tuple[Floats, Floats]:
        """The range of κ w̄ − β m in which this dt is stable. It is empty if there is none."""
        spacing, dt = self.lattice.spacing[:, None], self.motion.dt
        if self.scheme is HIGH_ORDER:
            calmest, least_pace = self._paces
            room = (1 / (HIGH_ORDER.stages * dt) - least_pace.sum()) / calmest.size * STABLE_MOVES[0][0] * spacing[:, 0]
            return calmest - room, calmest + room
        least, greatest = np.full(len(spacing), -np.inf), np.full(len(spacing), np.inf)
        for pull, variance in self._extreme_moves():
            room = _LARGEST_SPREAD - variance * (dt / spacing**2)
            reach = np.copysign(np.sqrt(np.abs(room)), room) * (spacing / dt)
            least = np.maximum(least, (pull - reach).max(axis=1))
            greatest = np.minimum(greatest, (pull + reach).min(axis=1))
        return least, greatest

    @cached_property
    def _paces(self) -> tuple[Floats, Floats]:
        """By weight, the push that needs the fewest high-order steps, and how many it needs in a unit of time.

        The axes' needs add up. They share evenly what a shorter step leaves for other pushes.
        """
        spacing, (shifts, variances) = self.lattice.spacing, np.array(STABLE_MOVES).T[..., None]
        below = above = np.full((len(shifts), spacing.size), -np.inf)
        for pull, variance in self._extreme_moves():
            as_speed = (shifts / variances / spacing)[..., None] * variance
            below, above = np.maximum(below, (as_speed - pull).max(-1)), np.maximum(above, (as_speed + pull).max(-1))
        calmest = (above[0] - below[0]) / 2
        return calmest, (np.maximum(below + calmest, above - calmest) / shifts).max(axis=0) / spacing

    def _extreme_moves(self) -> Iterator[tuple[Floats, Floats]]:
        """(push − drift, variance rate) by node. The spread is convex in the rate and the anchor, so ends do."""
        lattice, motion = self.lattice, self.motion
        weights, positions = len(lattice.shape), lattice.positions
        anchors = (lattice.low, lattice.high) if motion.proximal else (lattice.low,)
        for kind, tables in enumerate(self.table_of.T):
            base = motion.noise_variance[kind, :, None]
            if self.noise:
                base = base + self.noise.stiffness(kind, _CROSS_STIFFNESS[self.scheme])
            for table in self.tables[np.flatnonzero(np.bincount(tables))]:
                for rate in (self.lowest_rate[kind, :, None], self.highest_rate[kind, :, None]):
                    variance = base + rate**2 * table[weights:-1]
                    for anchor in anchors:
                        gradient = table[:weights] + motion.proximal * (positions - anchor[:, None])
                        yield rate * gradient + motion.consensus * positions, variance


def tile_edges(lattice: Lattice) -> Integers:
    """A power of two of tiles, which threads share evenly. It depends on the lattice alone."""
    most = min(lattice.size // _TILE_NODES, lattice.shape[0] // _TILE_PLANES)
    tiles = 2 ** max(most.bit_length() - 1, 0)
    return whole_packs(np.arange(tiles + 1) * lattice.size // tiles)


def _have_neighbours(lattice: Lattice, cells: int) -> tuple[Flags, Flags]:
    """(weight, node): whether there is a node so many cells below, and above."""
    places = np.indices(lattice.shape).reshape(len(lattice.shape), -1)
    return places >= cells, places < np.array(lattice.shape)[:, None] - cells


def _bits(flags: Flags) -> NDArray[np.uint8]:
    padded = np.zeros((*flags.shape[:-1], whole_packs(flags.shape[-1])), bool)
    padded[..., : flags.shape[-1]] = flags
    return np.packbits(padded, axis=-1, bitorder="little")
