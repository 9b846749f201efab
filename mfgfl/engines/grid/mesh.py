"""All the choices that a solve's error depends on, and how each is made finer."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.interactions import needs_density
from mfgfl_solvers.pde.crowding import first_knots
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Floats

MOST_WEIGHTS = 3
"""On one lattice."""
# By the number of weights: how much finer each lattice of a ladder is than the last.
RATIOS = {MONOTONE: {1: 2.0, 2: 1.5, 3: 1.25}, HIGH_ORDER: {1: 1.5, 2: 4 / 3, 3: 4 / 3}}
NO_KNOTS = np.zeros(0)


class WindowSize(NamedTuple):
    refinement: float = 1.0
    """Divides the windows' cells and their loss tables' spacing. Its square divides their time step, where it may."""
    extra_cells: float = 1.0
    """Divides the cells once more, for the clouds' shapes."""
    steps: int = 0
    """At a refinement of 1. They are 0 until a first run has sized the windows."""
    is_wide: bool = False
    """Whether the fixed grid resolves the clouds, so that coarse loss tables will do."""

    def finer(self, factor: float) -> "WindowSize":
        return self._replace(refinement=factor * self.refinement)

    def step_count(self, game: Game) -> int:
        return game.sgd_steps if game.dynamics.aggregation == "rounds" else math.ceil(self.steps * self.refinement**2)


@dataclass(frozen=True, eq=False)
class Mesh:
    lattice: Lattice
    scheme: Scheme
    tolerance: float
    anchor: Floats | None = None
    """A point that every lattice keeps as a node, so that a start with no spread is held exactly."""
    knots: Floats = field(default_factory=NO_KNOTS.copy)
    """The shares of the horizon at which a running cost of the density is tabulated."""
    floor: float = 0.0
    """The mass under the density that a cost receives."""
    steps: int | None = None
    """The time steps to try first. If they are the user's `grid.steps`, no others are tried."""
    least_steps: float = 0.0
    windows: WindowSize | None = None
    """None until they prove to be needed."""

    @property
    def ratio(self) -> float:
        return RATIOS[self.scheme][len(self.lattice.shape)]

    def has_grid_of(self, other: "Mesh") -> bool:
        """Whether the two differ only in how the equations are solved, and so can share a `Discretisation`."""
        of_the_solve = ("tolerance", "knots", "steps", "least_steps", "windows")
        return all(own is vars(other)[name] for name, own in vars(self).items() if name not in of_the_solve)

    def finer(self, rungs: int) -> "Mesh":
        """The same box, so many rungs up the ladder, or down."""
        least = self.scheme.least_points
        shape = tuple(max(round((points - 1) * self.ratio**rungs) + 1, least) for points in self.lattice.shape)
        mesh = self.on(replace(self.lattice, shape=shape))
        return mesh if rungs > 0 else replace(mesh, least_steps=0.0)

    def widened(self, shares: Floats, keeps_points: bool = False) -> "Mesh":
        """A grid of the user's own keeps its points, and its steps."""
        wider = self.lattice.widened(shares)
        if keeps_points:
            return replace(self.on(replace(wider, shape=self.lattice.shape)), steps=self.steps)
        return self.on(wider)

    def on(self, lattice: Lattice) -> "Mesh":
        return replace(self, lattice=lattice if self.anchor is None else lattice.through(self.anchor), steps=None)


def first_knots_for(game: Game, lattice: Lattice) -> Floats:
    """So many that their error falls about as the cube of the lattice's spacing."""
    count = max(round(0.8 * max(lattice.shape) ** 0.75), 8)
    return first_knots(count if needs_density(game.cost.interaction) else 0)
