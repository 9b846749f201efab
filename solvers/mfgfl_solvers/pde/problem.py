"""A game tabulated on a lattice, and the time steps for which its chain is stable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.pde.chain import Chain
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.simd.packs import packed, whole_packs

# Just under 1, so that rounding cannot take more mass from a node than it has.
_LARGEST_SPREAD = 0.999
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
        return Chain(
            tables,
            self.table_of,
            packed(lattice.positions),
            _neighbour_bits(lattice),
            np.stack(by_type, axis=-1),
            np.stack([*by_axis, *self._stable_pushes()], axis=-1),
            lattice.strides,
            np.cumsum([0, *whole_packs(lattice.strides)]),
            tile_edges(lattice),
            bool(tables[:, weights:-1].any()),
            motion.round_steps,
            *map(float, (motion.dt, costs.running, costs.effort, costs.spread)),
            *map(float, (motion.coupling, motion.consensus, motion.proximal)),
        )

    @property
    def has_choice(self) -> bool:
        return bool(np.any(self.lowest_rate < self.highest_rate))

    @property
    def policy_depends_on_field(self) -> bool:
        motion = self.motion
        return self.has_choice and any((motion.coupling, motion.consensus, motion.proximal, self.costs.spread))

    def largest_stable_step(self, least_push: Floats, greatest_push: Floats) -> float:
        """The greatest dt that keeps the spread below 1 for every rate, and every κ w̄ − β m in this range."""
        spacing, pace = self.lattice.spacing[:, None], 0.0
        for pull, variance in self._extreme_moves():
            speed = np.maximum(greatest_push[:, None] - pull, pull - least_push[:, None]) / spacing
            diffusion = variance / (2 * spacing**2)
            pace = max(pace, np.max(diffusion + np.hypot(diffusion, math.sqrt(_LARGEST_SPREAD) * speed)))
        return _LARGEST_SPREAD / pace if pace > 0 else math.inf

    def _stable_pushes(self) -> tuple[Floats, Floats]:
        """The range of κ w̄ − β m in which this dt is stable. It is empty if there is none."""
        spacing, dt = self.lattice.spacing[:, None], self.motion.dt
        least, greatest = np.full(len(spacing), -np.inf), np.full(len(spacing), np.inf)
        for pull, variance in self._extreme_moves():
            room = _LARGEST_SPREAD - variance * (dt / spacing**2)
            reach = np.copysign(np.sqrt(np.abs(room)), room) * (spacing / dt)
            least = np.maximum(least, (pull - reach).max(axis=1))
            greatest = np.minimum(greatest, (pull + reach).min(axis=1))
        return least, greatest

    def _extreme_moves(self) -> Iterator[tuple[Floats, Floats]]:
        """(push − drift, variance rate) by node. The spread is convex in the rate and the anchor, so ends do."""
        lattice, motion = self.lattice, self.motion
        weights, positions = len(lattice.shape), lattice.positions
        anchors = (lattice.low, lattice.high) if motion.proximal else (lattice.low,)
        for kind, tables in enumerate(self.table_of.T):
            for table in self.tables[sorted(set(tables.tolist()))]:
                for rate in (self.lowest_rate[kind, :, None], self.highest_rate[kind, :, None]):
                    variance = motion.noise_variance[kind, :, None] + rate**2 * table[weights:-1]
                    for anchor in anchors:
                        gradient = table[:weights] + motion.proximal * (positions - anchor[:, None])
                        yield rate * gradient + motion.consensus * positions, variance


def tile_edges(lattice: Lattice) -> Integers:
    """A power of two of tiles, which threads share evenly. It depends on the lattice alone."""
    most = min(lattice.size // _TILE_NODES, lattice.shape[0] // _TILE_PLANES)
    tiles = 2 ** max(most.bit_length() - 1, 0)
    return whole_packs(np.arange(tiles + 1) * lattice.size // tiles)


def _neighbour_bits(lattice: Lattice) -> NDArray[np.uint8]:
    has_neighbour = np.zeros((len(lattice.shape), 2, whole_packs(lattice.size)), bool)
    has_neighbour[:, 0, : lattice.size] = lattice.positions > lattice.low[:, None]
    has_neighbour[:, 1, : lattice.size] = lattice.positions < lattice.high[:, None]
    return np.packbits(has_neighbour, axis=-1, bitorder="little")
