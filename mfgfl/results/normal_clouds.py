"""The densities under a schedule: for each type and time, a normal with a full covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl.results.record import Record, stored
from mfgfl_solvers.particles.distance import normal_cells
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NormalClouds(Record):
    """From the normal closure of the Fokker-Planck equation, for infinitely many copies of each client."""

    compared_time: Floats = stored("compared_time")
    types: tuple[str, ...] = stored("type", name="type")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    mean: Floats = stored("compared_time", "type", "parameter")
    covariance: Floats = stored("compared_time", "type", "parameter", "other_parameter")
    time: Floats = stored("time")
    server: Floats = stored("time", "parameter")

    @cached_property
    def std(self) -> Floats:
        return np.sqrt(np.einsum("tkii->tki", self.covariance).clip(0))

    @property
    def marginal_origin(self) -> Floats:
        return self.mean + normal_cells()[0] * self.std

    @property
    def marginal_spacing(self) -> Floats:
        return normal_cells()[1] * self.std

    @property
    def marginal_mass(self) -> Floats:
        masses = normal_cells()[2]
        return np.broadcast_to(masses, (*self.mean.shape, masses.size))
