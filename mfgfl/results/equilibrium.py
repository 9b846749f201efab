"""What `solve` returns."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import h5py
import numpy as np

from mfgfl.figures.choices import FigureChoices
from mfgfl.results.record import stored
from mfgfl.results.result import Origin, Result
from mfgfl.results.tables import names_and_numbers, numbers, small_number, text_table
from mfgfl.results.warning_codes import outdated_warnings
from mfgfl.rounding import rounded_text
from mfgfl_solvers.runtime.arrays import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mfgfl_solvers.pde.tilted import TiltedMasses

ERROR_SOURCES = ("cells", "time", "walls", "windows", "iteration")
_ESTIMATED = ("cost", "final_mean", "final_std")
_SUMMARY_KEYS = (
    *("engine", "objective", "aggregation", "converged", "iterations", "residual", "tolerance", "exploitability"),
    *("exploitability_error", "types", "parameters", "share", "cost", "final_mean", "final_std", "final_server"),
    *("final_risk", "nash_cost", "price_of_anarchy", "clustering_error", "seconds"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equilibrium(Result):
    """A solved game, which `solve` returns.

    At the end of a round, weights and densities are those just before the averaging, and rates and values are those
    just after. For a table, the weights are those of the standardised features.
    """

    group_name: ClassVar[str] = "equilibrium"

    engine: str
    objective: str
    aggregation: str
    converged: bool
    tolerance: float
    exploitability: float
    """What a client would gain by its best response, averaged by share."""
    exploitability_error: float | None = None
    """The standard error of `exploitability`, where it is sampled."""
    nash_cost: float | None = None
    """Beside a social plan: the mean cost of selfish clients in the same game."""
    seconds: float
    """The time for solving alone, with compilation on a first run."""
    steps: int
    """The number of time steps."""
    rounds: int
    """The number of rounds, or 0 under `continuous`."""

    time: Floats = stored("time")
    types: tuple[str, ...] = stored("type", name="type")
    parameters: tuple[str, ...] = stored("parameter", name="parameter")
    share: Floats = stored("type")
    """α, each type's share."""
    cost: Floats = stored("type")
    """J, each type's expected cost."""
    mean: Floats = stored("time", "type", "parameter")
    """The mean of the clients' weights."""
    std: Floats = stored("time", "type", "parameter")
    """The standard deviation of the clients' weights."""
    mean_rate: Floats = stored("time", "type", "parameter")
    """The mean of Λ."""
    rate_std: Floats = stored("time", "type", "parameter")
    """The standard deviation of Λ."""
    server: Floats = stored("time", "parameter")
    """w̄, the server's weights."""
    mean_gradient: Floats = stored("time", "parameter")
    """m, the federation's mean gradient."""
    risk: Floats = stored("time")
    """The pooled risk L* at the server's weights."""
    running_loss: Floats = stored("time", "type")
    """Each type's mean loss F."""
    residuals: Floats = stored("iteration", name="residual")
    """The residual of each iteration."""

    step_time: Floats = stored("step_time")
    field_gradient: Floats = stored("step_time", "parameter")
    """The m that the policy responds to, at every step. A schedule's is 0 where costs are sampled and β = 0, since
    nothing uses it."""
    field_server: Floats = stored("step_time", "parameter")
    """The w̄ that the policy responds to, at every step."""

    clients: tuple[str, ...] | None = stored("client", name="client", optional=True)
    client_type: Integers | None = stored("client", optional=True)
    """With `data.types`: each client's type, or −1 if it has no training rows."""
    clustering_error: float | None = None
    """With `data.types`: the share of the gradients' variance that lies within types."""

    classes: tuple[str, ...] | None = stored("class", name="class", optional=True)
    """A classifier's labels, in the order of its targets 0, 1, …"""
    features: tuple[str, ...] | None = stored("feature", name="feature", optional=True)
    feature_mean: Floats | None = stored("feature", optional=True)
    feature_scale: Floats | None = stored("feature", optional=True)
    """The model's input is (the table's value − mean) / scale."""

    cost_error: Floats | None = stored("type", optional=True)
    """The estimated discretisation error of `cost`. The next two are those of the final moments."""
    final_mean_error: Floats | None = stored("type", "parameter", optional=True)
    final_std_error: Floats | None = stored("type", "parameter", optional=True)

    @property
    def price_of_anarchy(self) -> float | None:
        """Selfish clients' mean cost over that of a social plan, or None unless both are positive."""
        planned = float(self.share @ self.cost)
        return self.nash_cost / planned if self.nash_cost and min(planned, self.nash_cost) > 0 else None

    @property
    def iterations(self) -> int:
        return len(self.residuals)

    @property
    def residual(self) -> float:
        return float(self.residuals[-1])

    @property
    def final_mean(self) -> Floats:
        return self.mean[-1]

    @property
    def final_std(self) -> Floats:
        return self.std[-1]

    @property
    def final_server(self) -> Floats:
        return self.server[-1]

    @property
    def final_risk(self) -> float:
        return float(self.risk[-1])

    def summary(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in _SUMMARY_KEYS}
        summary = {key: np.asarray(value).tolist() for key, value in values.items() if value is not None}
        if self.cost_error is not None:
            summary["discretisation_error"] = {key: getattr(self, f"{key}_error").tolist() for key in _ESTIMATED}
        return summary | super().summary()

    def report(self) -> str:
        iterations = f"{self.iterations} iteration{'s' * (self.iterations > 1)}"
        status = f"Converged in {iterations}" if self.converged else f"NOT CONVERGED after {iterations}"
        columns = {"share": self.share, "cost": self.cost, **self._report_columns()}
        rows = [[name, *(numbers(values[kind]) for values in columns.values())] for kind, name in enumerate(self.types)]
        answer = (
            f"The server's risk goes from {self.risk[0]:.6g} to {self.final_risk:.6g}, and it ends at "
            f"{names_and_numbers(self.parameters, self.final_server)}."
        )
        lines = [
            answer if self.converged else f"NOT CONVERGED. {answer}",
            "",
            text_table(["type", *columns], rows),
            "",
            f"{status} ({rounded_text(self.seconds)} s): {self._residual_text()}, "
            f"exploitability {self.exploitability_text}.",
            self._method_line(),
        ]
        if (data := self.game.data) and data.standardize and data.features != ():
            lines.append("These weights are those of the standardised features.")
        if self.objective != "nash":
            lines.append(
                "A plan is no equilibrium: its exploitability is what a selfish client would gain by leaving it."
            )
        if self.price_of_anarchy is not None:
            lines.append(
                f"Price of anarchy: {self.price_of_anarchy:.5f}. Selfish clients would pay {self.nash_cost:.6g} on "
                f"average, and these pay {self.share @ self.cost:.6g}."
            )
        if self.clustering_error is not None and self.clients:
            lines.append(
                f"{len(self.clients)} clients form {len(self.types)} types, which lose {self.clustering_error:.1%} "
                "of the variance of their gradients."
            )
        if errors := self.summary().get("discretisation_error"):
            sizes = (f"{np.max(error):.1e} in {key.replace('_', ' ')}" for key, error in errors.items())
            lines.append(f"Estimated discretisation error: {', '.join(sizes)}.")
        return "\n".join(lines)

    @property
    def exploitability_text(self) -> str:
        if self.exploitability_error:
            return f"{self.exploitability:.1e} ± {self.exploitability_error:.0e}"
        return small_number(self.exploitability, beside=self.cost)

    def _residual_text(self) -> str:
        return f"residual {self.residual:.1e}"

    def _report_columns(self) -> dict[str, Floats]:
        return {"final mean": self.final_mean, "final std": self.final_std}

    @abstractmethod
    def _method_line(self) -> str: ...

    def _draw(self, choices: FigureChoices) -> "Figure":
        from mfgfl.figures.layout import draw

        return draw(choices, self, None)

    @classmethod
    def read_groups(cls, file: h5py.File, origin: Origin) -> Any:
        from mfgfl.results.joint_plan import JointPlan

        group = file[cls.group_name]
        kind: type[Equilibrium] = GridEquilibrium if group.attrs["engine"] == "grid" else ScheduleEquilibrium
        result = (JointPlan if "cohort" in group.attrs else kind).read(group, origin=origin)
        outdated = outdated_warnings(file.attrs["mfgfl_version"], origin.game_text)
        return replace(result, warnings=result.warnings + outdated)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GridEquilibrium(Equilibrium):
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

    w1: Floats = stored("w1")
    """The grid's nodes along the first weight."""
    w2: Floats | None = stored("w2", optional=True)
    w3: Floats | None = stored("w3", optional=True)
    value: Floats = stored("time", "type", "w*")
    """The value function v."""
    density: Floats = stored("time", "type", "w*")
    """The density μ. Its sum times a cell's volume is 1."""
    policy: Floats = stored("time", "type", "parameter", "w*")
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
            source: {key: getattr(self, f"{key}_error_by_source")[index] for key in _ESTIMATED}
            for index, source in enumerate(self.error_source or ())
        }

    def marginal(self, saved: int, kind: int, weights: Sequence[int]) -> tuple[list[Floats], Floats]:
        """A type's cloud at `time[saved]`, as finely as it is stored: even nodes along `weights`, and their masses."""
        nodes, density = list(self.axes), self.density[saved, kind]
        if self.window_density is not None and self.window_origin is not None and self.window_spacing is not None:
            density, cells = self.window_density[saved, kind], np.arange(self.window_density.shape[-1])
            nodes = list(self.window_origin[saved, kind, :, None] + self.window_spacing[saved, kind, :, None] * cells)
        masses = np.einsum(density, list(range(density.ndim)), list(weights))
        return [nodes[weight] for weight in weights], masses / masses.sum()

    def joint_cloud(self, time: int, kind: int) -> "TiltedMasses | None":
        """At a compared time, in the cloud's own axes. None for one weight, and for files that do not store it."""
        from mfgfl_solvers.pde.tilted import TiltedMasses

        if self.joint_centre is None or self.joint_axes is None or self.joint_mass is None:
            return None
        return TiltedMasses(self.joint_centre[time, kind], self.joint_axes[time, kind], self.joint_mass[time, kind])

    def summary(self) -> dict[str, Any]:
        grid = {
            "bounds": [axis[[0, -1]].tolist() for axis in self.axes],
            "points": [axis.size for axis in self.axes],
            "steps": self.steps,
            "scheme": self.scheme or "monotone",
            "windows": self.window_density is not None,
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

    def _method_line(self) -> str:
        points = " × ".join(str(axis.size) for axis in self.axes)
        box = " × ".join(f"[{axis[0]:.3g}, {axis[-1]:.3g}]" for axis in self.axes)
        windows = ", densities in moving windows" * (self.window_density is not None)
        steps = f"{self.steps} {'high-order ' * (self.scheme == 'high_order')}steps"
        return f"{self.objective.capitalize()} feedback on a grid: {points} points on {box}, {steps}{windows}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScheduleEquilibrium(Equilibrium):
    """Schedules Λ(t), constant within each round or interval."""

    shape: str
    paths: int
    """The sample paths of one draw, or 0 if the costs are exact."""
    sampling_error: float | None = None
    """The largest standard error of a final mean."""
    objective_value: float
    """What the planner minimised, or for `nash` the clients' mean cost."""

    interval: Floats = stored("interval")
    """The time at which each interval starts."""
    schedule: Floats = stored("interval", "type", "parameter")
    """Λ in each interval."""

    def summary(self) -> dict[str, Any]:
        own = {"shape": self.shape, "paths": self.paths, "objective_value": self.objective_value}
        own |= {"sampling_error": self.sampling_error} if self.paths else {}
        return {**super().summary(), **own, "intervals": len(self.schedule)}

    def report(self) -> str:
        lines = [super().report()]
        if self.sampling_error is not None:
            lines.append(f"The means are sampled, with standard errors up to {self.sampling_error:.0e}.")
        if self.objective == "server":
            lines.append(f"With the noise of single runs, the expected objective is {self.objective_value:.6g}.")
        return "\n".join(lines)

    def _residual_text(self) -> str:
        return "no gain left beyond sampling error" if self.paths and not self.residual else super()._residual_text()

    def _report_columns(self) -> dict[str, Floats]:
        rates = self.schedule.mean(axis=2)
        columns = {"first Λ": rates[0], "mean Λ": rates.mean(axis=0), "last Λ": rates[-1]}
        return columns | (super()._report_columns() if len(self.parameters) == 1 else {})

    def _method_line(self) -> str:
        pieces = f"{len(self.schedule)} {'rounds' if self.aggregation == 'rounds' else 'intervals'}"
        method = f"draws of {self.paths} sample paths" if self.paths else "exact costs"
        return (
            f"{self.objective.capitalize()} schedules by the schedule engine: {self.shape} rates for {pieces} and "
            f"{len(self.parameters)} weight{'s' * (len(self.parameters) > 1)}, from {method}."
        )


def _eigenvalue_text(eigenvalue: Any) -> str:
    """With the digits that tell it from 1."""
    digits = 1 - np.floor(np.log10(np.fmin(np.fmax(abs(1 - eigenvalue), 1e-8), 0.5)))
    return f"{eigenvalue:z.{digits:.0f}f}"
