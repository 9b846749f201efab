"""What `solve` returns on a grid: on one for all weights, or on one for each."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import h5py
import numpy as np

from mfgfl.results.equilibrium import ESTIMATED, Equilibrium
from mfgfl.results.hdf5 import BY_WEIGHT
from mfgfl.results.record import not_stored, stored
from mfgfl.results.result import Origin
from mfgfl.results.tables import numbers, text_table
from mfgfl_solvers.runtime.arrays import Floats

if TYPE_CHECKING:
    from mfgfl_solvers.pde.tilted import TiltedMasses

ERROR_SOURCES = ("cells", "time", "walls", "windows", "iteration")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeedbackEquilibrium(Equilibrium):
    """A feedback policy Λ(t, w), with its value and density."""

    scheme: str | None = None
    """The numerical scheme. Files of version 0.1.0 have none, and are monotone."""
    refinement: float | None = None
    """How many times finer than usual the moving windows are, if there are any."""

    eigenvalue: float | None = None
    """The largest real part of an eigenvalue of the best response's Jacobian. The equilibrium is stable if it is below
    1. It is NaN if the solve did not converge, and files before version 0.3.0 have none."""

    error_source: tuple[str, ...] | None = stored("error_source", optional=True)
    cost_error_by_source: Floats | None = stored("error_source", "type", optional=True)
    """The parts that add up to `cost_error`. The next two are those of the final moments."""
    final_mean_error_by_source: Floats | None = stored("error_source", "type", "parameter", optional=True)
    final_std_error_by_source: Floats | None = stored("error_source", "type", "parameter", optional=True)

    found_cost: Floats | None = stored("found", "type", optional=True)
    """After a search: the costs of every equilibrium found, this one included. The next three are theirs too."""
    found_final_mean: Floats | None = stored("found", "type", "parameter", optional=True)
    found_eigenvalue: Floats | None = stored("found", optional=True)
    found_server: Floats | None = stored("found", "time", "parameter", optional=True)

    w1: Floats | None = stored("w1", optional=True)
    """The grid's nodes along the first weight."""
    w2: Floats | None = stored("w2", optional=True)
    w3: Floats | None = stored("w3", optional=True)
    value: Floats | None = stored("time", "type", "w*", optional=True)
    """The value function v."""
    density: Floats | None = stored("time", "type", "w*", optional=True)
    """The density μ. Its sum times a cell's volume is 1."""
    policy: Floats | None = stored("time", "type", "parameter", "w*", optional=True)
    """The feedback policy Λ."""
    field_prices: Floats | None = stored("step_time", "price", "parameter", optional=True)
    """A social planner's prices."""
    interaction_time: Floats | None = stored("interaction_time", optional=True)
    interaction: Floats | None = stored("interaction_time", "w*", optional=True)
    terminal_interaction: Floats | None = stored("w*", optional=True)
    """The costs of the density that the policy answers. A spread is no part of them."""
    density_floor: float | None = None
    """The mass that those costs' density had spread over the box, to make it positive in the far tails."""

    window_origin: Floats | None = stored("time", "type", "parameter", optional=True)
    """With moving windows: node i is at origin + i · spacing."""
    window_spacing: Floats | None = stored("time", "type", "parameter", optional=True)
    window_density: Floats | None = stored("time", "type", "i*", optional=True)
    """With moving windows: the density on an upright lattice around each cloud. `density` is then this one, binned onto
    the grid."""

    compared_time: Floats = stored("compared_time")
    marginal_origin: Floats = stored("compared_time", "type", "parameter")
    """Cell i of `marginal_mass` is centred on origin + i · spacing."""
    marginal_spacing: Floats = stored("compared_time", "type", "parameter")
    marginal_mass: Floats = stored("compared_time", "type", "parameter", "cell")
    """The marginals that `compare` checks."""
    joint_centre: Floats | None = stored("compared_time", "type", "parameter", optional=True)
    joint_axes: Floats | None = stored("compared_time", "type", "parameter", "joint_axis", optional=True)
    """The node of `joint_mass` that is j steps from the middle lies at centre + axes · j."""
    joint_mass: Floats | None = stored("compared_time", "type", "j*", optional=True)
    """For two or three weights: the joint distribution that `compare` checks, on axes that may be tilted."""

    @property
    @abstractmethod
    def parts(self) -> tuple["GridEquilibrium", ...]:
        """The results on one grid each, in the order of their weights: this one, or those of `by_weight`."""

    def part_with(self, weight: int) -> tuple["GridEquilibrium", int]:
        """The part that holds a weight, and the weight's position in it."""
        return (self.parts[0], weight) if len(self.parts) == 1 else (self.parts[weight], 0)

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The grid's nodes along each weight."""
        return tuple(axis for axis in (self.w1, self.w2, self.w3) if axis is not None)

    @property
    def stable(self) -> bool | None:
        """Whether clients who learn return to this equilibrium, or None if that is not known."""
        return None if self.eigenvalue is None or np.isnan(self.eigenvalue) else self.eigenvalue < 1

    @property
    def error_sources(self) -> dict[str, dict[str, Floats]]:
        """For each source, its part of the estimated errors of `cost`, `final_mean` and `final_std`."""
        return {
            source: {key: getattr(self, f"{key}_error_by_source")[index] for key in ESTIMATED}
            for index, source in enumerate(self.error_source or ())
        }

    @abstractmethod
    def marginal(self, saved: int, kind: int, weights: Sequence[int]) -> tuple[list[Floats], Floats]:
        """A type's cloud at `time[saved]`, as finely as it is stored: even nodes along `weights`, and their masses."""

    def joint_cloud(self, time: int, kind: int) -> "TiltedMasses | None":
        """At a compared time, in the cloud's own axes. None for one weight, and for files that do not store it."""
        from mfgfl_solvers.pde.tilted import TiltedMasses

        if self.joint_centre is None or self.joint_axes is None or self.joint_mass is None:
            return None
        return TiltedMasses(self.joint_centre[time, kind], self.joint_axes[time, kind], self.joint_mass[time, kind])

    def summary(self) -> dict[str, Any]:
        axes = [axis for part in self.parts for axis in part.axes]
        grid = {
            "bounds": [axis[[0, -1]].tolist() for axis in axes],
            "points": [axis.size for axis in axes],
            "steps": self.steps,
            "scheme": self.scheme or "monotone",
            "windows": any(part.window_density is not None for part in self.parts),
        }
        summary = {**super().summary(), "grid": grid}
        if self.stable is not None:
            summary["stability"] = {"eigenvalue": self.eigenvalue, "stable": self.stable}
        if sources := self.error_sources:
            summary["error_sources"] = {
                source: {key: error.tolist() for key, error in errors.items()} for source, errors in sources.items()
            }
        if found := self._found():
            summary["equilibria"] = found
        return summary

    def _found(self) -> list[dict[str, Any]]:
        if self.found_cost is None or self.found_final_mean is None or self.found_eigenvalue is None:
            return []
        columns = self.found_cost.tolist(), self.found_final_mean.tolist(), self.found_eigenvalue.tolist()
        return [
            {"cost": cost, "final_mean": final_mean, "stable": eigenvalue < 1, "eigenvalue": eigenvalue}
            for cost, final_mean, eigenvalue in zip(*columns, strict=True)
        ]

    def report(self) -> str:
        lines = [super().report()]
        if sources := self.error_sources:
            largest = {source: max(map(np.max, errors.values())) for source, errors in sources.items()}
            parts = ", ".join(f"{source} {error:.0e}" for source, error in largest.items() if error)
            lines.append(f"Its largest parts by source: {parts}.")
        if self.stable is not None:
            verdict = "stable" if self.stable else "UNSTABLE"
            lines.append(f"The solution is {verdict}: its leading eigenvalue is {_eigenvalue_text(self.eigenvalue)}.")
        if found := self._found():
            lines += ["", f"The search found {len(found)} equilibri{'um' if len(found) == 1 else 'a'}.", ""]
            lines.append(self._found_table(found))
        return "\n".join(lines)

    def _found_table(self, found: list[dict[str, Any]]) -> str:
        assert self.found_server is not None
        rows = [
            [
                "stable" if own["stable"] else "unstable",
                _eigenvalue_text(own["eigenvalue"]),
                numbers(self.share @ own["cost"]),
                numbers(server[-1]),
            ]
            for own, server in zip(found, self.found_server, strict=True)
        ]
        return text_table(["equilibrium", "eigenvalue", "mean cost", "final server"], rows)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GridEquilibrium(FeedbackEquilibrium):
    """A feedback policy on one grid, of up to three weights."""

    w1: Floats = stored("w1")
    value: Floats = stored("time", "type", "w*")
    density: Floats = stored("time", "type", "w*")
    policy: Floats = stored("time", "type", "parameter", "w*")

    @property
    def parts(self) -> tuple["GridEquilibrium", ...]:
        return (self,)

    def marginal(self, saved: int, kind: int, weights: Sequence[int]) -> tuple[list[Floats], Floats]:
        nodes = list(self.axes)
        density = self.density[saved, kind]
        if self.window_density is not None and self.window_origin is not None and self.window_spacing is not None:
            density = self.window_density[saved, kind]
            cells = np.arange(self.window_density.shape[-1])
            nodes = list(self.window_origin[saved, kind, :, None] + self.window_spacing[saved, kind, :, None] * cells)
        masses = np.einsum(density, list(range(density.ndim)), list(weights))
        return [nodes[weight] for weight in weights], masses / masses.sum()

    def _method_line(self) -> str:
        points = " × ".join(str(axis.size) for axis in self.axes)
        box = " × ".join(f"[{axis[0]:.3g}, {axis[-1]:.3g}]" for axis in self.axes)
        windows = ", densities in moving windows" * (self.window_density is not None)
        steps = f"{self.steps} {'high-order ' * (self.scheme == 'high_order')}steps"
        return f"{self.objective.capitalize()} feedback on a grid: {points} points on {box}, {steps}{windows}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeparableEquilibrium(FeedbackEquilibrium):
    """A feedback policy in which each weight's rate depends on that weight alone, solved on a grid for each.

    Only up to three weights does it have the arrays over all weights at once, such as `policy`, and their nodes may be
    fewer than those that were solved on. `residuals` and `tolerance` are those of the weight that settled least.
    `steps` and `eigenvalue` are the largest, and `scheme` is monotone if any weight's is.
    """

    by_weight: dict[str, GridEquilibrium] = not_stored()
    """For each parameter, the result of its own game of one weight. Its HDF5 group is `by_weight/NAME`."""

    @property
    def parts(self) -> tuple[GridEquilibrium, ...]:
        return tuple(self.by_weight.values())

    @property
    def axes(self) -> tuple[Floats, ...]:
        return super().axes or tuple(part.w1 for part in self.parts)

    def marginal(self, saved: int, kind: int, weights: Sequence[int]) -> tuple[list[Floats], Floats]:
        by_weight = [self.parts[weight].marginal(saved, kind, [0]) for weight in weights]
        return [nodes for (nodes,), _ in by_weight], reduce(np.multiply.outer, [masses for _, masses in by_weight])

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"separable": True}

    def report(self) -> str:
        note = "\nEach is a combination of the weights' own equilibria. Of many, only the best are listed."
        return super().report() + note * (self.found_cost is not None)

    def write_groups(self, file: h5py.File) -> None:
        super().write_groups(file)
        for name, part in self.by_weight.items():
            group = file.create_group(f"{BY_WEIGHT}/{name}")
            part.write(group)
            group.attrs["game"] = part.origin.game_text

    @classmethod
    def read_groups(cls, file: h5py.File, origin: Origin) -> Self:
        groups = {name: file[BY_WEIGHT][name] for name in file[cls.group_name]["parameter"].asstr()}
        parts = {name: GridEquilibrium.read(own, origin=Origin(own.attrs["game"], "")) for name, own in groups.items()}
        return cls.read(file[cls.group_name], origin=origin, by_weight=parts)

    def _method_line(self) -> str:
        def spanned(counts: list[int]) -> str:
            return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))

        return (
            f"{self.objective.capitalize()} feedback on a grid for each of {len(self.parts):,} weights, since the game "
            f"separates: {spanned([part.w1.size for part in self.parts])} points, "
            f"{spanned([part.steps for part in self.parts])} steps."
        )


def _eigenvalue_text(eigenvalue: Any) -> str:
    """With the digits that tell it from 1."""
    digits = 1 - np.floor(np.log10(np.fmin(np.fmax(abs(1 - eigenvalue), 1e-8), 0.5)))
    return f"{eigenvalue:z.{digits:.0f}f}"
