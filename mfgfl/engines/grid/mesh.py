"""All the choices that a solve's error depends on, and how each is made finer."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.interactions import needs_density
from mfgfl_solvers.pde.crowding import first_knots
from mfgfl_solvers.pde.high_order import LEAST_POINTS
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Floats

# By the number of weights: how much finer each lattice of a ladder is than the last.
RATIOS = {MONOTONE: {1: 2.0, 2: 1.5, 3: 1.25}, HIGH_ORDER: {1: 1.5, 2: 4 / 3, 3: 1.25}}


class WindowSize(NamedTuple):
    steps: int
    """At a refinement of 1."""
    is_wide: bool
    """Whether the fixed grid resolves the clouds, so that coarse loss tables will do."""
    refinement: float = 1.0
    """Divides the windows' cells and their loss tables' spacing. Its square divides their time step, where it may."""
    extra_cells: float = 1.0
    """Divides the cells once more, for the clouds' shapes."""

    def finer(self, factor: float) -> "WindowSize":
        return self._replace(refinement=factor * self.refinement)


@dataclass(frozen=True, eq=False)
class Mesh:
    lattice: Lattice
    scheme: Scheme
    tolerance: float
    anchor: Floats | None = None
    """A point that every lattice keeps as a node, so that a start with no spread is held exactly."""
    knots: Floats = field(default_factory=lambda: np.zeros(0))
    """The shares of the horizon at which a running cost of the density is tabulated."""
    floor: float = 0.0
    """The mass under the density that a cost receives."""
    steps: int | None = None
    """The time steps to try first. None leaves them to the lattice."""
    least_steps: float = 0.0
    window_refinement: float = 1.0
    """That at which windows start, if they prove to be needed."""
    windows: WindowSize | None = None
    """None until then."""

    @property
    def ratio(self) -> float:
        return RATIOS[self.scheme][len(self.lattice.shape)]

    def finer(self, rungs: int) -> "Mesh":
        """The same box, so many rungs up the ladder, or down."""
        least = LEAST_POINTS if self.scheme is HIGH_ORDER else 3
        shape = tuple(max(round((points - 1) * self.ratio**rungs) + 1, least) for points in self.lattice.shape)
        mesh = self.on(Lattice(self.lattice.low, self.lattice.high, shape))
        return mesh if rungs > 0 else replace(mesh, least_steps=0.0)

    def widened(self, shares: Floats, keeps_points: bool = False) -> "Mesh":
        """With each wall (weight, low or high) pushed out by about a share of the box, in whole cells."""
        lattice, points = self.lattice, np.array(self.lattice.shape)
        cells = np.copysign(np.ceil(np.abs(shares) * (points[:, None] - 1)), shares).astype(int)
        low = lattice.low - cells[:, 0] * lattice.spacing
        high = lattice.high + cells[:, 1] * lattice.spacing
        return self.on(Lattice(low, high, lattice.shape if keeps_points else tuple((points + cells.sum(1)).tolist())))

    def on(self, lattice: Lattice) -> "Mesh":
        """The lattice slides by under half a cell, to have a node at the anchor."""
        if self.anchor is not None:
            cells = (self.anchor - lattice.low) / lattice.spacing
            slide = (cells - np.round(cells)) * lattice.spacing
            lattice = Lattice(lattice.low + slide, lattice.high + slide, lattice.shape)
        return replace(self, lattice=lattice, steps=None)


def first_knots_for(game: Game, lattice: Lattice) -> Floats:
    """So many that their error falls about as the cube of the lattice's spacing."""
    count = max(round(0.8 * max(lattice.shape) ** 0.75), 8)
    return first_knots(count if needs_density(game.cost.interaction) else 0)
