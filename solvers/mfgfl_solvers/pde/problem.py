"""A game tabulated on a lattice, and the time steps for which its scheme is stable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.crowding import DensityCosts
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import NoiseTable
from mfgfl_solvers.pde.schemes import MONOTONE, HighOrderLimit, MonotoneLimit, Scheme
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class GridProblem:
    lattice: Lattice
    motion: Motion
    costs: Costs
    tables: Floats
    """(loss, channel, node). The channels are ∇L by weight, s² by weight, and F."""
    table_of: Integers
    """(stage, type): the loss in force, with a row for the final time too."""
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
        """From (stage, ...), without the final time, to (...) in units of dt."""
        return self.scheme.integral((rows.T * self.stage_lengths[:-1]).T)

    def point_mass(self, server: Floats) -> Floats:
        """The masses of clients who are all at the server's model."""
        return self.lattice.normal_mass(server, np.zeros_like(server), self.scheme.has_signed_masses)

    @property
    def leverage(self) -> Floats:
        """(type,): how much a client moves the mean field, for each unit that its own cost counts."""
        return np.divide(self.motion.influence, self.shares, out=np.zeros_like(self.shares), where=self.shares > 0)

    @property
    def has_gradient_noise(self) -> bool:
        return bool(self.tables[:, len(self.lattice.shape) : -1].any())

    @property
    def has_cross_terms(self) -> bool:
        return self.noise is not None and self.noise.is_correlated

    @property
    def has_choice(self) -> bool:
        return bool(np.any(self.lowest_rate < self.highest_rate))

    @property
    def policy_depends_on_field(self) -> bool:
        motion = self.motion
        spreads = self.costs.spread, self.costs.terminal_spread
        links = motion.coupling, motion.consensus, motion.proximal, *spreads, self.density_costs
        return self.has_choice and any(links)

    def stable_steps(self, paths: Floats) -> float:
        """The fewest time steps that are stable in this mean field, as far as it is finite, with a little to spare."""
        pushes = self.motion.consensus * paths[:, SERVER] - self.motion.coupling * paths[:, MEAN_GRADIENT]
        least = np.nanmin(pushes, axis=0)
        greatest = np.nanmax(pushes, axis=0)
        slack = 0.05 * (greatest - least)
        with np.errstate(over="ignore"):
            return self.duration / max(self.largest_stable_step(least - slack, greatest + slack), 1e-200)

    def largest_stable_step(self, least_push: Floats, greatest_push: Floats) -> float:
        """The longest time step that is stable for every rate, and every κ w̄ − β m in this range."""
        return self._step_limit.longest_step(least_push, greatest_push)

    def stable_pushes(self) -> tuple[Floats, Floats]:
        """The range of κ w̄ − β m in which this problem's time steps are stable. It is empty if there is none."""
        return self._step_limit.stable_pushes(self.scheme.stages * self.motion.dt)

    @property
    def _step_limit(self) -> MonotoneLimit | HighOrderLimit:
        return self.scheme.step_limit(self._extreme_moves(), self.lattice.spacing)

    def _extreme_moves(self) -> Iterator[tuple[Floats, Floats]]:
        """(push − drift, variance rate) by node. A step's limit is convex in the rate and the anchor, so ends do."""
        lattice = self.lattice
        motion = self.motion
        weights = len(lattice.shape)
        anchors = (lattice.low, lattice.high) if motion.proximal else ()
        to_anchors = [motion.proximal * (lattice.positions - anchor[:, None]) for anchor in anchors]
        to_server = motion.consensus * lattice.positions
        for kind, tables in enumerate(self.table_of.T):
            noise_variance = motion.noise_variance[kind, :, None]
            if self.noise:
                noise_variance = noise_variance + self.noise.stiffness(kind, self.scheme.step_limit.CROSS_STIFFNESS)
            for table in self.tables[np.flatnonzero(np.bincount(tables))]:
                gradients = [table[:weights] + to_anchor for to_anchor in to_anchors] or [table[:weights]]
                for rate in (self.lowest_rate[kind, :, None], self.highest_rate[kind, :, None]):
                    variance = noise_variance + rate**2 * table[weights:-1]
                    for gradient in gradients:
                        yield rate * gradient + to_server, variance
