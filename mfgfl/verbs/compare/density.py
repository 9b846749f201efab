"""What `compare` needs to know of a density."""

from typing import NamedTuple, Protocol

import numpy as np

from mfgfl.engines.grid.solved_policy import lattice_of
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl_solvers.pde.statistics import negligible_width
from mfgfl_solvers.runtime.arrays import Floats


class Marginal(NamedTuple):
    """Cell i is centred on origin + i · spacing, and its mass is spread evenly over it."""

    origin: float
    spacing: float
    masses: Floats

    @property
    def mean(self) -> float:
        return float(self.origin + self.spacing * np.average(np.arange(self.masses.size), weights=self.masses))


class Density(Protocol):
    """Each type's law at the compared times. `time` and `kind` are indices."""

    @property
    def result(self) -> Equilibrium:
        """It has the names and the costs."""

    @property
    def server(self) -> Floats:
        """At the result's saved times."""

    @property
    def times(self) -> Floats: ...

    @property
    def least_unit(self) -> Floats:
        """(weight,): a cloud narrower than this is a point."""

    def marginal(self, time: int, kind: int, weight: int) -> Marginal:
        """All have the same number of cells."""

    def along(self, time: int, kind: int, direction: Floats) -> Marginal | None:
        """The law of direction · w, or None if the density does not know it."""


class GridDensity:
    def __init__(self, result: FeedbackEquilibrium) -> None:
        self.result = result
        self.times = result.compared_time
        self.server = result.server
        self.least_unit = np.hstack([negligible_width(part.mean, part.std, lattice_of(part)) for part in result.parts])

    def marginal(self, time: int, kind: int, weight: int) -> Marginal:
        result = self.result
        index = (time, kind, weight)
        return Marginal(result.marginal_origin[index], result.marginal_spacing[index], result.marginal_mass[index])

    def along(self, time: int, kind: int, direction: Floats) -> Marginal | None:
        if (cloud := self.result.joint_cloud(time, kind)) is None:
            return None
        origin, spacing, masses, _ = cloud.along(direction[None])
        return Marginal(origin[0], spacing[0], masses)
