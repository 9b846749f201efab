"""What `compare` returns."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import h5py
import numpy as np

from mfgfl.results.deviation import Deviation
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.normal_clouds import NormalClouds
from mfgfl.results.record import Record, not_stored, stored
from mfgfl.results.result import Result
from mfgfl.results.tables import paragraph, printable, text_table
from mfgfl_solvers.runtime.arrays import Floats

_CHECKS = {"particles": "particles", "fedavg": "FedAvg", "correlated_particles": "correlated particles"}
_PARTS: dict[str, type[Record]] = {"normal_clouds": NormalClouds, "deviation": Deviation}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Record):
    """One simulation, held against the density."""

    count: int
    """Particles a type, or copies of each client."""
    tolerance: float
    sampling_floor: float
    server_gap: float
    """The largest difference of any weight between this server's path and the density's."""

    time: Floats = stored("time")
    types: tuple[str, ...] = stored("type", name="type")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    distances: Floats = stored("time", "type", "parameter", name="distance")
    joint_distances: Floats | None = stored("time", "type", "principal_axis", name="joint_distance", optional=True)
    absolute_distances: Floats = stored("time", "type", "parameter", name="absolute_distance")
    mean: Floats = stored("time", "type", "parameter")
    std: Floats = stored("time", "type", "parameter")
    histogram_origin: Floats = stored("time", "type", "parameter")
    histogram_spacing: Floats = stored("time", "type", "parameter")
    histogram_mass: Floats = stored("time", "type", "parameter", "bin")
    samples: Floats = stored("time", "type", "parameter", "sample")
    server_time: Floats = stored("server_time")
    server: Floats = stored("server_time", "parameter")

    cost: Floats | None = stored("type", optional=True)
    """What the particles paid on average. FedAvg has none."""
    cost_error: Floats | None = stored("type", optional=True)
    cost_gap: Floats | None = stored("type", optional=True)
    """This cost less the solved one."""
    allowed_cost_gap: Floats | None = stored("type", optional=True)

    @property
    def distance(self) -> float:
        """The largest Wasserstein-1 distance of a marginal, in the samples' standard deviations."""
        return float(self.distances.max())

    @property
    def joint_distance(self) -> float | None:
        """`distance` along the samples' principal axes, where it sees a tilt."""
        return None if self.joint_distances is None else float(self.joint_distances.max())

    @property
    def threshold(self) -> float:
        return 2 * self.sampling_floor + self.tolerance

    @property
    def density_agrees(self) -> bool:
        return self.distance <= self.threshold and (self.joint_distance or 0.0) <= self.threshold

    @property
    def cost_agrees(self) -> bool:
        if self.cost_gap is None or self.allowed_cost_gap is None:
            return True
        return bool(np.all(np.abs(self.cost_gap) <= self.allowed_cost_gap))

    @property
    def agrees(self) -> bool:
        return self.density_agrees and self.cost_agrees

    @property
    def final_server(self) -> Floats:
        return self.server[-1]

    def summary(self) -> dict[str, Any]:
        return {
            "distance": self.distance,
            **{key: own for key, own in self._plain("joint_distance", "cost", "cost_error").items() if own is not None},
            "absolute_distance": float(self.absolute_distances.max()),
            **self._plain("sampling_floor", "tolerance", "agrees", "final_server", "server_gap", "count"),
            "times": self.time.tolist(),
            "distance_by_time": self.distances.max(axis=(1, 2)).tolist(),
        }

    def __repr__(self) -> str:
        return f"Check(distance={self.distance:.3g}, sampling_floor={self.sampling_floor:.2g}, agrees={self.agrees})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """An equilibrium, and the simulations that it was held against."""

    group_name: ClassVar[str] = "comparison"

    equilibrium: Equilibrium = not_stored()
    particles: Check = not_stored()
    fedavg: Check | None = not_stored(default=None)
    correlated_particles: Check | None = not_stored(default=None)
    """Particles with the noise's whole covariance, in files from when `particles` had its diagonal."""
    normal_clouds: NormalClouds | None = not_stored(default=None)
    """For a schedule: the densities."""
    deviation: Deviation | None = not_stored(default=None)
    """With `players`."""

    verdict: str
    cause: str
    """The likely cause of a disagreement, or ""."""
    seed: int
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    least_unit: Floats = stored("parameter")
    """The floor under the standard deviations in which distances are measured."""

    @property
    def checks(self) -> dict[str, Check]:
        return {name: check for name in _CHECKS if (check := getattr(self, name))}

    def summary(self) -> dict[str, Any]:
        return {
            **self.equilibrium.summary(),
            **{name: check.summary() for name, check in self.checks.items()},
            **({"deviation": self.deviation.summary()} if self.deviation else {}),
            "verdict": self.verdict,
            "cause": self.cause or None,
            "least_unit": self.least_unit.tolist(),
            **super().summary(),
        }

    def report(self) -> str:
        rows = [
            [
                _CHECKS[name],
                f"{check.count:,}",
                f"{check.distance:.3f}",
                "-" if check.joint_distance is None else f"{check.joint_distance:.3f}",
                *(f"{value:.3f}" for value in (check.sampling_floor, check.threshold)),
                *(f"{value:.1e}" for value in (check.absolute_distances.max(), check.server_gap)),
                "-" if check.cost_gap is None else f"{np.abs(check.cost_gap).max():.1e}",
                "yes" if check.agrees else "NO",
            ]
            for name, check in self.checks.items()
        ]
        header = ["density against", "copies", "distance", "joint", "floor", "allowed", "absolute", "server gap"]
        findings = [paragraph(printable(str(own))) for own in (self.verdict, self.deviation) if own]
        return "\n\n".join([*findings, text_table([*header, "cost gap", "agrees"], rows), self.equilibrium.report()])

    def write_groups(self, file: h5py.File) -> None:
        self.equilibrium.write_groups(file)
        super().write_groups(file)
        for name, check in self.checks.items():
            check.write(file.create_group(name))
            file[name].attrs.update(largest_distance=check.distance, agrees=np.int8(check.agrees))
        for name in _PARTS:
            if part := getattr(self, name):
                part.write(file.create_group(name))

    @classmethod
    def read_beside(cls, equilibrium: Equilibrium, file: h5py.File) -> Self:
        checks = {name: Check.read(file[name]) for name in _CHECKS if name in file}
        parts = {name: kind.read(file[name]) for name, kind in _PARTS.items() if name in file}
        return cls.read(file[cls.group_name], origin=equilibrium.origin, equilibrium=equilibrium, **checks, **parts)
